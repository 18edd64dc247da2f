"""Time to a good detector: `new` and `detector train`, with each recipe."""

import statistics
from itertools import accumulate
from pathlib import Path

from benchmarks.inputs import Setup, table
from darknet_py.datasets.project import new_project
from darknet_py.datasets.recipe import Recipe
from darknet_py.datasets.shapes import write_shapes
from darknet_py.training import train
from darknet_py.training.history import Step

HEADER = ["recipe", "images seen", "seconds", "final mAP", "of each seed", "seconds to the darknet recipe's mAP"]


def report(setup: Setup) -> None:
    """Fine-tune yolov4-tiny on each of the datasets. Without any, train a small network on drawn shapes."""
    for dataset in setup.datasets:
        _compare(setup, dataset, model=None)
    if not setup.datasets:
        shapes = setup.folder / "shapes"
        write_shapes(shapes, train=50, valid=100)
        _compare(setup, shapes, model="cfg/shapes.cfg")


def _compare(setup: Setup, dataset: Path, model: str | None) -> None:
    recipes: tuple[Recipe, ...] = ("darknet", "fast")
    runs = {recipe: [_run(setup, dataset, model, recipe, seed) for seed in range(setup.rounds)] for recipe in recipes}
    goal = statistics.mean(steps[-1].score for steps in runs["darknet"])
    rows = [[recipe, *_figures(of_recipe, goal)] for recipe, of_recipe in runs.items()]
    table(f"Time to accuracy on {dataset.name}, without the time for scoring", HEADER, rows)


def _run(setup: Setup, dataset: Path, model: str | None, recipe: Recipe, seed: int) -> list[Step]:
    out = setup.folder / f"{dataset.name}-{recipe}-{seed}"
    project = new_project(dataset, model, out, recipe=recipe)
    done = train(project.data, project.cfg, project.weights, clear=project.clear, score=True, seed=seed, verbose=False)
    return [done.history[index] for index in range(len(done.history))]


def _figures(runs: list[list[Step]], goal: float) -> list[str]:
    seconds = statistics.median(sum(step.seconds for step in steps) for steps in runs)
    scores = [100 * steps[-1].score for steps in runs]
    return [
        f"{runs[0][-1].images:,}",
        f"{seconds:.0f}",
        f"{statistics.mean(scores):.1f}",
        ", ".join(f"{score:.1f}" for score in scores),
        ", ".join(_time_to(goal, steps) for steps in runs),
    ]


def _time_to(goal: float, steps: list[Step]) -> str:
    """The seconds of training before the first score that reached the goal."""
    elapsed = accumulate(step.seconds for step in steps)
    return next((f"{seconds:.0f}" for step, seconds in zip(steps, elapsed) if step.score >= goal), "never")

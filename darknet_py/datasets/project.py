"""From labelled photos to a project that is ready to train: an imported dataset, and a cfg for it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple, get_args

from darknet_py import official
from darknet_py._utils.files import PathLike, write_text
from darknet_py._utils.shell import command_line
from darknet_py.datasets import recipe as recipes
from darknet_py.datasets.importing import Format, import_dataset
from darknet_py.datasets.importing.opening import located, places
from darknet_py.datasets.importing.source import normalised
from darknet_py.datasets.recipe import Recipe
from darknet_py.datasets.samples import Samples, box_samples
from darknet_py.datasets.timing import seconds_per_iteration
from darknet_py.datasets.trainable import check_cfg
from darknet_py.dialect import DialectName
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.cfg import Overrides, parse, read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.paths import base_name, find, locate, output_path
from darknet_py.formats.project import RECORD, is_project, read_record
from darknet_py.network import Network
from darknet_py.notices import notice
from darknet_py.transfer import classes_that_fit, load_for_training

DEFAULT_MODEL = "yolov4-tiny"
MOST_MINUTES = 100_000


@dataclass(frozen=True)
class Project:
    """What `new_project` made.

    Attributes:
        data: The path of obj.data.
        cfg: The path of obj.cfg.
        weights: What training starts from: a path, an official name, or None for random weights.
        clear: Whether those fit the cfg whole, so that training would take them for a checkpoint.
        dialect: The dialect, if one was given.
        classes: The number of classes.
        batch: Images in each iteration.
        iterations: The length of the training.
        tile: The width of the tiles that it trains on, or 0 for whole images.
    """

    data: Path
    cfg: Path
    weights: str | None
    clear: bool
    dialect: DialectName | None
    classes: int
    batch: int
    iterations: int
    tile: int = 0

    @property
    def commands(self) -> dict[str, str]:
        """What to run next, by purpose, quoted for a shell."""
        final = self.data.parent / "backup" / f"{base_name(self.cfg)}_final.weights"
        start = [self.weights] if self.weights else []
        report = _as_argument(self.data.parent / "report")
        score_flags = ["--report", report, "--tile"] if self.tile else ["--report", report]
        train_flags = ["-map", "-clear"] if self.clear else ["-map"]
        return {
            "train": self._command("detector train", [self.data, self.cfg, *start], train_flags),
            "score": self._command("detector map", [self.data, self.cfg, final], score_flags),
            "export": self._command("export", [self.cfg, final, self.cfg.with_suffix(".onnx")], []),
        }

    def expected_seconds(self) -> float:
        """Time a few iterations, and return about how long the training will take on this machine."""
        return self.iterations * seconds_per_iteration(Network(read_cfg(self.cfg), self.dialect))

    def _command(self, name: str, files: list[PathLike], flags: list[str]) -> str:
        words = [_as_argument(file) for file in files]
        dialect = ["--dialect", self.dialect] if self.dialect else []
        return f"darknet-py {name} {command_line([*words, *flags, *dialect])}"


def _as_argument(file: PathLike) -> str:
    """A path as a command can take it, and never mistake it for a flag."""
    return f"./{file}" if str(file).startswith("-") else str(file)


class Start(NamedTuple):
    """The weights that training starts from."""

    weights: str | None
    classes: int | None  # that they were trained for, if they are a whole detector's
    fresh: recipes.Fresh = None  # the layers that they do not cover


def new_project(
    dataset: PathLike,
    model: PathLike | None = None,
    out: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    scratch: bool = False,
    recipe: Recipe | None = None,
    minutes: float | None = None,
    tile: bool | int = False,
    seed: int = 0,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
    names: PathLike | Sequence[str] | None = None,
    valid_share: float = 0.2,
    images: PathLike | None = None,
    format: Format | None = None,
    resplit: bool = False,
) -> Project:
    """Import a dataset, and write obj.cfg: a model's cfg, fitted to it.

    Run again, it refreshes the project. An existing obj.cfg is kept, but for `overrides`, `minutes` and the number
    of classes.

    Args:
        dataset: A folder, a zip, or one data.yaml, .data, json or XML file.
        model: An official detector's name or a cfg. By default the project's own, or else yolov4-tiny.
        out: The project's folder; by default the dataset's and the model's names, in the working directory.
        weights: What training starts from; by default the official model's, or those beside the cfg.
        scratch: Start from random weights.
        recipe: "fast", the default, or "darknet" for only such keys as Darknet itself can follow.
        minutes: Make the training as long as this machine can do in about this time. By default the data decides.
        tile: Train on tiles, for small objects in large images. True picks their width, and a number gives it.
        seed: Of the drawn split and the anchors.
        dialect: Which Darknet's rules to follow; by default that of the cfg and the weights.
        overrides: Keys to write into the cfg, such as `{"net.width": 320}`.
        names: The classes to keep, in order: a list, or a file with one a line.
        valid_share: The share of the images that is drawn for validation, if the dataset has no split of its own.
        images: The folder of the images, if the annotations do not lead to it.
        format: The annotations to take, where there are several kinds.
        resplit: Draw a split even if the dataset has one.

    Returns:
        The project's files, and the commands that train, score and export it.
    """
    if scratch and weights:
        raise DarknetError("Give weights to start from, or --scratch, but not both.")
    overrides = overrides or {}
    _check_choices(recipe, minutes, overrides)
    if out is None:
        out = f"{normalised(find(dataset)).stem}-{base_name(official.cfg_file(model or DEFAULT_MODEL))}"
    out = output_path(out)
    cfg = out / "obj.cfg"  # so that commands without a .data file find obj.names beside it
    has_cfg = os.path.lexists(cfg)
    if has_cfg:
        _require_own_cfg(cfg, model)
    record = read_record(out)
    earlier = record.model if record and has_cfg else {}
    dialect = dialect or earlier.get("dialect")

    model_cfg = cfg if has_cfg else official.cfg_file(model or DEFAULT_MODEL)
    network = Network(read_cfg(model_cfg, overrides), dialect)
    recipes.require_adaptable(network)
    if has_cfg and recipe and recipe != recipes.recipe_of(network):
        raise DarknetError(
            f"{cfg}: it follows the {recipes.recipe_of(network)} recipe. For the {recipe} recipe, choose another "
            "folder with --out, or remove this file."
        )
    is_fast = recipes.recipe_of(network) == "fast"
    if is_fast and recipe == "darknet":
        raise DarknetError(
            f"{model_cfg}: it has the fast recipe's keys, which Darknet cannot follow. Start --from the model that it "
            "was made from, and give your trained file as --weights."
        )
    if scratch:
        start = Start(None, None)
    elif earlier and not weights:
        start = Start(_stored_weights(earlier["weights"], out), earlier["classes"])
    else:
        start = _start(network, weights or _weights_of(model or _model_of(cfg) or DEFAULT_MODEL))
    if is_fast and earlier and bool(start.weights) != bool(earlier["weights"]):
        fitted_to = "trained" if earlier["weights"] else "random"
        raise DarknetError(
            f"{cfg}: its rate, length and frozen layers are for starting from {fitted_to} weights. Choose another "
            "folder with --out, or remove this file."
        )

    data_path = import_dataset(
        dataset, out, names=names, valid_share=valid_share, seed=seed, images=images, format=format, resplit=resplit
    )
    data = read_data(data_path)
    classes = data.classes or 1
    samples = box_samples(data, "train", classes)
    if tile:
        overrides = {**recipes.tile_changes(network, samples, tile, seed, overrides), **overrides}
    if has_cfg:
        text = _refreshed_cfg(network, samples, classes, overrides)
    else:
        text = recipes.fitted_cfg(
            network, samples, classes, recipe or "fast", fresh=start.fresh, seed=seed, overrides=overrides
        )
    if minutes:
        text = _within_budget(Network(parse(text, cfg), dialect), minutes, overrides)
    fitted = Network(parse(text, cfg), dialect)
    check_cfg(fitted)  # before it is written
    net = fitted.options
    if not has_cfg:
        write_text(cfg, text)
    elif text != network.config.text:
        _replace_cfg(cfg, text)
    _remember(out, start, dialect)
    return Project(
        data_path, cfg, start.weights, start.classes == classes, dialect, classes, net.batch, net.max_batches, net.tile
    )


def _check_choices(recipe: Recipe | None, minutes: float | None, overrides: Overrides) -> None:
    if recipe not in (None, *get_args(Recipe)):
        raise DarknetError(f"The recipe is 'fast' or 'darknet', not {recipe!r}.")
    if minutes is None:
        return
    if not 0 < minutes <= MOST_MINUTES:
        raise DarknetError(f"--minutes must be above 0 and at most {MOST_MINUTES:,}, not {minutes:g}.")
    if "net.max_batches" in overrides:
        raise DarknetError("Give --minutes or --set net.max_batches, but not both.")


def _within_budget(network: Network, minutes: float, overrides: Overrides) -> str:
    """The text of the network's cfg, with as many iterations as fit in the time."""
    iterations = math.ceil(60 * minutes / seconds_per_iteration(network))
    return network.config.edited({**recipes.length_changes(iterations, recipes.recipe_of(network)), **overrides})


def _require_own_cfg(cfg: Path, model: PathLike | None) -> None:
    if not is_project(cfg.parent):
        raise DarknetError(f"{cfg.parent}: it has an obj.cfg, but is no project. Choose another folder with --out.")
    made_from = _model_of(cfg)
    if model and made_from and base_name(official.cfg_file(model)) != made_from:
        raise DarknetError(
            f"{cfg}: it was made from {made_from}. For {model}, choose another folder with --out, or remove this file."
        )


def _model_of(cfg: Path) -> str | None:
    """The name of the model that an existing obj.cfg says it was made from."""
    return recipes.made_from(read_cfg(cfg).text) if cfg.exists() else None


def _weights_of(model: PathLike) -> PathLike | None:
    return official.model_name(model) or locate(Path(model).with_suffix(".weights"))


def _start(network: Network, weights: PathLike | None) -> Start:
    """A file is loaded, to refuse a wrong one and to settle the dialect. Official weights need no download yet."""
    if not weights:
        return Start(None, None)
    if name := official.model_name(weights):
        is_whole_detector = official.MODELS[name].fit is not None
        classes = Network(read_cfg(official.cfg_file(name))).classes if is_whole_detector else None
        fresh = list(range(official.MODELS[name].layers or len(network.layers), len(network.layers)))
    else:
        path = official.weights_file(weights)
        classes = classes_that_fit(network, path)
        fresh = load_for_training(network, path)
    return Start(os.fspath(weights), classes, fresh)


def _stored_weights(stored: str | list[str] | None, out: Path) -> str | None:
    if isinstance(stored, list):
        return str(located(stored, out.resolve()) or stored[-1])
    return stored


def _remember(out: Path, start: Start, dialect: DialectName | None) -> None:
    """Keep what a later `new` needs to print the same commands."""
    record = read_record(out)
    assert record
    weights: str | list[str] | None = start.weights
    if start.weights and not official.model_name(start.weights):
        weights = places(normalised(locate(start.weights) or start.weights), out.resolve())
    model = {"weights": weights, "classes": start.classes, "dialect": dialect}
    if model != record.model:
        record.model = model
        write_text(out / RECORD, record.text())


def _refreshed_cfg(network: Network, samples: Samples, classes: int, overrides: Overrides) -> str:
    changes = {} if network.classes == classes else recipes.class_changes(network, samples, classes)
    return network.config.edited({**changes, **overrides})


def _replace_cfg(cfg: Path, text: str) -> None:
    """The earlier cfg is kept, since the weights that were trained with it need it."""
    aside = next(path for number in count(1) if not (path := cfg.with_name(f"obj.{number}.cfg")).exists())
    write_text(aside, read_cfg(cfg).text)
    write_text(cfg, text)
    notice(f"it has new classes or settings. Earlier weights go with {aside}.", "cfg-changed", Place(cfg))

"""Timing detectors against each other, and the search for the fewest cuts that give a speed-up."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np

LEAST_ROUNDS = 10
LEAST_SECONDS = 1.5  # of timed calls
QUANTILE = 0.2  # other programs only ever add time, so the quicker calls are the true ones
MARGIN = 1.06  # over the speed-up that was asked for: timings vary, and a trial has no boxes to suppress
CLOSE_ENOUGH = 1.05  # times that
MOST_TRIALS = 6  # after which the first that is fast enough ends the search
USUAL_EXPONENT = 0.9  # time falls about as this power of the expected cost

Contender = Callable[[np.ndarray], object]


def seconds_per_image(contenders: Sequence[Contender], images: Sequence[np.ndarray]) -> list[float]:
    """Return each one's time for a call. They take turns, so that a busy machine slows all alike."""
    rounds: list[list[float]] = []
    next_images = cycle(images)
    while len(rounds) < LEAST_ROUNDS or np.median(rounds, 0).sum() * len(rounds) < LEAST_SECONDS:
        image = next(next_images)
        rounds.append([_time_second_call(contender, image) for contender in contenders])
    return [float(seconds) for seconds in np.quantile(rounds, QUANTILE, axis=0)]


def _time_second_call(contender: Contender, image: np.ndarray) -> float:
    """The first call takes the processor's caches and threads back from the rival."""
    contender(image)
    start = time.perf_counter()
    contender(image)
    return time.perf_counter() - start


def search(costs: Sequence[float], measure: Callable[[int], float], speedup: float) -> tuple[int, float]:
    """Find an early step that is fast enough, in few trials.

    Args:
        costs: The expected time after each step, falling, as a share of the original's.
        measure: Gives the speed-up after the step of that number.
        speedup: The least that will do.

    Returns:
        The step's number and its speed-up. If none is fast enough, those of the last step.
    """
    goal = speedup * MARGIN
    last = len(costs) - 1
    slow, fast = -1, last + 1  # the steps that are known to enclose the goal
    measured: dict[int, float] = {}
    wanted_cost = goal ** (-1 / USUAL_EXPONENT)
    while fast - slow > 1:
        step = sum(cost > wanted_cost for cost in costs)
        step = min(max(step, slow + 1), fast - 1)
        measured[step] = measure(step)
        if measured[step] >= goal:
            fast = step
        else:
            slow = step
        if fast <= last and (measured[fast] <= goal * CLOSE_ENOUGH or len(measured) >= MOST_TRIALS):
            break
        aim = goal * math.sqrt(CLOSE_ENOUGH)
        stride = 1 if fast <= last else len(measured)  # ever bolder, since the time levels off towards the end
        wanted_cost = costs[step] * (measured[step] / aim) ** (stride / USUAL_EXPONENT)
    chosen = min(fast, last)
    return chosen, measured[chosen]

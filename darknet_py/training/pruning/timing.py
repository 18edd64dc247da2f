"""Timing detectors against each other, and the search for the fewest cuts that give a speed-up."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from darknet_py.notices import notice

TURN_SECONDS = 0.1  # the same for both, since a busy machine interrupts a long call more often than a short one
LEAST_ROUNDS = 15
MOST_ROUNDS = 60  # on a busy machine
STEADY = 1.1  # the upper quartile of the rounds' speed-ups over the lower, on a quiet machine
MARGIN = 1.06  # over the speed-up that was asked for, since timings vary
CLOSE_ENOUGH = 1.05  # times that
MOST_TRIALS = 6  # after which the first that is fast enough ends the search
USUAL_EXPONENT = 0.9  # time falls about as this power of the expected cost

Contender = Callable[[np.ndarray], object]


def seconds_per_image(original: Contender, rival: Contender, images: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return each one's time for a call. They take turns, and the ratio of the two is that of the median round."""
    times = []
    speedups = []
    for image in islice(cycle(images), MOST_ROUNDS):
        times.append(_time_turn(original, image))
        speedups.append(times[-1] / _time_turn(rival, image))
        lower, speedup, upper = np.quantile(speedups, [0.25, 0.5, 0.75])
        if len(times) >= LEAST_ROUNDS and upper <= STEADY * lower:
            break
    else:
        notice("Timings vary, as on a busy machine, so the speed-up may be off. Close other programs.", "busy-machine")
    seconds = float(np.quantile(times, 0.25))  # other programs only ever add time
    return seconds, seconds / float(speedup)


def _time_turn(contender: Contender, image: np.ndarray) -> float:
    contender(image)  # takes the processor's caches and threads back from the other
    start = time.perf_counter()
    calls = 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS or not calls:
        contender(image)
        calls += 1
    return elapsed / calls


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

"""The function that runs a whole network, on as many threads as call it.

Each thread starts on its own share of a step's tasks, whose inputs it has probably just written, and then helps with
the others' shares. So nothing waits for a thread that is late, and one thread can do it all.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Variable
from darknet_py.inference.engines.native.kernel import Kernel, Operands
from darknet_py.inference.engines.native.machine import LINE
from darknet_py.inference.engines.native.program import ENTRY

PATIENCE = 2000  # pauses, about 50 microseconds, after which a waiting thread lets others have its core
STEPS_PER_FUNCTION = 32  # LLVM's time for a function grows with the square of its length
PARAMETERS: list[type[Pointer] | type[Int]] = [Pointer, Pointer, Pointer, Pointer, Pointer, Int, Int]  # of `ENTRY`


class Step(NamedTuple):
    """A kernel, and the offsets of its operands."""

    kernel: Kernel
    source: int
    target: int
    addend: int
    weights: int


def write_ir(steps: Sequence[Step]) -> str:
    """A module with the function `ENTRY`, whose arguments `Program` describes."""
    module = ir.Module()
    functions: dict[Kernel, Code] = {}
    for step in steps:
        if step.kernel not in functions:
            functions[step.kernel] = _write_kernel(module, f"kernel{len(functions)}", step.kernel)
    wait = _write_wait(module)

    def write_steps(first: int) -> Code:
        with Code(module, f"steps{first}", PARAMETERS) as code:
            maps, weights, scratch, all_counters, sched_yield, thread, threads = code.arguments
            for number, step in enumerate(steps[first : first + STEPS_PER_FUNCTION], first):
                counters = all_counters + (threads + 1) * (number * LINE)
                operands = Operands(
                    maps + step.source, maps + step.target, maps + step.addend, weights + step.weights, scratch, maps
                )
                code.call(functions[step.kernel], *operands, counters, thread, threads)
                code.call(wait, counters, code.integer(step.kernel.tasks), sched_yield)
        return code

    with Code(module, ENTRY, PARAMETERS) as entry:
        for first in range(0, len(steps), STEPS_PER_FUNCTION):
            entry.call(write_steps(first), *entry.arguments)
    return str(module)


def _write_kernel(module: ir.Module, name: str, kernel: Kernel) -> Code:
    with Code(module, name, [Pointer] * (len(Operands._fields) + 1) + [Int] * 2) as code:
        *operands, counters, thread, threads = code.arguments
        kernel.emit(code, Operands(*operands), _claim(code, kernel.tasks, counters, thread, threads))
    return code


def _claim(code: Code, tasks: int, counters: Pointer, thread: Int, threads: Int) -> Iterator[Int]:
    """A loop over the tasks that this thread gets.

    The first counter is of the finished tasks. Those after it, each in a cache line of its own, are of the tasks that
    have been taken from each thread's share.
    """
    finished = Variable(code.integer(0))
    for turn in code.loop(threads):
        _, owner = divmod(thread + turn, threads)
        first = owner * tasks // threads
        stop = (owner + 1) * tasks // threads
        for go_on_if in code.repeat():
            task = first + (counters + (owner + 1) * LINE).add_to_counter(code.integer(1))
            go_on_if(task < stop)
            yield task
            finished.value = finished.value + 1
    counters.add_to_counter(finished.value)


def _write_wait(module: ir.Module) -> Code:
    with Code(module, "wait", [Pointer, Int, Pointer]) as code:
        finished, tasks, sched_yield = code.arguments
        pauses = Variable(code.integer(0))
        for go_on_if in code.repeat():
            go_on_if(finished.read_counter() < tasks)
            code.pause()
            pauses.value = pauses.value + 1
            with code.when(pauses.value > PATIENCE):
                sched_yield.call()
    return code

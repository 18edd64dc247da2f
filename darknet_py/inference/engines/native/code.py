"""A small notation for LLVM's IR, so that a kernel reads like the Python loops that it stands for.

Running a kernel's Python computes nothing: it writes the instructions down. So `for i in code.loop(n)` becomes a loop
in the machine code, while `for i in range(n)` repeats its body there n times.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from llvmlite import ir

FLOAT = ir.FloatType()
INT = ir.IntType(64)
BYTE = ir.IntType(8)
INT32 = ir.IntType(32)
POINTER = ir.PointerType()
WORD = 4  # bytes in a float, and in an entry of an index table
FUSED = ("contract",)  # lets a product and a sum become one instruction


@dataclass(frozen=True)
class Value:
    """Something that the machine code computes."""

    builder: ir.IRBuilder
    raw: Any

    def coerce(self, other: Any) -> Any:
        """The IR of another value, or of a Python number as a constant of this one's type."""
        return other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)


V = TypeVar("V", bound=Value)


class Condition(Value):
    def __and__(self, other: "Condition") -> "Condition":
        return Condition(self.builder, self.builder.and_(self.raw, other.raw))

    def choose(self, if_true: V, if_false: V | float) -> V:
        return type(if_true)(self.builder, self.builder.select(self.raw, if_true.raw, if_true.coerce(if_false)))


class Int(Value):
    """A 64-bit integer. Only those that are not negative may be divided."""

    def __add__(self, other: "Int | int") -> "Int":
        return Int(self.builder, self.builder.add(self.raw, self.coerce(other)))

    def __sub__(self, other: "Int | int") -> "Int":
        return Int(self.builder, self.builder.sub(self.raw, self.coerce(other)))

    def __rsub__(self, other: int) -> "Int":
        return Int(self.builder, self.builder.sub(self.coerce(other), self.raw))

    def __mul__(self, other: "Int | int") -> "Int":
        return Int(self.builder, self.builder.mul(self.raw, self.coerce(other)))

    def __divmod__(self, other: "Int | int") -> tuple["Int", "Int"]:
        quotient = self // other
        return quotient, self - quotient * other

    def __floordiv__(self, other: "Int | int") -> "Int":
        return Int(self.builder, self.builder.udiv(self.raw, self.coerce(other)))

    def __lt__(self, other: "Int | int") -> Condition:
        return self._compare("<", other)

    def __gt__(self, other: "Int | int") -> Condition:
        return self._compare(">", other)

    def differs_from(self, other: "Int | int") -> Condition:
        return self._compare("!=", other)

    def in_range(self, stop: int) -> Condition:
        """Whether it is from 0 up to `stop`. Compared without a sign, a negative number is huge."""
        return Condition(self.builder, self.builder.icmp_unsigned("<", self.raw, self.coerce(stop)))

    def at_most(self, limit: "Int | int") -> "Int":
        return (self < limit).choose(self, limit)

    def at_least(self, limit: int) -> "Int":
        return (self > limit).choose(self, limit)

    def bytes_at(self, count: int) -> "Vector":
        """Load so many bytes from this address, as floats."""
        builder = self.builder
        loaded = builder.load(builder.inttoptr(self.raw, POINTER), typ=ir.VectorType(BYTE, count), align=1)
        return Vector(builder, builder.uitofp(loaded, ir.VectorType(FLOAT, count)))

    def _compare(self, operator: str, other: "Int | int") -> Condition:
        return Condition(self.builder, self.builder.icmp_signed(operator, self.raw, self.coerce(other)))


class Vector(Value):
    """The floats in one register. A Python number stands for itself in every lane."""

    def __add__(self, other: "Vector | float") -> "Vector":
        return Vector(self.builder, self.builder.fadd(self.raw, self.coerce(other), flags=FUSED))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return Vector(self.builder, self.builder.fsub(self.raw, self.coerce(other), flags=FUSED))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return Vector(self.builder, self.builder.fmul(self.raw, self.coerce(other), flags=FUSED))

    def __truediv__(self, other: "Vector") -> "Vector":
        return Vector(self.builder, self.builder.fdiv(self.raw, other.raw))

    def at_most(self, limit: "Vector | float") -> "Vector":
        return self._unless(">", limit)

    def at_least(self, limit: "Vector | float") -> "Vector":
        return self._unless("<", limit)

    def shifted_left(self, bits: int) -> "Vector":
        """The floats whose bit patterns are these, shifted."""
        integers = ir.VectorType(INT32, self.raw.type.count)
        shifted = self.builder.shl(self.builder.bitcast(self.raw, integers), ir.Constant(integers, bits))
        return Vector(self.builder, self.builder.bitcast(shifted, self.raw.type))

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """These of its lanes, in this order. Those of `other` are numbered after its own."""
        picks = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return Vector(self.builder, self.builder.shuffle_vector(self.raw, (other or self).raw, picks))

    def _unless(self, operator: str, limit: "Vector | float") -> "Vector":
        """`limit` in the lanes that pass it. A lane that is NaN stays so."""
        other = self.coerce(limit)
        passes = self.builder.fcmp_ordered(operator, self.raw, other)
        return Vector(self.builder, self.builder.select(passes, other, self.raw))


class Pointer(Value):
    """The address of a float. Offsets count floats."""

    def __add__(self, offset: Int | int) -> "Pointer":
        index = offset.raw if isinstance(offset, Int) else INT(offset)
        return Pointer(self.builder, self.builder.gep(self.raw, [index], source_etype=FLOAT))

    def load(self, lanes: int) -> Vector:
        return Vector(self.builder, self.builder.load(self.raw, typ=ir.VectorType(FLOAT, lanes), align=WORD))

    def broadcast(self, lanes: int) -> Vector:
        """Load one float into every lane."""
        builder = self.builder
        undefined = ir.Constant(ir.VectorType(FLOAT, lanes), ir.Undefined)
        first = builder.insert_element(undefined, builder.load(self.raw, typ=FLOAT), INT32(0))
        return Vector(builder, builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(INT32, lanes), None)))

    def store(self, vector: Vector) -> None:
        self.builder.store(vector.raw, self.raw, align=WORD)

    def load_index(self) -> Int:
        """Load a 32-bit integer."""
        return Int(self.builder, self.builder.zext(self.builder.load(self.raw, typ=INT32), INT))

    def load_int64(self) -> Int:
        """Load a 64-bit integer."""
        return Int(self.builder, self.builder.load(self.raw, typ=INT))

    def read_counter(self) -> Int:
        """Load an integer that other threads change. What they wrote before changing it can then be seen too."""
        return Int(self.builder, self.builder.load_atomic(self.raw, "acquire", align=8, typ=INT))

    def add_to_counter(self, amount: Int) -> Int:
        """Add to an integer that other threads change too, and return what it was."""
        return Int(self.builder, self.builder.atomic_rmw("add", self.raw, amount.raw, "acq_rel"))

    def prefetch(self) -> None:
        """Start to bring this address into the second-level cache. It need not be a valid one."""
        signature = ir.FunctionType(ir.VoidType(), [POINTER, INT32, INT32, INT32])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        for_reading, locality, for_data = 0, 2, 1
        self.builder.call(function, [self.raw, INT32(for_reading), INT32(locality), INT32(for_data)])

    def call(self) -> None:
        """Call the C function at this address, which takes no arguments."""
        function_type = ir.FunctionType(ir.VoidType(), []).as_pointer()
        address = self.builder.ptrtoint(self.raw, INT)
        self.builder.call(self.builder.inttoptr(address, function_type), [])


class Variable(Generic[V]):
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, start: V) -> None:
        self._start = start
        with start.builder.goto_entry_block():
            self._slot = start.builder.alloca(start.raw.type)
        self.value = start

    @property
    def value(self) -> V:
        builder = self._start.builder
        return type(self._start)(builder, builder.load(self._slot))

    @value.setter
    def value(self, value: V) -> None:
        self._start.builder.store(value.raw, self._slot)


class Code:
    """One function that is being written. Use it in a `with` block, whose end is the function's."""

    def __init__(self, module: ir.Module, name: str, parameters: Sequence[type[Pointer] | type[Int]]) -> None:
        types = [POINTER if kind is Pointer else INT for kind in parameters]
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())  # this block holds the variables
        self.arguments: list[Any] = [kind(self.builder, raw) for kind, raw in zip(parameters, self.function.args)]
        self._continue_in(self.builder.append_basic_block())

    def __enter__(self) -> "Code":
        return self

    def __exit__(self, *error: object) -> None:
        self.builder.ret_void()

    def integer(self, value: int) -> Int:
        return Int(self.builder, INT(value))

    def vector(self, value: float, lanes: int) -> Vector:
        return Vector(self.builder, ir.Constant(ir.VectorType(FLOAT, lanes), value))

    def when(self, condition: Condition) -> AbstractContextManager[None]:
        """Run the `with` block only if the condition holds."""
        return self.builder.if_then(condition.raw)

    def either(self, condition: Condition) -> AbstractContextManager[tuple[Any, Any]]:
        """Gives the two `with` blocks of an if and its else."""
        return self.builder.if_else(condition.raw)

    def loop(self, stop: Int | int, start: Int | int = 0, step: int = 1) -> Iterator[Int]:
        """A loop that counts from `start` up to `stop`."""
        counter = Variable(start if isinstance(start, Int) else self.integer(start))
        for go_on_if in self.repeat():
            index = counter.value
            go_on_if(index < stop)
            yield index
            counter.value = index + step

    def repeat(self) -> Iterator[Any]:
        """An endless loop. It gives a function that leaves the loop unless its condition holds."""
        builder = self.builder
        top = builder.append_basic_block()
        after = builder.append_basic_block()

        def go_on_if(condition: Condition) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(condition.raw, rest, after)
            builder.position_at_end(rest)

        self._continue_in(top)
        yield go_on_if
        builder.branch(top)
        builder.position_at_end(after)

    def call(self, other: "Code", *arguments: Value) -> None:
        self.builder.call(other.function, [argument.raw for argument in arguments])

    def pause(self) -> None:
        """Tell the processor that this thread is only waiting."""
        signature = ir.FunctionType(ir.VoidType(), [])
        self.builder.call(self.builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=signature), [])

    def _continue_in(self, block: ir.Block) -> None:
        self.builder.branch(block)
        self.builder.position_at_end(block)

"""Writes one LLVM function as text, with Python's operators for its arithmetic.

>>> function = Function("table", "count")
>>> table, count = function.arguments
>>> with function.loop(0, count) as i:
...     (table + 8 * i).store(i * i)
>>> function.finish().splitlines()[0]
'define i64 @kernel(i64 %table, i64 %count) nounwind {'
"""

from __future__ import annotations

import inspect
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from symtile.dtypes import Array
from symtile.jit.machine import Cpu

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


def floor_power_of_two(number: int) -> int:
    """The longest vector that `number` elements fill."""
    return 1 << (number.bit_length() - 1)


class IrType(NamedTuple):
    """LLVM's `scalar`, such as "i32", "float" or "ptr", or a vector of `count` of them."""

    scalar: str
    count: int = 0  # type: ignore[assignment]

    @property
    def is_float(self) -> bool:
        return self.scalar in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _FLOAT_BITS.get(self.scalar) or int(self.scalar[1:])

    def __str__(self) -> str:
        if self.scalar == "i128" and self.count:  # LLVM would move them out of vector registers.
            return f"<{2 * self.count} x i64>"
        return f"<{self.count} x {self.scalar}>" if self.count else self.scalar

    def number(self, number: float) -> str:
        """The text of a constant element."""
        if self.is_float:
            return f"0x{struct.pack('>d', number).hex()}"
        return str(int(number) % (1 << self.bits))


_I64, _POINTER, _VOID = IrType("i64"), IrType("ptr"), IrType("void")


class IrValue:
    """A typed SSA value: an integer, a float, a pointer, or a vector of integers or floats.

    Integers wrap. `//` and `%` are unsigned. `>>` and comparisons are signed, and a comparison
    gives 0 or 1 in each element. A float `*` and a `+` of its result become one fused multiply-add
    where the processor has it. An address is an i64 or a pointer.
    """

    __slots__ = ("depth", "function", "name", "type")

    def __init__(self, function: Function, name: str, type: IrType = _I64, depth: int = 0) -> None:
        self.function, self.name, self.type = function, name, type
        self.depth = depth
        """How many loops and branches enclose its definition."""

    def __str__(self) -> str:
        return self.name

    @property
    def typed(self) -> str:
        """The value after its type, as most instructions take it."""
        return f"{self.type} {self.name}"

    @property
    def count(self) -> int:
        """The elements of a vector, or 0 for a scalar."""
        return self.type.count

    @property
    def size(self) -> int:
        """The bytes of a vector."""
        return self.type.count * self.type.bits // 8

    def like(self, other: IrValue | float) -> IrValue:
        """`other` with this value's type. A number or an i64 goes in each element of a vector."""
        if not isinstance(other, IrValue):
            return self.function.constant(other, self.type)
        if self.count and not other.count:
            return self.function.splat(other, self.count, self.type.bits)
        return other

    def _result(self, instruction: str, type: IrType, *operands: IrValue | float) -> IrValue:
        """Scalar arithmetic moves out of loops. Vectors stay, since they would hold registers."""
        if self.count:
            return self.function.define(instruction, type)
        return self.function.hoist(instruction, type, self, *operands)

    # Arithmetic

    def apply(self, opcode: str, other: IrValue | float, identity: int | None = None) -> IrValue:
        """Any of LLVM's binary instructions. It is left out if `other` is its `identity`."""
        if other == identity:
            return self
        other = self.like(other)
        return self._result(f"{opcode} {self.typed}, {other}", self.type, other)

    def _arithmetic(self, opcode: str, other: IrValue | float, identity: int) -> IrValue:
        if self.type.is_float:
            return self.apply(f"f{opcode} contract", other)
        return self.apply(opcode, other, identity)

    def __add__(self, other: IrValue | float) -> IrValue:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: IrValue | float) -> IrValue:
        return self._arithmetic("sub", other, 0)

    def __rsub__(self, other: float) -> IrValue:
        return self.like(other) - self

    def __neg__(self) -> IrValue:
        return -0.0 - self

    def __mul__(self, other: IrValue | float) -> IrValue:
        return self._arithmetic("mul", other, 1)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: IntLike) -> IrValue:
        return self.apply("udiv", other, 1)

    def __mod__(self, other: IntLike) -> IrValue:
        return self.apply("urem", other)

    def __and__(self, other: IntLike) -> IrValue:
        return self.apply("and", other)

    def __or__(self, other: IntLike) -> IrValue:
        return self.apply("or", other, 0)

    def __xor__(self, other: IntLike) -> IrValue:
        return self.apply("xor", other, 0)

    def __lshift__(self, other: IntLike) -> IrValue:
        return self.apply("shl", other, 0)

    def __rshift__(self, other: IntLike) -> IrValue:
        return self.apply("ashr", other, 0)

    def lshr(self, other: IntLike) -> IrValue:
        """A shift to the right that brings in zeros."""
        return self.apply("lshr", other, 0)

    def align_down(self, multiple: int) -> IrValue:
        """Rounded down to a `multiple` that is a power of two."""
        return self & -multiple

    def align_up(self, multiple: int) -> IrValue:
        return (self + (multiple - 1)).align_down(multiple)

    # Comparisons

    def compare(self, predicate: str, other: IrValue | float) -> IrValue:
        """An i1 for each element, by one of LLVM's predicates, such as "ult" or "ord"."""
        opcode, other = "fcmp" if self.type.is_float else "icmp", self.like(other)
        instruction = f"{opcode} {predicate} {self.typed}, {other}"
        return self._result(instruction, IrType("i1", self.count), other)

    def _test(self, predicate: str, other: IntLike) -> IrValue:
        flags = self.compare(predicate, other)
        return flags._result(f"zext {flags.typed} to {self.type}", self.type)

    def __lt__(self, other: IntLike) -> IrValue:
        return self._test("slt", other)

    def __le__(self, other: IntLike) -> IrValue:
        return self._test("sle", other)

    def __gt__(self, other: IntLike) -> IrValue:
        return self._test("sgt", other)

    def __ge__(self, other: IntLike) -> IrValue:
        return self._test("sge", other)

    def equals(self, other: IntLike) -> IrValue:
        return self._test("eq", other)

    def choose(self, then: IntLike, otherwise: IntLike) -> IrValue:
        """`then` where this is not zero, and `otherwise` elsewhere."""
        model = next((x for x in (then, otherwise) if isinstance(x, IrValue)), self)
        then, otherwise, flags = model.like(then), model.like(otherwise), self
        if self.type.scalar != "i1":
            test = f"icmp ne {self.typed}, zeroinitializer"
            flags = self._result(test, IrType("i1", self.count), then, otherwise)
        instruction = f"select {flags.typed}, {then.typed}, {otherwise.typed}"
        return flags._result(instruction, model.type, then, otherwise)

    def at_most(self, limit: IntLike) -> IrValue:
        return (self < limit).choose(self, limit)

    def at_least(self, limit: IntLike) -> IrValue:
        return (self > limit).choose(self, limit)

    def all(self) -> IrValue:
        """Whether a vector of 0s and 1s has only 1s."""
        return self._bitmask().equals((1 << self.count) - 1).resize(64)

    def any(self) -> IrValue:
        return self._bitmask().compare("ne", 0).resize(64)

    def _bitmask(self) -> IrValue:
        """A vector of 0s and 1s as the bits of an integer, of at least 64 bits."""
        type = IrType(f"i{self.count}")
        mask = self.function.define(f"bitcast {self.resize(1).typed} to {type}", type)
        return mask.resize(max(64, self.count))

    # Conversions and vectors

    def cast(self, opcode: str, scalar: str) -> IrValue:
        """Each element converted to `scalar`, by one of LLVM's casts."""
        if scalar == self.type.scalar:
            return self
        type = IrType(scalar, self.count)
        return self.function.define(f"{opcode} {self.typed} to {type}", type)

    def resize(self, bits: int) -> IrValue:
        """Each integer truncated, or extended with zeros."""
        return self.cast("trunc" if bits < self.type.bits else "zext", f"i{bits}")

    def view(self, bits: int) -> IrValue:
        """The bytes of a vector, as integers of `bits`."""
        type = IrType(f"i{bits}", self.count * self.type.bits // bits)
        if type == self.type:
            return self
        return self.function.define(f"bitcast {self.typed} to {type}", type)

    def shuffle(self, other: IrValue, picks: Sequence[int | None]) -> IrValue:
        """Elements of this vector followed by `other`. `None` picks anything."""
        if self.type.scalar == "i128":
            halves = [None if i is None else 2 * i + half for i in picks for half in (0, 1)]
            return self.view(64).shuffle(other.view(64), halves).view(128)
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in picks)
        instruction = f"shufflevector {self.typed}, {other.typed}, <{len(picks)} x i32> <{mask}>"
        return self.function.define(instruction, IrType(self.type.scalar, len(picks)))

    def pick(self, picks: Sequence[int | None]) -> IrValue:
        """A shuffle of this vector alone."""
        return self.shuffle(self, picks)

    def permute(self, other: IrValue, picks: IrValue) -> IrValue:
        """A `shuffle` of two vectors of 64 bytes, by picks that are known only at run time."""
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        return self.function.intrinsic(name, self.type, self, picks, other)

    def element(self, index: IntLike) -> IrValue:
        """One integer of a vector, with its sign extended."""
        instruction = f"extractelement {self.typed}, i64 {index}"
        return self.function.define(instruction, IrType(self.type.scalar)).cast("sext", "i64")

    # Addresses

    def pointer(self) -> IrValue:
        return self.cast("inttoptr", "ptr")

    def offset(self, distance: IntLike) -> IrValue:
        """A pointer `distance` bytes on, which LLVM can fold into an addressing mode."""
        instruction = f"getelementptr i8, ptr {self.pointer()}, i64 {distance}"
        return self.function.define(instruction, _POINTER)

    def load_as(self, type: IrType) -> IrValue:
        """The value at this address, at any alignment."""
        return self.function.define(f"load {type}, ptr {self.pointer()}, align 1", type)

    def load(self, bits: int = 64) -> IrValue:
        """The unsigned integer at this address, as an i64."""
        return self.load_as(IrType(f"i{bits}")).resize(64)

    def load_bytes(self, size: int) -> IrValue:
        return self.load_as(IrType("i8", size))

    def item(self, index: IntLike) -> IrValue:
        """Entry `index` of the table of i64 at this address."""
        return (self + index * 8).load()

    def store(self, value: IntLike, *, streaming: bool = False) -> None:
        """Stores at this address. A streaming store bypasses the cache, and must be aligned."""
        value = value if isinstance(value, IrValue) else self.function.constant(value)
        manner = f"align {value.size}, !nontemporal !0" if streaming else "align 1"
        self.function.statement(f"store {value.typed}, ptr {self.pointer()}, {manner}")

    def store_where(self, mask: IrValue, value: IrValue) -> None:
        """Stores those integers of a vector for which a comparison holds, and touches no others."""
        name = f"llvm.masked.store.v{value.count}{value.type.scalar}.p0"
        alignment = self.function.constant(1, IrType("i32"))
        self.function.intrinsic(name, _VOID, value, self.pointer(), alignment, mask)

    def atomic_load(self) -> IrValue:
        return self.function.define(f"load atomic i64, ptr {self.pointer()} acquire, align 8")

    def atomic_update(self, operation: str, operand: IntLike) -> IrValue:
        """Changes the integer at this address in one step, and gives what it was."""
        operand = operand if isinstance(operand, IrValue) else self.function.constant(operand)
        instruction = f"atomicrmw {operation} ptr {self.pointer()}, {operand.typed} acq_rel"
        return self.function.define(instruction, operand.type)

    def call(self, *arguments: IrValue) -> IrValue:
        """Calls the function at this address."""
        listed = ", ".join(argument.typed for argument in arguments)
        return self.function.define(f"call i64 {self.pointer()}({listed})")

    def prefetch(self, level: int = 2) -> None:
        """Asks for the line at this address, which need not be valid, in a cache."""
        options = [self.function.constant(n, IrType("i32")) for n in (0, 4 - level, 1)]
        self.function.intrinsic("llvm.prefetch.p0", _VOID, self.pointer(), *options)


IntLike: TypeAlias = IrValue | int
_Branch: TypeAlias = AbstractContextManager[None]


class Function:
    """`i64 @kernel(i64, ...)`, built one instruction at a time."""

    def __init__(self, *parameters: str) -> None:
        self.arguments = [IrValue(self, f"%{name}") for name in parameters]
        self._numbers = itertools.count()
        self._stack: list[str] = []
        self._scopes: list[list[str]] = [[]]
        self._block = "entry"
        self._declarations: dict[str, str] = {}

    def finish(self, result: IntLike = 0) -> str:
        """The text of the module."""
        signature = ", ".join(argument.typed for argument in self.arguments)
        lines = [f"define i64 @kernel({signature}) nounwind {{", "entry:", *self._stack]
        lines += [*self._scopes[0], f"  ret i64 {result}", "}", *self._declarations.values()]
        return "\n".join([*lines, "!0 = !{i32 1}"])

    def statement(self, instruction: str) -> None:
        self._scopes[-1].append(f"  {instruction}")

    def define(self, instruction: str, type: IrType = _I64) -> IrValue:
        """Writes an instruction here, and gives its result."""
        name = self._fresh("%v")
        self.statement(f"{name} = {instruction}")
        return IrValue(self, name, type, len(self._scopes) - 1)

    def intrinsic(self, name: str, result: IrType, *arguments: IrValue) -> IrValue:
        """Calls one of LLVM's own functions."""
        types = ", ".join(str(argument.type) for argument in arguments)
        self._declarations[name] = f"declare {result} @{name}({types})"
        call = f"call {result} @{name}({', '.join(argument.typed for argument in arguments)})"
        if result != _VOID:
            return self.define(call, result)
        self.statement(call)
        return IrValue(self, "", _VOID)

    def hoist(self, instruction: str, type: IrType, *operands: IrValue | float) -> IrValue:
        """Writes arithmetic as far outside the open loops as its operands allow."""
        depth = max(operand.depth for operand in operands if isinstance(operand, IrValue))
        depth = min(depth, len(self._scopes) - 1)  # The results of a `do_while` outlive it.
        name = self._fresh("%v")
        self._scopes[depth].append(f"  {name} = {instruction}")
        return IrValue(self, name, type, depth)

    def constant(self, number: float, type: IrType = _I64) -> IrValue:
        """A number, or a vector with it in every element."""
        text = type.number(number)
        return IrValue(self, f"splat ({type.scalar} {text})" if type.count else text, type)

    def literal(self, numbers: Iterable[float], scalar: str = "i8") -> IrValue:
        """A constant vector."""
        listed = [f"{scalar} {IrType(scalar).number(number)}" for number in numbers]
        return IrValue(self, f"<{', '.join(listed)}>", IrType(scalar, len(listed)))

    def splat(self, number: IrValue, count: int, bits: int) -> IrValue:
        """The low `bits` of `number`, `count` times."""
        parts = IrType(f"i{bits}", 64 // bits)
        whole = self.hoist(f"bitcast {number.typed} to {parts}", parts, number)
        shuffle = f"shufflevector {whole.typed}, {parts} poison, <{count} x i32> zeroinitializer"
        return self.hoist(shuffle, IrType(parts.scalar, count), whole)

    def stack(self, size: int) -> IrValue:
        """The address of `size` bytes that last for the call."""
        name = self._fresh("%stack")
        self._stack.append(f"  {name} = alloca [{size} x i8], align {math.gcd(size, 64)}")
        return self.define(f"ptrtoint ptr {name} to i64")

    def variable(self, initial: IntLike) -> IrValue:
        """The address of an i64 that may change."""
        address = self.stack(8)
        address.store(initial)
        return address

    def pause(self, cpu: Cpu) -> None:
        """Marks a spin loop, so that the core favours its other hardware thread."""
        if cpu.is_x86:
            self.intrinsic("llvm.x86.sse2.pause", _VOID)
        elif cpu.is_aarch64:
            self.intrinsic("llvm.aarch64.hint", _VOID, self.constant(1, IrType("i32")))  # `yield`

    @contextmanager
    def loop(self, start: IntLike, stop: IntLike, step: IntLike = 1) -> Iterator[IrValue]:
        """As `for index in range(start, stop, step)`, with a positive step."""
        head, latch = self._fresh("loop"), self._fresh("next")
        before = self._block
        with self._scope():
            self._enter(head)
            index = self.define(f"phi i64 [{start}, %{before}], [%{latch}.index, %{latch}]")
            with self._guard(index < stop, onward=head):
                yield index
                self._enter(latch)
                self.statement(f"%{latch}.index = add nsw i64 {index}, {step}")

    @contextmanager
    def do_while(
        self, carried: Sequence[IrValue]
    ) -> Iterator[tuple[list[IrValue], Callable[[IrValue, Sequence[IrValue]], None]]]:
        """A loop that runs at least once, and keeps the `carried` values in registers.

        It gives their current values and `repeat_if(condition, next_values)`, with which the body
        must end. What the body computed can be used after the loop.

            with function.do_while([start, zero]) as ((i, total), repeat_if):
                i, total = i + 1, total + table.item(i)
                repeat_if(i < stop, [i, total])
        """
        head, latch, after = self._fresh("do"), self._fresh("next"), self._fresh("after")
        before = self._block

        def repeat_if(condition: IrValue, values: Sequence[IrValue]) -> None:
            self._enter(latch)
            for n, (old, new) in enumerate(zip(carried, values, strict=True)):
                self.statement(f"%{latch}.{n} = bitcast {new.typed} to {old.type}")
            self._jump_if(condition, head, after)
            self._label(after)

        with self._scope():
            self._enter(head)
            current = [
                self.define(f"phi {x.type} [{x}, %{before}], [%{latch}.{n}, %{latch}]", x.type)
                for n, x in enumerate(carried)
            ]
            yield current, repeat_if

    @contextmanager
    def repeat(self, condition: Callable[[], IrValue]) -> Iterator[None]:
        """As `while condition()`."""
        head = self._fresh("while")
        with self._scope():
            self._enter(head)
            with self._guard(condition(), onward=head):
                yield

    @contextmanager
    def when(self, condition: IrValue) -> Iterator[None]:
        """As `if condition`."""
        with self._scope(), self._guard(condition):
            yield

    @contextmanager
    def if_else(self, condition: IrValue) -> Iterator[tuple[_Branch, _Branch]]:
        """Gives two branches. Write each in a `with` of its own, and nothing between them."""
        yes, no, after = self._fresh("yes"), self._fresh("no"), self._fresh("after")
        with self._scope():
            self._jump_if(condition, yes, no)
            yield self._branch(yes, after), self._branch(no, after)
            self._label(after)

    def specialize(self, condition: IrValue, write: Callable[[bool], None]) -> None:
        """Writes two versions of some code: `write(True)` for where `condition` holds."""
        with self.if_else(condition) as (then, otherwise):
            with then:
                write(True)
            with otherwise:
                write(False)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Holds back a loop's or a branch's lines, so that `hoist` can still write before them."""
        self._scopes.append([])
        yield
        lines = self._scopes.pop()
        self._scopes[-1] += lines

    @contextmanager
    def _guard(self, condition: IrValue, onward: str | None = None) -> Iterator[None]:
        body, after = self._fresh("body"), self._fresh("after")
        self._jump_if(condition, body, after)
        with self._branch(body, onward or after):
            yield
        self._label(after)

    @contextmanager
    def _branch(self, label: str, onward: str) -> Iterator[None]:
        self._label(label)
        yield
        self.statement(f"br label %{onward}")

    def _jump_if(self, condition: IrValue, then: str, otherwise: str) -> None:
        flag = self.define(f"icmp ne {condition.typed}, 0")
        self.statement(f"br i1 {flag}, label %{then}, label %{otherwise}")

    def _enter(self, label: str) -> None:
        self.statement(f"br label %{label}")
        self._label(label)

    def _label(self, label: str) -> None:
        self._scopes[-1].append(f"{label}:")
        self._block = label

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"


class Struct:
    """A native struct of 64-bit words, declared once for Python and for generated code.

    A subclass annotates its fields as `IrValue`. Those in `new_lines` start a cache line.

    >>> class Pair(Struct):
    ...     first: IrValue
    ...     second: IrValue
    >>> Pair.pack(second=7, first=3).tolist(), Pair.indices["second"], Pair.nbytes
    ([3, 7], 1, 16)
    """

    indices: ClassVar[dict[str, int]]
    """Which word each field is."""
    nbytes: ClassVar[int]

    def __init_subclass__(cls, new_lines: Sequence[str] = ()) -> None:
        cls.indices, index = {}, 0
        for name in inspect.get_annotations(cls):
            if name in new_lines:
                index += -index % 8
            cls.indices[name] = index
            index += 1
        cls.nbytes = 8 * index

    @classmethod
    def pack(cls, *trailing: int, **fields: int) -> Array:
        """The struct as an array, with every field given. Any `trailing` words follow it."""
        words = [0] * (cls.nbytes // 8)
        for name, index in cls.indices.items():
            words[index] = fields[name]
        return np.array([*words, *trailing], np.int64)

    @classmethod
    def at(cls, address: IrValue) -> Self:
        """The struct at `address`, with the address of each field as its attribute."""
        return cls._with_fields(lambda index: address + 8 * index)

    @classmethod
    def load(cls, address: IrValue) -> Self:
        """The struct at `address`, with each field loaded now."""
        return cls._with_fields(address.item)

    @classmethod
    def _with_fields(cls, field: Callable[[int], IrValue]) -> Self:
        instance = cls()
        for name, index in cls.indices.items():
            setattr(instance, name, field(index))
        return instance

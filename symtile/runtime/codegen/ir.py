"""Writes one LLVM function as text, with Python's operators for its integer arithmetic."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

IntLike: TypeAlias = "Int | int"

_DECLARATIONS = """
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
!0 = !{i32 1}
"""


class Seat(enum.IntEnum):
    """The words that tell one of a kernel's threads about its share of the work."""

    CLAIMED = 0  # how many of this seat's items have been taken
    NUMBER = 1
    COUNT = 2
    SPACING = 3  # the bytes from one seat to the next


class Int:
    """A 64-bit integer that wraps. Division is unsigned; comparisons are signed and give 0 or 1."""

    def __init__(self, function: Function, name: str, depth: int = 0) -> None:
        self.function = function
        self.name = name
        self.depth = depth
        """How many loops and branches enclose its definition."""

    def __str__(self) -> str:
        return self.name

    def apply(self, opcode: str, other: IntLike, identity: int | None = None) -> Int:
        if other == identity:
            return self
        return self.function.pure(f"{opcode} i64 {self}, {other}", self, other)

    def compare(self, predicate: str, other: IntLike) -> Int:
        flag = self.function.pure(f"icmp {predicate} i64 {self}, {other}", self, other)
        return self.function.pure(f"zext i1 {flag} to i64", flag)

    def __add__(self, other: IntLike) -> Int:
        return self.apply("add", other, 0)

    def __sub__(self, other: IntLike) -> Int:
        return self.apply("sub", other, 0)

    def __rsub__(self, other: int) -> Int:
        return self.function.pure(f"sub i64 {other}, {self}", self)

    def __neg__(self) -> Int:
        return 0 - self

    def __mul__(self, other: IntLike) -> Int:
        return self.apply("mul", other, 1)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: IntLike) -> Int:
        return self.apply("udiv", other, 1)

    def __mod__(self, other: IntLike) -> Int:
        return self.apply("urem", other)

    def __and__(self, other: IntLike) -> Int:
        return self.apply("and", other)

    def __or__(self, other: IntLike) -> Int:
        return self.apply("or", other, 0)

    def __xor__(self, other: IntLike) -> Int:
        return self.apply("xor", other, 0)

    def __lshift__(self, other: IntLike) -> Int:
        return self.apply("shl", other, 0)

    def __rshift__(self, other: IntLike) -> Int:
        return self.apply("ashr", other, 0)

    def __lt__(self, other: IntLike) -> Int:
        return self.compare("slt", other)

    def __le__(self, other: IntLike) -> Int:
        return self.compare("sle", other)

    def __gt__(self, other: IntLike) -> Int:
        return self.compare("sgt", other)

    def __ge__(self, other: IntLike) -> Int:
        return self.compare("sge", other)

    def equals(self, other: IntLike) -> Int:
        return self.compare("eq", other)

    def choose(self, then: IntLike, otherwise: IntLike) -> Int:
        """`then` if this is not zero."""
        flag = self.function.pure(f"icmp ne i64 {self}, 0", self, then, otherwise)
        return self.function.pure(f"select i1 {flag}, i64 {then}, i64 {otherwise}", flag)

    def at_most(self, limit: IntLike) -> Int:
        return (self < limit).choose(self, limit)

    def at_least(self, limit: IntLike) -> Int:
        return (self > limit).choose(self, limit)

    def flag(self) -> str:
        return self.function.value(f"icmp ne i64 {self}, 0")

    def pointer(self) -> str:
        return self.function.value(f"inttoptr i64 {self} to ptr")

    def load(self, bits: int = 64) -> Int:
        """The unsigned integer at this address."""
        loaded = self.function.integer(f"load i{bits}, ptr {self.pointer()}, align 1")
        return self._whole(loaded, bits)

    def store(self, value: IntLike, bits: int = 64) -> None:
        """Stores the low bits of `value` at this address."""
        low = self._low(value, bits)
        self.function.statement(f"store i{bits} {low}, ptr {self.pointer()}, align 1")

    def item(self, index: IntLike) -> Int:
        """Entry `index` of the table of integers at this address."""
        return (self + index * 8).load()

    def peek(self) -> Int:
        """The integer at this address, which other threads change."""
        return self.function.integer(f"load atomic i64, ptr {self.pointer()} acquire, align 8")

    def update(self, operation: str, operand: IntLike, bits: int = 64) -> Int:
        """Changes the integer at this address in one atomic step, and gives what it was."""
        low, pointer = self._low(operand, bits), self.pointer()
        old = self.function.integer(f"atomicrmw {operation} ptr {pointer}, i{bits} {low} acq_rel")
        return self._whole(old, bits)

    def _low(self, value: IntLike, bits: int) -> IntLike:
        return value if bits == 64 else self.function.integer(f"trunc i64 {value} to i{bits}")

    def _whole(self, value: Int, bits: int) -> Int:
        return value if bits == 64 else self.function.integer(f"zext i{bits} {value} to i64")

    def call(self, *arguments: Int) -> Int:
        """Calls the function at this address."""
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        return self.function.integer(f"call i64 {self.pointer()}({listed})")

    def prefetch(self, level: int = 2) -> None:
        """Asks for the line at this address, which need not be valid, in a cache."""
        self.function.statement(
            f"call void @llvm.prefetch.p0(ptr {self.pointer()}, i32 0, i32 {4 - level}, i32 1)"
        )


@dataclass(frozen=True, slots=True)
class Vector:
    """`count` integers of `bits` each."""

    function: Function
    name: str
    count: int
    bits: int

    @property
    def type(self) -> str:
        return _vector_type(self.count, self.bits)

    @property
    def size(self) -> int:
        """The width in bytes."""
        return self.count * self.bits // 8

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def derive(self, instruction: str, count: int, bits: int) -> Vector:
        return Vector(self.function, self.function.value(instruction), count, bits)

    def view(self, bits: int) -> Vector:
        """The same bytes as integers of another width."""
        if bits == self.bits:
            return self
        count = self.count * self.bits // bits
        return self.derive(f"bitcast {self} to {_vector_type(count, bits)}", count, bits)

    def resize(self, bits: int) -> Vector:
        """Each integer truncated, or extended with zeros."""
        opcode = "trunc" if bits < self.bits else "zext"
        return self.derive(f"{opcode} {self} to <{self.count} x i{bits}>", self.count, bits)

    def shuffle(self, other: Vector, picks: Sequence[int | None]) -> Vector:
        """Elements of this vector followed by `other`. `None` picks anything."""
        if self.bits == 128:
            halves = [None if i is None else 2 * i + half for i in picks for half in (0, 1)]
            return self.view(64).shuffle(other.view(64), halves).view(self.bits)
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in picks)
        instruction = f"shufflevector {self}, {other}, <{len(picks)} x i32> <{mask}>"
        return self.derive(instruction, len(picks), self.bits)

    def apply(self, opcode: str, other: Vector | IntLike) -> Vector:
        if isinstance(other, Int):
            other = self.function.splat(other, self.count, self.bits)
        operand = other.name if isinstance(other, Vector) else f"splat (i{self.bits} {other})"
        return self.derive(f"{opcode} {self}, {operand}", self.count, self.bits)

    def __and__(self, other: Vector | int) -> Vector:
        return self.apply("and", other)

    def __or__(self, other: Vector) -> Vector:
        return self.apply("or", other)

    def __xor__(self, other: Vector) -> Vector:
        return self.apply("xor", other)

    def __lshift__(self, other: IntLike) -> Vector:
        return self.apply("shl", other)

    def __rshift__(self, other: IntLike) -> Vector:
        return self.apply("lshr", other)

    def store(self, address: Int, *, streaming: bool = False) -> None:
        """A streaming store bypasses the cache, and needs an address that its width divides."""
        manner = f"align {self.size}, !nontemporal !0" if streaming else "align 1"
        self.function.statement(f"store {self}, ptr {address.pointer()}, {manner}")


def _vector_type(count: int, bits: int) -> str:
    # LLVM would move wider integers out of the vector registers.
    return f"<{2 * count} x i64>" if bits == 128 else f"<{count} x i{bits}>"


class Function:
    """`i64 @kernel(i64, ...)`, built one instruction at a time. Addresses are integers."""

    def __init__(self, *parameters: str) -> None:
        self.arguments = [Int(self, f"%{name}") for name in parameters]
        self._numbers = itertools.count()
        self._stack: list[str] = []
        self._scopes: list[list[str]] = [[]]
        self._block = "entry"

    def finish(self, result: IntLike = 0) -> str:
        """The text of the module."""
        signature = ", ".join(f"i64 {argument}" for argument in self.arguments)
        lines = [f"define i64 @kernel({signature}) nounwind {{", "entry:", *self._stack]
        return "\n".join([*lines, *self._scopes[0], f"  ret i64 {result}", "}", _DECLARATIONS])

    def statement(self, instruction: str) -> None:
        self._scopes[-1].append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = self._fresh("%v")
        self.statement(f"{name} = {instruction}")
        return name

    def integer(self, instruction: str) -> Int:
        return Int(self, self.value(instruction), len(self._scopes) - 1)

    def pure(self, instruction: str, *operands: IntLike) -> Int:
        """Arithmetic, written as far outside the open loops as its operands allow."""
        depth = max(operand.depth for operand in operands if isinstance(operand, Int))
        name = self._fresh("%v")
        self._scopes[depth].append(f"  {name} = {instruction}")
        return Int(self, name, depth)

    def constant(self, number: int) -> Int:
        return Int(self, str(number))

    def literal(self, numbers: Sequence[int], bits: int = 8) -> Vector:
        listed = ", ".join(f"i{bits} {number}" for number in numbers)
        return Vector(self, f"<{listed}>", len(numbers), bits)

    def load(self, address: Int, size: int) -> Vector:
        """`size` bytes, at any alignment."""
        loaded = self.value(f"load <{size} x i8>, ptr {address.pointer()}, align 1")
        return Vector(self, loaded, size, 8)

    def splat(self, number: Int, count: int, bits: int) -> Vector:
        """The low `bits` of `number`, `count` times."""
        parts = f"<{64 // bits} x i{bits}>"
        whole = self.pure(f"bitcast i64 {number} to {parts}", number)
        mask = f"<{count} x i32> zeroinitializer"
        copies = self.pure(f"shufflevector {parts} {whole}, {parts} poison, {mask}", whole)
        return Vector(self, copies.name, count, bits)

    def stack(self, size: int) -> Int:
        """The address of `size` bytes that last for the call."""
        name = self._fresh("%stack")
        self._stack.append(f"  {name} = alloca [{size} x i8], align {min(size & -size, 64)}")
        return self.integer(f"ptrtoint ptr {name} to i64")

    def variable(self, initial: IntLike) -> Int:
        """The address of an integer that may change."""
        address = self.stack(8)
        address.store(initial)
        return address

    @contextmanager
    def loop(self, start: IntLike, stop: IntLike, step: IntLike = 1) -> Iterator[Int]:
        """As `for index in range(start, stop, step)`, with a positive step."""
        head, latch = self._fresh("loop"), self._fresh("next")
        before = self._block
        with self._scope():
            self._enter(head)
            index = self.integer(f"phi i64 [{start}, %{before}], [%{latch}.index, %{latch}]")
            with self._guard(index < stop, onward=head):
                yield index
                self._enter(latch)
                self.statement(f"%{latch}.index = add nsw i64 {index}, {step}")

    @contextmanager
    def claims(self, seat: Int, size: IntLike, total: IntLike) -> Iterator[Int]:
        """A loop over the items up to `total` that this thread claims, `size` at a time.

        `seat` is the address of the thread's `Seat`, or 0 if it is alone. Each seat has a stretch
        of the items, which keeps a thread's data together, and in its cache if the job comes
        again. A thread that finishes its stretch helps with the others.
        """
        alone, own = seat.equals(0), self.stack(8 * len(Seat))
        for word in Seat:
            (own + 8 * word).store(int(word is Seat.COUNT))
        seat, size = alone.choose(own, seat), alone.choose(total, size)
        number, count, first = seat.item(Seat.NUMBER), seat.item(Seat.COUNT), self.variable(0)
        with self.loop(number, number + count) as turn:
            other = (turn < count).choose(turn, turn - count)
            claimed = seat + (other - number) * seat.item(Seat.SPACING) + 8 * Seat.CLAIMED
            start, stop = other * total // count, (other + 1) * total // count

            def claim() -> Int:
                first.store(begun := start + claimed.update("add", size))
                return begun < stop

            with (
                self.repeat(claim),
                self.loop(first.load(), (first.load() + size).at_most(stop)) as item,
            ):
                yield item

    @contextmanager
    def repeat(self, condition: Callable[[], Int]) -> Iterator[None]:
        """As `while condition()`."""
        head = self._fresh("while")
        with self._scope():
            self._enter(head)
            with self._guard(condition(), onward=head):
                yield

    @contextmanager
    def when(self, condition: Int) -> Iterator[None]:
        with self._scope(), self._guard(condition):
            yield

    def either(self, condition: Int) -> Iterator[bool]:
        """Yields True in the branch where `condition` holds, and then False in the other."""
        yes, no, after = self._fresh("yes"), self._fresh("no"), self._fresh("after")
        with self._scope():
            self.statement(f"br i1 {condition.flag()}, label %{yes}, label %{no}")
            self._label(yes)
            yield True
            self.statement(f"br label %{after}")
            self._label(no)
            yield False
            self._enter(after)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        lines = self._scopes.pop()
        self._scopes[-1] += lines

    @contextmanager
    def _guard(self, condition: Int, onward: str | None = None) -> Iterator[None]:
        body, after = self._fresh("body"), self._fresh("after")
        self.statement(f"br i1 {condition.flag()}, label %{body}, label %{after}")
        self._label(body)
        yield
        self.statement(f"br label %{onward or after}")
        self._label(after)

    def _enter(self, label: str) -> None:
        self.statement(f"br label %{label}")
        self._label(label)

    def _label(self, label: str) -> None:
        self._scopes[-1].append(f"{label}:")
        self._block = label

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

"""LLVM instructions that load, multiply, add and store vectors of one dtype."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symtile.jit import Function, Int, host_cpu
from symtile.ops.einsum.tensors import DType

_FLOATS = {"e": "half", "f": "float", "d": "double", "F": "float", "D": "double"}


def has_kernel(dtype: DType) -> bool:
    """Whether kernels can compute in `dtype`."""
    return dtype.kind in "biu" or dtype.char in "fdFD"


def converts(stored: DType, dtype: DType) -> bool:
    """Whether a kernel that computes in `dtype` can load and store elements of `stored`."""
    if stored == dtype or dtype != np.float32:
        return stored == dtype
    if stored == np.float16:  # Without the instructions, LLVM would call a library that is absent.
        cpu = host_cpu()
        return "+f16c" in cpu.features.split(",") or cpu.triple.startswith(("aarch64", "arm64"))
    return stored.name == "bfloat16" and stored.isnative


def lane_bytes(dtype: DType) -> int:
    """Vector units multiply no bytes, so those are widened."""
    return 1 if dtype.kind == "b" else max(2, dtype.itemsize)


@dataclass(frozen=True)
class Value:
    """A vector of `count` of LLVM's `scalar`. A complex number takes two."""

    function: Function
    name: str
    count: int
    scalar: str

    @property
    def type(self) -> str:
        return f"<{self.count} x {self.scalar}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def derive(self, instruction: str) -> "Value":
        return replace(self, name=self.function.value(instruction))

    def constant(self, numbers: Iterable[float]) -> "Value":
        return replace(self, name=f"<{', '.join(f'{self.scalar} {n}' for n in numbers)}>")

    def apply(self, opcode: str, other: "Value | int") -> "Value":
        if isinstance(other, int):
            other = self.constant([other] * self.count)
        return self.derive(f"{opcode} {self}, {other.name}")

    def cast(self, opcode: str, scalar: str) -> "Value":
        if scalar == self.scalar:
            return self
        result = replace(self, scalar=scalar)
        return result.derive(f"{opcode} {self} to {result.type}")

    def pick(self, places: Sequence[int]) -> "Value":
        result = replace(self, count=len(places))
        mask = replace(result, scalar="i32").constant(places)
        return result.derive(f"shufflevector {self}, {self}, {mask}")

    def where(self, condition: "Value", otherwise: "Value") -> "Value":
        return self.derive(f"select {replace(condition, scalar='i1')}, {self}, {otherwise}")

    def least(self, other: "Value") -> "Value":
        return self.where(self.apply("icmp ult", other), other)

    def has_zero(self) -> Int:
        flags = replace(self.apply("icmp eq", 0), scalar="i1")
        mask = self.function.value(f"bitcast {flags} to i{self.count}")
        found = self.function.value(f"icmp ne i{self.count} {mask}, 0")
        return self.function.integer(f"zext i1 {found} to i64")

    def load(self, pointer: str) -> "Value":
        """Another vector of this type."""
        return self.derive(f"load {self.type}, ptr {pointer}, align 1")

    def store(self, pointer: str) -> None:
        self.function.statement(f"store {self}, ptr {pointer}, align 1")


class Arithmetic:
    """Computes in `dtype`. Integers wrap, and a boolean is true if its byte is not 0."""

    def __init__(self, function: Function, dtype: DType) -> None:
        self.function, self.kind = function, dtype.kind
        self.parts = 2 if dtype.kind == "c" else 1
        self.bits = 8 * lane_bytes(dtype) // self.parts
        self.scalar = _FLOATS.get(dtype.char, f"i{self.bits}")

    def zero(self, lanes: int) -> Value:
        return Value(self.function, "zeroinitializer", lanes * self.parts, self.scalar)

    def load(self, pointer: str, stored: DType, lanes: int) -> Value:
        x = replace(self.zero(lanes), scalar=_scalar(stored)).load(pointer)
        if stored.name == "bfloat16":
            return x.cast("zext", "i32").apply("shl", 16).cast("bitcast", "float")
        return x.cast("fpext" if stored.kind == "f" else "zext", self.scalar)

    def load_parts(self, pointer: str, stored: DType, lanes: int) -> list[Value]:
        """A vector, or if complex its real and its imaginary parts, each in both places."""
        x = self.load(pointer, stored, lanes)
        if self.parts == 1:
            return [x]
        return [x.pick([n & ~1 | part for n in range(x.count)]) for part in (0, 1)]

    def broadcast_parts(self, pointer: str, stored: DType, lanes: int) -> list[Value]:
        """The same for one element, in every lane."""
        if self.parts == 1:
            return [self.load(pointer, stored, 1).pick([0] * lanes)]
        second = self.function.value(f"getelementptr {self.scalar}, ptr {pointer}, i64 1")
        part = replace(self.zero(1), count=1)
        return [part.load(place).pick([0] * 2 * lanes) for place in (pointer, second)]

    def join_parts(self, sums: Sequence[Value], columns: int) -> list[Value]:
        """Complex sums, from a row of `columns` for each part: (a + bi) y = a y + i (b y)."""
        signs = sums[0].constant([-1.0, 1.0] * (sums[0].count // 2))
        swap = [n ^ 1 for n in range(signs.count)]
        return [
            self.add(sums[n], self.multiply(sums[n + columns].pick(swap), signs))
            for n in range(len(sums))
            if n // columns % 2 == 0
        ]

    def store(self, pointer: str, stored: DType, x: Value) -> None:
        if stored.kind == "b":
            x = x.least(x.constant([1] * x.count))
        elif stored.name == "bfloat16":
            x = _round_to_bfloat16(x)
        x.cast("fptrunc" if stored.kind == "f" else "trunc", _scalar(stored)).store(pointer)

    def add(self, x: Value, y: Value) -> Value:
        return x.apply({"b": "or", "i": "add", "u": "add"}.get(self.kind, "fadd contract"), y)

    def multiply(self, x: Value, y: Value) -> Value:
        """Scalar by scalar, even if they are parts of complex numbers."""
        if self.kind == "b":
            return x.least(y)
        return x.apply("mul" if self.kind in "iu" else "fmul contract", y)

    def add_lanes(self, x: Value) -> Value:
        while x.count > self.parts:
            half = x.count // 2
            x = self.add(x.pick(range(half)), x.pick(range(half, x.count)))
        return x

    def without_lanes(self, x: Value, count: Int) -> Value:
        """`x` with its first `count` lanes cleared."""
        splat = self.function.splat(count, x.count, self.bits)
        limit = replace(x, name=splat.name, scalar=f"i{self.bits}")
        lanes = limit.constant([n // self.parts for n in range(x.count)])
        return x.where(lanes.apply("icmp uge", limit), self.zero(x.count // self.parts))


def _scalar(stored: DType) -> str:
    return _FLOATS.get(stored.char, f"i{8 * stored.itemsize}")


def _round_to_bfloat16(x: Value) -> Value:
    """To nearest, ties to even, in the low half of each integer."""
    bits = x.cast("bitcast", "i32")
    bias = bits.apply("lshr", 16).apply("and", 1).apply("add", 0x7FFF)
    rounded = bits.apply("add", bias).apply("lshr", 16)
    return rounded.where(x.apply("fcmp ord", x), bits.constant([0x7FC0] * x.count))

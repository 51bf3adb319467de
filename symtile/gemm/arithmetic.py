"""LLVM instructions that load, multiply, add and store vectors of one dtype."""

from collections.abc import Sequence

import numpy as np

from symtile.gemm.tensors import DType
from symtile.jit import Function, IrType, IrValue, Machine
from symtile.runtime import Cast
from symtile.runtime.casts import emit_cast

_FLOATS = {"e": "half", "f": "float", "d": "double", "F": "float", "D": "double"}

PAIR = np.dtype([("first", "u2"), ("second", "u2")])
"""Two terms of bfloat16 in one lane. A kernel holds them as the bits of a float32."""


def has_kernel(dtype: DType) -> bool:
    """Whether kernels can compute in `dtype`."""
    return dtype.kind in "biu" or dtype.char in "fdFD"


def converts(stored: DType, dtype: DType, machine: Machine) -> bool:
    """Whether a kernel that computes in `dtype` can load and store elements of `stored`."""
    if stored == dtype:
        return True
    if dtype != np.float32:
        return False
    if stored == np.float16:  # Without the instructions, LLVM would call a library that is absent.
        return machine.cpu.has("f16c") or machine.cpu.is_aarch64
    return stored.name == "bfloat16" and stored.isnative


def lane_bytes(dtype: DType) -> int:
    """The width of an element in a register. Vector units cannot multiply bytes, so they widen."""
    return 1 if dtype.kind == "b" else max(2, dtype.itemsize)


class VectorArithmetic:
    """Computes in `dtype`. Integers wrap, and a boolean is true if its byte is not 0.

    A lane holds one number. If that is complex, it has two parts: two elements of LLVM's vector.
    """

    def __init__(self, function: Function, dtype: DType) -> None:
        self.function, self.is_boolean = function, dtype.kind == "b"
        self.parts = 2 if dtype.kind == "c" else 1
        self.bits = 8 * lane_bytes(dtype) // self.parts
        self.scalar = _FLOATS.get(dtype.char, f"i{self.bits}")

    def zero(self, lanes: int) -> IrValue:
        return self.function.constant(0, IrType(self.scalar, lanes * self.parts))

    def load(self, pointer: IrValue, stored: DType, lanes: int) -> IrValue:
        x = pointer.load_as(IrType(_scalar(stored), lanes * self.parts))
        if stored == PAIR:
            return x.cast("bitcast", "float")
        if stored.name == "bfloat16":
            return (x.resize(32) << 16).cast("bitcast", "float")
        return x.cast("fpext" if stored.kind == "f" else "zext", self.scalar)

    def load_parts(self, pointer: IrValue, stored: DType, lanes: int) -> list[IrValue]:
        """A vector. The complex `[a, b, c, d]` becomes two: `[a, a, c, c]` and `[b, b, d, d]`."""
        x = self.load(pointer, stored, lanes)
        if self.parts == 1:
            return [x]
        return [x.pick([n // 2 * 2 + part for n in range(x.count)]) for part in (0, 1)]

    def broadcast_parts(self, pointer: IrValue, stored: DType, lanes: int) -> list[IrValue]:
        """Like `load_parts`, with one number in every lane."""
        if self.parts == 1:
            return [self.load(pointer, stored, 1).pick([0] * lanes)]
        places = pointer, pointer.offset(self.bits // 8)
        return [place.load_as(IrType(self.scalar, 1)).pick([0] * 2 * lanes) for place in places]

    def join_parts(self, sums: Sequence[IrValue], columns: int) -> list[IrValue]:
        """Complex sums, by (a + bi) y = a y + i (b y). `sums` alternates rows of a y and b y."""
        count = sums[0].count
        signs = self.function.literal([-1.0, 1.0] * (count // 2), self.scalar)
        swap = [n ^ 1 for n in range(count)]  # Times i, the parts swap and the first changes sign.
        return [
            sums[n] + sums[n + columns].pick(swap) * signs
            for n in range(len(sums))
            if n // columns % 2 == 0
        ]

    def store(self, pointer: IrValue, stored: DType, x: IrValue) -> None:
        if stored.kind == "b":
            x = self.multiply(x, x.like(1))  # numpy's own booleans are 0 or 1.
        elif stored.name == "bfloat16":
            x = emit_cast(x.view(8), Cast("f32", "bf16"), has_float16=False).view(16)
        pointer.store(x.cast("fptrunc" if stored.kind == "f" else "trunc", _scalar(stored)))

    def store_normal(self, pointer: IrValue, stored: DType, x: IrValue) -> None:
        """`store` for sums of `PAIR`s. They are never subnormal, so one instruction rounds them."""
        if stored.name == "bfloat16":
            wide = _repeated(x, least=8)
            name = f"llvm.x86.avx512bf16.cvtneps2bf16.{32 * wide.count}"
            rounded = self.function.intrinsic(name, IrType("bfloat", wide.count), wide)
            pointer.store(rounded.cast("bitcast", "i16").pick(range(x.count)))
        else:
            self.store(pointer, stored, x)

    def add(self, x: IrValue, y: IrValue) -> IrValue:
        return x | y if self.is_boolean else x + y

    def multiply(self, x: IrValue, y: IrValue) -> IrValue:
        """Element by element, even for complex parts. The smaller byte is the AND of booleans."""
        return x.compare("ult", y).choose(x, y) if self.is_boolean else x * y

    def add_pair_products(self, total: IrValue, x: IrValue, y: IrValue) -> IrValue:
        """`total` plus both products of each `PAIR`. Subnormal numbers count as zero."""
        wide = [_repeated(value, least=4) for value in (total, x, y)]
        factors = [value.view(16).cast("bitcast", "bfloat") for value in wide[1:]]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * wide[0].count}"
        return self.function.intrinsic(name, wide[0].type, wide[0], *factors).pick(
            range(total.count)
        )

    def add_lanes(self, x: IrValue) -> IrValue:
        while x.count > self.parts:
            half = x.count // 2
            x = self.add(x.pick(range(half)), x.pick(range(half, x.count)))
        return x

    def without_lanes(self, x: IrValue, count: IrValue) -> IrValue:
        """`x` with its first `count` lanes cleared."""
        lanes = self.function.literal([n // self.parts for n in range(x.count)], f"i{self.bits}")
        return lanes.compare("uge", count).choose(x, 0)


def _repeated(x: IrValue, least: int) -> IrValue:
    """`x`, repeated until it has the `least` lanes that an instruction takes."""
    return x.pick([n % x.count for n in range(max(least, x.count))])


def _scalar(stored: DType) -> str:
    return _FLOATS.get(stored.char, f"i{8 * stored.itemsize}")

"""Checks a plan against a plain numpy gather, which shares no code with the lowering."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtile.affine import IndexingMap, safe_dtype
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import LimitError, MismatchError
from symtile.integers import ceil_div
from symtile.plan.storage import BYTE, Bits, Storage, Strided
from symtile.runtime import Cast, Conversion
from symtile.text import counted

MAX_VERIFY_BYTES = 1 << 30
"""The most that the operand and the result may take together, at a byte or more an element."""

_CHUNK = 1 << 16
_RANDOM_RUNTIME_VALUES = 3
_SCRAMBLE = 0x9E3779B97F4A7C15
"""Odd, so multiplying by it keeps the low bits of different numbers different."""


@dataclass(frozen=True)
class Verification:
    """A passed check: `elements` were right in each of `runs` runs of the generated kernels."""

    elements: int
    runs: int

    def __str__(self) -> str:
        return f"{self.elements:,} elements match a numpy gather in {counted(self.runs, 'run')}"


def verify(
    m: IndexingMap,
    source: Storage,
    target: Storage,
    fill: object,
    conversion: Conversion | Cast | None,
    run: Callable[[Array, Array, Shape], None],
) -> Verification:
    """Checks that `run(x, y, runtime)` makes `y[d] == x[m(d)]` in the domain, and fills the rest.

    Narrow elements cannot all differ, so each run gives them another digit of their position.
    """
    _check_size(source, target)
    x, y = _CheckedBuffer(source), _CheckedBuffer(target)
    reference = _ExpectedResult(m, x, y, fill, conversion)
    runs = 0
    for runtime in _runtime_samples(m):
        for digit in range(x.digits):
            x.label(digit)
            y.poison(runs)
            run(source.accept(x.array, "x"), target.accept(y.array, "out"), runtime)
            reference.compare(runtime)
            runs += 1
    return Verification(math.prod(target.shape), runs)


def _check_size(*storages: Storage) -> None:
    needed = sum(max(s.size * s.dtype.itemsize, math.prod(s.shape)) for s in storages)
    if needed > MAX_VERIFY_BYTES:
        raise LimitError(
            f"verifying {storages[0]} -> {storages[1]} needs {needed:,} bytes",
            cause=f"the limit is {MAX_VERIFY_BYTES:,}",
            fix="verify the same map with smaller extents",
        )


def _runtime_samples(m: IndexingMap) -> list[Shape]:
    """The least values, the greatest, and a few between."""
    if not all(r.extent for r in m.runtime):
        return []
    rng = random.Random(0)
    samples = [tuple([r.lower for r in m.runtime]), tuple([r.upper for r in m.runtime])]
    for _ in range(_RANDOM_RUNTIME_VALUES):
        samples.append(tuple([rng.randint(r.lower, r.upper) for r in m.runtime]))
    return list(dict.fromkeys(samples))


def _chunks(count: int, size: int = _CHUNK) -> Iterator[Array]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


class _CheckedBuffer:
    """The memory of an operand or a result, whose elements are read back as rows of bytes."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.bits = storage, storage.bits
        self.flat = np.zeros(storage.size, storage.dtype)
        is_shaped = not isinstance(storage, Bits | Strided)
        self.array = self.flat.reshape(storage.shape) if is_shaped else self.flat
        self.origin = 8 * storage.origin if isinstance(storage, Strided) else 0
        self.count = self.flat.nbytes * 8 // self.bits if self.bits else 0
        # One more run, with every bit flipped, tells any element from the fill value.
        wide = self.bits >= 64 or not self.bits
        self.digits = 1 if wide else 1 + math.ceil(self.count.bit_length() / self.bits)

    def label(self, digit: int) -> None:
        """Writes digit number `digit` of each element's scrambled position into it."""
        for numbers in _chunks(self.count):
            words = (numbers + 1).astype(np.uint64) * np.uint64(_SCRAMBLE)
            words = words >> np.uint64((digit - 1) * self.bits) if digit else ~words
            self._write(int(numbers[0]), words)

    def _write(self, first: int, words: Array) -> None:
        if self.bits < 8:
            bits = np.unpackbits(words.astype(BYTE)[:, None], 1, self.bits, "little")
            data = np.packbits(bits, bitorder="little")
        else:
            places = np.arange(self.bits // 8)
            data = words.view(BYTE).reshape(-1, 8)[:, places % 8] + (places // 8).astype(BYTE)
        start = first * self.bits // 8
        self.flat.view(BYTE)[start : start + data.size] = data.reshape(-1)

    def poison(self, run: int) -> None:
        """Overwrites everything, so that an element which is never written shows."""
        self.flat.view(BYTE)[...] = 0xA5 if run % 2 else 0x5A

    def read(self, index: list[Array], count: int) -> Array:
        """The elements at `index`, one row of bytes each."""
        position = np.full(count, self.origin)
        for i, stride in zip(index, self.storage.bit_strides(), strict=True):
            position += i * stride
        data, size = self.flat.view(BYTE), ceil_div(self.bits, 8)
        at_each_byte = np.ndarray(data.size - size + 1, f"V{size}", data, strides=(1,))
        rows = at_each_byte[position // 8].view(BYTE).reshape(count, size)
        if self.bits < 8:
            words = rows[:, 0] + 256 * data[(position + self.bits - 1) // 8].astype(int)
            rows[:, 0] = (words >> position % 8) & ((1 << self.bits) - 1)
        return np.asarray(rows)


@dataclass(frozen=True)
class _ExpectedResult:
    m: IndexingMap
    x: _CheckedBuffer
    y: _CheckedBuffer
    fill: Any
    conversion: Conversion | Cast | None

    def compare(self, runtime: Shape) -> None:
        shape = self.y.storage.shape
        size = max(1, _CHUNK * 64 // max(64, self.y.bits))
        for numbers in _chunks(math.prod(shape) if self.y.bits else 0, size):
            point = list(np.unravel_index(numbers, shape)) if shape else []
            inside, index = self._locate(point, runtime, len(numbers))
            actual = self.y.read(point, len(numbers))
            expected = np.tile(np.frombuffer(self.fill, BYTE), (len(numbers), 1))
            if inside.any():
                expected[inside] = self._convert(
                    [i[inside].astype(np.int64) for i in index], inside
                )
            if not np.array_equal(actual, expected):
                at = int((actual != expected).any(axis=1).argmax())
                wanted = f"x{[int(i[at]) for i in index]}" if inside[at] else "the fill value"
                raise MismatchError(
                    f"y{[int(i[at]) for i in point]} should be {wanted}"
                    + (f" with the runtime values {runtime}" if runtime else ""),
                    cause=f"its bytes are {actual[at].tobytes().hex():.64}, "
                    f"not {expected[at].tobytes().hex():.64}",
                )

    def _locate(self, point: list[Array], runtime: Shape, count: int) -> tuple[Array, list[Array]]:
        """Which points are in the domain, and the index that each reads."""
        m = self.m
        dtype = safe_dtype([*m.variables, *m.results, *[e for e, _ in m.constraints]])
        values: dict[Any, Any] = dict(zip(m.runtime, runtime, strict=True))
        inside = np.ones(count, bool)
        for v, i in zip(m.dims + m.ranges, point, strict=True):
            values[v] = i.astype(dtype) + (v.lower if v in m.ranges else 0)
            inside &= (v.lower <= values[v]) & (values[v] <= v.upper)
        for e, (lower, upper) in m.constraints:
            value = e.evaluate(values)
            inside &= (lower <= value) & (value <= upper)
        return inside, [np.broadcast_to(e.evaluate(values), count) for e in m.results]

    def _convert(self, index: list[Array], inside: Array) -> Array:
        """The operand's elements at `index`, as the result should store them."""
        rank = len(self.x.storage.shape)
        elements = self.x.read(index[:rank], int(inside.sum()))
        if self.y.bits < 8:
            return elements & ((1 << self.y.bits) - 1)
        if isinstance(self.conversion, Cast):
            return self._cast(elements, self.conversion).view(BYTE)
        if self.conversion is not Conversion.EF57:
            return elements
        whole = elements.view(np.float64)[:, 0]
        with np.errstate(all="ignore"):
            high = whole.astype(np.float32)
            low = np.where(np.isfinite(high), whole - high, 0).astype(np.float32)
        halves: Array = np.where(index[rank] == 0, high, low)
        return halves[:, None].view(BYTE)

    @np.errstate(all="ignore")
    def _cast(self, elements: Array, cast: Cast) -> Array:
        if cast.is_float:
            values = elements.view(self.x.storage.dtype).astype(np.float32)
        else:
            is_negative = cast.is_signed & (elements >= 1 << (self.x.bits - 1))
            values = elements - is_negative * (1 << self.x.bits)
        return values.astype(self.y.storage.dtype)

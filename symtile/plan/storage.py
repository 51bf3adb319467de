"""How the operand or the result of a plan lies in the array that a user passes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from symtile.arguments import Shape, as_int
from symtile.arrays import as_array, row_major
from symtile.dtypes import Array, as_dtype
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError
from symtile.integers import ceil_div, round_up
from symtile.jit import ALIGNED_FROM, allocate
from symtile.plan.elements import as_element, as_packed_element, bits_of
from symtile.runtime import Cast, Conversion, Fill, Loop

MAX_RANK = 64
MAX_BYTES = 1 << 56
"""Bit offsets within an array of this size stay well inside 64-bit integers."""

BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Packed:
    """Elements of `bits` bits in a flat buffer of bytes. Planners take it in place of a dtype.

    `bits` is 1 to 7 or a multiple of 8, and element 0 sits in the low bits of byte 0. A row is
    the last axis. Rows follow each other densely, or each starts on a byte (`row_aligned`), or
    they are `row_stride` bytes apart.

    >>> Packed(4).nbytes((3, 5)), Packed(4, row_aligned=True).nbytes((3, 5))
    (8, 9)
    """

    bits: int
    row_aligned: bool = False
    row_stride: int | None = None

    def __post_init__(self) -> None:
        bits = as_int(self.bits, "bits")
        if bits <= 0 or (bits > 8 and bits % 8):
            raise ArgumentError(f"bits must be 1 to 7 or a multiple of 8, not {bits}")
        if not isinstance(self.row_aligned, bool | np.bool_ | int):
            raise ArgumentTypeError(f"row_aligned must be a bool, not {self.row_aligned!r:.60}")
        self.__dict__["bits"] = bits
        if self.row_stride is not None:
            self.__dict__["row_stride"] = as_int(self.row_stride, "a row stride", minimum=0)

    def nbytes(self, shape: Shape) -> int:
        """The size of the buffer for an array of `shape`."""
        return self.storage(shape).size

    def storage(self, shape: Shape) -> "Bits":
        """Where each element of an array of `shape` lies."""
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        row_bits = columns * self.bits
        pitch_bits = round_up(row_bits, 8) if self.row_aligned else row_bits
        if self.row_stride is not None:
            pitch_bits = 8 * self.row_stride
            if pitch_bits < row_bits:
                raise ArgumentError(
                    f"a row stride of {self.row_stride} bytes is shorter than a row",
                    cause=f"{columns} elements take {ceil_div(row_bits, 8)} bytes",
                )
        strides = (*row_major(shape[:-1], pitch_bits), self.bits)[: len(shape)]
        if pitch_bits == row_bits:  # Rows with no gap between them are one long row.
            rows, row_bits, pitch_bits = 1, rows * row_bits, rows * row_bits
        return Bits(shape, BYTE, self.bits, strides, rows, row_bits, ceil_div(pitch_bits, 8))


Elements: TypeAlias = npt.DTypeLike | Packed
Allocator: TypeAlias = Callable[[np.dtype[Any]], Array]


@dataclass(frozen=True)
class Storage:
    """An ordinary array of `shape` and `dtype`, with any strides."""

    shape: Shape
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        # As in numpy, an empty array is too large if its axes other than 0 are.
        dense = math.prod(filter(None, self.shape)) * max(1, self.bits) // 8
        if len(self.shape) > MAX_RANK or max(dense, self.size * self.dtype.itemsize) > MAX_BYTES:
            raise LimitError(
                f"an array of shape {self.shape!s:.200} is too large",
                cause=f"the limits are {MAX_RANK} axes and {MAX_BYTES} bytes",
            )

    @property
    def bits(self) -> int:
        """The width of an element. Variable-width strings travel as Python objects."""
        return 8 * (np.dtype(object) if self.dtype.kind == "T" else self.dtype).itemsize

    @property
    def size(self) -> int:
        """How many elements of `dtype` the array has."""
        return math.prod(self.shape)

    def allocator(self) -> Allocator:
        """A function that makes an array for a plan's steps, given a dtype equal to `dtype`."""
        return _allocator(self.shape, self.dtype)

    def accept(self, value: object, name: str) -> Array:
        """`value`, checked, as an array that steps can address. It is a view where possible."""
        array = as_array(value, name)
        if array.shape != self.shape or array.dtype != self.dtype:
            raise self._mismatch(array, name, f"shape {self.shape}")
        return array

    def bit_strides(self, byte_strides: Shape | None = None) -> Shape:
        """The stride of each axis, given an accepted array's own; by default a new array's."""
        if byte_strides is None:
            return row_major(self.shape, self.bits)
        return tuple([8 * stride for stride in byte_strides])

    def element(self, value: object, name: str) -> object:
        """`value` as steps store it, if it fits."""
        return as_element(value, self.dtype, name)

    def spare_bit_fills(self) -> list[Fill]:
        """Steps that clear the bits which share a byte with elements but belong to none."""
        return []

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def _mismatch(self, array: Array, name: str, needed: str) -> ArgumentError:
        return ArgumentError(
            f"{name} has shape {array.shape} and dtype {array.dtype}",
            fix=f"pass an array with {needed} and dtype {self.dtype}",
        )


class Flat(Storage):
    """A row-major buffer that is accepted in any shape, and allocated flat."""

    def allocator(self) -> Allocator:
        return _allocator((self.size,), self.dtype)

    def accept(self, value: object, name: str) -> Array:
        array = as_array(value, name)
        if array.size != self.size or array.dtype != self.dtype:
            raise self._mismatch(array, name, f"{self.size} elements")
        return array if array.shape == self.shape or array.ndim == 1 else array.reshape(-1)

    def bit_strides(self, byte_strides: Shape | None = None) -> Shape:
        if byte_strides is not None and len(byte_strides) == 1:
            return row_major(self.shape, 8 * byte_strides[0])
        return super().bit_strides(byte_strides)


@dataclass(frozen=True)
class Strided(Storage):
    """An operand with given byte `strides`: a view that has them, or the buffer under one.

    A buffer starts at the view's lowest address, and may have the dtype uint8.
    """

    strides: Shape

    @property
    def origin(self) -> int:
        """The byte of the buffer at which the first element lies."""
        return -sum(min(0, span) for span in self._spans())

    @property
    def nbytes(self) -> int:
        """The size of the buffer."""
        return sum(map(abs, self._spans())) + self.dtype.itemsize if all(self.shape) else 0

    @property
    def size(self) -> int:
        return ceil_div(self.nbytes, max(1, self.dtype.itemsize))

    def accept(self, value: object, name: str) -> Array:
        array = as_array(value, name)
        if array.dtype == self.dtype and self._is_view(array):
            return array.reshape(self.shape)
        if not self._is_buffer(array):
            raise ArgumentError(
                f"{name} has shape {array.shape}, strides {array.strides} and dtype {array.dtype}",
                cause=f"the plan reads {self} with the strides {self.strides}",
                fix=f"pass such a view, or a flat buffer of at least {self.nbytes} bytes",
            )
        if self.dtype.hasobject:
            first = array.reshape(-1)[self.origin // array.itemsize :]
            return np.lib.stride_tricks.as_strided(first, self.shape, self.strides)
        return np.ndarray(self.shape, self.dtype, array, self.origin, self.strides)

    def bit_strides(self, byte_strides: Shape | None = None) -> Shape:
        return super().bit_strides(self.strides if byte_strides is None else byte_strides)

    def _spans(self) -> list[int]:
        """For each axis, the signed bytes from its first element to its last."""
        axes = zip(self.shape, self.strides, strict=True)
        return [(extent - 1) * stride for extent, stride in axes if all(self.shape)]

    def _is_view(self, array: Array) -> bool:
        def long_axes(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
            return [axis for axis in zip(shape, strides, strict=True) if axis[0] != 1]

        if not all(self.shape):
            return not array.size
        return long_axes(array.shape, array.strides) == long_axes(self.shape, self.strides)

    def _is_buffer(self, array: Array) -> bool:
        # An array of the right shape but other strides is a mistake, not a buffer.
        mistaken = array.ndim > 1 and array.shape == self.shape
        usable = array.dtype in (self.dtype, BYTE)
        if self.dtype.hasobject:  # A reference must never be made up of other bytes.
            whole = not any(stride % self.dtype.itemsize for stride in self.strides)
            usable = array.dtype == self.dtype and self.dtype.kind == "O" and whole
        return usable and array.flags.c_contiguous and not mistaken and array.nbytes >= self.nbytes


@dataclass(frozen=True)
class Bits(Storage):
    """Packed elements with bit `strides`, in `rows` runs of `row_bits`, `pitch` bytes apart."""

    width: int
    strides: Shape
    rows: int
    row_bits: int
    pitch: int

    @property
    def bits(self) -> int:
        return self.width

    @property
    def size(self) -> int:
        return self.rows * self.pitch

    @functools.cached_property
    def _least_size(self) -> int:
        """The bytes up to the end of the last row. A buffer may lack the gap after it."""
        if not self.rows or not self.row_bits:
            return 0
        return (self.rows - 1) * self.pitch + ceil_div(self.row_bits, 8)

    def allocator(self) -> Allocator:
        has_gaps = self.pitch * 8 - self.row_bits >= 8
        return _allocator((self.size,), BYTE, np.zeros if has_gaps else None)

    def accept(self, value: object, name: str) -> Array:
        array, needed = as_array(value, name), self._least_size
        # numpy makes int64 of a list of bytes, whose meaning as words would be another.
        is_word = array.dtype.kind in "iu" and array.dtype.isnative and array.dtype != np.int64
        if array.nbytes < needed or not is_word:
            fix = f"pass at least {needed} bytes, for {self}, as uint8 or in words such as int32"
            if array.dtype == np.int64:
                fix += "; if these are words of 64 bits, view them as uint64"
            raise ArgumentError(f"{name} has shape {array.shape} and dtype {array.dtype}", fix=fix)
        array = array if array.flags.c_contiguous else array.copy()
        return array if array.dtype == BYTE else array.reshape(-1).view(BYTE)

    def bit_strides(self, byte_strides: Shape | None = None) -> Shape:
        return self.strides

    def element(self, value: object, name: str) -> object:
        return as_packed_element(value, self.bits, name)

    def spare_bit_fills(self) -> list[Fill]:
        bits = math.gcd(self.bits, 8)
        spare = Loop(-self.row_bits % 8 // bits, 0, bits)
        return [Fill((Loop(self.rows, 0, 8 * self.pitch), spare), bits, b"\0", self.row_bits)]

    def __str__(self) -> str:
        return f"packed{self.bits}{list(self.shape)}"


def storage_for(shape: Shape, elements: Elements, *, flat: bool = False) -> Storage:
    """The storage of an array of `shape` whose elements are a dtype or `Packed`."""
    if isinstance(elements, Packed):
        return elements.storage(shape)
    return (Flat if flat else Storage)(shape, as_dtype(elements))


def conversion_between(source: Storage, target: Storage) -> Conversion | Cast | None:
    """What turns an element of `source` into one of `target`. Refuses what nothing does."""
    if (source.bits, source.dtype) == (target.bits, target.dtype):
        return None
    if target.bits < 8 and _holds(source, target.bits):
        return Conversion.NARROW
    if source.bits < 8 and target.dtype.isnative:
        if target.dtype.kind == "i":
            return Cast(f"s{source.bits}", f"s{target.bits}")
        if _holds(target, source.bits):
            return Conversion.WIDEN
        if target.dtype.kind == "u" and not isinstance(target, Bits):
            return Cast(f"u{source.bits}", f"u{target.bits}")
    if cast := Cast.between_floats(source.dtype, target.dtype):
        return cast
    fix = "cast between float32, bfloat16, float16 and float8, or else call astype on the result"
    if isinstance(source, Bits) or isinstance(target, Bits):
        fix = "with packed elements, use int8, uint8 or a type of their width, such as int4"
    raise ArgumentTypeError(f"cannot turn {source} into {target}", fix=fix)


def _holds(storage: Storage, bits: int) -> bool:
    """Whether each of the storage's elements is a byte that can stand for one of `bits`."""
    return storage.bits == 8 and (storage.dtype.kind in "iu" or bits_of(storage.dtype) == bits)


def _allocator(
    shape: Shape, dtype: np.dtype[Any], make: Callable[..., Array] | None = None
) -> Allocator:
    if math.prod(shape) * dtype.itemsize < ALIGNED_FROM:
        return functools.partial(make or np.empty, shape)

    def allocate_large(dtype: np.dtype[Any]) -> Array:
        try:
            return (make or allocate)(shape, dtype)
        except MemoryError as error:
            raise LimitError("the result does not fit in memory", cause=str(error)) from None

    return allocate_large

"""The work that the runtime does, as plain data, with its normal form and its text.

Every width, stride and offset counts bits, so packed elements need no second vocabulary. Offsets
start at an array's first element, `array[0, ..., 0]`. Bit 0 of a byte is its lowest.
"""

import enum
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symtile.affine import IndexingMap
from symtile.dtypes import ELEMENTS
from symtile.errors import ArgumentError
from symtile.integers import ceil_div

_LONGEST_ELEMENT = 8192
"""The bytes up to which a run that is contiguous on both sides counts as one element."""
_CAST_FLOATS = {
    element.dtype_name: name
    for name, element in ELEMENTS.items()
    if element.kind == "float" and 8 <= element.bits <= 32 and name != "f8e8m0fnu"
}
"""XLA's name for each float that can be cast, by numpy's."""


@dataclass(frozen=True, slots=True)
class Loop:
    """`extent` iterations, each of which moves both positions by a signed number of bits."""

    extent: int
    source_stride: int
    target_stride: int


class Conversion(enum.Enum):
    """What happens to an element between its load and its store."""

    NARROW = "narrow"
    """The low `bits` of a source byte become a packed element."""
    WIDEN = "widen"
    """A packed element becomes a target byte, whose high bits are zero."""
    EF57 = "ef57"
    """A float64 becomes two float32: itself rounded, and what the rounding lost."""


@dataclass(frozen=True, slots=True)
class Cast:
    """A conversion between two element types, named as in XLA.

    Either both are floats, such as "f32" and "f8e4m3fn", or a packed integer of any width, such
    as "s3" or "u4", becomes an integer of whole bytes.
    """

    source: str
    target: str

    @staticmethod
    def between_floats(source: np.dtype[Any], target: np.dtype[Any]) -> "Cast | None":
        """The cast between two dtypes, if both are floats that kernels can cast."""
        if not all(x.isnative and x.name in _CAST_FLOATS for x in (source, target)):
            return None
        return Cast(_CAST_FLOATS[source.name], _CAST_FLOATS[target.name])

    @property
    def value(self) -> str:
        return f"{self.source} to {self.target}"

    @property
    def source_bits(self) -> int:
        return int(re.findall(r"\d+", self.source)[0])

    @property
    def target_bits(self) -> int:
        return int(re.findall(r"\d+", self.target)[0])

    @property
    def is_float(self) -> bool:
        return self.source_bits >= 8

    @property
    def is_signed(self) -> bool:
        """Whether the source is a signed integer."""
        return self.source.startswith("s")


@dataclass(frozen=True, slots=True)
class Copy:
    """Copies one element at each point of `loops`, which may come in any order.

    `bits` is 1 to 7 or a multiple of 8. With a cast it is the source's width. With ef57 it is 64,
    and the low float32 is stored `pair_stride` after the high one.
    """

    loops: tuple[Loop, ...]
    bits: int
    source_offset: int = 0
    target_offset: int = 0
    conversion: Conversion | Cast | None = None
    pair_stride: int = 32


@dataclass(frozen=True, slots=True)
class Fill:
    """Stores `value` at each point of `loops`, whose source strides are ignored.

    `value` is the element's bytes: one byte for a packed element. For an array that holds Python
    objects it is the element itself.
    """

    loops: tuple[Loop, ...]
    bits: int
    value: object
    target_offset: int = 0


@dataclass(frozen=True, slots=True)
class Gather:
    """Copies `source[index(point)]` to each point of `loops`, or `fill` outside the map's domain.

    The loops stand for the map's dimension variables and then its range variables, and count from
    0; their source strides are ignored. Result `j` of the map moves the source position by
    `source_strides[j]`. The other fields are as in `Copy` and `Fill`.
    """

    loops: tuple[Loop, ...]
    bits: int
    index: IndexingMap
    source_strides: tuple[int, ...]
    fill: object
    source_offset: int = 0
    target_offset: int = 0


Step: TypeAlias = Copy | Fill | Gather
_Step = TypeVar("_Step", bound=Step)
ByteRange: TypeAlias = tuple[int, int]
"""A half-open range of bytes, counted from an array's first element."""


def source_bits(step: Copy | Gather) -> int:
    """The width of one load."""
    return 8 if isinstance(step, Copy) and step.conversion is Conversion.NARROW else step.bits


def target_bits(step: Step) -> int:
    """The width of one store. An ef57 element takes two."""
    conversion = step.conversion if isinstance(step, Copy) else None
    if conversion is Conversion.EF57:
        return 32
    if isinstance(conversion, Cast):
        return conversion.target_bits
    return 8 if conversion is Conversion.WIDEN else step.bits


def stores_objects(step: Step) -> bool:
    """Whether the step's fill value is a Python object."""
    if isinstance(step, Copy):
        return False
    return not isinstance(step.value if isinstance(step, Fill) else step.fill, bytes)


class RunPadding(NamedTuple):
    """After each run of `kept` copied elements come `added` elements of `value`."""

    kept: int
    added: int
    value: bytes


def extent_of(loops: Iterable[Loop]) -> int:
    """The number of points in a nest of loops."""
    return math.prod([loop.extent for loop in loops])


def normalize(step: _Step) -> _Step:
    """The same work with the fewest loops, in the target's order, outermost first.

    Target strides become positive. A gather's loops are its variables, so they stay as they are.
    """
    _check(step)
    if isinstance(step, Gather):
        return step
    loops = step.loops
    if isinstance(step, Fill):
        loops = tuple([Loop(loop.extent, 0, loop.target_stride) for loop in loops])
    source_shift, target_shift = _far_ends(loops)
    changes: dict[str, Any] = {"target_offset": step.target_offset + target_shift}
    if isinstance(step, Copy):
        changes["source_offset"] = step.source_offset + source_shift
    return replace(step, loops=_coalesce(loops), **changes)


def widen_elements(step: Copy) -> Copy:
    """A normalised copy with its innermost run as one element, if both sides are contiguous.

    A long run, or a huge element, becomes a loop over bytes instead.
    """
    if step.bits > 8 * _LONGEST_ELEMENT:
        loops = _coalesce([*step.loops, Loop(step.bits // 8, 8, 8)])
        return Copy(loops, 8, step.source_offset, step.target_offset)
    if step.conversion or not step.loops:
        return step
    *others, inner = step.loops
    if not inner.source_stride == inner.target_stride == step.bits:
        return step
    run = inner.extent * step.bits
    starts = [step.source_offset, step.target_offset]
    starts += [stride for loop in others for stride in (loop.source_stride, loop.target_stride)]
    alignment = run if run in (2, 4) else 8
    if any(bits % alignment for bits in (run, *starts)):
        return step
    if run > 8 * _LONGEST_ELEMENT:
        return Copy((*others, Loop(run // 8, 8, 8)), 8, step.source_offset, step.target_offset)
    return Copy(tuple(others), run, step.source_offset, step.target_offset)


def fill_as_copy(step: Fill) -> tuple[Copy, bytes]:
    """A normalised fill as a copy that reads one element again and again, and that element."""
    if not isinstance(step.value, bytes) or len(step.value) != ceil_div(step.bits, 8):
        raise ArgumentError(f"a fill of {step.bits} bits cannot store {step.value!r:.60}")
    if step.bits >= 8:
        return Copy(step.loops, step.bits, 0, step.target_offset), step.value
    *others, inner = step.loops or (Loop(1, 0, 0),)
    starts = [step.target_offset, inner.extent * step.bits, *(x.target_stride for x in others)]
    mask = (1 << step.bits) - 1
    fits_byte = 8 % step.bits == 0 or not step.value[0] & mask
    if inner.target_stride != step.bits or any(start % 8 for start in starts) or not fits_byte:
        return Copy(step.loops, step.bits, 0, step.target_offset, Conversion.NARROW), step.value
    # The runs are whole bytes, so fill them with a byte that repeats the element.
    loops = _coalesce([*others, Loop(inner.extent * step.bits // 8, 0, 8)])
    return Copy(loops, 8, 0, step.target_offset), bytes([(step.value[0] & mask) * (255 // mask)])


def padding_of(copy: Copy, fill: Fill) -> RunPadding | None:
    """How a normalised fill completes each run of a normalised copy, if it does."""
    bits = target_bits(copy)
    runs, kept = _split_run([Loop(x.extent, 0, x.target_stride) for x in copy.loops], bits)
    gaps, added = _split_run(fill.loops, bits)
    completes = (
        fill.bits == bits
        and copy.conversion is not Conversion.EF57
        and fill.target_offset == copy.target_offset + kept * bits
        and _coalesce(runs) == gaps
    )
    if not (completes and gaps and isinstance(fill.value, bytes)):
        return None
    return RunPadding(kept, added, fill.value)


def _split_run(loops: Sequence[Loop], bits: int) -> tuple[tuple[Loop, ...], int]:
    """All but an innermost loop that is contiguous in the target, and that loop's extent."""
    if loops and loops[-1].target_stride == bits:
        return tuple(loops[:-1]), loops[-1].extent
    return tuple(loops), 1


def source_reach(step: Copy) -> ByteRange:
    """The bytes that a non-empty copy reads."""
    moves = [(loop.extent - 1) * loop.source_stride for loop in step.loops]
    return _reach(step.source_offset, moves, source_bits(step))


def target_reach(step: Step) -> ByteRange:
    """The bytes that a non-empty step writes."""
    moves = [(loop.extent - 1) * loop.target_stride for loop in step.loops]
    if isinstance(step, Copy) and step.conversion is Conversion.EF57:
        moves.append(step.pair_stride)
    return _reach(step.target_offset, moves, target_bits(step))


def _reach(offset: int, moves: list[int], bits: int) -> ByteRange:
    low = offset + sum(move for move in moves if move < 0)
    high = offset + sum(move for move in moves if move > 0) + bits
    return low // 8, ceil_div(high, 8)


def _far_ends(loops: Iterable[Loop]) -> tuple[int, int]:
    """How far both offsets move when the loops that run down the target are turned round."""
    turned = [loop for loop in loops if loop.target_stride < 0]
    return (
        sum((loop.extent - 1) * loop.source_stride for loop in turned),
        sum((loop.extent - 1) * loop.target_stride for loop in turned),
    )


def _coalesce(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    upward = [
        Loop(loop.extent, -loop.source_stride, -loop.target_stride)
        if loop.target_stride < 0
        else loop
        for loop in loops
        if loop.extent != 1
    ]
    merged: list[Loop] = []
    for outer in sorted(upward, key=lambda loop: loop.target_stride):
        if merged and _continues(outer, inner := merged[-1]):
            merged[-1] = Loop(outer.extent * inner.extent, inner.source_stride, inner.target_stride)
        else:
            merged.append(outer)
    return tuple(reversed(merged))


def _continues(outer: Loop, inner: Loop) -> bool:
    return (
        outer.source_stride == inner.extent * inner.source_stride
        and outer.target_stride == inner.extent * inner.target_stride
    )


def _check(step: Step) -> None:
    if step.bits <= 0 or (step.bits > 8 and step.bits % 8):
        raise ArgumentError(f"elements must be 1 to 7 bits or whole bytes, not {step.bits} bits")
    if any(loop.extent < 0 for loop in step.loops):
        raise ArgumentError(f"a loop has a negative extent in {step.loops}")
    targets = [step.target_offset, *(loop.target_stride for loop in step.loops)]
    match step:
        case Copy():
            sources = [step.source_offset, *(loop.source_stride for loop in step.loops)]
            _check_alignment("source", sources, source_bits(step))
            widths = (64,) if step.conversion is Conversion.EF57 else tuple(range(1, 8))
            if isinstance(step.conversion, Cast):
                widths = (step.conversion.source_bits,)
            if step.conversion and step.bits not in widths:
                raise ArgumentError(f"{step.conversion.value} takes {widths} bits, not {step.bits}")
            targets.append(step.pair_stride)
        case Gather():
            _check_gather(step)
            _check_alignment("source", [step.source_offset, *step.source_strides], step.bits)
    _check_alignment("target", targets, target_bits(step))


def _check_gather(step: Gather) -> None:
    variables, results = len(step.index.dims + step.index.ranges), len(step.index.results)
    if step.index.is_known_empty:
        return
    if len(step.loops) != variables:
        raise ArgumentError(f"a gather by {step.index} needs {variables} loops")
    if len(step.source_strides) != results:
        raise ArgumentError(f"a gather by {step.index} needs {results} source strides")


def _check_alignment(side: str, positions: list[int], bits: int) -> None:
    unit = math.gcd(bits, 8)
    if any(position % unit for position in positions):
        raise ArgumentError(
            f"the {side} offset and strides {positions} must be multiples of {unit} bits",
            cause=f"that is where elements of {bits} bits start if they follow each other",
        )


def format_step(step: Step) -> Iterator[str]:
    """The lines that describe `step`."""
    unit, scale = ("bytes", 8) if step.bits >= 8 else ("bits", 1)

    def position(offset: int, strides: list[int]) -> str:
        terms = [str(offset // scale)] if offset else []
        terms += [f"{stride // scale} * i{i}" for i, stride in enumerate(strides) if stride]
        return " + ".join(term.removeprefix("1 * ") for term in terms).replace("+ -", "- ") or "0"

    match step:
        case Copy():
            kind = f"copy {step.conversion.value}" if step.conversion else "copy"
            value = f"source[{position(step.source_offset, [x.source_stride for x in step.loops])}]"
        case Fill():
            kind = value = "fill"
        case Gather():
            kind, value = "gather", f"source[{', '.join(map(str, step.index.results))}] or fill"
    yield f"{kind}, {step.bits}-bit elements, in {unit}"
    for depth, loop in enumerate(step.loops):
        yield f"{'  ' * (depth + 1)}for i{depth} in range({loop.extent}):"
    written = position(step.target_offset, [loop.target_stride for loop in step.loops])
    yield f"{'  ' * (len(step.loops) + 1)}target[{written}] = {value}"

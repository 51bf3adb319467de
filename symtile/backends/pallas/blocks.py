"""Chooses the block that Pallas fetches for a load, and the shape in which it sees the array."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast

from symtile.affine import (
    Expr,
    FloorDiv,
    Kind,
    Max,
    Min,
    Var,
    as_expr,
    maximum,
    minimum,
    simplify,
    weighted_sum,
)
from symtile.arguments import Shape
from symtile.backends.pallas.rounding import (
    LANES,
    LARGEST_INDEX,
    SUBLANES,
    WORD_BITS,
    RoundedAxis,
    alignments,
    packing,
    round_axis,
)
from symtile.caches import bounded_cache
from symtile.integers import ceil_div, round_up

_Size = TypeVar("_Size", bound=Any)

WORTH_PADDING = 1 << 21
"""Up to this many bytes, a block takes a whole axis rather than have its array copied."""

_GATHER_COST, _SHIFT_COST = 8, 2
_span = attrgetter("span")
LEAST_GAIN = 0.75
"""Another view of an array is used only if it brings the cost down to this share."""


@dataclass(frozen=True)
class ArrayView:
    """An array reshaped to `shape`, and an index into that."""

    shape: Shape
    index: tuple[Expr, ...]

    def replaced(self, first: int, stop: int, axes: "ArrayView") -> "ArrayView":
        return ArrayView(
            (*self.shape[:first], *axes.shape, *self.shape[stop:]),
            (*self.index[:first], *axes.index, *self.index[stop:]),
        )


class Reach(NamedTuple):
    """The `span` consecutive integers from `start`."""

    start: Expr
    span: int


class FetchedBlock(NamedTuple):
    """A block of an array that is reshaped to `shape`. `positions` are a load's index within it.

    Where `padded` is larger than `shape`, the array is first copied into one of that shape.
    """

    shape: Shape
    padded: Shape
    axes: tuple[RoundedAxis, ...]
    positions: tuple[Expr, ...]

    @property
    def sizes(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def is_blocked(self) -> bool:
        return all(axis.is_blocked for axis in self.axes)


def is_squeezed(sizes: Shape, axis: int) -> bool:
    """Whether the kernel sees a block without this axis. A TPU has no blocks of rank 0."""
    return sizes[axis] == 1 and axis < len(sizes) - 1


def vmem_bytes(sizes: Sequence[_Size], element: str) -> _Size:
    """The memory of one buffer, whose last two axes are padded to whole vector registers.

    A few rows take 1, 2 or 4 sublanes. Each size may be an array, for many buffers at once.
    """
    *outer, rows, columns = 1, 1, *sizes
    words = ceil_div(rows, packing(element))
    sublanes = round_up(words, 1 + 3 * (words > 2) + 4 * (words > 4))
    size: Any = math.prod(outer) * sublanes * round_up(columns, LANES) * (WORD_BITS // 8)
    return cast(_Size, size)


def flat_index(view: ArrayView) -> Expr:
    flat = as_expr(0)
    for e, extent in zip(view.index, view.shape, strict=True):
        flat = flat * extent + e
    return simplify(flat)


def within(e: Expr, extent: int) -> Expr:
    """`e`, moved into an axis of `extent` where it lies outside and so may give anything."""
    return simplify(minimum(maximum(e, 0), extent - 1))


def reach_of(e: Expr, is_fixed: Callable[[Var], bool]) -> Reach:
    """A range that holds `e` for all values of the variables that are not fixed."""
    start, span = as_expr(e.constant), 1
    for atom, k in e.terms:
        own = Reach(as_expr(atom.lower), atom.bounds.size)
        if all(map(is_fixed, atom.variables)):
            own = Reach(atom, 1)
        elif isinstance(atom, FloorDiv):
            first, length = reach_of(atom.dividend, is_fixed)
            highest = simplify(first % atom.divisor).upper + length - 1
            own = min(own, Reach(first // atom.divisor, highest // atom.divisor + 1), key=_span)
        elif isinstance(atom, Min | Max):
            firsts, lengths = zip(*(reach_of(x, is_fixed) for x in atom.operands), strict=True)
            own = min(own, Reach(atom.rebuild(*firsts), max(lengths)), key=_span)
        start += (own.start if k > 0 else own.start + own.span - 1) * k
        span += (own.span - 1) * abs(k)
    return Reach(simplify(start), span)


class SlicedDigits(NamedTuple):
    """Positions that a slice and a reshape give: from `start`, an array of shape `radices`.

    Each of `lanes` runs along one axis from its entry in `firsts`. The last axis has no lane, and
    is longer than 1 if there are gaps between the elements.
    """

    start: Expr
    lanes: tuple[Var, ...]
    radices: Shape
    firsts: Shape

    @property
    def span(self) -> int:
        return math.prod(self.radices)


def sliced_digits(positions: Sequence[Expr], axis: int, varying: Set[Var]) -> SlicedDigits | None:
    """The positions on `axis` as `SlicedDigits`, unless they take a gather.

    `varying` are the variables that vary within a tile.
    """
    e = positions[axis]
    terms = sorted((t for t in e.terms if t[0].variables & varying), key=lambda term: -term[1])
    lanes = [v for v, k in terms if isinstance(v, Var) and v.kind is Kind.RANGE and k > 0]
    others = (x.variables for number, x in enumerate(positions) if number != axis)
    if len(lanes) < len(terms) or not frozenset().union(*others).isdisjoint(lanes):
        return None
    if not lanes:
        return SlicedDigits(e, (), (1,), (0,))
    strides = [*(k for _, k in terms), 1]
    radices = [lanes[0].extent, *(a // b for a, b in itertools.pairwise(strides))]
    extents = [*(lane.extent for lane in lanes), 1]
    is_nested = math.prod(radices[1:]) == strides[0] and all(map(int.__le__, extents, radices))
    is_sparse = any(0 < n < radix < LANES for n, radix in zip(extents, radices, strict=True))
    if not is_nested or (is_sparse and axis == len(positions) - 1):  # lanes have no strided reads
        return None
    firsts = [e.constant // k % radix for k, radix in zip(strides[1:], radices[1:], strict=True)]
    if any(a + n > radix for a, n, radix in zip(firsts, extents[1:], radices[1:], strict=True)):
        firsts = [0] * len(firsts)
    skipped = sum(first * k for first, k in zip(firsts, strides[1:], strict=True))
    return SlicedDigits(
        e - weighted_sum(terms) - skipped, tuple(lanes), tuple(radices), (0, *firsts)
    )


def choose_block(
    view: ArrayView, element: str, known: Set[Var], varying: Set[Var], fetches: int
) -> FetchedBlock:
    """A block that holds the index for every value of the variables that are not `known`.

    An index map can compute the `known` variables, and so fetch that many blocks. The `varying`
    ones vary within a tile.
    """
    used = frozenset().union(*(e.variables for e in view.index))
    return _cheapest_block(view, element, used & known, used & varying, fetches)


@bounded_cache(4096)
def _cheapest_block(
    view: ArrayView, element: str, known: frozenset[Var], varying: frozenset[Var], fetches: int
) -> FetchedBlock:
    """Reshapes the array one step at a time, for as long as that gains enough."""
    stored = view.shape or (1, 1)

    def copied_bytes(view: ArrayView, padded: Shape) -> int:
        is_copied = padded != view.shape or not has_same_layout(stored, padded, element)
        return vmem_bytes(stored, element) + vmem_bytes(padded, element) if is_copied else 0

    view = ArrayView(stored, view.index or (as_expr(0),) * 2)
    block = _rounded(view, stored, element, known)
    cost = _cost(block, element, varying) * fetches
    while True:
        choices = [(other, other.shape) for other in _reshapes(view)]
        if vmem_bytes(block.sizes, element) > WORTH_PADDING:
            # A halo takes the whole of a ragged axis, as no aligned block within it has its end.
            multiples = alignments(len(view.shape), element)
            choices.append((view, tuple(map(round_up, view.shape, multiples))))
        best, limit = None, math.floor(cost * LEAST_GAIN)
        for other, padded in choices:
            copied = copied_bytes(other, padded)
            if copied < limit and _least_cost(other, element, known) * fetches + copied <= limit:
                rounded = _rounded(other, padded, element, known)
                if (price := _cost(rounded, element, varying) * fetches + copied) <= limit:
                    best, limit = (price, other, rounded), price - 1
        if best is None:
            return block
        cost, view, block = best


def has_same_layout(shape: Shape, other: Shape, element: str) -> bool:
    """Whether a reshape is free on a TPU, whose arrays are tiled along their last two axes."""
    (rows, columns), (other_rows, other_columns) = (1, *shape)[-2:], (1, *other)[-2:]
    is_whole_tiles = math.gcd(rows, other_rows) % (SUBLANES * packing(element)) == 0
    return columns == other_columns and (rows == other_rows or is_whole_tiles)


@bounded_cache(4096)
def _known_reach(e: Expr, known: frozenset[Var]) -> Reach:
    return reach_of(e, known.__contains__)


def _rounded(view: ArrayView, padded: Shape, element: str, known: frozenset[Var]) -> FetchedBlock:
    reaches = [_known_reach(e, known) for e in view.index]
    multiples = list(alignments(len(view.shape), element))
    if len(multiples) > 1 and _is_tiled_by(reaches[-2], SUBLANES):
        multiples[-2] = SUBLANES  # half of a packed tile is better than a shift
    wanted = list(zip(reaches, padded, multiples, strict=True))
    axes = [round_axis(*reach, extent, multiple) for reach, extent, multiple in wanted]
    if not all(axis.is_blocked for axis in axes):
        axes = [round_axis(*reach, n, multiple, by_element=True) for reach, n, multiple in wanted]
    else:
        # A loop within the kernel can slice its last step from a block that overhangs the array.
        for axis, (reach, extent, multiple) in enumerate(wanted):
            is_looped = any(v.kind is Kind.DIM for v in view.index[axis].variables)
            if is_looped and reach.start == 0 and extent < reach.span < 2 * extent:
                size = round_up(reach.span, multiple)
                axes[axis] = RoundedAxis(size, size, as_expr(0), as_expr(0))
    positions = (
        simplify(e - reach.start + axis.offset)
        for e, reach, axis in zip(view.index, reaches, axes, strict=True)
    )
    return FetchedBlock(view.shape, padded, tuple(axes), tuple(positions))


def _is_tiled_by(reach: Reach, multiple: int) -> bool:
    return reach.span % multiple == 0 and is_multiple(reach.start, reach.span)


def is_multiple(e: Expr, multiple: int) -> bool:
    return all(k % multiple == 0 for k in (e.constant, *(k for _, k in e.terms)))


def _moved_bytes(sizes: Sequence[int], element: str) -> int:
    *outer, rows, columns = 1, 1, *sizes
    return vmem_bytes((*outer, max(rows, SUBLANES), columns), element)


def _least_cost(view: ArrayView, element: str, known: frozenset[Var]) -> int:
    """A lower bound on `_cost` that needs no rounding: a block holds what the index reaches."""
    sizes = []
    for e, extent in zip(view.index, view.shape, strict=True):
        start, span = _known_reach(e, known)
        sizes.append(max(min(span + min(start.upper, 0), extent - max(start.lower, 0)), 1))
    return _moved_bytes(sizes, element)


def _cost(block: FetchedBlock, element: str, varying: Set[Var]) -> int:
    """The block's bytes, times a factor for each axis from which it is hard to take the tile."""
    cost = _moved_bytes(block.sizes, element)
    for axis, multiple in enumerate(alignments(len(block.shape), element)):
        digits = sliced_digits(block.positions, axis, varying)
        if digits is None:
            variables = block.positions[axis].variables
            counts = [v.extent for v in variables if v.kind is Kind.RANGE]
            # A tile of runtime offsets is taken to have one for each lane of a register.
            counts += [LANES for v in variables & varying if v.kind is Kind.RUNTIME]
            one_hot = math.prod(counts) * block.sizes[axis] * WORD_BITS // 8
            cost = cost * _GATHER_COST + (one_hot if counts[1:] else 0)
        elif digits.start.terms and not is_multiple(digits.start, multiple):
            cost *= _SHIFT_COST
    return cost


def _reshapes(view: ArrayView) -> Iterator[ArrayView]:
    """The view with some adjacent axes merged, or with one cut at a stride of its index."""
    rank, zero = len(view.shape), as_expr(0)
    if rank == 1:
        yield ArrayView((1, *view.shape), (zero, *view.index))
        yield ArrayView((*view.shape, 1), (*view.index, zero))
    for first in range(rank):
        for stop in range(first + 2, rank + 1):
            part = ArrayView(view.shape[first:stop], view.index[first:stop])
            merged = ArrayView((math.prod(part.shape),), (flat_index(part),))
            if merged.shape[0] <= LARGEST_INDEX:
                yield view.replaced(first, stop, merged)
    for axis, (e, extent) in enumerate(zip(view.index, view.shape, strict=True)):
        least = LANES // 2 if axis == rank - 1 else 2  # a short last axis is mostly padding
        for stride in dict.fromkeys(abs(k) for _, k in e.terms):
            if least <= stride < extent and extent % stride == 0:
                index = simplify(e // stride), simplify(e % stride)
                yield view.replaced(axis, axis + 1, ArrayView((extent // stride, stride), index))

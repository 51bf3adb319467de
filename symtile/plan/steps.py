"""The one lowering: from a map and the strides of two arrays to copies, fills and gathers."""

import math
from dataclasses import dataclass

from symtile.affine import Expr, IndexingMap, Var, dims_of, weighted_sum
from symtile.arguments import Shape
from symtile.errors import LimitError
from symtile.plan.pieces import Box, Piece, element_order
from symtile.runtime import Conversion, Copy, Fill, Gather, Loop, Step

FEW_PIECES = 32
"""So many strided steps are always preferred to a gather."""
MAX_PIECES = 1024
MAX_CONVERTING_PIECES = 1 << 14
"""A gather cannot convert elements, so a conversion takes more steps before it is refused."""

ELEMENTS_A_PIECE = 1 << 16
"""Planning a piece costs about as much as gathering this many elements."""
_PAIR_MARK = 1
"""The source stride of ef57's pair axis. No real axis of float64 moves by one bit."""


@dataclass(frozen=True)
class Transfer:
    """What moves at each point: an element of `bits`, perhaps converted, or else `fill`."""

    bits: int
    conversion: Conversion | None
    fill: object
    fill_bits: int


def over_result(m: IndexingMap, out_shape: Shape) -> IndexingMap:
    """`m` with one dimension variable for each axis of the result, range variables included.

    Bounds that are narrower than an axis become constraints.
    """
    axes = dims_of(out_shape + tuple([s.extent for s in m.ranges]))
    if m.dims == axes and not m.ranges:
        return m
    replacements: dict[Var, Expr] = dict(zip(m.dims, axes, strict=False))
    for s, axis in zip(m.ranges, axes[len(out_shape) :], strict=True):
        replacements[s] = axis + s.lower
    moved = m.substitute(replacements, dims=axes, ranges=(), names=())
    bounds = [(replacements[d], d.bounds) for d in m.dims]
    return moved.replace(constraints=[*moved.constraints, *bounds])


def lower_steps(
    m: IndexingMap, source_strides: Shape, target_strides: Shape, transfer: Transfer
) -> list[Step]:
    """Steps for `target[d] = source[m(d)]`, where `m` has only dimension variables, from 0.

    Results are summed into an address before anything is split, so the divisions of a reshape
    cancel whenever the operand is contiguous.
    """
    if transfer.conversion is Conversion.EF57:
        source_strides += (_PAIR_MARK,)
    position = weighted_sum(zip(m.dims, target_strides, strict=True))
    address = weighted_sum(zip(m.results, source_strides, strict=True))
    box = Box(m.dims, position, address, m.constraints)
    pieces = element_order(box, _piece_limit(m, transfer))
    if pieces is not None:
        return [_step(piece, transfer) for piece in pieces]
    if transfer.conversion is not None:
        raise LimitError(
            f"the conversion {transfer.conversion.value!r} needs a map with a strided form",
            cause=f"{m} takes more than {MAX_CONVERTING_PIECES} strided copies",
            fix="convert in one plan, and rearrange in another",
        )
    return gather_steps(m, source_strides, target_strides, transfer)


def gather_steps(
    m: IndexingMap, source_strides: Shape, target_strides: Shape, transfer: Transfer
) -> list[Step]:
    """The same work as one gather, whose map may have runtime variables."""
    loops = [Loop(d.extent, 0, stride) for d, stride in zip(m.dims, target_strides, strict=True)]
    return [Gather(tuple(loops), transfer.bits, m.simplify(), source_strides, transfer.fill)]


def _piece_limit(m: IndexingMap, transfer: Transfer) -> int:
    if transfer.conversion is not None:
        return MAX_CONVERTING_PIECES
    worthwhile = math.prod(d.extent for d in m.dims) // ELEMENTS_A_PIECE
    return min(max(FEW_PIECES, worthwhile), MAX_PIECES)


def _step(piece: Piece, transfer: Transfer) -> Step:
    loops = [Loop(digit.extent, digit.value, digit.position) for digit in piece.digits]
    if piece.value is None:
        return Fill(tuple(loops), transfer.fill_bits, transfer.fill, piece.position)
    if transfer.conversion is not Conversion.EF57:
        return Copy(tuple(loops), transfer.bits, piece.value, piece.position, transfer.conversion)
    (pair,) = [loop for loop in loops if loop.source_stride == _PAIR_MARK and loop.extent == 2]
    others = tuple([loop for loop in loops if loop is not pair and loop.extent > 1])
    return Copy(others, 64, piece.value, piece.position, Conversion.EF57, pair.target_stride)

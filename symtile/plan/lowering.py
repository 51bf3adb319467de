"""The one lowering: from a map and the strides of two arrays to copies, fills and gathers."""

import math
from typing import NamedTuple

from symtile.affine import Expr, IndexingMap, Var, dims_of, weighted_sum
from symtile.arguments import Shape
from symtile.errors import LimitError
from symtile.jit import LINE_BITS
from symtile.plan.pieces import AffinePiece, OutputBox, affine_pieces
from symtile.runtime import Cast, Conversion, Copy, Fill, Gather, Loop, Step
from symtile.runtime.steps import extent_of

FEW_PIECES = 32
"""So many strided steps are always preferred to a gather."""
MAX_PIECES = 1024
MAX_CONVERTING_PIECES = 1 << 14
"""A gather cannot convert elements, so a conversion takes more steps before it is refused."""
ELEMENTS_PER_PIECE = 1 << 16
"""Planning a piece costs about as much as gathering this many elements."""
_LONG_RUN_BITS = 4 * LINE_BITS


class ElementTransfer(NamedTuple):
    """What moves at each point: an element of `bits`, perhaps converted, or else `fill`."""

    bits: int
    conversion: Conversion | Cast | None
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
    m: IndexingMap, source_strides: Shape, target_strides: Shape, transfer: ElementTransfer
) -> list[Step]:
    """Steps for `target[d] = source[m(d)]`, where `m` has only dimension variables, from 0.

    Results are summed into an address before anything is split, so the divisions of a reshape
    cancel whenever the operand is contiguous.
    """
    if not all(d.extent for d in m.dims):
        return []
    target = weighted_sum(zip(m.dims, target_strides, strict=True))
    source = weighted_sum(zip(m.results[: len(source_strides)], source_strides, strict=True))
    box = OutputBox(m.dims, target, source, m.constraints)
    if transfer.conversion is Conversion.EF57:
        # The last result is 0 for the high half and 1 for the low one. One copy writes both.
        (pair_axis,) = [d for d in m.results[-1].variables if d.extent > 1]
        pair = Loop(pair_axis.extent, 0, target.coefficient(pair_axis))
        box = box.substitute({pair_axis: 0})
    pieces = affine_pieces(box, _piece_limit(m, transfer))
    if pieces is None or (transfer.conversion is None and _are_splinters(pieces, transfer.bits)):
        return gather_steps(m, source_strides, target_strides, transfer)
    if transfer.conversion is Conversion.EF57:
        return [step for piece in pieces for step in _ef57_steps(piece, pair, transfer.fill)]
    return [_step(piece, transfer) for piece in pieces]


def gather_steps(
    m: IndexingMap, source_strides: Shape, target_strides: Shape, transfer: ElementTransfer
) -> list[Step]:
    """The same work as one gather, whose map may have runtime variables."""
    if transfer.conversion is not None:
        raise LimitError(
            f"the conversion {transfer.conversion.value!r} needs a map with a strided form",
            cause=f"{m} takes more than {MAX_CONVERTING_PIECES} strided copies",
            fix="convert in one plan, and rearrange in another",
        )
    loops = [Loop(d.extent, 0, stride) for d, stride in zip(m.dims, target_strides, strict=True)]
    return [Gather(tuple(loops), transfer.bits, m.simplify(), source_strides, transfer.fill)]


def _piece_limit(m: IndexingMap, transfer: ElementTransfer) -> int:
    if transfer.conversion is not None:
        return MAX_CONVERTING_PIECES
    worthwhile = math.prod(d.extent for d in m.dims) // ELEMENTS_PER_PIECE
    return min(max(FEW_PIECES, worthwhile), MAX_PIECES)


def _are_splinters(pieces: list[AffinePiece], bits: int) -> bool:
    """Whether there are many pieces with short runs, so that each would touch most cache lines."""
    if len(pieces) <= FEW_PIECES or bits < 8:
        return False
    runs = sum(extent_of(x for x in piece.loops if x.target_stride != bits) for piece in pieces)
    return sum(extent_of(piece.loops) for piece in pieces) * bits < runs * _LONG_RUN_BITS


def _step(piece: AffinePiece, transfer: ElementTransfer) -> Step:
    if piece.source is None:
        return Fill(piece.loops, transfer.fill_bits, transfer.fill, piece.target)
    return Copy(piece.loops, transfer.bits, piece.source, piece.target, transfer.conversion)


def _ef57_steps(piece: AffinePiece, pair: Loop, fill: object) -> list[Step]:
    """The steps for a piece of high halves. A tiling may pad `pair`, the loop over the halves."""
    stride = pair.target_stride
    if piece.source is None:
        return [Fill((*piece.loops, pair), 32, fill, piece.target)]
    padding = Loop(pair.extent - 2, 0, stride)
    return [
        Copy(piece.loops, 64, piece.source, piece.target, Conversion.EF57, stride),
        Fill((*piece.loops, padding), 32, fill, piece.target + 2 * stride),
    ]

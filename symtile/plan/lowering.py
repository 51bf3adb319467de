"""The one lowering: from a map and the strides of two arrays to copies, fills and gathers."""

import math
from dataclasses import dataclass, replace

from symtile.affine import (
    Bound,
    Division,
    Expr,
    IndexingMap,
    Interval,
    Var,
    dims_of,
    find_point,
    substitution,
    weighted_sum,
)
from symtile.arguments import Shape
from symtile.errors import ArgumentError, LimitError
from symtile.plan.pieces import AffinePiece, OutputBox, affine_pieces
from symtile.runtime import Conversion, Copy, Fill, Gather, Loop, Step
from symtile.tiling import Constraint, SymbolicTile, unmasked

FEW_PIECES = 32
"""So many strided steps are always preferred to a gather."""
MAX_PIECES = 1024
MAX_CONVERTING_PIECES = 1 << 14
"""A gather cannot convert elements, so a conversion takes more steps before it is refused."""
ELEMENTS_PER_PIECE = 1 << 16
"""Planning a piece costs about as much as gathering this many elements."""


@dataclass(frozen=True)
class ElementTransfer:
    """What moves at each point: an element of `bits`, perhaps converted, or else `fill`."""

    bits: int
    conversion: Conversion | None
    fill: object
    fill_bits: int


def check_reads(m: IndexingMap, shape: Shape, out_shape: Shape) -> None:
    """Refuses a map that reads outside `shape` at a point of its domain and of the output."""
    if m.is_known_empty:
        return
    domain = [*m.constraints]
    domain += [Bound(d, Interval(0, n - 1)) for d, n in zip(m.dims, out_shape, strict=True)]
    if any(bound.never for bound in domain):
        return
    domain = [bound for bound in domain if not bound.always]
    for e, extent in zip(m.results, shape, strict=True):
        if Bound(e, Interval(0, extent - 1)) in domain:
            continue
        for outside in (Interval(e.lower, -1), Interval(extent, e.upper)):
            if outside.size and (found := find_point([*domain, Bound(e, outside)])) is not None:
                raise _reads_outside(m, shape, found)


def _reads_outside(m: IndexingMap, shape: Shape, found: dict[Var, int]) -> ArgumentError:
    point = {v: v.lower for v in m.variables} | {d: max(0, d.lower) for d in m.dims} | found
    place = ", ".join(f"{name} = {point[v]}" for v, name in m.variable_names.items())
    read = tuple([e.evaluate(point) for e in m.results])
    return ArgumentError(
        f"the map reads outside the operand of shape {shape}",
        cause=f"it reads {read} at {place or 'its one point'}",
        fix="pass a larger shape, or leave that point out of the domain",
    )


def choose_sizes(tile: SymbolicTile) -> Shape | None:
    """Large sizes that the tile's formulas allow, or None if a greedy search finds none.

    Each axis in turn, from the last, takes the largest valid size among its extent, the map's
    divisors, and their largest multiples. Blocking for the caches is the runtime's job.
    """
    extents, clauses = tile.constraints.extents, tile.constraints.clauses
    formulas = Constraint(extents, [replace(c, condition=c.condition.formula()) for c in clauses])
    if formulas.holds(extents):
        return extents
    periods = {a.divisor for e in tile.map.results for a in e.atoms() if isinstance(a, Division)}
    sizes = (1,) * len(extents)
    for axis, extent in reversed(list(enumerate(extents))):
        candidates = {extent}.union(*[(p, extent - extent % p) for p in periods if p < extent])
        grown = [(*sizes[:axis], size, *sizes[axis + 1 :]) for size in candidates]
        sizes = max(filter(formulas.holds, grown), default=sizes)
    return sizes if formulas.holds(sizes) else None


def tiled_map(tile: SymbolicTile, sizes: Shape) -> IndexingMap:
    """Rebuilds the tile's map as `d -> offsets(d // sizes) + strides * place(d % sizes)`.

    `place` says where in its box each position of the first tile reads. For `d -> 9 - d` with a
    size of 5, the offsets are `5 - 5 * (d // 5)` and the place is `4 - d % 5`.

    Places outside the box are masked. So the result equals the map only if the tile's offsets,
    sizes and strides are right, and running it checks them.
    """
    offsets, m = tile.grid_map(sizes), unmasked(tile.map, tile.out_shape)
    least = [r.lower for r in m.runtime]
    first = tile.at(sizes, [0] * len(sizes), least)
    axes = list(zip(m.dims, offsets.dims, sizes, strict=True))
    at_own_tile = substitution({k: d // size if size < d.extent else 0 for d, k, size in axes})
    in_first_tile = substitution(
        {d: d % size for d, _, size in axes if size < d.extent}
        | dict(zip(m.runtime, least, strict=True))
    )
    results: list[Expr] = []
    in_box: list[Bound] = []
    for j, result in enumerate(m.results):
        place = (in_first_tile(result) - first.offsets[j]) // first.strides[j]
        results.append(at_own_tile(offsets.results[j]) + place * first.strides[j])
        in_box.append(Bound(place, Interval(0, first.sizes[j] - 1)))
    # The rebuilt map covers whole axes, so it takes back the bounds and the mask of the original.
    own_bounds: dict[Var, Var] = dict(zip(m.variables, tile.map.variables, strict=True))
    rebuilt = m.replace(results=results, constraints=in_box).rebind(own_bounds)
    return rebuilt.replace(constraints=[*rebuilt.constraints, *tile.map.constraints])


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
    if pieces is None:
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

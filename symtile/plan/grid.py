"""Rebuilds a map from its symbolic tile, as a grid of boxes that share one element order."""

from dataclasses import replace

from symtile.affine import Bound, Division, Expr, IndexingMap, Interval, Var, substitution
from symtile.arguments import Shape
from symtile.tiling import Constraint, SymbolicTile, unmasked


def choose_sizes(tile: SymbolicTile) -> Shape | None:
    """Large sizes that the tile's formulas allow, or None if a greedy search finds none.

    The axes grow from the last. Blocking for the caches is the runtime's job.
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
    """The tile's map as `d -> offsets(d // sizes) + strides * order(d % sizes)`.

    `order` is the first tile's: the place in its box that each position reads. A place outside
    the box is masked. So this equals the map only if the tile's offsets, sizes and strides are
    right, and partial tiles need nothing of their own.
    """
    offsets, m = tile.grid_map(sizes), unmasked(tile.map, tile.out_shape)
    least = [r.lower for r in m.runtime]
    first = tile.at(sizes, [0] * len(sizes), least)
    cuts = list(zip(m.dims, offsets.dims, sizes, strict=True))
    of_cell = substitution({k: d // t if t < d.extent else 0 for d, k, t in cuts})
    in_first = substitution(
        {d: d % t for d, _, t in cuts if t < d.extent} | dict(zip(m.runtime, least, strict=True))
    )
    results: list[Expr] = []
    in_box: list[Bound] = []
    for j, result in enumerate(m.results):
        order = (in_first(result) - first.offsets[j]) // first.strides[j]
        results.append(of_cell(offsets.results[j]) + order * first.strides[j])
        in_box.append(Bound(order, Interval(0, first.sizes[j] - 1)))
    return _with_mask(m.replace(results=results, constraints=in_box), tile.map)


def _with_mask(whole: IndexingMap, m: IndexingMap) -> IndexingMap:
    """`whole`, which covers every axis, on the domain of `m`."""
    same: dict[Var, Var] = dict(zip(whole.variables, m.variables, strict=True))
    narrowed = whole.rebind(same)
    return narrowed.replace(constraints=[*narrowed.constraints, *m.constraints])

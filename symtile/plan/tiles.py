"""A plan's symbolic tile: the sizes that it picks, and the map that it rebuilds from them.

Layout operations need none of this to run, so plans import it only when they use it.
"""

from dataclasses import replace

from symtile.affine import Bound, Division, Expr, IndexingMap, Interval, Var, substitution
from symtile.arguments import Shape
from symtile.tiling import Constraint, SymbolicTile, unmasked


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

"""Analyses a plan's map: where it reads, its tile sizes, and the map that those rebuild.

Layout operations need none of this to run, so plans import it only when they use it.
"""

from dataclasses import replace

from symtile.affine import (
    Bound,
    Division,
    Expr,
    IndexingMap,
    Interval,
    Var,
    find_point,
    substitution,
)
from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.tiling import Constraint, SymbolicTile, unmasked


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

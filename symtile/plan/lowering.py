"""`lower`: checks a map against its operand, and makes the plan of its grid of tiles."""

from symtile.affine import NEVER, Bound, IndexingMap, Interval, Var, as_map, find_point
from symtile.arguments import Ints, Shape, as_ints, as_shape
from symtile.errors import ArgumentError
from symtile.plan.grid import choose_sizes
from symtile.plan.plan import Plan
from symtile.plan.storage import Elements, storage_for
from symtile.tiling import SymbolicTile


def lower(
    m: IndexingMap,
    shape: Ints,
    dtype: Elements,
    *,
    sizes: Ints | None = None,
    out_shape: Ints | None = None,
    fill: object = 0,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """A plan for `y[d] = x[m(d)]` on an operand of `shape`, with `fill` outside the domain.

    Range variables become the last axes of `y`. Invalid `sizes` raise `TilingError`; with none,
    large valid ones are picked. A map with no strided form runs as a gather. `dtype` and
    `out_dtype` may be `Packed`.

    >>> import numpy as np
    >>> m = IndexingMap.parse("(i)[k] -> (i * 2 + k), domain: i in [0, 2], k in [0, 2]")
    >>> lower(m, (7,), np.int64, sizes=(2,))(np.arange(7)).tolist()
    [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    """
    m = as_map(m, "lower")
    source = storage_for(as_shape(shape), dtype)
    if m.is_known_empty:
        m = m.replace(results=[0] * len(source.shape), constraints=[NEVER])
    if len(m.results) != len(source.shape):
        raise ArgumentError(
            f"the map has {len(m.results)} results, but the operand has shape {source.shape}",
            fix="pass the shape of the array that the map reads",
        )
    tile = SymbolicTile.from_indexing_map(m, out_shape)
    stored = (*tile.out_shape, *[s.extent for s in m.ranges])
    target = storage_for(stored, dtype if out_dtype is None else out_dtype)
    element = target.element(fill, "fill")
    _check_reads(tile.map, source.shape, tile.out_shape)
    if sizes is None:
        sizes = choose_sizes(tile)
    else:
        sizes = as_ints(sizes, "sizes", length=len(tile.out_shape), minimum=1)
    return Plan(tile.map, source, target, element, threads, tile, sizes)


def _check_reads(m: IndexingMap, shape: Shape, out_shape: Shape) -> None:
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

"""A map on the domains that tiling needs: all of its axes, or one tile."""

from symtile.affine import IndexingMap, Kind, Var
from symtile.arguments import Shape


def smallest_operand(m: IndexingMap) -> Shape:
    """The shape of the smallest array that holds every read of `m`."""
    bounds = m.result_bounds()
    return (0,) * len(m.results) if bounds is None else tuple(max(0, b.upper + 1) for b in bounds)


def narrowed(m: IndexingMap, first: Shape, last: Shape, runtime: Shape) -> IndexingMap:
    """`m` on the points from `first` to `last`, with its runtime variables fixed."""
    ends = zip(m.dims + m.runtime, first + runtime, last + runtime, strict=True)
    return m.rebind({v: v.within(max(v.lower, a), min(v.upper, b)) for v, a, b in ends})


def unmasked(m: IndexingMap, out_shape: Shape) -> IndexingMap:
    """`m` on the whole of each axis. Nothing is empty, so that there is a first tile."""
    whole = {
        d: Var(Kind.DIM, i, 0, max(n, 1) - 1)
        for i, (d, n) in enumerate(zip(m.dims, out_shape, strict=True))
    }
    for kind, variables in ((Kind.RANGE, m.ranges), (Kind.RUNTIME, m.runtime)):
        whole |= {v: Var(kind, i, v.lower, max(v.bounds)) for i, v in enumerate(variables)}
    m = m.replace(constraints=()) if m.constraints else m
    return m if all(old is new for old, new in whole.items()) else m.rebind(whole)

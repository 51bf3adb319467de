"""Maps that read the same elements with fewer variables, or with denser ones."""

from collections.abc import Sequence

from symtile.affine.domain import Bound, congruence
from symtile.affine.expr import renumbered
from symtile.affine.groups import independent_parts
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.solver.effort import Attempt
from symtile.affine.solver.points import find_point
from symtile.integers import ceil_div


def without_unused(m: IndexingMap, *, dims: bool) -> IndexingMap:
    if m.is_known_empty:
        return m
    needed = frozenset(m.runtime + (() if dims else m.dims)).union(
        *[e.variables for e in m.results]
    )
    constraints: list[Bound] = []
    for variables, _, bounds in independent_parts((), m.constraints):
        if variables & needed or not _is_surely_met(bounds):
            constraints += bounds
    m = m.replace(constraints=constraints)
    keep = m.used_variables.union(() if dims else m.dims)
    new_dims, ranges, runtime = (
        renumbered([v for v in group if v in keep], group[0].kind) if group else {}
        for group in (m.dims, m.ranges, m.runtime)
    )
    # Names such as s2 would mislead once s0 and s1 are gone.
    names = [name for v, name in m.variable_names.items() if v in keep]
    is_named = m.variable_names != m.replace(names=()).variable_names
    return m.substitute(
        new_dims | ranges | runtime,
        dims=new_dims.values(),
        ranges=ranges.values(),
        runtime=runtime.values(),
        names=names if is_named else (),
    )


def _is_surely_met(constraints: Sequence[Bound]) -> bool:
    with Attempt():
        return find_point(constraints) is not None
    return False


def rescaled(m: IndexingMap) -> IndexingMap:
    m = m.simplify()
    for bound in () if m.is_known_empty else m.constraints:
        if (found := congruence(*bound)) and found[0] in m.ranges:
            s, n, residue = found
            scaled = s.within(ceil_div(s.lower - residue, n), (s.upper - residue) // n)
            ranges = [scaled if v is s else v for v in m.ranges]
            return rescaled(m.substitute({s: scaled * n + residue}, ranges=ranges))
    return m

"""Maps made from other maps: simplified, composed, or with fewer variables."""

from collections.abc import Sequence

from symtile.affine.domain import NEVER, Bound, assume, congruence, simplify_domain
from symtile.affine.expr import Expr, Kind, Var, renumbered, substitution
from symtile.affine.groups import independent_parts
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.simplifier import Simplifier, simplify
from symtile.affine.solver.effort import Attempt
from symtile.affine.solver.points import find_point
from symtile.errors import ArgumentError
from symtile.integers import ceil_div


def simplified(m: IndexingMap, rewrite: Simplifier) -> IndexingMap:
    if m.is_known_empty:
        return m
    constraints = list(m.constraints)
    if constraints:
        domain = simplify_domain(m.variables, constraints, rewrite)
        if domain is None:
            return m.replace(constraints=[NEVER])
        narrowed, constraints = domain
        if tuple(narrowed) != m.variables:
            m = m.replace(constraints=()).rebind(dict(zip(m.variables, narrowed, strict=True)))
    results = [rewrite(e) for e in m.results]
    if constraints:
        results = [assume(e, constraints, rewrite) for e in results]
    return m.replace(results=_keep_identity(results, m.dims), constraints=constraints)


def _keep_identity(results: list[Expr], dims: Sequence[Var]) -> Sequence[Expr]:
    """`dims`, if the results are those but for axes of size 1 that were folded to constants."""
    for e, d in zip(results, dims, strict=False):
        if e is not d and (d.lower != d.upper or e != d.lower):
            return results
    return dims if len(results) == len(dims) else results


def composed(first: IndexingMap, second: IndexingMap) -> IndexingMap:
    is_empty = first.is_known_empty or second.is_known_empty
    if len(second.dims) != len(first.results):
        if is_empty:  # the text of an empty map does not give its ranks
            return first.replace(constraints=[NEVER])
        raise ArgumentError(
            f"cannot compose {first!r:.200} with {second!r:.200}",
            cause=f"{len(first.results)} results feed {len(second.dims)} dimension variables",
            fix="check the order: in a.then(b), a is applied first",
        )
    replacements: dict[Var, Expr] = dict(zip(second.dims, first.results, strict=True))
    constraints = list(first.constraints)
    for d, e in replacements.items():
        if e.lower < d.lower or e.upper > d.upper:
            constraints.append(Bound(e, d.bounds))
    ranges, runtime, names = first.ranges, first.runtime, first.names
    if second.ranges or second.runtime:
        more_ranges = renumbered(second.ranges, Kind.RANGE, len(ranges))
        more_runtime = renumbered(second.runtime, Kind.RUNTIME, len(runtime))
        replacements.update(more_ranges | more_runtime)
        ranges, runtime = (*ranges, *more_ranges.values()), (*runtime, *more_runtime.values())
        names = ()
    apply = substitution(replacements) if is_empty else simplify.substitution(replacements)
    constraints += [Bound(apply(e), interval) for e, interval in second.constraints]
    m = type(first)(
        first.dims,
        _keep_identity(list(map(apply, second.results)), first.dims),
        ranges=ranges,
        runtime=runtime,
        constraints=[NEVER] if is_empty else constraints,
        names=names,
    )
    return simplified(m, simplify) if constraints else m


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
    m = simplified(m, simplify)
    for bound in () if m.is_known_empty else m.constraints:
        if (found := congruence(*bound)) and found[0] in m.ranges:
            s, n, residue = found
            scaled = s.within(ceil_div(s.lower - residue, n), (s.upper - residue) // n)
            ranges = [scaled if v is s else v for v in m.ranges]
            return rescaled(m.substitute({s: scaled * n + residue}, ranges=ranges))
    return m


def with_only_dims(m: IndexingMap) -> IndexingMap:
    dims = renumbered(m.variables, Kind.DIM)
    return m.substitute(dims, dims=dims.values(), ranges=(), runtime=(), names=())

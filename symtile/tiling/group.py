"""Splits a map into groups of results that share variables. Groups are tiled independently."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from symtile.affine import (
    Effort,
    Expr,
    IndexingMap,
    Kind,
    ReadSet,
    Var,
    connected,
    format_expr,
    from_terms,
    simplify,
    substitution,
)
from symtile.arguments import Shape
from symtile.tiling.clause import Clause
from symtile.tiling.closed_form.formulas import BoxSide
from symtile.tiling.conditions import NEVER, Within, all_of, equals
from symtile.tiling.domains import narrowed
from symtile.tiling.per_size.decide import Pattern, pattern_of
from symtile.tiling.per_size.stand_ins import Decided, decided_side
from symtile.tiling.tile import tile_of
from symtile.tiling.witness import Read, Witness


@dataclass(frozen=True, eq=False)
class Group:
    """The results at `positions` of `map`, which is unmasked, and their `pattern`."""

    map: IndexingMap
    positions: tuple[int, ...]
    pattern: Pattern

    @property
    def is_exact(self) -> bool:
        formulas = self.pattern.formulas
        return formulas is not None and formulas.is_exact

    def clauses(self) -> list[Clause]:
        formulas = self.pattern.formulas
        if formulas and formulas.is_exact:
            return [Clause(r.condition, r.why, "", self, r.results) for r in formulas.requirements]
        enough = formulas.condition if formulas else NEVER
        if all(v.kind is not Kind.RANGE for v in self.pattern.variables):
            enough |= all_of(equals(t, 1) for t in self.pattern.size_variables)  # one element
        condition = enough | Decided(self.pattern, self.pattern.size_variables)
        why = "each tile must read the same pattern, and that must be a strided box"
        return [Clause(condition, why, "", self, frozenset(range(len(self.positions))))]

    def sides(self) -> list[BoxSide]:
        formulas = self.pattern.formulas
        if formulas and formulas.is_exact:
            conditions = [r.condition for r in formulas.requirements]
            fixed = {
                c.expr: c.interval.lower
                for c in conditions
                if isinstance(c, Within) and c.interval.size == 1
            }
            if not fixed:
                return formulas.sides
            apply = substitution(fixed)
            return [BoxSide(*[simplify(apply(e)) for e in side]) for side in formulas.sides]
        return [decided_side(self.pattern, i, j) for i, j in enumerate(self.positions)]

    def quote(self, results: Iterable[int]) -> str:
        """Some of the results, as the map's author wrote them."""
        exprs = [self.map.results[self.positions[i]] for i in sorted(results)]
        return f"({', '.join(format_expr(e, self.map.variable_names) for e in exprs)})"

    def witness(self, given: Shape) -> Witness | None:
        """Points that show this group failing at the sizes `given`, or None if it passes."""
        dims, effort = self.map.dims, Effort()
        sizes = tuple(min(size, d.extent) for size, d in zip(given, dims, strict=False))
        own = tuple(sizes[d.index] for d in self.pattern.dims)
        tiled = self.pattern.tile_sizes(own)
        if point := self.pattern.pattern_failure(own, effort):
            within = {v: i % tiled[v] for v, i in point.items()}
            origin = {v: i - within[v] for v, i in point.items()}
            reads = tuple(map(self._read, ({}, within, origin, point)))
            index = tuple(i // size for i, size in zip(reads[3].dims, sizes, strict=True))
            return Witness("pattern", self.map, sizes, index, reads, reads[3].element)

        first, last = self._read({}), self._read({v: size - 1 for v, size in tiled.items()})
        first_tile = narrowed(self.map, first.dims, tuple(n - 1 for n in sizes), first.runtime)
        results = [simplify(e) for e in first_tile.results]
        axes = ReadSet(results).hull(effort) or []
        own_reads = ReadSet([results[j] for j in self.positions])
        missing = own_reads.missing([axes[j] for j in self.positions], effort)
        if missing is None:
            return None
        replaced = dict(zip(self.positions, missing, strict=True))
        element = tuple(replaced.get(j, i) for j, i in enumerate(first.element))
        return Witness("box", self.map, sizes, first.dims, (first, last), element, tile_of(axes))

    def _read(self, point: dict[Var, int]) -> Read:
        """The read at a point of the pattern, with the other variables at their lowest."""
        m = self.map
        dims, ranges, runtime = (
            tuple(v.lower + point.get(_from_zero(v), 0) for v in variables)
            for variables in (m.dims, m.ranges, m.runtime)
        )
        return Read(dims, ranges, runtime, m.evaluate(dims, ranges, runtime))


def groups_of(m: IndexingMap) -> list[Group]:
    """The groups of an unmasked map."""
    shifts = {v: _from_zero(v) + v.lower for v in m.variables if v.lower}
    results = map(substitution(shifts), m.results) if shifts else m.results
    moving = [_without_offsets(simplify(e)) for e in results]
    parts = connected(
        range(len(moving)), lambda j: [v for v in moving[j].variables if v.kind is not Kind.RUNTIME]
    )
    return [Group(m, tuple(p), pattern_of(tuple([moving[j] for j in p]))) for p in parts]


def _from_zero(v: Var) -> Var:
    return v.within(0, v.upper - v.lower)


def _without_offsets(e: Expr) -> Expr:
    """`e` less what is constant within a tile and so shifts it whole."""
    terms = [(a, k) for a, k in e.terms if any(v.kind is not Kind.RUNTIME for v in a.inputs)]
    return from_terms(tuple(terms))

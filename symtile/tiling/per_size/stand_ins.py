"""Stand-ins for formulas, where a group has none: they decide each size when it is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from symtile.affine import Atom, Attempt, Expr, Interval, Var
from symtile.tiling.closed_form.formulas import BoxSide
from symtile.tiling.conditions import NEVER, Box, Condition, Rewriter
from symtile.tiling.per_size.decide import Pattern, decide, fails_along, first_cover
from symtile.tiling.per_size.refute import refutes

_FEW_SIZES = 4


@dataclass(frozen=True)
class Decided(Condition):
    """`pattern` passes both tests at `sizes`."""

    pattern: Pattern
    sizes: tuple[Expr, ...]

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*[size.variables for size in self.sizes])

    def holds(self, values: dict[Any, int]) -> bool:
        return decide(self.pattern, tuple([e.evaluate(values) for e in self.sizes])) is not None

    def over(self, box: Box) -> bool | None:
        bounds = [size.bounds_within(box) for size in self.sizes]
        known = {d: b.lower for d, b in zip(self.pattern.dims, bounds, strict=True) if b.size == 1}
        if len(known) == len(bounds):
            return decide(self.pattern, tuple(known.values())) is not None
        if prod([b.size for b in bounds]) > _FEW_SIZES:
            least, most = zip(*bounds, strict=True)
            if refutes(self.pattern, least, most):
                return False
        # Test 1 must hold along the settled axes alone, which rules out most sizes of each.
        return False if fails_along(self.pattern, tuple(known.items())) else None

    def rewrite(self, rewriter: Rewriter) -> Condition:
        return Decided(self.pattern, tuple(map(rewriter, self.sizes)))

    def formula(self) -> Condition:
        return NEVER

    def to_sympy(self) -> Any:
        import sympy

        is_valid = PerSizeValue(PerSizeQuery(self.pattern, "tiles_into_boxes"), *self.sizes)
        return sympy.Eq(is_valid.to_sympy(), 1)

    def __str__(self) -> str:
        sizes = ", ".join(map(str, self.sizes))
        return f"({', '.join(map(str, self.pattern.results))}) tiles into boxes at ({sizes})"


def decided_side(pattern: Pattern, position: int, axis: int) -> BoxSide:
    """The side of the box for one of the pattern's results, which is the operand's `axis`."""
    queries = [PerSizeQuery(pattern, field, position, str(axis)) for field in BoxSide._fields]
    return BoxSide(*[PerSizeValue(query, *pattern.size_variables) for query in queries])


@dataclass(frozen=True)
class PerSizeQuery:
    """A field of one result's `BoxSide` around the first tile, or else whether sizes are valid."""

    pattern: Pattern
    field: str
    position: int | None = None
    suffix: str = ""

    def answer(self, sizes: tuple[int, ...]) -> int:
        j = self.position
        if j is None:
            return int(decide(self.pattern, sizes) is not None)
        box = first_cover(self.pattern, sizes)
        shift = box.offsets[j] - self.pattern.read({})[j]
        return {"shift": shift, "size": box.sizes[j], "stride": box.strides[j]}[self.field]

    def __lt__(self, other: PerSizeQuery) -> bool:
        return repr(self) < repr(other)  # atoms are ordered by their arguments


class PerSizeValue(Atom):
    """`PerSizeValue(query, *sizes)`: a function of the sizes that has no formula."""

    __slots__ = ()

    @property
    def query(self) -> PerSizeQuery:
        query: PerSizeQuery = self.arguments[0]
        return query

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.query.field + self.query.suffix

    def compute(self, *values: Any) -> Any:
        if all(isinstance(value, int) for value in values):
            return self.query.answer(values)
        return np.vectorize(lambda *sizes: self.compute(*map(int, sizes)))(*values)

    def bound(self, *bounds: Interval) -> Interval:
        reach = max(e.bounds.size for e in self.query.pattern.results)
        smallest = tuple([interval.lower for interval in bounds])
        with Attempt():
            if all(interval.size == 1 for interval in bounds):
                return Interval(*[self.query.answer(smallest)] * 2)
            if self.query.field == "size":  # a larger tile never has a smaller box
                return Interval(self.query.answer(smallest), reach)
        return Interval(-reach, reach)

"""Decides the two tests of validity for one group of results, for concrete sizes.

Every variable runs from 0 here, and is tiled: a dimension by its tile size, a range variable by
its whole extent, and a runtime variable by 1. That makes one test of all three kinds.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from symtile.affine import (
    FEW_POINTS,
    Effort,
    Expr,
    ExprLike,
    Kind,
    ReadSet,
    Var,
    as_expr,
    cached_question,
    count_points,
    distinct_atoms,
    find_nonzero,
    safe_dtype,
    simplify,
    sparse_grid,
    substitution,
    variables_of,
)
from symtile.arguments import Shape
from symtile.caches import bounded_cache
from symtile.tiling.closed_form.formulas import Formulas, derive_formulas
from symtile.tiling.conditions import size_variable
from symtile.tiling.tile import Tile, tile_of

_STEPS_PER_ATOM = 35
_STEPS_TO_DERIVE = 100  # for each atom


@dataclass(frozen=True)
class Pattern:
    """Results that share variables. `sizes` arguments have an entry for each of `dims`."""

    results: tuple[Expr, ...]

    # A pickle holds only the results, so that it names no class of the derivation.
    def __getstate__(self) -> dict[str, Any]:
        return {"results": self.results}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__["results"] = state["results"]

    @cached_property
    def variables(self) -> list[Var]:
        return variables_of(self.results)

    @cached_property
    def atom_count(self) -> int:
        return len(distinct_atoms(self.results))

    @cached_property
    def dims(self) -> list[Var]:
        return [v for v in self.variables if v.kind is Kind.DIM]

    @cached_property
    def size_variables(self) -> tuple[Var, ...]:
        return tuple(size_variable(d.index, d.extent) for d in self.dims)

    @cached_property
    def formulas(self) -> Formulas | None:
        sizes = {v: as_expr(size) for v, size in self.tile_sizes(self.size_variables).items()}
        return derive_formulas(self.results, sizes)

    def tile_sizes(self, sizes: tuple[Any, ...]) -> dict[Var, Any]:
        fixed = {v: v.extent if v.kind is Kind.RANGE else 1 for v in self.variables}
        return fixed | dict(zip(self.dims, sizes, strict=True))

    def read(self, point: dict[Var, int]) -> tuple[int, ...]:
        values = dict.fromkeys(self.variables, 0) | point
        return tuple(e.evaluate(values) for e in self.results)

    def pattern_failure(self, sizes: Shape, effort: Effort) -> dict[Var, int] | None:
        """Test 1: a point that reads otherwise, within its tile, than the first tile does there."""
        effort.charge(_STEPS_PER_ATOM * self.atom_count)
        results, tiled = [e for e in self.results if not e.is_affine], self.tile_sizes(sizes)
        variables = variables_of(results)
        if all(tiled[v] == 1 for v in variables) or all(tiled[v] == v.extent for v in variables):
            return None
        is_small = count_points(variables) <= FEW_POINTS
        tried = {
            v: range(v.extent) if is_small else _sample(v, tiled[v], len(variables))
            for v in variables
        }
        effort.charge_listing(results, 3 * prod(map(len, tried.values())))
        if (failure := _first_pattern_failure(results, tried, tiled)) or is_small:
            return failure
        for parts in product(*[_tiles_along(v, tiled[v]) for v in variables]):
            origin = {v: start for v, (start, _) in zip(variables, parts, strict=True)}
            within = {v: position for v, (_, position) in zip(variables, parts, strict=True)}
            point = {v: origin[v] + within[v] for v in variables}
            at_point, at_origin = substitution(point), substitution(origin)
            at_within, at_zero = substitution(within), substitution(dict.fromkeys(variables, 0))
            gaps = [at_point(e) - at_origin(e) - (at_within(e) - at_zero(e)) for e in results]
            found = find_nonzero(gaps, (), effort)
            if found is not None:
                values = dict.fromkeys(variables_of(point.values()), 0) | found
                return {v: e.evaluate(values) for v, e in point.items()}
        return None

    def first_tile(self, sizes: Shape) -> list[Expr]:
        """The results, with their variables narrowed to the first tile."""
        narrow = substitution({v: v.within(0, n - 1) for v, n in self.tile_sizes(sizes).items()})
        return [simplify(narrow(e)) for e in self.results]

    def first_box(self, sizes: Shape, effort: Effort) -> Tile | None:
        """Test 2: the box that the first tile reads, or None if what it reads is no box."""
        results = self.first_tile(sizes)
        variables = variables_of(results)
        if count_points(variables) > FEW_POINTS:
            effort.charge(_STEPS_TO_DERIVE * self.atom_count)
            formulas = derive_formulas(results, {v: as_expr(v.extent) for v in variables})
            if formulas and not formulas.requirements:
                sides = [[e.constant for e in side] for side in formulas.sides]
                shifts, lengths, strides = zip(*sides, strict=True)
                return Tile(tuple(map(operator.add, self.read({}), shifts)), lengths, strides)
            if formulas and formulas.is_exact:
                return None
        box = first_cover(self, sizes)
        ascending = [axis if axis.step > 0 else axis[::-1] for axis in box.axes]
        is_too_big = box.volume > count_points(variables)
        return None if is_too_big or ReadSet(results).missing(ascending, effort) else box


@bounded_cache(4096)
def pattern_of(results: tuple[Expr, ...]) -> Pattern:
    """One object for equal groups, which are common within a program, so they are derived once."""
    return Pattern(results)


@cached_question
def decide(effort: Effort, pattern: Pattern, sizes: Shape) -> Tile | None:
    """The first tile's box if `sizes` pass both tests, else None. Raises `UndecidedError`."""
    return None if pattern.pattern_failure(sizes, effort) else pattern.first_box(sizes, effort)


@cached_question
def first_cover(effort: Effort, pattern: Pattern, sizes: Shape) -> Tile:
    """The smallest box around the first tile's reads. It descends from a highest first read."""
    axes = ReadSet(pattern.first_tile(sizes)).hull(effort) or []
    pairs = zip(pattern.read({}), axes, strict=True)
    return tile_of([axis[::-1] if first == axis[-1] else axis for first, axis in pairs])


@cached_question
def fails_along(effort: Effort, pattern: Pattern, sizes: tuple[tuple[Var, int], ...]) -> bool:
    """Whether test 1 fails with the dimensions not in `sizes` held at 0, whatever their sizes."""
    given = dict(sizes)
    hold = substitution({d: 0 for d in pattern.dims if d not in given})
    part = pattern_of(tuple([simplify(hold(e)) for e in pattern.results]))
    return part.pattern_failure(tuple([given[d] for d in part.dims]), effort) is not None


def _sample(v: Var, size: int, rank: int) -> list[int]:
    """A few values of `v`, among which most sizes that fail test 1 are seen to."""
    odd_step = (v.extent // max(1, 24 >> rank)) | 1  # an even one would skip half of each row
    spread = range(0, v.extent, odd_step)
    edges = [0, 1, size - 1, size, size + 1, 2 * size - 1, v.upper][: max(2, 24 // rank)]
    return sorted({i for i in (*edges, *spread) if i <= v.upper}) if rank < 10 else [v.upper]


def _first_pattern_failure(
    results: list[Expr], tried: Mapping[Var, Sequence[int]], sizes: dict[Var, int]
) -> dict[Var, int] | None:
    """Test 1 on the product of the values `tried`."""
    points = sparse_grid(tried, safe_dtype([*[e * 4 for e in results], *tried]))
    within = {v: points[v] % sizes[v] for v in tried}
    origins = {v: points[v] - within[v] for v in tried}
    zero = dict.fromkeys(tried, 0)
    for e in results:
        differs = e.evaluate(points) - e.evaluate(origins) != e.evaluate(within) - e.evaluate(zero)
        if differs.any():
            differs = np.broadcast_to(differs, [len(values) for values in tried.values()])
            position = np.unravel_index(differs.argmax(), differs.shape)
            return {v: tried[v][int(i)] for v, i in zip(tried, position, strict=True)}
    return None


def _tiles_along(v: Var, size: int) -> Iterator[tuple[Expr, ExprLike]]:
    """A tile's start and a position in it: for the full tiles, and then for a partial one."""
    full, rest = divmod(v.extent, size)
    index = 3 * v.index + v.kind  # distinct for variables of all three kinds
    tile = Var(Kind.DIM, index, 0, full - 1)
    yield simplify(tile * size), simplify(Var(Kind.RANGE, index, 0, size - 1))
    if rest:
        yield as_expr(full * size), simplify(Var(Kind.RANGE, index, 0, rest - 1))

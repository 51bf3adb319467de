"""Exact questions about maps. A "no" comes with the point that shows it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from symtile.affine.domain import Bound
from symtile.affine.expr import Interval, Kind, Var, renumbered, substitution
from symtile.affine.grid import count_points
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.solver.deadline import time_limit
from symtile.affine.solver.effort import Attempt, Effort
from symtile.affine.solver.inverse import untidy_inverse
from symtile.affine.solver.points import (
    MAX_ENUMERATION,
    find_nonzero,
    find_point,
    find_violation,
    tight_bounds,
)
from symtile.affine.solver.reads import ReadSet
from symtile.arguments import Ints, as_ints, as_shape

_STEPS_BEFORE_LISTING = 50_000

_Result = TypeVar("_Result")


class Point(NamedTuple):
    """A value for each variable of a map: `m.evaluate(*point)`."""

    dims: tuple[int, ...]
    ranges: tuple[int, ...] = ()
    runtime: tuple[int, ...] = ()

    def __str__(self) -> str:
        dims, ranges, runtime = (", ".join(map(str, values)) for values in self)
        return f"({dims})[{ranges}]{{{runtime}}}".replace("[]", "").replace("{}", "")


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """Yes or no, as its truth value. A no has a `reason`, and a `witness` if a point shows it.

    `twin` is a second point that reads the same element as `witness`.
    """

    holds: bool
    reason: str = ""
    witness: Point | None = None
    twin: Point | None = None

    def __bool__(self) -> bool:
        return self.holds

    def __eq__(self, other: object) -> bool:
        return self.holds == other

    def __hash__(self) -> int:
        return hash(self.holds)

    def __repr__(self) -> str:
        return "yes" if self.holds else f"no: {self.reason}"


_YES = Answer(True)


def ask(question: Callable[..., _Result], *arguments: object, seconds: float | None) -> _Result:
    """Gives a question its last argument: the default effort, or all that fits in `seconds`."""
    if seconds is None:
        return question(*arguments, Effort())
    with time_limit(seconds, "allow more seconds, or narrow the variables' bounds"):
        return question(*arguments, Effort(math.inf))


def _point(m: IndexingMap, values: Mapping[Var, int]) -> Point:
    groups = (m.dims, m.ranges, m.runtime)
    return Point(*[tuple([values.get(v, v.lower) for v in group]) for group in groups])


def is_empty(m: IndexingMap, effort: Effort) -> Answer:
    found = None if m.is_known_empty else find_point(m.constraints, effort)
    if found is None:
        return _YES
    point = _point(m, found)
    return Answer(False, f"{point} is in the domain", point)


def equivalent(first: IndexingMap, second: IndexingMap, effort: Effort) -> Answer:
    if first == second:
        return _YES
    for field in ("dims", "ranges", "runtime", "results"):
        counts = len(getattr(first, field)), len(getattr(second, field))
        if counts[0] != counts[1]:
            if is_empty(first, effort) and is_empty(second, effort):
                return _YES
            return Answer(False, f"the maps have {counts[0]} and {counts[1]} {field}")
    for m, other, which in ((first, second, "first"), (second, first, "second")):
        if (point := _outside(m, other, effort)) is not None:
            return Answer(False, f"{point} is in the domain of only the {which} map", point)
    if first.is_known_empty:
        return _YES
    apply = substitution(dict(zip(second.variables, first.variables, strict=True)))
    gaps = [a - apply(b) for a, b in zip(first.results, second.results, strict=True)]
    found = find_nonzero(gaps, first.constraints, effort)
    if found is None:
        return _YES
    point = _point(first, found)
    values = f"{first.evaluate(*point)} and {second.evaluate(*point)}"
    return Answer(False, f"at {point} the maps give {values}", point)


def _outside(m: IndexingMap, other: IndexingMap, effort: Effort) -> Point | None:
    """A point in the domain of `m`, but not in that of `other`."""
    if m.is_known_empty:
        return None
    apply = substitution(dict(zip(other.variables, m.variables, strict=True)))
    required = [Bound(apply(e), interval) for e, interval in other.domain]
    found = find_violation(required, m.constraints, effort)
    return None if found is None else _point(m, found)


def result_bounds(m: IndexingMap, effort: Effort) -> tuple[Interval, ...] | None:
    if is_empty(m, effort):
        return None
    found = [tight_bounds(e, m.constraints, effort) for e in m.results]
    return tuple([interval for interval in found if interval is not None])


def count_elements(m: IndexingMap, runtime: Ints | None, effort: Effort) -> int:
    """The number of distinct results, with the runtime variables fixed if `runtime` is given."""
    if runtime is not None:
        values = zip(m.runtime, as_ints(runtime, "runtime", length=len(m.runtime)), strict=True)
        m = m.replace(constraints=[*m.constraints, *[(v, (x, x)) for v, x in values]])
    m = m.simplify()
    return 0 if m.is_known_empty else ReadSet(m.results, m.constraints).count(effort)


def in_bounds(m: IndexingMap, shape: Ints, effort: Effort) -> Answer:
    shape = as_shape(shape, rank=None if m.is_known_empty else len(m.results))
    if m.is_known_empty:
        return _YES
    required = [Bound(e, Interval(0, n - 1)) for e, n in zip(m.results, shape, strict=True)]
    found = find_violation(required, m.constraints, effort)
    if found is None:
        return _YES
    point = _point(m, found)
    return Answer(False, f"{point} reads {m.evaluate(*point)}, outside the shape {shape}", point)


def is_injective(m: IndexingMap, effort: Effort) -> Answer:
    start = is_empty(m, effort).witness
    if start is None:
        return _YES
    # As results, the runtime variables can only be equal at two points that collide.
    for _, part in ReadSet(m.results + m.runtime, m.domain).parts:
        if pair := _collision(part, effort):
            point, twin = (_point(m, m.bind(*start) | values) for values in pair)
            return Answer(False, f"{point} and {twin} both read {m.evaluate(*point)}", point, twin)
    return _YES


def _collision(part: ReadSet, effort: Effort) -> list[dict[Var, int]]:
    """Two points that read the same element, or none."""
    m = part.as_map()
    if not untidy_inverse(m, [e.bounds for e in m.results], effort).ranges:
        return []
    if part.box_size > MAX_ENUMERATION:
        return _search_collision(m, effort)
    with Attempt():
        return _search_collision(m, effort.share(_STEPS_BEFORE_LISTING))
    return _list_collision(part, effort)


def _search_collision(part: IndexingMap, effort: Effort) -> list[dict[Var, int]]:
    twins = renumbered(part.dims, Kind.RANGE, 1 + max(v.index for v in part.dims))
    other = part.rebind(twins)
    same = [Bound(a - b, Interval(0, 0)) for a, b in zip(part.results, other.results, strict=True)]
    gaps = [twin - v for v, twin in twins.items()]
    found = find_nonzero(gaps, [*same, *part.constraints, *other.constraints], effort)
    if found is None:
        return []
    return [{v: found[v] for v in twins}, {v: found[twin] for v, twin in twins.items()}]


def _list_collision(part: ReadSet, effort: Effort) -> list[dict[Var, int]]:
    codes = part.codes(effort)
    order = np.argsort(codes, kind="stable")
    repeats = np.flatnonzero(codes[order[1:]] == codes[order[:-1]])
    if not repeats.size:
        return []
    pair = order[repeats[0] : repeats[0] + 2]
    values = {v: part.points(effort, [v])[0][pair] for v in part.variables}
    return [{v: int(both[which]) for v, both in values.items()} for which in (0, 1)]


def is_bijective(m: IndexingMap, shape: Ints | None, effort: Effort) -> Answer:
    if shape is None:
        bounds = result_bounds(m, effort)
        if bounds is None:
            return _YES
        shape = [max(0, upper + 1) for _, upper in bounds]
    shape = as_shape(shape)
    answer = in_bounds(m, shape, effort) and is_injective(m, effort)
    if not answer:
        return answer
    total = math.prod(shape) * count_points(m.runtime)
    count = count_elements(m.replace(results=m.results + m.runtime), None, effort)
    if count == total:
        return _YES
    over = ", summed over the runtime values" if m.runtime else ""
    return Answer(False, f"only {count} of the {total} elements of {shape} are read{over}")

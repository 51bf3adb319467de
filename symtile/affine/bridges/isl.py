"""Maps to isl and back. This module imports islpy, so import it on first use."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import islpy

from symtile.affine.domain import NEVER, Bound
from symtile.affine.expr import Expr, Interval, Kind, Var, as_expr, weighted_sum
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.piecewise import maximum, minimum, select
from symtile.affine.printing import are_names, default_name
from symtile.affine.solver.effort import Effort
from symtile.affine.solver.inverse import TIDYING_STEPS, solve_ranges, tidied
from symtile.affine.solver.isl import IslWriter
from symtile.errors import ArgumentError, ArgumentTypeError, ParseError, UndecidedError

MAX_ISL_OPERATIONS = 200_000

_PARAM, _IN, _OUT = islpy.dim_type.param, islpy.dim_type.in_, islpy.dim_type.out
_EXAMPLE = "write one like { [i] -> [floor(i / 6), i mod 6] : 0 <= i < 48 }"


def map_to_isl(m: IndexingMap) -> Any:
    # The user's names may be words of isl's own, so they are set after parsing.
    names = {v: f"x{i}" for i, v in enumerate(m.variables)}
    writer = IslWriter(names)
    writer.require(m.constraints)
    outputs = [f"o{axis}" for axis in range(len(m.results))]
    equations = [f"{y} = {writer.sum(e)}" for y, e in zip(outputs, m.results, strict=True)]
    dims, runtime = (", ".join(names[v] for v in group) for group in (m.dims, m.runtime))
    condition = " and ".join(["true", *writer.conditions, *equations])
    if hidden := [*[names[s] for s in m.ranges], *writer.helpers]:
        condition = f"exists ({', '.join(hidden)} : {condition})"
    relation = islpy.Map(f"[{runtime}] -> {{ [{dims}] -> [{', '.join(outputs)}] : {condition} }}")
    for kind, group in ((_PARAM, m.runtime), (_IN, m.dims)):
        for position, v in enumerate(group):
            relation = relation.set_dim_name(kind, position, m.variable_names[v])
    return relation


def map_from_isl(given: Any) -> IndexingMap:
    if not isinstance(given, str | islpy.Map | islpy.BasicMap | islpy.PwMultiAff):
        raise ArgumentTypeError(f"expected an isl map or its text, not {given!r:.60}", fix=_EXAMPLE)
    context = islpy.Context()
    context.set_max_operations(MAX_ISL_OPERATIONS)
    try:
        relation = islpy.Map.read_from_str(context, str(given)).flatten()
    except (islpy.Error, TypeError):
        raise ParseError(f"isl cannot read {str(given)!r:.60} as a map", fix=_EXAMPLE) from None
    try:
        return _convert(relation)
    except islpy.Error as error:
        raise UndecidedError(
            f"isl did not put the map in closed form within {MAX_ISL_OPERATIONS:,} operations"
        ) from error


def _convert(relation: Any) -> IndexingMap:
    count = {kind: relation.dim(kind) for kind in (_PARAM, _IN, _OUT)}
    if relation.is_empty():
        dims = [Var(Kind.DIM, axis, 0, -1) for axis in range(count[_IN])]
        return IndexingMap(dims, [0] * count[_OUT], constraints=[NEVER])
    names = [relation.get_dim_name(kind, i) for kind in (_IN, _PARAM) for i in range(count[kind])]
    relation = relation.move_dims(_IN, count[_IN], _PARAM, 0, count[_PARAM])
    points = relation.wrap().flatten()
    kinds = ((Kind.DIM, _IN), (Kind.RUNTIME, _PARAM), (Kind.RANGE, _OUT))
    places = [(kind, i) for kind, group in kinds for i in range(count[group])]
    variables = [_variable(points, axis, *place) for axis, place in enumerate(places)]
    inputs, outputs = variables[: len(names)], variables[len(names) :]
    dims, runtime = inputs[: count[_IN]], inputs[count[_IN] :]

    domain = _constraints(points, variables)
    m = IndexingMap(dims, outputs, ranges=outputs, runtime=runtime, constraints=domain).simplify()
    effort = Effort(TIDYING_STEPS)
    m = tidied(solve_ranges(m, effort), effort)
    if m.ranges and relation.is_single_valued():
        results, domain = _function(relation, inputs), _constraints(relation.domain(), inputs)
        m = IndexingMap(dims, results, runtime=runtime, constraints=domain).simplify()
    names[len(dims) : len(dims)] = map(default_name, m.ranges)
    return m.replace(names=names if are_names(names, len(names)) else ())


def _variable(points: Any, axis: int, kind: Kind, index: int) -> Var:
    ends = points.dim_min_val(axis), points.dim_max_val(axis)
    if not all(end.is_int() for end in ends):
        what = {Kind.DIM: "input", Kind.RUNTIME: "parameter", Kind.RANGE: "output"}[kind]
        raise ArgumentError(f"{what} {index} of the isl map is unbounded", fix=_EXAMPLE)
    return Var(kind, index, *map(_integer, ends))


def _integer(value: Any) -> int:
    return int(value.to_str())


def _floor(aff: Any, variables: Sequence[Var]) -> Expr:
    """The floor of one of isl's rational affine expressions."""
    denominator = aff.get_denominator_val()
    aff = aff.scale_val(denominator)
    parts: list[tuple[Expr, int]] = [
        (v, _integer(aff.get_coefficient_val(_IN, i))) for i, v in enumerate(variables)
    ]
    for i in range(aff.dim(islpy.dim_type.div)):
        if k := _integer(aff.get_coefficient_val(islpy.dim_type.div, i)):
            parts.append((_floor(aff.get_div(i), variables), k))
    return weighted_sum(parts, _integer(aff.get_constant_val())) // _integer(denominator)


def _alternatives(points: Any, variables: Sequence[Var]) -> list[list[Bound]]:
    """An isl set as an OR of ANDs."""
    return [
        [
            Bound(
                e := _floor(c.get_aff(), variables), Interval(0, 0 if c.is_equality() else e.upper)
            )
            for c in piece.get_constraints()
        ]
        for piece in points.compute_divs().coalesce().get_basic_sets()
    ]


def _distance(alternatives: list[list[Bound]]) -> Expr:
    """An expression that is at most zero just where one of the alternatives holds."""
    distances = []
    for bounds in alternatives:
        gaps = [gap for e, (lower, upper) in bounds for gap in (lower - e, e - upper)]
        undecided = [gap for gap in gaps if gap.upper > 0]
        distances.append(reduce(maximum, undecided or [as_expr(0)]))
    return reduce(minimum, distances)


def _constraints(points: Any, variables: Sequence[Var]) -> list[Bound]:
    alternatives = _alternatives(points, variables)
    if len(alternatives) == 1:
        return alternatives[0]
    distance = _distance(alternatives)
    return [Bound(distance, Interval(distance.lower, 0))]


def _function(relation: Any, variables: Sequence[Var]) -> list[Expr]:
    pieces: list[Any] = []
    relation.lexmin_pw_multi_aff().coalesce().foreach_piece(lambda *piece: pieces.append(piece))
    results: list[Expr] = []
    for points, affs in pieces:
        values = [_floor(affs.get_at(axis), variables) for axis in range(relation.dim(_OUT))]
        test = _distance(_alternatives(points, variables))
        results = [select(test, a, b) for a, b in zip(values, results or values, strict=True)]
    return results

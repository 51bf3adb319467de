"""A tile's element order: its axes, split until every piece is affine or wholly masked.

A box does not determine a copy: `(d0 mod 3) * 4 + d0 floordiv 3` on [0, 11] has the identity's.
Splitting `d0` into `3 * a + b` makes it `a + 4 * b`, which two loops can run. An offset under a
division adds a head and a tail, and a mask adds the boxes on both sides of its edge.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from symtile.affine import (
    Atom,
    Bound,
    Expr,
    ExprLike,
    FloorDiv,
    Max,
    Min,
    Select,
    Var,
    independent_groups,
    normal_form,
    substitution,
    weighted_sum,
)


@dataclass(frozen=True, slots=True)
class Digit:
    """A loop of `extent` iterations, and what each adds to the position and to the value."""

    extent: int
    position: int
    value: int


@dataclass(frozen=True, slots=True)
class Piece:
    """A loop nest, with the position and value at its start. A masked piece has no value."""

    digits: tuple[Digit, ...]
    position: int
    value: int | None

    def nest(self, inner: "Piece") -> "Piece":
        """The piece that runs `inner` at each of this one's points."""
        value = None if self.value is None or inner.value is None else self.value + inner.value
        return Piece(self.digits + inner.digits, self.position + inner.position, value)


@dataclass(frozen=True, slots=True)
class Box:
    """`value` at each point of `variables` that satisfies `mask`, bound for an affine `position`.

    The variables start at 0.
    """

    variables: tuple[Var, ...]
    position: Expr
    value: Expr
    mask: tuple[Bound, ...] = ()

    def substitute(self, replacements: Mapping[Atom, ExprLike], *new: Var) -> "Box":
        """This box with some variables written in terms of `new` ones, in normal form."""
        apply = substitution(replacements)
        return Box(
            (*[v for v in self.variables if v not in replacements], *new),
            normal_form(apply(self.position)),
            normal_form(apply(self.value)),
            tuple([Bound(normal_form(apply(e)), interval) for e, interval in self.mask]),
        )

    def piece(self, *, masked: bool) -> Piece:
        """The whole box as one piece. Unless it is masked, its value must be affine."""
        position, value = self.position, self.value
        digits = [
            Digit(v.extent, position.coefficient(v), value.coefficient(v)) for v in self.variables
        ]
        return Piece(tuple(digits), position.constant, None if masked else value.constant)


def element_order(box: Box, limit: int) -> list[Piece] | None:
    """Disjoint pieces that cover `box`, or None if that takes more than `limit` of them.

    >>> from symtile.affine import dims_of
    >>> (d,) = dims_of([12])
    >>> (piece,) = element_order(Box((d,), d, d % 3 * 4 + d // 3), limit=8)
    >>> piece.digits
    (Digit(extent=4, position=3, value=1), Digit(extent=3, position=1, value=4))
    """
    if not all(v.extent for v in box.variables):
        return []
    if any(bound.never for bound in box.mask):
        return [box.piece(masked=True)]
    mask = [Bound(normal_form(b.expr), b.interval) for b in box.mask if not b.always]
    box = Box(box.variables, box.position, normal_form(box.value), tuple(mask))
    if not mask and box.value.is_affine:
        return [box.piece(masked=False)]
    pieces = [Piece((), box.position.constant, box.value.constant)]
    for group in _independent_groups(box):
        parts, whole = _split(_merged(group), limit), [group.piece(masked=True)]
        if parts is None:
            return None
        # What an earlier group masks stays masked, so this group need not divide it.
        pairs = ((p, part) for p in pieces for part in (whole if p.value is None else parts))
        pieces = [outer.nest(inner) for outer, inner in itertools.islice(pairs, limit + 1)]
        if len(pieces) > limit:
            return None
    return pieces


def _independent_groups(box: Box) -> list[Box]:
    """Boxes with no variable in common whose product is `box`, less its constants."""
    linked = [
        group
        for group in independent_groups(box.value, box.mask)
        if group.constraints or any(atom.operands for atom, _ in group.terms)
    ]
    free = frozenset(box.variables).difference(*[group.variables for group in linked])

    def restricted(variables: frozenset[Var], mask: tuple[Bound, ...]) -> Box:
        position, value = (
            weighted_sum([(atom, k) for atom, k in e.terms if atom.inputs <= variables])
            for e in (box.position, box.value)
        )
        return Box(tuple([v for v in box.variables if v in variables]), position, value, mask)

    return [restricted(free, ()), *[restricted(g.variables, g.constraints) for g in linked]]


def _merged(box: Box) -> Box:
    """`box` with one variable for any two that only ever occur as one contiguous index.

    A reshape from [1000, 999] to [999, 1000] wraps at a different place in each row. Over the
    merged index it is one division.
    """
    operations = _count_operations(box)
    if not operations and not box.mask:
        return box
    step = box.position.coefficient
    for major, minor in itertools.permutations(box.variables, 2):
        if major.extent > 1 and minor.extent > 1 and step(major) == minor.extent * step(minor):
            both = major.within(0, major.extent * minor.extent - 1)
            merged = box.substitute({major: both // minor.extent, minor: both % minor.extent}, both)
            if _count_operations(merged) <= operations:
                return _merged(merged)
    return box


def _count_operations(box: Box) -> int:
    seen: set[Atom] = set()
    exprs = [box.value, *[bound.expr for bound in box.mask]]
    return sum(1 for e in exprs for atom in e.atoms(seen) if atom.operands)


def _split(box: Box, limit: int) -> list[Piece] | None:
    pieces: list[Piece] = []
    pending = [box]
    while pending:
        box = pending.pop()
        masked = any(bound.never for bound in box.mask)
        undecided = [bound for bound in box.mask if not bound.always]
        if masked or (not undecided and box.value.is_affine):
            pieces.append(box.piece(masked=masked))
            continue
        room = limit - len(pieces) - len(pending)
        parts = _cut_at_edge(box, undecided[0], room) if undecided else _cut(box, box.value, room)
        if parts is None or len(parts) > room:
            return None
        pending += reversed(parts)
    return pieces


def _cut_at_edge(box: Box, bound: Bound, room: int) -> list[Box] | None:
    e, (lower, upper) = bound
    if not e.is_affine:
        return _cut(box, e, room)
    return _cut_by_sign(box, e - (lower - 1 if e.lower < lower else upper), room)


def _cut(box: Box, e: Expr, room: int) -> list[Box] | None:
    """Parts of `box` that come closer to removing the innermost operation of `e`."""
    atom = next(atom for atom in e.atoms() if atom.operands)
    match atom:
        case FloorDiv():
            return _cut_division(box, atom, room)
        case Min(operands=(a, b)):
            test = a - b
        case Max(operands=(a, b)):
            test = b - a
        case Select(operands=(test, a, b)):
            pass
        case _:
            v = min([v for v in box.variables if v in atom.inputs], key=lambda v: v.extent)
            return list(_each_value(box, v, range(v.extent))) if v.extent <= room else None
    if test.lower <= 0 < test.upper:
        return _cut_by_sign(box, test, room)
    return [box.substitute({atom: a if test.upper <= 0 else b})]


def _cut_division(box: Box, atom: FloorDiv, room: int) -> list[Box] | None:
    x, n = atom.dividend, atom.divisor
    for v in box.variables:
        period = n // math.gcd(x.coefficient(v), n)
        if v in atom.inputs and v.extent >= 2 * period:
            # Starting at a wrap keeps each period in one piece.
            head = -x.constant % n if x.terms == v.terms else 0
            count = (v.extent - head) // period
            major = v.within(0, count - 1)
            minor = Var(v.kind, 1 + max(u.index for u in box.variables), 0, period - 1)
            return [
                *_narrowed(box, v, range(head)),
                box.substitute({v: major * period + minor + head}, major, minor),
                *_narrowed(box, v, range(head + count * period, v.extent)),
            ]
    return _cut_by_sign(box, x - (x.lower // n * n + n - 1), room)


def _cut_by_sign(box: Box, test: Expr, room: int) -> list[Box] | None:
    """Cuts along one variable: where the affine `test <= 0` holds, fails, and is still open."""
    candidates = [v for v in box.variables if v.extent > 1 and test.coefficient(v)]
    spans = {v: _open_values(test, v) for v in candidates}
    v = min(spans, key=lambda v: (spans[v].stop - spans[v].start, -abs(test.coefficient(v))))
    span = spans[v]
    if span.stop - span.start > room:
        return None
    return [
        *_narrowed(box, v, range(span.start)),
        *_each_value(box, v, span),
        *_narrowed(box, v, range(span.stop, v.extent)),
    ]


def _open_values(test: Expr, v: Var) -> range:
    """The values of `v` at which other variables decide whether `test <= 0`."""
    if test.coefficient(v) < 0:
        test = 1 - test
    k = test.coefficient(v)
    rest_lower, rest_upper = test.lower, test.upper - k * v.upper
    return range(max(0, -rest_upper // k + 1), min(v.extent, -rest_lower // k + 1))


def _narrowed(box: Box, v: Var, values: range) -> Sequence[Box]:
    if not values:
        return ()
    if values.stop == values.start + 1:
        return (box.substitute({v: values.start}),)
    narrow = v.within(0, values.stop - values.start - 1)
    return (box.substitute({v: narrow + values.start}, narrow),)


def _each_value(box: Box, v: Var, values: Iterable[int]) -> Iterator[Box]:
    return (box.substitute({v: value}) for value in values)

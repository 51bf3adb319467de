"""Splits the output of a map into pieces, each of which is affine or wholly masked.

An affine piece is a nest of loops with fixed strides. `(d mod 3) * 4 + d floordiv 3` on [0, 11] is
not affine, but with `d = 3 * a + b` it is `a + 4 * b`, which two loops can run. An offset under a
division adds a piece before the whole periods and one after them. A mask adds pieces on both sides
of its edge.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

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
from symtile.runtime import Loop


class AffinePiece(NamedTuple):
    """Loops, and the addresses at which they start. A masked piece has no source address."""

    loops: tuple[Loop, ...]
    target: int
    source: int | None

    def nest(self, inner: "AffinePiece") -> "AffinePiece":
        """The piece that runs `inner` at each of this one's points."""
        source = None if self.source is None or inner.source is None else self.source + inner.source
        return AffinePiece(self.loops + inner.loops, self.target + inner.target, source)


class OutputBox(NamedTuple):
    """A part of the output, whose `variables` start at 0.

    Each point writes to the affine address `target`. If it satisfies `mask`, it reads `source`.
    """

    variables: tuple[Var, ...]
    target: Expr
    source: Expr
    mask: tuple[Bound, ...] = ()

    def substitute(self, replacements: Mapping[Atom, ExprLike], *new: Var) -> "OutputBox":
        """This box with some variables written in terms of `new` ones, in normal form."""
        apply = substitution(replacements)
        return OutputBox(
            (*[v for v in self.variables if v not in replacements], *new),
            normal_form(apply(self.target)),
            normal_form(apply(self.source)),
            tuple([Bound(normal_form(apply(e)), interval) for e, interval in self.mask]),
        )

    def piece(self, *, masked: bool) -> AffinePiece:
        """The whole box as one piece. Unless it is masked, its source address must be affine."""
        source, target = self.source, self.target
        loops = [
            Loop(v.extent, source.coefficient(v), target.coefficient(v)) for v in self.variables
        ]
        return AffinePiece(tuple(loops), target.constant, None if masked else source.constant)


def affine_pieces(box: OutputBox, limit: int) -> list[AffinePiece] | None:
    """Disjoint pieces that cover `box`, or None if that takes more than `limit` of them.

    >>> from symtile.affine import dims_of
    >>> (d,) = dims_of([12])
    >>> (piece,) = affine_pieces(OutputBox((d,), d, d % 3 * 4 + d // 3), limit=8)
    >>> print(*piece.loops, sep="\\n")
    Loop(extent=4, source_stride=1, target_stride=3)
    Loop(extent=3, source_stride=4, target_stride=1)
    """
    if not all(v.extent for v in box.variables):
        return []
    if any(bound.never for bound in box.mask):
        return [box.piece(masked=True)]
    mask = [Bound(normal_form(b.expr), b.interval) for b in box.mask if not b.always]
    box = OutputBox(box.variables, box.target, normal_form(box.source), tuple(mask))
    if not mask and box.source.is_affine:
        return [box.piece(masked=False)]
    pieces = [AffinePiece((), box.target.constant, box.source.constant)]
    for group in _independent_groups(box):
        parts, whole = _split(_merged(group), limit), [group.piece(masked=True)]
        if parts is None:
            return None
        # What an earlier group masks stays masked, so this group need not divide it.
        pairs = ((p, part) for p in pieces for part in (whole if p.source is None else parts))
        pieces = [outer.nest(inner) for outer, inner in itertools.islice(pairs, limit + 1)]
        if len(pieces) > limit:
            return None
    return pieces


def _independent_groups(box: OutputBox) -> list[OutputBox]:
    """Boxes with no variable in common whose product is `box`. Their addresses have no constant."""
    linked = [
        group
        for group in independent_groups(box.source, box.mask)
        if group.constraints or any(atom.operands for atom, _ in group.terms)
    ]
    free = frozenset(box.variables).difference(*[group.variables for group in linked])

    def restricted(variables: frozenset[Var], mask: tuple[Bound, ...]) -> OutputBox:
        target, source = (
            weighted_sum([(atom, k) for atom, k in e.terms if atom.inputs <= variables])
            for e in (box.target, box.source)
        )
        return OutputBox(tuple([v for v in box.variables if v in variables]), target, source, mask)

    return [restricted(free, ()), *[restricted(g.variables, g.constraints) for g in linked]]


def _merged(box: OutputBox) -> OutputBox:
    """`box` with one variable for any two that only ever occur as one contiguous index.

    A reshape from [1000, 999] to [999, 1000] wraps at a different place in each row. Over the
    merged index it is one division.
    """
    operations = _count_operations(box)
    if not operations and not box.mask:
        return box
    step = box.target.coefficient
    for major, minor in itertools.permutations(box.variables, 2):
        if major.extent > 1 and minor.extent > 1 and step(major) == minor.extent * step(minor):
            both = major.within(0, major.extent * minor.extent - 1)
            merged = box.substitute({major: both // minor.extent, minor: both % minor.extent}, both)
            if _count_operations(merged) <= operations:
                return _merged(merged)
    return box


def _count_operations(box: OutputBox) -> int:
    seen: set[Atom] = set()
    exprs = [box.source, *[bound.expr for bound in box.mask]]
    return sum(1 for e in exprs for atom in e.atoms(seen) if atom.operands)


def _split(box: OutputBox, limit: int) -> list[AffinePiece] | None:
    """Cuts `box` until each part is one piece. Like each cut, it gives None past `limit` parts."""
    pieces: list[AffinePiece] = []
    pending = [box]
    while pending:
        box = pending.pop()
        masked = any(bound.never for bound in box.mask)
        undecided = [bound for bound in box.mask if not bound.always]
        if masked or (not undecided and box.source.is_affine):
            pieces.append(box.piece(masked=masked))
            continue
        left = limit - len(pieces) - len(pending)
        parts = _cut_at_edge(box, undecided[0], left) if undecided else _cut(box, box.source, left)
        if parts is None or len(parts) > left:
            return None
        pending += reversed(parts)
    return pieces


def _cut_at_edge(box: OutputBox, bound: Bound, limit: int) -> list[OutputBox] | None:
    """Parts of `box` that come closer to lying wholly inside `bound` or wholly outside it."""
    e, (lower, upper) = bound
    if not e.is_affine:
        return _cut(box, e, limit)
    return _cut_by_sign(box, e - (lower - 1 if e.lower < lower else upper), limit)


def _cut(box: OutputBox, e: Expr, limit: int) -> list[OutputBox] | None:
    """Parts of `box` that come closer to removing the innermost operation of `e`."""
    atom = next(atom for atom in e.atoms() if atom.operands)
    match atom:
        case FloorDiv():
            return _cut_division(box, atom, limit)
        case Min(operands=(a, b)):
            test = a - b
        case Max(operands=(a, b)):
            test = b - a
        case Select(operands=(test, a, b)):
            pass
        case _:
            v = min([v for v in box.variables if v in atom.inputs], key=lambda v: v.extent)
            return list(_each_value(box, v, range(v.extent))) if v.extent <= limit else None
    if test.lower <= 0 < test.upper:
        return _cut_by_sign(box, test, limit)
    return [box.substitute({atom: a if test.upper <= 0 else b})]


def _cut_division(box: OutputBox, atom: FloorDiv, limit: int) -> list[OutputBox] | None:
    """Parts of `box` that come closer to removing the division `x floordiv n`.

    A variable that spans two periods or more is split into the period's number and the place in
    it. If there is none, the box is cut where the quotient first grows.
    """
    x, n = atom.dividend, atom.divisor
    for v in box.variables:
        period = n // math.gcd(x.coefficient(v), n)
        if v in atom.inputs and v.extent >= 2 * period:
            # Periods start where the quotient grows, so that it is constant within each.
            head = -x.constant % n if x.terms == v.terms else 0
            count = (v.extent - head) // period
            major = v.within(0, count - 1)
            minor = Var(v.kind, 1 + max(u.index for u in box.variables), 0, period - 1)
            return [
                *_narrowed(box, v, range(head)),
                box.substitute({v: major * period + minor + head}, major, minor),
                *_narrowed(box, v, range(head + count * period, v.extent)),
            ]
    return _cut_by_sign(box, x - (x.lower // n * n + n - 1), limit)


def _cut_by_sign(box: OutputBox, test: Expr, limit: int) -> list[OutputBox] | None:
    """Cuts along one variable, into the parts where the affine `test <= 0` holds and fails.

    Each value between them, at which other variables decide, becomes a part of its own.
    """
    candidates = [v for v in box.variables if v.extent > 1 and test.coefficient(v)]
    undecided = {v: _undecided_values(test, v) for v in candidates}
    v = min(
        undecided, key=lambda v: (undecided[v].stop - undecided[v].start, -abs(test.coefficient(v)))
    )
    values = undecided[v]
    if values.stop - values.start > limit:
        return None
    return [
        *_narrowed(box, v, range(values.start)),
        *_each_value(box, v, values),
        *_narrowed(box, v, range(values.stop, v.extent)),
    ]


def _undecided_values(test: Expr, v: Var) -> range:
    """The values of `v` at which other variables decide whether `test <= 0`."""
    if test.coefficient(v) < 0:
        test = 1 - test
    k = test.coefficient(v)
    rest_lower, rest_upper = test.lower, test.upper - k * v.upper
    return range(max(0, -rest_upper // k + 1), min(v.extent, -rest_lower // k + 1))


def _narrowed(box: OutputBox, v: Var, values: range) -> Sequence[OutputBox]:
    """The part of `box` where `v` has one of `values`, if there are any."""
    if not values:
        return ()
    if values.stop == values.start + 1:
        return (box.substitute({v: values.start}),)
    narrow = v.within(0, values.stop - values.start - 1)
    return (box.substitute({v: narrow + values.start}, narrow),)


def _each_value(box: OutputBox, v: Var, values: Iterable[int]) -> Iterator[OutputBox]:
    return (box.substitute({v: value}) for value in values)

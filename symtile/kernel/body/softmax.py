"""Online softmax: sums of `exp(x - max(x))`, weighted or not, in the same loop as the maximum.

With `M` the maximum, `m` the maximum so far, and `c` anything that the loop does not change,

    sum(exp(x - M) * w * c) == sum(exp(x - m) * w) * exp(m - M) * c.

So a sum need not wait for `M`, nor for a `c` that is another sum of the same kind. It is kept
relative to `m`, and is multiplied by `exp(m - m')` whenever that moves to `m'`. This file factors a
sum's terms into that form, through any casts, masks, products and quotients.

Where the program has a NaN only from `inf - inf` in a row that it then masks, this may give 0.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.dtypes import ELEMENTS
from symtile.kernel.body.builder import OpBuilder, is_change_of_precision, number_of
from symtile.kernel.body.ir import (
    Accumulator,
    Compute,
    Literal,
    Op,
    Predicate,
    Total,
    inputs_of,
    reachable,
)

_EXPONENTIALS = ("exponential", "exp2")
_SUM_OR_NAN = "denominator"
_MOST_OPERATIONS = 64
"""How many operations may lie between an exponential and its sum, or within its exponent."""
_LARGEST_FLOAT16 = 65504


class RunningMaximum(NamedTuple):
    """The accumulator of a maximum of `scores`. `masked` has minus infinity past the axis's end."""

    accumulator: Accumulator
    scores: Op
    masked: Op
    inside: Predicate


class _Selection(NamedTuple):
    """A term counts only where `test` has this `outcome`."""

    test: Op
    outcome: bool


class _NotFactored(Exception):
    """A term waits for a total in some way that no rescaling can make up for."""


@dataclass
class OnlineSum:
    """A sum of products, as factors that each step can compute, and corrections.

    Multiply the accumulator by `rescales` before each step, and give its total to `finish`.
    `rate` is the factor of the scores in the exponent.
    """

    builder: OpBuilder
    maxima: Mapping[Op, RunningMaximum]
    varying: frozenset[Var]
    maximum: RunningMaximum | None = None
    factors: list[Op] = field(default_factory=list)
    rescales: list[Op] = field(default_factory=list)
    rate: float = 0
    _waiting: set[Op] = field(default_factory=set)
    # The factors that `finish` applies, the outermost first. None stands for a selection.
    _outside: list[tuple[str, Op] | None] = field(default_factory=list)
    _weights: set[Op] = field(default_factory=set)
    _visited: int = 0
    _is_unguarded: bool = False

    @classmethod
    def of(
        cls,
        builder: OpBuilder,
        maxima: Mapping[Op, RunningMaximum],
        factors: Sequence[Op],
        steps: tuple[Var, ...],
        lanes: tuple[Var, ...],
    ) -> "OnlineSum | None":
        """The sum over `steps` and `lanes` of the product of `factors`, if it can run online.

        `maxima` has the running maximum behind each total that is one.
        """
        own = {total: m for total, m in maxima.items() if m.accumulator.steps == steps}
        if not own:
            return None
        online = cls(builder, own, frozenset(steps + lanes))
        for op in reachable(factors):
            is_total = isinstance(op, Total) and op.accumulator.steps == steps
            if is_total or not online._waiting.isdisjoint(inputs_of(op)):
                online._waiting.add(op)
        try:
            online.factors = [online._varying_part(x, ()) for x in factors]
        except _NotFactored:
            return None
        return online if online.maximum else None

    def finish(self, total: Op) -> Op:
        """The program's sum, from the total of the accumulator."""
        b, element, result = self.builder, total.element, total
        for factor in reversed(self._outside):
            if factor:
                result = b.apply(factor[0], result, b.convert(factor[1], element))
            elif result is not total:
                # A row that a mask leaves empty never sees its quotient of 0 by 0.
                is_empty = b.compare("EQ", total, b.literal(0, element))
                result = b.apply("select", is_empty, total, result)
        if self._is_unguarded and not self._outside:
            # The program itself subtracts an infinite maximum from itself.
            assert self.maximum
            is_finite = b.compute("is-finite", [b.total(self.maximum.accumulator)], "pred")
            result = b.apply("select", is_finite, total, b.literal(np.nan, element))
            result.role = _SUM_OR_NAN
        return result

    def _is_invariant(self, op: Op) -> bool:
        return self.varying.isdisjoint(op.counters) and self.varying.isdisjoint(op.lanes)

    def _varying_part(self, op: Op, selections: tuple[_Selection, ...]) -> Op:
        """`op` without its factors that wait for a total. Those are noted for `finish`."""
        b = self.builder
        if op not in self._waiting:
            return op
        self._visited += 1
        if (
            self._visited > _MOST_OPERATIONS
            or not isinstance(op, Compute)
            or self._is_invariant(op)
        ):
            raise _NotFactored
        b.origin = op.origin
        match op.function, op.operands:
            case (("multiply" | "divide"), (x, y)) if y in self._waiting and self._is_invariant(y):
                self._outside.append(
                    (op.function, _without_nan(y) if op.function == "divide" else y)
                )
                return self._varying_part(x, selections)
            case "multiply", (x, y) if x in self._waiting and self._is_invariant(x):
                self._outside.append((op.function, x))
                return self._varying_part(y, selections)
            case "divide", (x, y) if y not in self._waiting:
                return b.apply("divide", self._varying_part(x, selections), y)
            case (("multiply" | "negate"), _):
                parts = [self._varying_part(x, selections) for x in op.operands]
                return b.apply(op.function, *parts)
            case "convert", (x,) if is_change_of_precision(op):
                part = self._varying_part(x, selections)
                can_overflow = op.element == "f16" and not op.is_rounding
                if can_overflow and _largest(part, self._weights) > _LARGEST_FLOAT16:
                    raise _NotFactored  # it may fit only once it has been divided
                converted = b.rounded if op.is_rounding else b.convert
                return converted(part, op.element)
            case "select", (test, x, y) if test not in self._waiting:
                if 0 in map(number_of, (x, y)):
                    self._outside.append(None)
                    selections += (_Selection(test, number_of(y) == 0),)
                    return b.apply(
                        "select", test, *[self._varying_part(z, selections) for z in (x, y)]
                    )
            case function, (exponent,) if function in _EXPONENTIALS:
                self._weights.add(weights := self._exponential(function, exponent, selections))
                return weights
        raise _NotFactored

    def _exponential(self, function: str, exponent: Op, selections: Sequence[_Selection]) -> Op:
        """exp(k * x + c) is exp(k * (x - m)) in each step, and exp(k * M + c) afterwards."""
        b, element = self.builder, exponent.element
        for total in reachable([exponent]):
            maximum = self.maxima.get(total)
            if maximum is None or self.maximum not in (None, maximum):
                continue
            known = _scores_within(maximum.scores, selections)
            terms = self._terms(exponent, known)
            varying = [(k, x) for k, x in terms if not self._is_invariant(x)]
            if len(varying) == 1 and _unconverted(varying[0][1]) in known and varying[0][0] > 0:
                break
        else:
            raise _NotFactored
        ((rate, scores),) = varying
        self.maximum, self.rate = maximum, self.rate + rate

        def power(x: Op, shift: Op) -> Op:
            difference = b.apply("subtract", b.convert(x, element), b.convert(shift, element))
            return b.apply(function, b.apply("multiply", difference, b.literal(rate, element)))

        shift = _finite_or_zero(b, maximum.accumulator.update)
        self.rescales.append(power(maximum.accumulator, shift))
        shift.role, self.rescales[-1].role = "shift", "rescale"
        self._note_rest(function, [t for t in terms if t not in varying], rate, total, element)
        if scores is not _unwidened(maximum.scores):
            return power(scores, shift)
        weights = power(maximum.masked, shift)
        b.note_zero_outside(weights, maximum.inside)
        return weights

    def _terms(self, exponent: Op, scores: Sequence[Op]) -> list[tuple[float, Op]]:
        """`exponent` as a sum of multiples of `scores`, of invariants and of anything else."""
        terms: list[tuple[float, Op]] = []
        pending = [(1.0, exponent)]
        for _ in range(_MOST_OPERATIONS):
            if not pending:
                return terms
            weight, op = pending.pop()
            is_term = self._is_invariant(op) or _unconverted(op) in scores
            if parts := [] if is_term else _linear_parts(op):
                pending += [(weight * k, x) for k, x in reversed(parts)]
            else:
                terms.append((weight, _unwidened(op)))
        raise _NotFactored

    def _note_rest(
        self, function: str, rest: list[tuple[float, Op]], rate: float, total: Op, element: str
    ) -> None:
        """Notes the factor exp(rate * M + rest), unless `rest` is just what cancels that."""
        b = self.builder
        if rest == [(-rate, total)]:
            self._is_unguarded = True
        elif not (len(rest) == 1 and rest[0][0] == -rate and _is_guarded(rest[0][1], total)):
            exponent = b.apply("multiply", b.convert(total, element), b.literal(rate, element))
            for k, x in rest:
                term = b.apply("multiply", b.convert(x, element), b.literal(abs(k), element))
                exponent = b.apply("add" if k > 0 else "subtract", exponent, term)
            self._outside.append(("multiply", b.apply(function, exponent)))


def _linear_parts(op: Op) -> list[tuple[float, Op]]:
    """`op` as a sum of multiples of its operands, or nothing if it is not one."""
    match op:
        case Compute(function="add" | "subtract", operands=(x, y)):
            return [(1, x), (1 if op.function == "add" else -1, y)]
        case Compute(function="negate", operands=(x,)):
            return [(-1, x)]
        case Compute(function="multiply", operands=(x, Literal() as k) | (Literal() as k, x)):
            return [(number_of(k), x)] if math.isfinite(number_of(k)) else []
        case Compute(function="divide", operands=(x, Literal() as k)) if number_of(k):
            return [(1 / number_of(k), x)]
    return [(1, op.operands[0])] if is_change_of_precision(op) else []


def _largest(part: Op, weights: Set[Op]) -> float:
    """A bound on the magnitude of `part`, in which the `weights` are at most 1."""
    match part:
        case Compute(function="select", operands=(_, x, y)) if 0 in map(number_of, (x, y)):
            return _largest(x if number_of(y) == 0 else y, weights)
        case Compute(function="convert", operands=(x,)):
            return _largest(x, weights)
        case Compute(function="multiply" | "divide") if parts := _linear_parts(part):
            return abs(parts[0][0]) * _largest(parts[0][1], weights)
    return 1 if part in weights else math.inf


def _finite_or_zero(b: OpBuilder, maximum: Op) -> Op:
    """What to subtract from scores. While a row has seen only minus infinity, that would be NaN."""
    is_finite = b.compute("is-finite", [maximum], "pred")
    return b.apply("select", is_finite, maximum, b.literal(0, maximum.element))


def _without_nan(divisor: Op) -> Op:
    """A sum that divides another needs no NaN of its own: 0 / 0 and inf / inf are NaN already."""
    return divisor.operands[1] if divisor.role == _SUM_OR_NAN else divisor


def _is_guarded(op: Op, total: Op) -> bool:
    """Whether `op` is `where(isfinite(total), total, 0)`, as in `logsumexp`."""
    match op:
        case Compute(function="select", operands=(Compute(function="is-finite") as test, x, y)):
            return _unwidened(test.operands[0]) is _unwidened(x) is total and number_of(y) == 0
    return False


def _unconverted(op: Op) -> Op:
    while is_change_of_precision(op):
        op = op.operands[0]
    return op


def _unwidened(op: Op) -> Op:
    """`op` before the conversions that keep its value, or that the program does not ask for."""
    while isinstance(op, Compute) and is_change_of_precision(op):
        (x,) = op.operands
        is_exact = ELEMENTS[x.element].bits < ELEMENTS[op.element].bits
        # A maximum of narrow floats is one of them.
        if not (is_exact or (op.is_rounding and _is_maximum(x))):
            break
        op = x
    return op


def _is_maximum(op: Op) -> bool:
    update = op.accumulator.update if isinstance(op, Total) else None
    return isinstance(update, Compute) and update.function == "maximum"


def _scores_within(scores: Op, selections: Sequence[_Selection]) -> list[Op]:
    """The scores, and what they were before their mask, if that is also one of the `selections`."""
    scores = _unconverted(scores)
    if isinstance(scores, Compute) and scores.function == "select":
        test, x, y = scores.operands
        for kept, other, outcome in ((x, y, True), (y, x, False)):
            if number_of(other) == -np.inf and (test, outcome) in selections:
                return [scores, _unconverted(kept)]
    return [scores]

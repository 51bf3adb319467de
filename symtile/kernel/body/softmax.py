"""Online softmax: sums of `exp(x - max(x))`, weighted or not, in the same loop as the maximum.

With `M` the maximum, `m` the maximum so far, and `c` anything that the loop does not change,

    sum(exp(x - M) * w * c) == sum(exp(x - m) * w) * exp(m - M) * c.

So a sum need not wait for `M`, nor for a `c` that is another sum of the same kind. It is kept
relative to `m`, and is multiplied by `exp(m - m')` whenever that moves to `m'`. This file factors a
sum's terms into that form, through any casts, masks, products and quotients.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.dtypes import ELEMENTS
from symtile.kernel.body.builder import OpBuilder, number_of
from symtile.kernel.body.ir import Accumulator, Compute, Op, Predicate, Total, inputs_of, reachable

_EXPONENTIALS = ("exponential", "exp2")
_SUM_OR_NAN = "denominator"
_DEEPEST = 32
"""How many operations may lie between an exponential and its sum."""


class RunningMaximum(NamedTuple):
    """The accumulator of a maximum of `scores`. `masked` has minus infinity past the axis's end."""

    accumulator: Accumulator
    scores: Op
    masked: Op
    inside: Predicate


class _NotFactored(Exception):
    """A term waits for a total in some way that no rescaling can make up for."""


@dataclass
class OnlineSum:
    """A sum of products, as factors that each step can compute, and corrections.

    Multiply the accumulator by `rescales` before each step, and give its total to `finish`.
    """

    builder: OpBuilder
    maxima: Mapping[Op, RunningMaximum]
    varying: frozenset[Var]
    maximum: RunningMaximum | None = None
    factors: list[Op] = field(default_factory=list)
    rescales: list[Op] = field(default_factory=list)
    uses_masked_scores: bool = True
    _waiting: set[Op] = field(default_factory=set)
    _outside: list[tuple[str, Op]] = field(default_factory=list)
    _is_selected: bool = False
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
            online.factors = [online._varying_part(x, _DEEPEST) for x in factors]
        except _NotFactored:
            return None
        return online if online.maximum else None

    def finish(self, total: Op) -> Op:
        """The program's sum, from the total of the accumulator."""
        b, element, result = self.builder, total.element, total
        for function, op in self._outside:
            result = b.apply(function, result, b.convert(op, element))
        if self._is_selected and self._outside:
            # A row that a mask leaves empty never sees its quotient of 0 by 0.
            result = b.apply("select", b.compare("EQ", total, b.literal(0, element)), total, result)
        elif self._is_unguarded and not self._is_selected and not self._outside:
            # The program itself subtracts an infinite maximum from itself.
            assert self.maximum
            is_finite = b.compute("is-finite", [b.total(self.maximum.accumulator)], "pred")
            result = b.apply("select", is_finite, total, b.literal(np.nan, element))
            result.role = _SUM_OR_NAN
        return result

    def _is_invariant(self, op: Op) -> bool:
        return self.varying.isdisjoint(op.counters) and self.varying.isdisjoint(op.lanes)

    def _varying_part(self, op: Op, depth: int) -> Op:
        """`op` without its factors that wait for a total. Those are noted for `finish`."""
        b = self.builder
        if op not in self._waiting:
            return op
        if not depth or not isinstance(op, Compute) or self._is_invariant(op):
            raise _NotFactored
        b.origin = op.origin
        match op.function, op.operands:
            case (("multiply" | "divide"), (x, y)) if y in self._waiting and self._is_invariant(y):
                self._outside.append(
                    (op.function, _without_nan(y) if op.function == "divide" else y)
                )
                return self._varying_part(x, depth - 1)
            case "multiply", (x, y) if x in self._waiting and self._is_invariant(x):
                self._outside.append((op.function, x))
                return self._varying_part(y, depth - 1)
            case "divide", (x, y) if y not in self._waiting:
                return b.apply("divide", self._varying_part(x, depth - 1), y)
            case (("multiply" | "negate"), _):
                return b.apply(
                    op.function, *[self._varying_part(x, depth - 1) for x in op.operands]
                )
            case "convert", (x,) if _is_float(x) and _is_float(op):
                part = self._varying_part(x, depth - 1)
                return (
                    b.rounded(part, op.element) if op.is_rounding else b.convert(part, op.element)
                )
            case "select", (test, x, y) if test not in self._waiting and 0 in map(
                number_of, (x, y)
            ):
                self._is_selected = True
                choices = [self._varying_part(choice, depth - 1) for choice in (x, y)]
                return b.apply("select", test, *choices)
            case function, (exponent,) if function in _EXPONENTIALS:
                return self._exponential(function, exponent)
        raise _NotFactored

    def _exponential(self, function: str, exponent: Op) -> Op:
        """exp(k * x + c) is exp(k * (x - m)) in each step, and exp(k * M + c) afterwards."""
        b = self.builder
        for total in reachable([exponent]):
            maximum = self.maxima.get(total)
            if maximum is None or self.maximum not in (None, maximum):
                continue
            for scores in _unmasked(maximum.scores):
                terms = list(self._terms(exponent, 1, scores, _DEEPEST))
                varying = [(k, x) for k, x in terms if not self._is_invariant(x)]
                if len(varying) == 1 and varying[0][1] is scores and varying[0][0] > 0:
                    break
            else:
                continue
            rate, element = varying[0][0], exponent.element
            self.maximum = maximum

            def power(x: Op, shift: Op, rate: float = rate, element: str = element) -> Op:
                difference = b.apply("subtract", b.convert(x, element), b.convert(shift, element))
                return b.apply(function, b.apply("multiply", difference, b.literal(rate, element)))

            shift = _finite_or_zero(b, maximum.accumulator.update)
            self.rescales.append(power(maximum.accumulator, shift))
            shift.role, self.rescales[-1].role = "shift", "rescale"
            self._note_rest(function, [t for t in terms if t not in varying], rate, total, element)
            if scores is not _unconverted(maximum.scores):
                self.uses_masked_scores = False
                return power(scores, shift)
            weights = power(maximum.masked, shift)
            b.note_zero_outside(weights, maximum.inside)
            return weights
        raise _NotFactored

    def _terms(self, op: Op, weight: float, scores: Op, depth: int) -> Iterator[tuple[float, Op]]:
        """`weight * op` as a sum of multiples of `scores`, of invariants and of anything else."""
        op = _unconverted(op)
        if op is scores or not depth or not isinstance(op, Compute) or self._is_invariant(op):
            yield weight, op
            return
        match op.function, op.operands:
            case "add", (x, y):
                parts = [(weight, x), (weight, y)]
            case "subtract", (x, y):
                parts = [(weight, x), (-weight, y)]
            case "negate", (x,):
                parts = [(-weight, x)]
            case "multiply", (x, y) if number_of(x) or number_of(y):
                parts = [(weight * number_of(y), x) if number_of(y) else (weight * number_of(x), y)]
            case "divide", (x, y) if number_of(y):
                parts = [(weight / number_of(y), x)]
            case _:
                yield weight, op
                return
        for k, x in parts:
            yield from self._terms(x, k, scores, depth - 1)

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
            return _unconverted(test.operands[0]) is _unconverted(x) is total and number_of(y) == 0
    return False


def _is_float(op: Op) -> bool:
    return ELEMENTS[op.element].kind == "float"


def _unconverted(op: Op) -> Op:
    while isinstance(op, Compute) and op.function == "convert" and _is_float(op.operands[0]):
        op = op.operands[0]
    return op


def _unmasked(scores: Op) -> Iterator[Op]:
    """The scores, and what they were before a mask that only the maximum may have seen."""
    scores = _unconverted(scores)
    yield scores
    match scores:
        case Compute(function="select", operands=(_, x, y)) if number_of(y) == -np.inf:
            yield _unconverted(x)

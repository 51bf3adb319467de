"""Lowers reductions and dots to operations on lanes, and to accumulators where an axis is cut."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symtile.affine import Bound, Var
from symtile.dtypes import ELEMENTS
from symtile.graph.array_builder import identity
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.builder import (
    OpBuilder,
    is_integer,
    is_narrow_float,
    joined_lanes,
    number_of,
)
from symtile.kernel.body.ir import (
    Accumulator,
    Argument,
    Combiner,
    Compute,
    DotLanes,
    Extract,
    Lanes,
    Op,
    Predicate,
    ReduceLanes,
    StepRanges,
)
from symtile.kernel.body.skipping import maximum_bounds, nonzero_bounds, softmax_bounds, step_ranges
from symtile.kernel.body.softmax import OnlineSum, RunningMaximum

_FEW_STEPS = 8
"""Skipping the padding of a window with no more steps than this would not repay its bounds."""


class Operand(NamedTuple):
    """An operand of a reduction, which counts only where `bounds` hold."""

    op: Op
    bounds: list[Bound]


class ReducedAxes:
    """The axes that one reduction runs over. `others` are the bounds of the kernel's other axes."""

    def __init__(self, axes: Sequence[KernelAxis], others: Sequence[Bound]) -> None:
        self.axes = axes
        self.others = others
        self.steps = tuple(axis.counter for axis in axes if axis.counter is not None)
        self.lanes: Lanes = tuple(lane for axis in axes for lane in axis.lanes)
        self.inside = [axis.inside for axis in axes]


class Reductions:
    """Makes the reductions of one kernel, and remembers its maxima for the sums that follow."""

    def __init__(self, builder: OpBuilder) -> None:
        self._b = builder
        self._maxima: dict[Op, RunningMaximum] = {}
        self._totals: dict[tuple[object, ...], tuple[Op, list[Accumulator]]] = {}
        self._made: list[Accumulator] = []

    def commutative(self, function: str, term: Operand, initial: Op, over: ReducedAxes) -> Op:
        """The reduction of `term` by a function such as `add` or `maximum`."""
        b, element = self._b, initial.element
        x, start = b.widened(term.op), b.widened(initial)
        key = (function, x, start, *term.bounds, *over.axes)  # programs repeat their reductions
        if key not in self._totals:
            made = len(self._made)
            if function == "add" and element != "pred":
                total = self._sum([Operand(x, term.bounds)], start, over)
            else:
                total = self._extreme(function, Operand(x, term.bounds), start, over)
            self._totals[key] = total, self._made[made:]
        total, accumulators = self._totals[key]
        for accumulator in accumulators:
            accumulator.reductions += [b.origin.order] if b.origin else []
        return b.rounded(total, element)

    def sum_of_products(self, terms: Sequence[Operand], element: str, over: ReducedAxes) -> Op:
        """The sum of the product of `terms`, as `element`s."""
        b = self._b
        if is_narrow_float(element):  # as in XLA, integers are rounded to the result's type first
            terms = [
                x._replace(op=b.convert(x.op, element)) if is_integer(x.op.element) else x
                for x in terms
            ]
        operand_type, sum_type = _product_types([term.op.element for term in terms], element)
        operand_type = operand_type if len(terms) == 2 else sum_type
        converted = [Operand(b.convert(op, operand_type), bounds) for op, bounds in terms]
        if len(terms) > 2:
            product = functools.reduce(
                functools.partial(b.apply, "multiply"), [term.op for term in converted[:-1]]
            )
            bounds = [bound for term in terms[:-1] for bound in term.bounds]
            converted = [Operand(product, bounds), converted[-1]]
        return b.rounded(self._sum(converted, b.literal(0, sum_type), over), element)

    def general(
        self,
        combine: Callable[[Sequence[Op]], list[Op]],
        terms: Sequence[Operand],
        initial: Sequence[Op],
        over: ReducedAxes,
    ) -> list[Op]:
        """The reduction of several operands together by `combine`, which has no known identity.

        So where some points do not count, a further operand says which do.
        """
        b = self._b
        inside = self._predicate(terms[0].bounds, over)
        if inside is None:
            return list(initial)
        partial = [term.op for term in terms]
        if absent := _absent_lanes([*partial, b.mask(inside)], over.lanes):
            inside = inside._replace(padded=inside.padded + absent)
        if inside.is_trivial:
            partial = self._combined_lanes(combine, partial, over.lanes)
            is_present = b.mask(inside)
        else:
            skipping = functools.partial(_combine_present, b, combine)
            is_present, *partial = self._combined_lanes(
                skipping, [b.mask(inside), *partial], over.lanes
            )
            if not terms[0].bounds:  # a step always has a point inside the axes
                is_present = b.literal(True, "pred")

        def step(before: Sequence[Op]) -> list[Op]:
            after = combine([*before, *partial])
            return [
                b.apply("select", is_present, *pair) for pair in zip(after, before, strict=True)
            ]

        if not over.steps:
            return step(initial)
        ranges = self._ranges(terms[0].bounds, [], over)
        reads = [*partial, is_present, *initial]
        accumulators = [self._accumulator(x, reads, over, ranges) for x in initial]
        for accumulator, update in zip(accumulators, step(accumulators), strict=True):
            accumulator.update, accumulator.companions = update, tuple(accumulators)
        return [b.total(accumulator) for accumulator in accumulators]

    def _predicate(self, bounds: Sequence[Bound], over: ReducedAxes) -> Predicate | None:
        return self._b.predicate([*bounds, *over.inside], over.lanes)

    def _ranges(self, domain: list[Bound], masks: list[Bound], over: ReducedAxes) -> StepRanges:
        """The steps in which the reduction's own `domain` and the program's `masks` can hold."""
        is_long = any(step.extent > _FEW_STEPS for step in over.steps)
        return step_ranges([*masks, *domain] if is_long else masks, over.steps)

    def _accumulator(
        self, initial: Op, reads: Sequence[Op], over: ReducedAxes, ranges: StepRanges
    ) -> Accumulator:
        """An accumulator whose update is still to be set, from the operations `reads`."""
        counters = frozenset(over.steps).union(*(x.counters for x in (initial, *reads)))
        limits = [e for pair in ranges.values() for e in pair]
        origin = self._b.origin
        accumulator = Accumulator(
            element=initial.element,
            lanes=joined_lanes([*reads, initial]),
            counters=counters | self._b.variables(limits),
            origin=origin,
            steps=over.steps,
            initial=initial,
            ranges=ranges,
            reductions=[origin.order] if origin else [],
        )
        self._made.append(accumulator)
        return accumulator

    def _reduced_lanes(self, function: str, op: Op, reduced: Lanes) -> Op:
        if not reduced:
            return op
        b = self._b
        if absent := _absent_lanes([op], reduced):
            neutral = b.literal(identity(function, op.element), op.element)
            operands = [b.mask(Predicate(padded=absent)), op, neutral]
            op = b.make(Compute, op.element, operands, function="select")
        lanes = tuple(lane for lane in op.lanes if lane not in reduced)
        return b.make(ReduceLanes, op.element, [op], lanes, reduced=reduced, combiner=function)

    def _combined_lanes(
        self, combine: Callable[[Sequence[Op]], list[Op]], operands: list[Op], reduced: Lanes
    ) -> list[Op]:
        if not reduced:
            return operands
        b = self._b
        arguments = tuple(Argument(element=x.element) for x in operands * 2)
        combiner = Combiner(arguments, tuple(combine(arguments)))
        lanes = tuple(lane for lane in joined_lanes(operands) if lane not in reduced)
        element = operands[0].element
        whole = b.make(ReduceLanes, element, operands, lanes, reduced=reduced, combiner=combiner)
        return [b.make(Extract, x.element, [whole], number=n) for n, x in enumerate(operands)]

    def _extreme(self, function: str, term: Operand, initial: Op, over: ReducedAxes) -> Op:
        """A commutative reduction that is no sum."""
        b, element = self._b, initial.element
        neutral = b.literal(identity(function, element), element)
        inside = self._predicate(term.bounds, over)
        masked = b.where(inside, term.op, neutral)
        partial = self._reduced_lanes(function, masked, over.lanes)
        if not over.steps:
            return partial if initial is neutral else b.apply(function, initial, partial)
        is_maximum = function == "maximum" and ELEMENTS[element].kind == "float"
        masks = maximum_bounds(term.op) if is_maximum else []
        accumulator = self._accumulator(
            initial, [partial], over, self._ranges(term.bounds, masks, over)
        )
        accumulator.update = b.apply(function, accumulator, partial)
        total = b.total(accumulator)
        if is_maximum and inside is not None and not term.bounds:
            self._maxima[total] = RunningMaximum(accumulator, term.op, masked, inside)
        return total

    def _sum(self, terms: Sequence[Operand], initial: Op, over: ReducedAxes) -> Op:
        """`initial` plus the sum of one term, or of the product of two."""
        b, origin, zero = self._b, self._b.origin, self._b.literal(0, initial.element)
        factors, online = [term.op for term in terms], None
        if over.steps and number_of(initial) == 0 and ELEMENTS[initial.element].kind == "float":
            online = OnlineSum.of(b, self._maxima, factors, over.steps, over.lanes)
            factors, b.origin = online.factors if online else factors, origin
        masks = [bound for x in factors for bound in nonzero_bounds(x)]
        masked = [
            b.where(self._predicate(term.bounds, over), x, b.literal(0, x.element))
            for x, term in zip(factors, terms, strict=True)
        ]
        if not over.steps:
            return self._added(
                masked, over.lanes, None if initial is zero else initial, zero.element
            )
        ranges = self._ranges([bound for term in terms for bound in term.bounds], masks, over)
        reads = [self._added(masked, over.lanes, None, zero.element)]
        if not (online and online.maximum):
            accumulator = self._accumulator(initial, reads, over, ranges)
            accumulator.update = self._added(masked, over.lanes, accumulator, zero.element)
            return b.total(accumulator)
        # The sum is rescaled whenever the maximum moves, so both skip the same steps.
        maximum = online.maximum.accumulator
        live = softmax_bounds(online.maximum.scores, online.rate, over.axes, over.others)
        ranges = maximum.ranges = step_ranges(live, over.steps)
        accumulator = self._accumulator(initial, [*reads, *online.rescales], over, ranges)
        accumulator.companions = (maximum,)
        rescaled: Op = accumulator
        for rescale in online.rescales:
            rescaled = b.apply("multiply", rescaled, b.convert(rescale, zero.element))
        accumulator.update = self._added(masked, over.lanes, rescaled, zero.element)
        return online.finish(b.total(accumulator))

    def _added(self, factors: Sequence[Op], reduced: Lanes, addend: Op | None, element: str) -> Op:
        """`addend` plus the sum over `reduced` of the product of one or two factors."""
        b = self._b
        if len(factors) == 2 and reduced and all(set(reduced) <= set(x.lanes) for x in factors):
            # With the earlier lanes on the left, the result usually needs no transposing.
            x, y = sorted(factors, key=lambda op: _first_own_lane(op, factors))
            if x.lanes[0] in reduced and x.lanes[-1] not in reduced and y.lanes[-1] in reduced:
                x, y = y, x  # or else both operands would need it
            lanes = [v for v in x.lanes if v in y.lanes and v not in reduced]
            lanes += [v for v in (*x.lanes, *y.lanes) if (v in x.lanes) != (v in y.lanes)]
            if addend is None or set(addend.lanes) == set(lanes):
                operands = [x, y] if addend is None else [x, y, addend]
                return b.make(DotLanes, element, operands, tuple(lanes), reduced=reduced)
            partial: Op = b.make(DotLanes, element, [x, y], tuple(lanes), reduced=reduced)
        else:
            wide = [b.convert(x, element) for x in factors]
            product = b.apply("multiply", *wide) if len(wide) == 2 else wide[0]
            partial = self._reduced_lanes("add", product, reduced)
        return partial if addend is None else b.apply("add", addend, partial)


def _absent_lanes(operands: Sequence[Op], reduced: Lanes) -> Lanes:
    """The reduced lanes along which the operands only repeat. A mask has to spread them out."""
    return tuple(lane for lane in reduced if not any(lane in x.lanes for x in operands))


def _first_own_lane(op: Op, factors: Sequence[Op]) -> float:
    own: list[Var] = [v for v in op.lanes if not all(v in x.lanes for x in factors)]
    return min((v.index for v in own), default=np.inf)


def _combine_present(
    b: OpBuilder, combine: Callable[[Sequence[Op]], list[Op]], arguments: Sequence[Op]
) -> list[Op]:
    """`combine` for two tuples that each begin with whether the rest of it is there."""
    half = len(arguments) // 2
    (has_left, *left), (has_right, *right) = arguments[:half], arguments[half:]
    chosen = [
        b.apply("select", has_right, b.apply("select", has_left, both, y), x)
        for both, x, y in zip(combine([*left, *right]), left, right, strict=True)
    ]
    return [b.apply("or", has_left, has_right), *chosen]


def _product_types(operands: Sequence[str], result: str) -> tuple[str, str]:
    """The type in which a dot's operands are multiplied, and that in which they are summed."""
    kinds = {ELEMENTS[x].kind for x in (*operands, result)}
    if "complex" in kinds:
        total = "c128" if {"c128", "f64"} & {*operands, result} else "c64"
    elif "float" in kinds:
        total = "f64" if "f64" in (*operands, result) else "f32"
    else:
        total = result if ELEMENTS[result].bits >= 32 else "s32"
    # As in XLA, integers that meet a float take its type.
    floats = {x for x in operands if ELEMENTS[x].kind == "float"}
    if "f8e8m0fnu" in floats:  # it has no zero to mask with
        return total, total
    if len(floats) == 1 and is_narrow_float(only := floats.pop()) and total == "f32":
        return (only if set(operands) == {only} or only == result else total), total
    is_byte = set(operands) == {"s8"} and total == "s32"
    return ("s8" if is_byte else total), total

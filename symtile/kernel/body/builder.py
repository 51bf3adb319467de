"""Makes a kernel's operations, so that equal ones are one and simple ones fold away.

Arithmetic on iotas folds into index expressions, and comparisons of those into masks. That is what
lets a loop's bounds follow from a causal mask.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from symtile.affine import (
    Bound,
    Expr,
    Interval,
    Kind,
    Max,
    Min,
    Var,
    as_expr,
    maximum,
    minimum,
    peel,
    simplify,
)
from symtile.dtypes import ELEMENTS
from symtile.errors import LimitError
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reference import computing
from symtile.graph.reference.elements import convert, widest
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.body.ir import (
    Accumulator,
    Compute,
    Index,
    Lanes,
    Literal,
    Load,
    Mask,
    Offset,
    Op,
    Predicate,
    Total,
)
from symtile.kernel.body.pointwise import compute_on_arrays

MAX_OPERATIONS = 50_000

_DEEPEST = 8
"""How many operations back a fold looks."""
_SHORT_LANE = 8
_EXACT_INTEGERS = {"bf16": 2**8, "f16": 2**11, "f32": 2**24, "f64": 2**53}

_OpType = TypeVar("_OpType", bound=Op)


def is_narrow_float(element: str) -> bool:
    return ELEMENTS[element].kind == "float" and ELEMENTS[element].bits < 32


def is_change_of_precision(op: Op) -> bool:
    """Whether `op` converts a float to one that is wide enough to keep its size, more or less."""
    if not isinstance(op, Compute) or op.function != "convert":
        return False
    source, target = ELEMENTS[op.operands[0].element], ELEMENTS[op.element]
    return source.kind == target.kind == "float" and target.bits >= 16


def is_integer(element: str) -> bool:
    return ELEMENTS[element].kind in ("signed", "unsigned")


def integer_range(element: str) -> Interval:
    kind, bits, _ = ELEMENTS[element]
    lowest = -(2 ** (bits - 1)) if kind == "signed" else 0
    return Interval(lowest, lowest + 2**bits - 1)


def number_of(op: Op) -> Any:
    """The value of a literal as a Python number, or else None."""
    return widest(op.value).item() if isinstance(op, Literal) else None


class OpBuilder:
    """The operations of one kernel. New ones are credited to the value that `origin` names."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.origin: Value | None = None
        self._known: dict[Hashable, Op] = {}
        self._literals: dict[Hashable, Literal] = {}
        self._offsets: dict[Var, Offset] = {}
        self._nonzero_only_where: dict[Op, Predicate] = {}

    def make(
        self,
        kind: type[_OpType],
        element: str,
        operands: Sequence[Op],
        lanes: Lanes | None = None,
        **fields: Any,
    ) -> _OpType:
        """The one operation with these operands and fields. By default it has all their lanes."""
        key = (kind, element, *operands, *fields.values())
        if key not in self._known:
            if len(self._known) >= MAX_OPERATIONS:
                raise LimitError(
                    f"the kernel has over {MAX_OPERATIONS:,} operations",
                    fix="materialize some instructions, or take one fusion at a time",
                )
            fields.setdefault("counters", frozenset().union(*(x.counters for x in operands)))
            lanes = joined_lanes(operands) if lanes is None else lanes
            self._known[key] = kind(
                element=element, lanes=lanes, operands=tuple(operands), origin=self.origin, **fields
            )
        return cast(_OpType, self._known[key])

    # Operations that index expressions give

    def variables(self, exprs: Iterable[Expr]) -> frozenset[Var]:
        """The counters and lanes that `exprs` depend on, directly or through an offset."""
        exprs = list(exprs)
        found = {v for e in exprs for v in e.variables if v.kind is not Kind.RUNTIME}
        return frozenset(found).union(*({*x.lanes, *x.counters} for x in self.offsets_in(exprs)))

    def offsets_in(self, exprs: Iterable[Expr]) -> list[Offset]:
        found = {v for e in exprs for v in e.variables if v.kind is Kind.RUNTIME}
        return [self._offsets[v] for v in _in_order(found)]

    def lanes_in(self, exprs: Sequence[Expr]) -> Lanes:
        """The lanes of an index, from those of its first entry and largest stride to the last."""
        found: list[Var] = []
        for e in exprs:
            for atom, _ in sorted(e.terms, key=lambda term: -abs(term[1])):
                found += [v for v in _in_order(self.variables([atom])) if v.kind is Kind.RANGE]
        return tuple(dict.fromkeys(found))

    def _of_exprs(
        self, kind: type[_OpType], element: str, exprs: Sequence[Expr], **fields: Any
    ) -> _OpType:
        lanes = self.lanes_in(exprs)
        counters = self.variables(exprs).difference(lanes)
        lanes = lanes if kind is Load else _in_order(lanes)
        return self.make(kind, element, self.offsets_in(exprs), lanes, counters=counters, **fields)

    def literal(self, value: Any, element: str) -> Literal:
        given = np.asarray(value)
        if (key := (element, given.dtype, given.tobytes())) not in self._literals:
            with computing():
                array = convert(given, element)
            new = Literal(element=element, value=array, origin=self.origin)
            converted = element, array.dtype, array.tobytes()
            self._literals[key] = self._literals.setdefault(converted, new)
        return self._literals[key]

    def index(self, e: Expr, element: str) -> Op:
        """The values of `e` as `element`s, converted as XLA converts integers."""
        e = simplify(e)
        if not e.terms:
            return self.literal(e.constant, element)
        if is_integer(element) and _holds(element, e):
            return self._of_exprs(Index, element, [e], expr=e)
        held_as = "s32" if _holds("s32", e) else "s64"
        whole = self._of_exprs(Index, held_as, [e], expr=e)
        return self.make(Compute, element, [whole], function="convert")

    def predicate(self, bounds: Iterable[Bound], lanes: Iterable[Var] = ()) -> Predicate | None:
        """Where `bounds` hold and no one of `lanes` is padding. None if that is nowhere."""
        intervals: dict[Expr, Interval] = {}
        pending = [Bound(simplify(e), interval) for e, interval in bounds]
        while pending:
            e, interval = bound = peel(pending.pop(0))
            if bound.never:
                return None
            limits_maximum = isinstance(e, Max) and interval.lower <= e.lower
            limits_minimum = isinstance(e, Min) and interval.upper >= e.upper
            if isinstance(e, Max) and limits_maximum:
                pending += [Bound(x, Interval(x.lower, interval.upper)) for x in e.operands]
            elif isinstance(e, Min) and limits_minimum:
                pending += [Bound(x, Interval(interval.lower, x.upper)) for x in e.operands]
            elif not bound.always:
                intervals[e] = intervals.get(e, interval) & interval
        if not all(interval.size for interval in intervals.values()):
            return None
        padded = {v for v in lanes if self.dialect.padded(v.extent) > v.extent}
        kept = list(map(Bound._make, intervals.items()))
        return Predicate(tuple(sorted(kept, key=str) if kept[1:] else kept), _in_order(padded))

    def mask(self, predicate: Predicate | None) -> Op:
        if predicate is None or predicate.is_trivial:
            return self.literal(predicate is not None, "pred")
        return self._of_exprs(Mask, "pred", predicate.exprs, predicate=predicate)

    def offset(self, start: Op, allowed: Interval) -> Expr:
        """An expression for the integers in `start`, clamped to `allowed`."""
        if (known := _as_expr(start)) is not None:
            return simplify(minimum(maximum(known, allowed.lower), allowed.upper))
        if allowed.size == 1:
            return as_expr(allowed.lower)
        for variable, op in self._offsets.items():
            if op.operands == (start,) and variable.bounds == allowed:
                return variable
        variable = Var(Kind.RUNTIME, len(self._offsets), *allowed)
        element = "s32" if _holds("s32", variable) else "s64"
        self._offsets[variable] = self.make(Offset, element, [start], variable=variable)
        return variable

    def load(self, array: Value, index: Sequence[Expr]) -> Op:
        element, shape = array.type.element, array.type.shape
        inside = [Bound(e, Interval(0, n - 1)) for e, n in zip(index, shape, strict=True)]
        predicate = self.predicate(inside, self.lanes_in(index))
        if predicate is None:
            return self.literal(0, element)
        return self._of_exprs(
            Load, element, index, array=array, index=tuple(index), predicate=predicate
        )

    # Arithmetic

    def arithmetic(self, operation: ops.Operation, operands: Sequence[Op], element: str) -> Op:
        """A pointwise instruction of the program. Narrow floats are computed in float32."""
        function = operation.opcode
        if function == "convert":
            return self.convert(operands[0], element)
        if isinstance(operation, ops.StochasticConvert):
            return self.compute(function, operands, element, operation)
        if isinstance(operation, ops.Compare | ops.ReducePrecision):
            # The operands are rounded first, or else ties would not be the program's own.
            operands = [self._exactly_widened(x) for x in operands]
        # XLA lets floats of several precisions meet.
        floats = {x.element for x in operands if ELEMENTS[x.element].kind == "float"}
        common = "f64" if "f64" in floats else "f32"
        operands = [self.convert(x, common) if x.element in floats else x for x in operands]
        wide = common if floats and ELEMENTS[element].kind == "float" else element
        attributes = None if isinstance(operation, ops.Elementwise) else operation
        return self.rounded(self.compute(function, operands, wide, attributes), element)

    def widened(self, op: Op) -> Op:
        """`op` in float32 if it is a narrower float."""
        return self.convert(op, "f32") if is_narrow_float(op.element) else op

    def _exactly_widened(self, op: Op) -> Op:
        return self.compute("convert", [op], "f32") if is_narrow_float(op.element) else op

    def rounded(self, op: Op, element: str) -> Op:
        """A result that was computed in a wider type, as the `element` that the program has."""
        if op.element == "f32" and is_narrow_float(element) and not isinstance(op, Literal):
            return self.make(Compute, element, [op], function="convert", is_rounding=True)
        return self.convert(op, element)

    def convert(self, op: Op, element: str) -> Op:
        if op.element == element:
            return op
        is_rounding = isinstance(op, Compute) and op.is_rounding
        if is_rounding and self.dialect.keeps_precision and ELEMENTS[element].kind == "float":
            return self.convert(op.operands[0], element)
        return self.compute("convert", [op], element)

    def apply(self, function: str, *operands: Op) -> Op:
        """A function whose result has the type of its last operand."""
        return self.compute(function, operands, operands[-1].element)

    def compute(
        self,
        function: str,
        operands: Sequence[Op],
        element: str,
        operation: ops.Operation | None = None,
    ) -> Op:
        """An elementwise function, on operands as they are."""
        literals = [x.value for x in operands if isinstance(x, Literal)]
        if len(literals) == len(operands):
            return self.literal(compute_on_arrays(function, operation, literals, element), element)
        folded = (
            self._fold_indices(function, operands, element, operation)
            or self._fold_identities(function, operands)
            or self._fold_booleans(function, operands, element)
            or self._fold_choice(function, operands, element, operation)
            or self._fold_logistic(function, operands)
        )
        return folded or self.make(
            Compute, element, operands, function=function, operation=operation
        )

    def compare(self, direction: str, x: Op, y: Op) -> Op:
        return self.compute("compare", [x, y], "pred", ops.Compare(direction))

    def total(self, accumulator: Accumulator) -> Op:
        counters = accumulator.counters.difference(accumulator.steps)
        element, lanes = accumulator.element, accumulator.lanes
        return self.make(Total, element, [], lanes, counters=counters, accumulator=accumulator)

    def where(self, predicate: Predicate | None, op: Op, otherwise: Op) -> Op:
        """`op` where `predicate` holds, and `otherwise` elsewhere."""
        if predicate is None or predicate.is_trivial:
            return otherwise if predicate is None else op
        if isinstance(otherwise, Literal) and self._is_filled(op, predicate, otherwise):
            return op
        return self.apply("select", self.mask(predicate), op, otherwise)

    def note_zero_outside(self, op: Op, predicate: Predicate) -> None:
        """Tells `where` that `op` is already zero wherever `predicate` fails."""
        self._nonzero_only_where[op] = predicate

    def _is_filled(
        self, op: Op, predicate: Predicate, fill: Literal, depth: int = _DEEPEST
    ) -> bool:
        """Whether `op` is `fill` wherever `predicate` fails. A load that can be is made so."""
        is_zero = not any(fill.value.tobytes())
        match op:
            case Load() if op.predicate.implies(predicate) and op.fill in (None, fill):
                op.fill = fill
                return True
            case Compute(function="convert", operands=(x,)) if depth:
                source = self.literal(fill.value, x.element)
                is_exact = self.literal(source.value, op.element) is fill
                return is_exact and self._is_filled(x, predicate, source, depth - 1)
            case Compute(function="multiply", operands=(x, y)) if x is y and is_zero and depth:
                return self._is_filled(x, predicate, fill, depth - 1)
        return is_zero and self._nonzero_only_where.get(op, Predicate()).implies(predicate)

    def _fold_indices(
        self, function: str, operands: Sequence[Op], element: str, operation: ops.Operation | None
    ) -> Op | None:
        """Arithmetic on index expressions, as long as it cannot wrap."""
        is_plain_comparison = isinstance(operation, ops.Compare) and not operation.total_order
        as_index = _whole_number if is_plain_comparison else _as_expr
        exprs = [e for x in operands if (e := as_index(x)) is not None]
        if len(exprs) < len(operands):
            return None
        if isinstance(operation, ops.Compare):
            return self._compared(exprs[0] - exprs[1], operation.direction)
        e = _index_function(function, exprs) if is_integer(element) else None
        return self.index(e, element) if e is not None and _holds(element, e) else None

    def _compared(self, difference: Expr, direction: str) -> Op:
        lower, upper = difference.bounds
        if direction == "NE":
            return self.apply("not", self._compared(difference, "EQ"))
        allowed = {
            "EQ": Interval(0, 0),
            "LT": Interval(lower, -1),
            "LE": Interval(lower, 0),
            "GT": Interval(1, upper),
            "GE": Interval(0, upper),
        }
        return self.mask(self.predicate([Bound(difference, allowed[direction])]))

    def _fold_identities(self, function: str, operands: Sequence[Op]) -> Op | None:
        """x * 1, x / 1, max(x, -inf) and min(x, inf) are x. On integers, so is x + 0."""
        if len(operands) != 2 or ELEMENTS[operands[0].element].kind == "complex":
            return None
        neutral = {"multiply": 1, "divide": 1, "maximum": -np.inf, "minimum": np.inf}
        if is_integer(operands[0].element):
            neutral |= {"add": 0, "subtract": 0, "or": 0, "shift-left": 0, "shift-right-logical": 0}
        if function in neutral and number_of(operands[1]) == neutral[function]:
            return operands[0]
        is_commutative = function in ("add", "multiply", "maximum", "minimum", "or")
        if function in neutral and is_commutative and number_of(operands[0]) == neutral[function]:
            return operands[1]
        return None

    def _fold_booleans(self, function: str, operands: Sequence[Op], element: str) -> Op | None:
        match function, operands:
            case "select", (Literal() as test, x, y):
                return x if test.value else y
            case "select", (_, x, y) if x is y:
                return x
            case "select", (Mask() as test, Literal() as x, y) if not isinstance(y, Literal):
                if test.predicate.opposite():  # a mask then always says what is kept
                    return self.apply("select", self.apply("not", test), y, x)
            case _ if element != "pred":
                return None
            case "select", (test, x, Literal() as y):
                if y.value:
                    return self.apply("or", self.apply("not", test), x)
                return self.apply("and", test, x)
            case (("and" | "or"), ((Literal() as known, x) | (x, Literal() as known))):
                return x if bool(known.value) == (function == "and") else known
            case "and", (Mask(predicate=a), Mask(predicate=b)):
                return self.mask(self.predicate(a.bounds + b.bounds, a.padded + b.padded))
            case "not", (Compute(function="not", operands=(x,)),):
                return x
            case "not", (Mask(predicate=predicate),) if opposite := predicate.opposite():
                return self.mask(self.predicate([opposite]))
        return None

    def _fold_logistic(self, function: str, operands: Sequence[Op]) -> Op | None:
        """Sigmoid as JAX spells it, 1 / (1 + exp(-x)), and as gelu does, (1 + tanh(x)) / 2."""
        match function, operands:
            case "divide", (one, denominator) if number_of(one) == 1:
                power = _beside(denominator, "add", 1)
                if x := _operand_of(_operand_of(power, "exponential"), "negate"):
                    return self.apply("logistic", x)
            case "multiply", ((Literal() as half, y) | (y, Literal() as half)):
                x = _operand_of(_beside(y, "add", 1), "tanh")
                # This is nearer the true value than the program, in which the sum cancels.
                if x and number_of(half) == 0.5 and self.dialect.keeps_precision:
                    doubled = self.apply("multiply", x, self.literal(2, x.element))
                    return self.apply("logistic", doubled)
        return None

    def _fold_choice(
        self, function: str, operands: Sequence[Op], element: str, operation: ops.Operation | None
    ) -> Op | None:
        """f(select(mask, 1, 0)) is select(mask, f(1), f(0)), as in `(1 - tril(ones)) * -1e9`."""
        varying = [x for x in operands if not isinstance(x, Literal)]
        match varying:
            case [Mask() as test] if function == "convert":
                choices: Sequence[Op] = [self.literal(True, "pred"), self.literal(False, "pred")]
            case [
                Compute(function="select", operands=(Mask() as test, Literal(), Literal())) as op
            ]:
                choices = op.operands[1:]
            case _:
                return None
        if function == "select":
            return None
        results = [
            self.compute(
                function, [c if x is varying[0] else x for x in operands], element, operation
            )
            for c in choices
        ]
        return self.apply("select", test, *results)


def joined_lanes(operands: Sequence[Op]) -> Lanes:
    """All lanes of some tiles, in an order that transposes as few of them as it can.

    The tile with the most lanes sets the order. Indices and masks can be made in any order.
    """
    ranked = sorted(operands, key=lambda x: (isinstance(x, Index | Mask), -len(x.lanes)))
    joined: list[Var] = []
    for op in ranked:
        for place, lane in enumerate(op.lanes):
            if lane not in joined:
                before = [joined.index(v) for v in op.lanes[:place]]
                after = [joined.index(v) for v in op.lanes[place:] if v in joined]
                first, last = max(before, default=-1) + 1, min(after, default=len(joined))
                later = (n for n in range(first, last) if joined[n].index > lane.index)
                # A short digit stays with its axis, as a TPU pads a tile's last axis to 128.
                digit = (n + 1 for n in range(last) if joined[n].index == lane.index - 1)
                beside = (n for n in digit if n >= first and lane.extent < _SHORT_LANE)
                joined.insert(next(itertools.chain(beside, later), max(first, last)), lane)
    return tuple(joined)


def _in_order(variables: Iterable[Var]) -> tuple[Var, ...]:
    return tuple(sorted(variables, key=lambda v: v.index))


def _holds(element: str, e: Expr) -> bool:
    return integer_range(element) & e.bounds == e.bounds


def _as_expr(op: Op) -> Expr | None:
    if isinstance(op, Literal) and is_integer(op.element):
        return as_expr(number_of(op))
    return op.expr if isinstance(op, Index) else None


def _whole_number(op: Op, depth: int = _DEEPEST) -> Expr | None:
    """The values of `op` as an index expression, also if they are floats that are never rounded."""
    if ELEMENTS[op.element].kind != "float":
        return _as_expr(op)
    e = None
    if isinstance(op, Literal) and number_of(op).is_integer():
        e = as_expr(int(number_of(op)))
    elif isinstance(op, Compute) and depth and op.function not in ("divide", "remainder"):
        exprs = [part for x in op.operands if (part := _whole_number(x, depth - 1)) is not None]
        e = _index_function(op.function, exprs) if len(exprs) == len(op.operands) else None
    exact = _EXACT_INTEGERS.get(op.element, 0)
    return e if e is not None and -exact <= e.lower and e.upper <= exact else None


def _operand_of(op: Op | None, function: str) -> Op | None:
    """x, if `op` is `function(x)`."""
    return op.operands[0] if isinstance(op, Compute) and op.function == function else None


def _beside(op: Op, function: str, number: float) -> Op | None:
    """x, if `op` is `function(x, number)` or `function(number, x)`."""
    if isinstance(op, Compute) and op.function == function:
        x, y = op.operands
        return x if number_of(y) == number else y if number_of(x) == number else None
    return None


def _index_function(function: str, operands: Sequence[Expr]) -> Expr | None:
    """An integer function as an index expression, if it can be one."""
    match function, operands:
        case "convert", (x,):
            return x
        case "negate", (x,):
            return -x
        case "abs", (x,):
            return maximum(x, -x)
        case "sign", (x,):
            return minimum(maximum(x, -1), 1)
        case "add", (x, y):
            return x + y
        case "subtract", (x, y):
            return x - y
        case "multiply", (x, y) if not x.terms or not y.terms:
            return x * y
        case "maximum", (x, y):
            return maximum(x, y)
        case "minimum", (x, y):
            return minimum(x, y)
        case "clamp", (low, x, high):
            return minimum(maximum(x, low), high)
        case (("divide" | "remainder"), (x, y)) if x.lower >= 0 and not y.terms and y.constant > 0:
            return x // y if function == "divide" else x % y
    return None

"""Finds the softmaxes of a kernel, whose maxima and exponentials have cheaper forms in Triton."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symtile.backends.refusals import operations_of
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.body.builder import number_of

LOG2_E = 1.4426950408889634

EXP_SCALED = '''\
@triton.jit
def exp_scaled(x, scale: tl.constexpr, shift):
    """exp(x * scale - shift), with one multiply-add and one exp2 for each x.

    Past 2**24, the rounding of `shift` alone could overflow the result, so the rate falls there.
    """
    root = tl.rsqrt(tl.abs(shift))  # cheaper than a division
    rate = tl.minimum(LOG2_E, 2.0**24 * root * root)
    return tl.exp2(tl.fma(x, scale * rate, shift * -rate))'''

_KEEPING_NAN = ("add", "subtract", "multiply", "divide", "negate", "convert", "log")
_BETWEEN_MAXIMUM_AND_EXPONENTIAL = ("subtract", "multiply", "convert", "select", "maximum")


def softmax_operations(body: Body) -> set[ir.Op]:
    """The exponentials of each sum of exp(x - max(x)), and the maxima that may ignore NaN.

    Such an exponential may flush denormals, as the sum is at least 1.
    """
    stores = [x for x in ir.all_statements(body.statements) if isinstance(x, ir.Store)]
    outputs = [store.value for store in stores]
    found: set[ir.Op] = set()
    for op in operations_of(body):
        if op.role == "rescale":
            found.add(op)
        for exponential, maxima in _summed_exponentials(op):
            found |= {exponential, *(maxima if _hides(op, maxima, outputs) else ())}
    return found


def _hides(total: ir.Op, maxima: set[ir.Op], outputs: Sequence[ir.Op]) -> bool:
    """Whether all that `maxima` change in `outputs` is NaN anyway when `total` is.

    A NaN in x reaches the sum by itself. Triton's own maximum, which ignores NaN, then will do.
    """
    nan, changed = {total}, set(maxima)
    for op in ir.reachable(outputs):
        match op:
            case ir.Literal() if isinstance(number_of(op), float) and math.isnan(number_of(op)):
                nan.add(op)
            case ir.Total() if op.accumulator.update in nan:
                nan.add(op)
            case ir.Compute(function="select") if nan.issuperset(op.operands[1:]):
                nan.add(op)
            case ir.Compute() if op.function in _KEEPING_NAN and op.element[0] in "fb":
                nan.update([op] if nan.intersection(op.operands) else ())
        is_running = isinstance(op, ir.Accumulator) and op.update in maxima
        if op not in nan and (is_running or changed.intersection(ir.inputs_of(op))):
            changed.add(op)
    return changed.isdisjoint(outputs)


def _summed_exponentials(op: ir.Op) -> Iterator[tuple[ir.Op, set[ir.Op]]]:
    """Each exp(x - max(x)) that `op` sums, with the operations that find that maximum."""
    if not (isinstance(op, ir.ReduceLanes) and op.combiner == "add"):
        return
    terms = _nearby(op.operands[0], ("convert", "select"))
    tests = {x.operands[0] for x in terms if _is_call(x, "select")}
    for term in terms:
        if _is_call(term, "exponential"):
            near = _nearby(term.operands[0], _BETWEEN_MAXIMUM_AND_EXPONENTIAL)
            reductions = (x for x in near if isinstance(x, ir.ReduceLanes))
            maxima: set[ir.Op] = {
                x
                for x in reductions
                if x.combiner == "maximum"
                and near & {x.operands[0], _unmasked(x.operands[0], tests)}
            }
            running = {x for x in near if _is_call(x, "maximum") and maxima & set(x.operands)}
            # The sum must see each x that the maximum sees.
            if maxima and all(x in near or isinstance(x, ir.Mask) for x in tests):
                yield term, maxima | running


def _unmasked(op: ir.Op, tests: set[ir.Op]) -> ir.Op:
    """`op` without a mask that is one of `tests`."""
    return op.operands[1] if _is_call(op, "select") and op.operands[0] in tests else op


def _is_call(op: ir.Op, *functions: str) -> bool:
    return isinstance(op, ir.Compute) and op.function in functions


def _nearby(op: ir.Op, functions: Sequence[str]) -> set[ir.Op]:
    """`op`, and the operations that it is made from through only these functions."""
    found, pending = set(), [op]
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += x.operands if _is_call(x, *functions) else ()
    return found


class ScaledScores(NamedTuple):
    """`scores == product * scale`, which only `maximum` and `exp(scores - shift)` read."""

    product: ir.Op
    scale: float
    shift: ir.Op
    maximum: ir.Op
    skipped: tuple[ir.Op, ...]  # the scores if they are scaled, and their difference


def scaled_scores(exponential: ir.Op, readers: dict[ir.Op, list[ir.Op]]) -> ScaledScores | None:
    """The parts of a softmax on a dot of 16-bit floats, where it would take longer than the dot."""
    (difference,) = exponential.operands
    if not _is_call(difference, "subtract") or readers[difference] != [exponential]:
        return None
    scores, shift = difference.operands
    product, scale = scores, 1.0
    match scores:
        case ir.Compute(
            function="multiply", operands=(x, ir.Literal() as y) | (ir.Literal() as y, x)
        ):
            product, scale = x, number_of(y)
        case ir.Compute(function="divide", operands=(x, ir.Literal() as y)) if number_of(y):
            product, scale = x, 1 / number_of(y)
    is_dot = isinstance(product, ir.DotLanes) and product.operands[0].element in ("f16", "bf16")
    match [x for x in readers.get(scores, ()) if x is not difference]:
        case [ir.ReduceLanes(combiner="maximum") as maximum] if is_dot and 1e-9 < scale < 1e9:
            if shift.role == "shift" and exponential.element == product.element == "f32":
                skipped = (difference,) if scores is product else (scores, difference)
                return ScaledScores(product, scale, shift, maximum, skipped)
    return None

"""Recognises the sorts and scatters that torch and JAX have functions for."""

import numpy as np

from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.reducers import commutative_function
from symtile.graph.reference import computing, evaluate
from symtile.graph.reference.interpreter import call_on_elements
from symtile.graph.types import ArrayType

_LOGIC = ("select", "and", "or", "not", "xor")


def is_descending(sort: ops.Sort, keys: ArrayType) -> bool | None:
    """None unless the comparator orders the first array as numbers, with any NaN as the largest.

    A comparator that only compares, selects and flips whole signs or magnitudes can tell apart no
    more than zeros, infinities, NaN, and what lies between those. So it is tried on some of each.
    """
    graph = flatten(sort.comparator)
    reads: dict[Value, set[Value]] = {}
    for value in ancestors(graph.outputs):
        reads[value] = {value} if value in graph.inputs else set()
        reads[value].update(x for operand in value.operands for x in reads[operand])
        is_of_both = len(reads[value]) > 1 and value.type.kind != "pred"
        if is_of_both or not (value in graph.inputs[:2] or _keeps_to_signs(value, keys)):
            return None
    if keys.kind == "complex":
        return None
    probes = [0.0, 1.0, 2.0, 3.0] if keys.kind != "pred" else [0.0, 1.0]
    probes += [-1.0, -2.0] if keys.kind in ("signed", "float") else []
    if keys.kind == "float":
        probes += [-0.0, np.inf, -np.inf]
        is_plain = len(reads) == 3 and not getattr(graph.outputs[0].operation, "total_order", False)
        probes += [] if is_plain else [np.nan, -np.nan]  # `a < b` alone leaves their place open
    numbers = np.array(probes)
    ranks = np.where(np.isnan(numbers), 5, np.clip(numbers, -4, 4))
    with computing():
        pair = numbers.astype(keys.dtype)[:, None], numbers.astype(keys.dtype)[None]
        unused = [np.zeros((), value.type.dtype) for value in graph.inputs[2:]]
        (precedes,) = call_on_elements(sort.comparator, [*pair, *unused])
    orders = {False: ranks[:, None] < ranks, True: ranks[:, None] > ranks}
    return next((key for key, order in orders.items() if np.array_equal(precedes, order)), None)


def _keeps_to_signs(value: Value, keys: ArrayType) -> bool:
    """Whether the step treats all bits of a magnitude alike, as XLA's keys for floats do."""
    match value.operation:
        case ops.Constant():
            (number,) = evaluate([value], {})
            is_mask = value.type.kind == "signed" and number == 2 ** (value.type.bits - 1) - 1
            return bool(
                (is_mask and keys.kind == "float") or not np.nan_to_num(number.astype(float)).any()
            )
        case ops.Elementwise(function):
            return function in _LOGIC
        case ops.Bitcast() | ops.BitcastConvert():
            return value.type.bits == value.operands[0].type.bits
    return isinstance(value.operation, ops.Compare | ops.Copy)


def scatter_function(scatter: ops.Scatter) -> str | None:
    """How it combines an update with what is there: `"set"`, an opcode, or None for all else."""
    inputs, outputs, _ = flatten(scatter.body)
    if len(outputs) != 1:
        return None
    return "set" if outputs[0] is inputs[1] else commutative_function(scatter.body)

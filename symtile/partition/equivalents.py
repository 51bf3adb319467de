"""Recognises the sorts and scatters that torch and JAX have functions for."""

import numpy as np

from symtile.graph import operations as ops
from symtile.graph.inline import ancestors, flatten
from symtile.graph.reducers import commutative_function
from symtile.graph.reference import computing, evaluate
from symtile.graph.reference.interpreter import call_on_elements
from symtile.graph.types import ArrayType

_LOGIC = ("select", "and", "or", "not")


def is_descending(sort: ops.Sort, keys: ArrayType) -> bool | None:
    """None unless the comparator orders the first array as numbers, with any NaN as the largest.

    A comparator that only compares and selects can tell apart no more than its constants, zeros,
    infinities and NaN, and what lies between those. So it is tried on one or two of each.
    """
    graph = flatten(sort.comparator)
    probes = [0.0, 1.0, 2.0, 3.0] if keys.kind != "pred" else [0.0, 1.0]
    probes += [-1.0, -2.0] if keys.kind in ("signed", "float") else []
    probes += [-0.0, np.inf, -np.inf] if keys.kind == "float" else []
    for value in ancestors(graph.outputs):
        match value.operation:
            case ops.Compare(total_order=True) if keys.kind == "float":
                probes += [np.nan, -np.nan]  # under any other comparison their place is undefined
            case ops.Constant() if not np.nan_to_num(evaluate([value], {})[0].astype(float)).any():
                pass
            case ops.Compare() | ops.Copy():
                pass
            case ops.Elementwise(function) if function in _LOGIC:
                pass
            case _ if value not in graph.inputs[:2]:
                return None
    if keys.kind == "complex":
        return None
    numbers = np.array(probes)
    ranks = np.where(np.isnan(numbers), 5, np.clip(numbers, -4, 4))
    with computing():
        pair = numbers.astype(keys.dtype)[:, None], numbers.astype(keys.dtype)[None]
        unused = [np.zeros((), value.type.dtype) for value in graph.inputs[2:]]
        (precedes,) = call_on_elements(sort.comparator, [*pair, *unused])
    orders = {False: ranks[:, None] < ranks, True: ranks[:, None] > ranks}
    return next((key for key, order in orders.items() if np.array_equal(precedes, order)), None)


def scatter_function(scatter: ops.Scatter) -> str | None:
    """How it combines an update with what is there: `"set"`, an opcode, or None for all else."""
    inputs, outputs, _ = flatten(scatter.body)
    if len(outputs) != 1:
        return None
    return "set" if outputs[0] is inputs[1] else commutative_function(scatter.body)

"""Measures how far rounding alone can move each element of an output.

Two right runs may round a sum differently, and later cancellation magnifies that without bound.
So the program is evaluated again with a rounding error added to each inexact result, and the
change in each output element is taken as that element's own noise.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.reference import apply, evaluate
from symtile.graph.reference.elements import convert, widest

_RANDOM_RUNS = 4
_SUM_ROUNDOFF = 2.0**-52  # sums are taken in float64

# These give the same bits however numpy computes them, on real numbers.
_REPRODUCIBLE = {"add", "subtract", "multiply", "divide", "sqrt", "remainder", "convert"}
# These give one of their operands, perhaps with another sign, or an integer.
_EXACT = {"select", "maximum", "minimum", "clamp", "negate", "real", "imag", "abs", "sign"}
_EXACT |= {"floor", "ceil", "round-nearest-afz", "round-nearest-even", "and", "or", "complex"}


def epsilon(dtype: np.dtype[np.generic]) -> float:
    """The distance from 1 to the next number of a real or complex float type."""
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).eps)


def perturbed_outputs(
    output: Value, inputs: Mapping[Value, Array], steps: int = 0
) -> Iterator[Array]:
    """The output with every rounding error upward, then downward, then with random signs.

    With `steps`, the errors are those of a kernel whose loops have up to that many. It sums in
    float32, and an online softmax changes the operands of arithmetic of any kind.
    """
    rng = np.random.default_rng(0)
    for signs in ([1.0], [-1.0], *[[-1.0, 1.0]] * _RANDOM_RUNS):
        yield evaluate([output], inputs, functools.partial(_perturbed, rng, signs, steps))[0]


def _perturbed(
    rng: np.random.Generator,
    signs: list[float],
    steps: int,
    value: Value,
    operands: Sequence[Array],
    result: Array,
) -> Array:
    """`result` with its rounding error added, with one of `signs` for each element."""
    if not _may_round_differently(value, is_kernel=steps > 0):
        return result
    error = np.nan_to_num(_rounding_error(value, operands, result, steps), posinf=0)
    direction = rng.choice(signs, result.shape) * (1 + 1j if value.type.kind == "complex" else 1)
    return convert(widest(result) + direction * error, value.type.element)


def _may_round_differently(value: Value, *, is_kernel: bool) -> bool:
    if value.type.kind not in ("float", "complex"):
        return False
    match value.operation:
        case ops.Elementwise(function) if is_kernel:
            return function not in _EXACT
        case ops.Elementwise(function):
            is_reproducible = function in _REPRODUCIBLE and value.type.kind == "float"
            # Narrow types are computed in float32, whose last bit their own rounding hides.
            return not (function in _EXACT or is_reproducible or value.type.bits < 32)
        case ops.Reduce(body=body) | ops.ReduceWindow(body=body):
            steps = (step.operation for step in ancestors(flatten(body).outputs))
            return any(isinstance(x, ops.Elementwise) and x.function not in _EXACT for x in steps)
    return isinstance(value.operation, ops.Reduction)


def _rounding_error(value: Value, operands: Sequence[Array], result: Array, steps: int) -> Array:
    """The result's last place, and for a sum also the last place of the sum of its terms' sizes."""
    error = epsilon(result.dtype) * np.abs(widest(result))
    if isinstance(value.operation, ops.Reduction):
        sizes = [np.abs(x).astype(x.dtype) for x in operands]
        total = apply(value.instruction, sizes)[value.leaf]
        roundoff = _SUM_ROUNDOFF
        if steps:
            roundoff = min(epsilon(result.dtype), epsilon(np.dtype(np.float32))) * (1 + steps / 4)
        error = error + roundoff * np.nan_to_num(np.abs(widest(total)), posinf=0)
    return np.asarray(error)

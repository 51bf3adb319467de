"""Measures how far rounding alone can move each element of an output.

Two right runs may round a sum differently, and later cancellation magnifies that without bound.
So the program is evaluated again with a rounding error added to each inexact result, and the
change in each output element is taken as that element's own noise.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.reference import evaluate
from symtile.graph.reference.elements import convert, native
from symtile.graph.reference.interpreter import rule
from symtile.kernel.body.builder import is_narrow_float

_RANDOM_RUNS = 4
_ELEMENTS_AT_ONCE = 1 << 15  # so that the temporary arrays stay in the cache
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
    """The output with the rounding errors upward, downward, and then with random signs.

    The first run leaves out the errors that go on into a reduction, since by chance they would
    cancel the reduction's own in some elements. It is then often the only run that is needed.

    With `steps`, the errors are those of a kernel whose loops have up to that many. It sums in
    float32, and an online softmax changes the operands of arithmetic of any kind.
    """
    rng, values = np.random.default_rng(0), ancestors([output])
    inexact: set[Value] = set()
    rounded = {x for x in values if _may_round_differently(x, is_kernel=steps > 0)}
    for value in values:
        if value in rounded or not inexact.isdisjoint(value.operands):
            inexact.add(value)
    reductions = (x for x in rounded if isinstance(x.operation, ops.Reduction))
    last = rounded.difference(ancestors(x for value in reductions for x in value.operands))
    runs = [(rounded, signs) for signs in ([1], [-1], *[[-1, 1]] * _RANDOM_RUNS)]
    for chosen, signs in runs if last == rounded else [(last, [1]), *runs]:
        errors = _RoundingErrors(chosen, inexact, steps, np.array(signs, np.int8), rng)
        yield evaluate([output], inputs, errors.added)[0]


class _RoundingErrors(NamedTuple):
    """The errors of the `chosen` values in one run, each element's with one of `signs`.

    The `inexact` values are all those in which two right runs may differ.
    """

    chosen: Set[Value]
    inexact: Set[Value]
    steps: int
    signs: Array
    rng: np.random.Generator

    def added(self, value: Value, operands: Sequence[Array], result: Array) -> Array:
        """`result` with an error of its last place, and for a sum also with that of its terms."""
        if value not in self.chosen or not result.size:
            return result
        is_sum = isinstance(value.operation, ops.Reduction)
        of_terms = self._error_of_terms(value, operands).reshape(-1) if is_sum else None
        flat, last_place = result.flatten(), epsilon(result.dtype)
        for start in range(0, flat.size, _ELEMENTS_AT_ONCE):
            part = slice(start, start + _ELEMENTS_AT_ONCE)
            x = native(flat[part])
            error = last_place * np.abs(x) + (0 if of_terms is None else of_terms[part])
            error[~np.isfinite(error)] = 0
            error *= self.rng.choice(self.signs, x.size if self.signs.size > 1 else 1)
            moved = x + (error * (1 + 1j) if value.type.kind == "complex" else error)
            flat[part] = convert(moved, value.type.element)
        return flat.reshape(result.shape)

    def _error_of_terms(self, value: Value, operands: Sequence[Array]) -> Array:
        """How far a sum may move, however much its terms cancel.

        Terms that were rounded to a narrow float have independent errors, which add as squares
        and dwarf the sum's own. Otherwise the error is the last place of the sum of their sizes.
        """
        narrow = [
            epsilon(x.type.dtype)
            for x in value.operands
            if x in self.inexact and is_narrow_float(x.type.element)
        ]
        if narrow and self.steps:
            squares = _unrounded(value, [np.square(np.abs(native(x))) for x in operands])
            return np.asarray(max(narrow) * np.sqrt(squares))
        roundoff = _SUM_ROUNDOFF
        if self.steps:
            own = min(epsilon(value.type.dtype), epsilon(np.dtype(np.float32)))
            roundoff = own * (1 + self.steps / 4)
        return roundoff * _unrounded(value, [np.abs(x).astype(x.dtype) for x in operands])


def _unrounded(value: Value, operands: Sequence[Array]) -> Array:
    """The magnitude of the reduction `value` on other operands, before it is given its type."""
    result = rule(value.operation, value.instruction, operands)
    return np.abs(native(np.asarray(result[value.leaf] if isinstance(result, list) else result)))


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

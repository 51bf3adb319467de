"""Seeded inputs. No one distribution suits every program, so there are several to try in turn."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.graph.reference.elements import convert
from symtile.graph.types import ArrayType

_ELEMENTS_AT_ONCE = 1 << 20


class Distribution(NamedTuple):
    """Floats are normal with `mean` and `deviation`, and integers are uniform in `integers`.

    With a `density` under 1, only that share of the elements is drawn. The rest are `background`.
    """

    mean: float = 0.0
    deviation: float = 1.0
    integers: range = range(64)
    density: float = 1.0
    background: int = 0


def distributions(reduced_lengths: Iterable[int]) -> list[Distribution]:
    """The distributions to try for a program whose reductions have these lengths."""
    lengths = sorted(set(reduced_lengths)) or [2]
    wide = range(-(2**15), 2**15)
    found = [
        Distribution(),
        Distribution(0.5, 0.08, range(3)),  # for logarithms, roots and indices into short axes
        Distribution(0, lengths[-1] ** -0.5, range(8)),  # a chain of dots keeps this scale
        Distribution(0, 100, wide),  # for rounding to integers, and for thresholds
    ]
    # Over a long row, a dense `max`, `all` or product nearly always has the same result.
    for length in dict.fromkeys([lengths[-1], lengths[0], math.prod(lengths[-2:])]):
        density = 1 / max(length, 2)
        found += [
            Distribution(0, 1, range(64), density, background=1),
            Distribution(0, 1000, wide, density, background=0),
            Distribution(0, 1, wide, density, background=-1),
        ]
    return [
        *found,
        Distribution(0, 1 / lengths[-1] / 16, range(-1, 2)),  # for values that keep growing
        Distribution(1, 1 / 256, range(1, 3)),  # for high powers
        Distribution(0, math.inf, wide, 1 / max(lengths[-1], 2)),  # for tests of being finite
    ]


def random_array(
    array: ArrayType, rng: np.random.Generator, distribution: Distribution | None = None
) -> Array:
    """Contents for an array of this type, standard normal by default."""
    flat = np.empty(array.size, array.dtype)
    for start in range(0, array.size, _ELEMENTS_AT_ONCE):
        part = flat[start : start + _ELEMENTS_AT_ONCE]
        with np.errstate(all="ignore"):
            drawn = _draw(array, part.size, rng, distribution or Distribution())
            part[:] = convert(drawn, array.element)
    return flat.reshape(array.shape)


def _draw(
    array: ArrayType, count: int, rng: np.random.Generator, distribution: Distribution
) -> Array:
    mean, deviation, integers, density, background = distribution
    drawn: Array
    if array.kind == "float":
        drawn = rng.normal(mean, deviation, count)
    elif array.kind == "complex":
        drawn = rng.normal(mean, deviation, 2 * count).view(complex)
    elif array.kind in ("signed", "unsigned"):
        drawn = rng.integers(integers.start, integers.stop, count)
    else:
        drawn = rng.integers(0, 2, count)
    return drawn if density == 1 else np.where(rng.random(count) < density, drawn, background)

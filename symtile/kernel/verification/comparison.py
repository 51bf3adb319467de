"""Compares two outputs element by element, each within its own rounding noise."""

from collections.abc import Iterable

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import ELEMENTS, Array, element_of
from symtile.errors import MismatchError, UndecidedError
from symtile.graph.reference.elements import widest
from symtile.kernel.verification.rounding import epsilon

_ELEMENTS_AT_ONCE = 1 << 20
_MARGIN = 8
"""A difference may be this many times the noise."""
_LEAST_GAP = 4
"""A typical gap between elements must be this many times any difference."""
_SHORTEST_ROW = 16
"""A row with fewer elements has no typical gap of its own."""


@np.errstate(all="ignore")
def compare(actual: Array, expected: Array, sizes: Shape, perturbed: Iterable[Array] = ()) -> float:
    """The largest difference, if rounding explains them all. Else raises `MismatchError`.

    `perturbed` are outputs that differ from `expected` by rounding alone. They are computed only
    as far as they are needed.
    """
    places = _differing_places(actual, expected)
    if not places.size:
        return 0.0
    wanted = widest(expected.flat[places])
    difference = _distance(widest(actual.flat[places]), wanted)
    is_inexact = ELEMENTS[element_of(expected.dtype)].kind in ("float", "complex")
    last_place = epsilon(expected.dtype) * np.abs(wanted) if is_inexact else 0
    is_wrong = difference > np.nan_to_num(last_place, posinf=0)
    for other in perturbed if is_wrong.any() else ():
        noise = _distance(widest(other.flat[places]), wanted)
        is_wrong &= difference > _MARGIN * noise
        if not is_wrong.any():
            break
    if is_wrong.any():
        raise _mismatch(actual, expected, sizes, places[is_wrong])
    largest = float(difference.max())
    is_large = difference * _LEAST_GAP >= _typical_gap(expected, float(np.abs(wanted).max()))
    # Rows differ in scale, as those of a causal attention do. A large row may round coarsely.
    if not _are_small_in_their_rows(expected, places[is_large], difference[is_large]):
        raise UndecidedError(
            "rounding moves the output as much as a wrong read would",
            cause=f"elements differ by up to {largest:.3g}, which rounding could explain",
            fix="verify one fusion at a time, or the same program in a wider type",
        )
    return largest


def _differing_places(actual: Array, expected: Array) -> Array:
    """The row-major positions of the elements that differ. NaN equals NaN."""
    found = [np.empty(0, np.intp)]
    flat = actual.reshape(-1), expected.reshape(-1)
    for start in range(0, expected.size, _ELEMENTS_AT_ONCE):
        a, b = (x[start : start + _ELEMENTS_AT_ONCE] for x in flat)
        found.append(start + np.flatnonzero((a != b) & ((a == a) | (b == b))))
    return np.concatenate(found)


def _distance(a: Array, b: Array) -> Array:
    """|a - b| as floats: 0 between equal values, and infinite between NaN and a number."""
    if a.dtype.kind in "iu":
        return np.asarray((np.maximum(a, b) - np.minimum(a, b)).view(np.uint64), float)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _typical_gap(x: Array, default: float) -> float:
    """The median distance between neighbours that differ, which is what a wrong read changes."""
    middle = max(x.size - _ELEMENTS_AT_ONCE, 0) // 2
    values = widest(x.flat[middle : middle + _ELEMENTS_AT_ONCE])
    gaps = _distance(values[1:], values[:-1])
    gaps = gaps[(gaps > 0) & np.isfinite(gaps)]
    return float(np.median(gaps)) if gaps.size else default


def _are_small_in_their_rows(x: Array, places: Array, differences: Array) -> bool:
    """Whether the difference at each of `places` is far below the typical gap in its row of x."""
    if not places.size:
        return True
    if x.ndim < 2 or x.shape[-1] < _SHORTEST_ROW:
        return False
    rows, row_of_place = np.unique(places // x.shape[-1], return_inverse=True)
    values = widest(x.reshape(-1, x.shape[-1])[rows])
    gaps = _distance(values[:, 1:], values[:, :-1])
    # The lower quartile, as a row that is half masked has huge gaps between its ordinary ones.
    typical = np.quantile(np.nan_to_num(gaps, posinf=0), 0.25, axis=1)
    return bool((differences * _LEAST_GAP < typical[row_of_place]).all())


def _mismatch(actual: Array, expected: Array, sizes: Shape, places: Array) -> MismatchError:
    """Names the first tile, in row-major order, that holds one of the wrong `places`."""
    tile, element = (), ()
    if expected.ndim:
        wrong = np.stack(np.unravel_index(places, expected.shape), axis=1)
        tiles = wrong // np.array(sizes)
        first = np.lexsort(tiles.T[::-1])[0]
        tile, element = tuple(tiles[first].tolist()), tuple(wrong[first].tolist())
    return MismatchError(
        f"tile {tile} is the first that differs from the run on whole arrays",
        cause=f"element {element} is {actual[element]}, not {expected[element]}; "
        f"{places.size:,} of {expected.size:,} elements differ",
    )

"""Tracks which parts of an output the runs so far could tell apart.

A run whose rows are all equal, or all NaN, would match even with two rows swapped. So each slice
of the output, along each axis, gets a hash of all that it has held. Slices with different hashes
have been told apart. A large output is sampled.
"""

import math
from collections.abc import Collection

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.graph.reference.elements import widest

_MOST_SLICES = 1024
_MOST_ELEMENTS = 1 << 20


class Evidence:
    """What has been seen of an output of `shape`, whose slices along `axes` should differ."""

    def __init__(self, shape: Shape, axes: Collection[int]) -> None:
        self._rng = np.random.default_rng(0)
        counts = [min(extent, _MOST_SLICES) for extent in shape]
        while math.prod(counts) > _MOST_ELEMENTS:
            counts[counts.index(max(counts))] //= 2
        pairs = zip(shape, counts, strict=True)
        self._sample = np.ix_(*(self._rng.choice(n, count, replace=False) for n, count in pairs))
        self._hashes = {axis: np.zeros(counts[axis], np.uint64) for axis in axes}
        self._was_finite = np.zeros(counts, bool)
        # With no slices to tell apart, as for a scalar, two runs should differ instead.
        self._outcomes: set[bytes] = set()
        self._outputs_seen = 0

    @np.errstate(all="ignore")
    def add(self, output: Array) -> bool:
        """Takes in `output` if it tells more slices apart or shows more finite elements."""
        values = widest(np.asarray(output[self._sample]))
        is_finite = np.isfinite(values)
        words = _words(np.where(is_finite, values, 0))
        hashes = {axis: old + self._hash(words, axis) for axis, old in self._hashes.items()}
        tells_more = any(_distinct(hashes[n]) > _distinct(old) for n, old in self._hashes.items())
        self._outputs_seen += 1
        if not self._hashes and len(self._outcomes) < 2 and is_finite.any():
            tells_more = words.tobytes() not in self._outcomes
            self._outcomes.add(words.tobytes())
        if not (tells_more or np.any(is_finite & ~self._was_finite)):
            return False
        self._hashes = hashes
        self._was_finite |= is_finite
        return True

    @property
    def share(self) -> float:
        """The least of the share of distinct slices on each axis, and that of finite elements."""
        distinct = [_distinct(hashes) / hashes.size for hashes in self._hashes.values()]
        return min(float(self._was_finite.mean()), *distinct or [float(len(self._outcomes) > 1)])

    @property
    def weakness(self) -> str:
        """Why a match would show nothing, or else nothing."""
        if not self._was_finite.any():
            return "no element of the output is finite"
        if len(self._outcomes) == 1 and self._outputs_seen > 1:
            return "the output is the same for all inputs"
        alike = (axis for axis, hashes in self._hashes.items() if _distinct(hashes) == 1)
        return next((f"the output does not change along axis {axis}" for axis in alike), "")

    def _hash(self, words: Array, axis: int) -> Array:
        """One word for each slice along `axis`: the sum of its words, with random weights."""
        slices = np.moveaxis(words, axis, 0).reshape(words.shape[axis], -1)
        weights = self._rng.integers(0, 2**64, slices.shape[1], np.uint64) | np.uint64(1)
        return np.asarray(slices @ weights)


def _words(values: Array) -> Array:
    """A 64-bit word for each element, equal for equal values, with its high bits folded down."""
    if values.dtype.kind == "c":
        values = values.real + math.pi * values.imag
    words = np.asarray(values + 0).view(np.uint64)  # adding 0 turns -0 into 0
    return np.asarray(words ^ words >> np.uint64(32))


def _distinct(hashes: Array) -> int:
    return len(set(hashes.tolist()))

"""What a change of a partition is expected to save, while some of its kernels are not tuned."""

import math
from typing import NamedTuple

from symtile.partition.grouping import Change
from symtile.partition.prices import Price

_LEAST_GAIN = 1e-4
"""The share of the time of the kernels it replaces that a change must save."""
_FAMILIAR = 0.2
"""How unsure a variant with no new reduction is, beside any other kernel that is not tuned."""


class _Original(NamedTuple):
    """An old kernel that a new one is a variant of. It `is_within` that, or has lost its end."""

    price: Price
    is_within: bool

    @property
    def missed(self) -> float:
        """What the rough model misses here, it misses there too. But the end may be the cause."""
        seconds, rough = self.price.seconds, self.price.rough.seconds
        if not self.price.tiling or rough == math.inf:
            return 0
        return seconds - rough if self.is_within else min(seconds - rough, rough / 2)


class Prospect:
    """The prices of a change. It holds for as long as the `old` kernels last.

    A variant of a kernel has all of its reductions, or for lack of any, its first output.
    """

    def __init__(self, change: Change) -> None:
        self.old = change.old
        self._old = [group.price for group in change.old if group.price]
        self._new: list[tuple[Price, list[_Original]]] = []
        marks = [(x.region.reductions, x.outputs[:1], x.price) for x in change.old if x.region]
        for group in change.new:
            if group.region and group.price:
                has_all = set(group.region.computed).issuperset
                originals = [
                    _Original(price, has_all(first))
                    for reductions, first, price in marks
                    if price and has_all(reductions or first)
                ]
                self._new.append((group.price, originals))

    @property
    def is_repair(self) -> bool:
        """Whether it replaces a region that has no kernel."""
        return any(price.failure for price in self._old)

    def gain(self, tax: float) -> float:
        """The seconds saved at the prices as they stand, where each FLOP counts for `tax` more."""
        before = sum(x.seconds * (1 - _LEAST_GAIN) + tax * x.flops for x in self._old)
        return before - sum(x.seconds + tax * x.flops for x, _ in self._new)

    def correction(self, launch: float) -> tuple[float, float]:
        """What tuning is expected to add to the new kernels, and the seconds that are in doubt."""
        added = unsure = 0.0
        for price, originals in self._new:
            if not price.is_tuned:
                missed = sum(x.missed for x in originals)
                is_familiar = any(x.price.reductions == price.reductions for x in originals)
                added += missed
                seconds = price.seconds - launch + 2 * abs(missed)
                unsure += seconds * _FAMILIAR if is_familiar else seconds
        return added, unsure

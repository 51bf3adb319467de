"""What a change of a partition is expected to save, while some of its kernels are not tuned."""

import math
from typing import NamedTuple

from symtile.partition.dataflow import Vertex
from symtile.partition.grouping import Change
from symtile.partition.prices import Price

_LEAST_GAIN = 1e-4
"""The share of the time of the kernels it replaces that a change must save."""
_FAMILIAR = 0.2
"""How unsure a variant with no new reduction is, beside any other kernel that is not tuned."""
_FAR_SLOWER, _MOST_FUTILE_CUTS = 2, 3
"""In a kernel that is this much slower than its rough time, any value may be the cause.

So the cuts that take most out of it are tried, until this many have gained nothing.
"""


class _Original(NamedTuple):
    """An old kernel that a new one is a variant of, with a `share` of its values.

    It `is_within` the new one, or has lost its end.
    """

    price: Price
    is_within: bool
    share: float

    @property
    def missed(self) -> float:
        """What the rough model misses here, it misses there too. But the end may be the cause."""
        seconds, rough = self.price.seconds, self.price.rough.seconds
        if rough == math.inf:
            return 0
        if not self.price.tiling:  # the less that is left, the likelier it is to fit
            return rough * self.share**2 if self.price.failure else 0
        if not self.is_within:
            return min(seconds - rough, rough / 2)
        is_suspect = seconds > _FAR_SLOWER * rough and self.price.futile_cuts < _MOST_FUTILE_CUTS
        return (seconds - rough) * ((1 + self.share) / 2 if is_suspect else 1)


class Prospect:
    """The prices of a change. It holds for as long as the `old` kernels last.

    A variant of a kernel does all of its main work.
    """

    def __init__(self, change: Change) -> None:
        self.old = change.old
        self._old = [group.price for group in change.old if group.price]
        self._new: list[tuple[Price, list[_Original]]] = []
        old = [(x.region, x.price) for x in change.old if x.region and x.price]
        for group in change.new:
            if group.region and group.price:
                kept = set(group.region.computed)
                originals = [
                    _Original(price, x.outputs[0] in kept, _share(kept, x.computed))
                    for x, price in old
                    if price.failure or kept.issuperset(x.main_work)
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


def _share(kept: set[Vertex], vertices: list[Vertex]) -> float:
    return sum(map(kept.__contains__, vertices)) / len(vertices)

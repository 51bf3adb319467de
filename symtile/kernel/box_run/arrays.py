"""Holds a value on its boxes, for many tiles at once, and looks elements up in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symtile.analysis.boxes import Boxes, PerTile
from symtile.dtypes import ELEMENTS, Array, element_of
from symtile.graph.reference import along
from symtile.graph.reference.arithmetic import accumulate
from symtile.graph.reference.elements import widest
from symtile.graph.reference.elementwise import FUNCTIONS

_NOISE = 0x5D


def extended(x: PerTile, rank: int) -> Array:
    """x with axes of size 1 added at the end."""
    array: Array = np.asarray(x)
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def poison(dtype: np.dtype[np.generic]) -> Array:
    """What lies outside a box: NaN, or for types without one, a value unlikely to be right."""
    element = ELEMENTS[element_of(dtype)]
    if element.kind in ("float", "complex"):
        return np.array(np.nan).astype(dtype)
    return np.array(int.from_bytes(bytes([_NOISE]) * 8)).astype(dtype)


def running_totals(function: str, x: Array, *, reverse: bool) -> Array:
    """A scan along the last axis, in 64 bits."""
    order = slice(None, None, -1 if reverse else 1)
    return np.moveaxis(accumulate(function, np.moveaxis(widest(x), -1, 0)[order])[order], 0, -1)


def window_totals(function: str, x: Array, starts: Array, width: int) -> Array:
    """The totals of `width` elements from each of `starts`, along the last axis, in linear time.

    With x cut into blocks of that width, a window is the end of one block and the beginning of the
    next (van Herk's algorithm). So no element outside a window enters its total.
    """
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)]
    blocks = np.pad(x, padding).reshape(*x.shape[:-1], -1, width)

    def totals_at(positions: Array, *, reverse: bool) -> Array:
        needed = blocks[..., : positions.max() // width + 1, :]
        totals = running_totals(function, needed, reverse=reverse)
        return np.take_along_axis(totals.reshape(*x.shape[:-1], -1), positions, -1)

    ends = totals_at(starts, reverse=True)
    beginnings = totals_at(starts + width - 1, reverse=False)
    return np.where(starts % width == 0, ends, FUNCTIONS[function](ends, beginnings))


def points(boxes: Boxes, lead: int, rank: int) -> list[Array]:
    """The index of each element of the boxes. A box shorter than the others repeats its last."""
    index = []
    for axis, progression in enumerate(boxes.axes, lead):
        offset, size, stride = (extended(part, rank) for part in progression)
        steps = along(axis, rank, np.arange(max(size.max(), 1)))
        index.append(offset + stride * np.minimum(steps, size - 1))
    return index


@dataclass
class BoxedArray:
    """`data` has `lead` axes for the grid, then one for each axis of the box. Any may broadcast.

    If it `is_whole`, `data` is the entire array instead, which saves copying the boxes out of it.
    Either way, only elements of the boxes can be taken.
    """

    boxes: Boxes
    data: Array
    lead: int
    is_whole: bool = False

    def take(self, index: Sequence[PerTile], rank: int) -> Array:
        """The elements at `index`, whose arrays have `rank` axes, the grid's first."""
        grid = () if self.is_whole else self.data.shape[: self.lead]
        extents = self.data.shape[len(grid) :]
        terms = [extended(np.arange(math.prod(grid)).reshape(grid) * math.prod(extents), rank)]
        outside = [] if np.all(self.boxes.present) else [~extended(self.boxes.present, rank)]
        for axis, (i, progression) in enumerate(zip(index, self.boxes.axes, strict=True)):
            offset, size, stride = [extended(part, rank) for part in progression]
            position = i - offset
            if (stride != 1).any():
                position, rest = np.divmod(position, stride)
                position = np.where(rest, -1, position)
            slot = i if self.is_whole else position
            if (misses := (position < 0) | (position >= size)).any():
                outside.append(misses)
                slot = np.where(misses, 0, slot)
            if extents[axis] > 1:
                step = math.prod(extents[axis + 1 :])
                terms.append(slot * step if step > 1 else slot)
        # Small terms first, so that only the last sum has the full size.
        values = np.asarray(self.data.take(sum(sorted(terms, key=np.size))))
        for where in outside:
            values = np.where(where, poison(values.dtype), values)
        return values

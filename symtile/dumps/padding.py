"""The memory that a module's arrays lose to the padding of tiled layouts, as on a TPU."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from symtile.dumps.control import CallGraph, is_step
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.types import ArrayType
from symtile.indexing import physical_shape
from symtile.integers import ceil_div


class PaddedArray(NamedTuple):
    """Arrays of one type and layout, of which each of `instructions` gives one."""

    type: ArrayType
    instructions: tuple[Instruction, ...]

    @property
    def unpadded_bytes(self) -> int:
        """What the elements of one array take. A `pred` counts as a byte."""
        return ceil_div(self.type.size * self.type.bits, 8)

    @property
    def padded_bytes(self) -> int:
        return stored_bytes(self.type)

    @property
    def lost_bytes(self) -> int:
        """The padding of all these arrays together."""
        return (self.padded_bytes - self.unpadded_bytes) * len(self.instructions)

    @property
    def padded_axes(self) -> list[tuple[int, int, int]]:
        """Each axis that the layout's first tile rounds up, with its extent before and after."""
        rounded = (
            (axis, extent, ceil_div(extent, size) * size)
            for axis, (extent, size) in enumerate(
                zip(self.type.shape, layout_tile(self.type), strict=True)
            )
        )
        return [(axis, before, after) for axis, before, after in rounded if before != after]


def layout_tile(array: ArrayType) -> tuple[int, ...]:
    """The size of the layout's first tile along each axis of the array, which is 1 outside it."""
    layout, sizes = array.physical_layout, [1] * array.rank
    tile = layout.tiles[0] if layout.tiles and min(layout.tiles[0]) > 0 else ()
    for axis, size in zip(layout.minor_to_major, reversed(tile), strict=False):
        sizes[axis] = size
    return tuple(sizes)


def stored_bytes(array: ArrayType) -> int:
    """What an array takes in memory, with its layout's padding and element size.

    >>> from symtile.indexing import Layout
    >>> stored_bytes(ArrayType("f32", (1000, 10), Layout((1, 0), ((8, 128),))))
    512000
    """
    layout = array.physical_layout._replace(unsupported="")
    return ceil_div(math.prod(physical_shape(array.shape, layout)) * array.stored_bits, 8)


def has_tiled_layouts(entry: Computation) -> bool:
    return any(array.physical_layout.tiles for _, array in _allocations(entry))


def padded_arrays(entry: Computation) -> list[PaddedArray]:
    """Every array that the module keeps in memory, by type, the greatest loss first.

    They are not all alive at once. An array in a loop counts once, as each trip reuses its buffer.
    """
    by_type: dict[ArrayType, list[Instruction]] = {}
    for instruction, array in _allocations(entry):
        by_type.setdefault(array, []).append(instruction)
    arrays = [PaddedArray(array, tuple(makers)) for array, makers in by_type.items()]
    return sorted(arrays, key=lambda array: -array.lost_bytes)


def _allocations(entry: Computation) -> Iterator[tuple[Instruction, ArrayType]]:
    for parameter, declared in zip(entry.parameters, entry.parameter_types, strict=True):
        yield from ((parameter, array) for array in declared.leaves)
    for instruction, _ in CallGraph(entry).instructions():
        if is_step(instruction) or isinstance(instruction.operation, ops.Constant):
            yield from ((instruction, array) for array in instruction.type.leaves)

"""The grid and the blocks of the Pallas kernels of a family.

The emitter chooses a block by algebra on one kernel, which is too slow for a search. So blocks are
predicted here from the strides of each index. That is exact for a tile that is an aligned block of
its array. Any other prediction is *rough*, and `emitted_blocks` gives the truth for one kernel.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symtile.affine import Expr, Kind
from symtile.arguments import Shape
from symtile.backends.pallas.blocks import has_same_layout, vmem_bytes
from symtile.backends.pallas.body import PallasWriter
from symtile.backends.pallas.grid import PallasGrid
from symtile.backends.pallas.loads import LONGEST_GATHERED, MOST_ROW_BLOCKS, BlockSpec
from symtile.backends.pallas.rounding import LANES, SUBLANES, alignments
from symtile.backends.pallas.stages import stages_of
from symtile.backends.pallas.takes import TakeCost
from symtile.integers import round_up
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.strides import AxisStride, _strides_along


class TpuBlock(NamedTuple):
    """`count` blocks of `sizes`, in the array of `access` as it is reshaped to `shape`.

    They move with the `movers` among the axes of the grid. `run` copies `copied_bytes` to give the
    array that shape, or to take it from an output. An output's block may not suit a TPU.
    """

    access: ir.Load | ir.Store
    shape: Sequence[Figures]
    sizes: Sequence[Figures]
    movers: frozenset[KernelAxis]
    count: Figures = 1
    copied_bytes: Figures = 0
    suits_tpu: Figures = True

    @property
    def bytes(self) -> Figures:
        return vmem_bytes(self.sizes, self.access.array.type.element) * self.count


class TpuCall:
    """The `pallas_call` of each kernel of a family: its grid, its `blocks`, and its stages.

    `takes` has the cost of each load whose tile is not simply its block.
    """

    def __init__(self, family: KernelFamily) -> None:
        self.family = family
        self._axis_of = family.template.axis_of
        self.grid = grid = PallasGrid(family.body)
        self.stages = stages_of(family.body.statements, grid.phases)
        self.tile_axes = [self._axis_of[v] for v in grid.tiles]
        self.phase_axes = [[self._axis_of[v] for v in phase.counters] for phase in grid.phases]
        self.takes: dict[ir.Op, TakeCost] = {}
        self.is_rough: Figures = False
        self._tiles: dict[ir.Lanes, Sequence[Figures]] = {}
        is_built = len(family) == 1 and all(family.size(x) == x.size for x in family.body.axes)
        self.blocks = list(self._emitted_blocks() if is_built else self._predicted_blocks())

    def tile_shape(self, lanes: ir.Lanes) -> Sequence[Figures]:
        """The layers, rows and columns of a tile. A lane of size 1 is no axis of it."""
        if lanes not in self._tiles:
            layers = rows = columns = self.family.volume(())
            for size in map(self.family.lane_size, lanes):
                is_axis = size > 1
                layers = np.where(is_axis, layers * rows, layers)
                rows, columns = np.where(is_axis, columns, rows), np.where(is_axis, size, columns)
            self._tiles[lanes] = layers, rows, columns
        return self._tiles[lanes]

    def steps(self, axis: KernelAxis) -> Figures:
        """The steps that the grid takes along an axis. The kernel loops over any others."""
        return np.where(self._is_on_grid(axis), self.family.tiles(axis), 1)

    def _is_on_grid(self, axis: KernelAxis) -> Figures:
        if any(axis in axes for axes in self.phase_axes):
            return self.family.size(axis) > 1 if axis in self._windows else True
        return axis in self.tile_axes

    @cached_property
    def _windows(self) -> set[KernelAxis]:
        """The axes that share an index with another. Taps along them stay in the kernel."""
        indices = (self._axes_in(e) for x in self.family.template.accesses for e in x.index)
        return {axis for axes in indices if axes[1:] for axis in axes if axis.lanes}

    def _axes_in(self, e: Expr) -> list[KernelAxis]:
        return [
            x for x in self.family.body.axes if not e.variables.isdisjoint(x.position.variables)
        ]

    # The emitter's blocks

    def _emitted_blocks(self) -> Iterator[TpuBlock]:
        accesses = self.family.template.accesses
        outputs = max((x.number + 1 for x in accesses if isinstance(x, ir.Store)), default=0)
        writer = PallasWriter(
            self.family.body, (), {x.array: "x" for x in accesses}, ["out"] * outputs
        )
        writer.write_kernel()
        self.takes = writer.takes
        for spec, load in writer.first_loads.items():
            yield self._block_of(load, spec, writer)
        yield from map(self._stored_block, self.grid.stores)

    def _block_of(self, load: ir.Load, spec: BlockSpec, writer: PallasWriter) -> TpuBlock:
        variables = {v for e in spec.index for v in e.variables}
        calls = [writer.offsets[v] for v in variables if v.kind is Kind.RUNTIME]
        variables.update(v for call in calls for e in call.arguments for v in e.variables)
        movers = frozenset(self._axis_of[v] for v in variables if v in self._axis_of)
        copied = _copied_bytes(load, spec.shape) if spec.padded == spec.shape else None
        if copied is None:
            copied = _copy_bytes(load, spec.padded)
        return TpuBlock(load, spec.padded, spec.sizes, movers, spec.count_of_blocks, copied)

    # Predictions

    def _predicted_blocks(self) -> Iterator[TpuBlock]:
        seen: set[object] = set()
        for x in self.family.template.accesses:
            if isinstance(x, ir.Store):
                yield self._stored_block(x)
            elif (x.array, x.index) not in seen:
                seen.add((x.array, x.index))
                yield self._loaded_block(x)

    def _stored_block(self, store: ir.Store) -> TpuBlock:
        """The tile, in the shape that `PallasWriter` gives the output."""
        shape: list[Figures] = [*store.array.type.shape] or [1]
        axes = [self._axes_in(e) for e in store.index]
        sizes: list[Figures] = [self.family.size(own[0]) if own else 1 for own in axes] or [1]
        is_lanes = (sizes[-1] == shape[-1]) | (sizes[-1] % LANES == 0)
        copied: Figures = 0
        if len(shape) == 1:  # it is a row if that suits a TPU, and else a column
            shape, sizes = (
                [np.where(is_lanes, 1, n), np.where(is_lanes, n, 1)] for (n,) in (shape, sizes)
            )
            copied, is_lanes = np.where(is_lanes, 0, _copy_bytes(store, shape)), True
        is_rows = (sizes[-2] == shape[-2]) | (sizes[-2] % SUBLANES == 0)
        split = [*shape[:-2], shape[-2] // sizes[-2], sizes[-2], shape[-1]]
        copied = np.where(is_rows, copied, _copy_bytes(store, split))
        suits = is_lanes & (is_rows | (shape[-2] % sizes[-2] == 0))
        movers = frozenset(axis for own in axes for axis in own)
        return TpuBlock(store, shape, sizes, movers, 1, copied, suits)

    def _loaded_block(self, load: ir.Load) -> TpuBlock:
        family, array = self.family, load.array.type
        shape, index = array.shape, load.index
        multiples = alignments(len(shape), array.element) if shape[1:] else (LANES,) * len(shape)
        offsets = {x.variable: x for x in load.operands if isinstance(x, ir.Offset)}
        gathers = [x for x in offsets.values() if x.lanes]
        rows = family.volume(v for x in gathers for v in x.lanes)
        is_by_row = (rows <= MOST_ROW_BLOCKS) & any(
            x.variable.extent > LONGEST_GATHERED for x in gathers
        )
        sizes, shuffles = [], 0
        products: Figures = 0
        one_hot: Figures = 0
        for e, extent, multiple in zip(index, shape, multiples, strict=True):
            size, is_shifted = self._block_size(e, extent, multiple)
            if any(x.variable in e.variables for x in gathers):
                size = np.where(is_by_row | (rows == 1), size, extent)
                one_hot = np.where(is_by_row, 0, 4.0 * extent * rows)
                products = np.where(is_by_row, 0, 4 * extent * family.volume(load.lanes))
            sizes.append(size)
            shuffles = shuffles + is_shifted
        count = np.where(is_by_row, rows, 1)
        block = TpuBlock(load, shape, sizes, self._movers(load), count)
        is_rough = (shuffles > 0) | bool(offsets) | self._may_be_reshaped(block)
        self.is_rough = self.is_rough | is_rough
        if np.any(shuffles) or gathers:
            shuffled = shuffles * math.prod(sizes, start=1.0) * count
            self.takes[load] = TakeCost(shuffled, products, one_hot)
        return block

    def _movers(self, load: ir.Load) -> frozenset[KernelAxis]:
        return frozenset(self._axis_of[v] for v in load.counters)

    def _may_be_reshaped(self, block: TpuBlock) -> Figures:
        """Whether a block has so much padding that the emitter may prefer a copy of its array."""
        if len(block.shape) < 2 or all(np.all(n == 1) for n in block.sizes[:-1]):
            return False
        *_, rows, columns = block.sizes
        padded = round_up(rows, SUBLANES) * round_up(columns, LANES)
        return 4 * rows * columns <= 3 * padded

    def _block_size(self, e: Expr, extent: int, multiple: int) -> tuple[Figures, Figures]:
        """The size of a block on one axis, and whether the tile differs from it there."""
        family, axes = self.family, self._axes_in(e)
        if len(axes) == 1 and e == axes[0].position and axes[0].extent == extent:
            (axis,) = axes
            size = family.size(axis)
            is_aligned = (size % multiple == 0) | (size == extent)
            if multiple > SUBLANES and multiple != LANES:  # half of a packed tile is a block too
                is_aligned |= (size % SUBLANES == 0) & self._is_on_grid(axis)
            span: Figures = np.where(self._is_on_grid(axis), size, size * family.tiles(axis))
            block = np.where(is_aligned, span, np.minimum(np.lcm(size, multiple), extent))
            return np.where(is_aligned | self._is_on_grid(axis), block, extent), ~is_aligned
        span = 1
        period = math.gcd(*(e.coefficient(v) for v in e.variables if v.kind is Kind.RUNTIME))
        for stride in (x for axis in axes for x in _strides_along(e, axis) if x.elements):
            count, step = self._digits_in_a_block(stride)
            span = span + (count - 1) * stride.elements
            period = np.gcd(period, step * int(stride.elements))
        first = e.evaluate({v: v.lower for v in e.variables})
        slack = multiple - np.gcd(period, multiple) + first % np.gcd(period, multiple)
        size = np.minimum(round_up(span + slack, multiple), extent)
        self.is_rough = self.is_rough | (extent > 1)
        return size, (multiple > 1) & (size != span)

    def _digits_in_a_block(self, stride: AxisStride) -> tuple[Figures, Figures]:
        """How many steps of `stride` a block holds, and by how many it moves. 0 is not at all."""
        axis, unit = stride.axis, stride.unit
        length = np.where(self._is_on_grid(axis), self.family.size(axis), axis.extent)
        is_whole_units = length % unit == 0
        is_nested = is_whole_units | (unit % length == 0) | (length == axis.extent)
        count = -(-length // unit) + ~is_nested
        wraps = (unit * stride.count < axis.extent) & ((unit * stride.count) % length != 0)
        count = np.where(wraps, stride.count, np.minimum(count, stride.count))
        return count, np.where(count == stride.count, 0, np.where(is_whole_units, count, 1))


def _copy_bytes(access: ir.Load | ir.Store, shape: Sequence[Figures]) -> Figures:
    """What a copy reads and writes, between an array and one of `shape`."""
    array = access.array.type
    return vmem_bytes(array.shape, array.element) + vmem_bytes(shape, array.element)


def _copied_bytes(load: ir.Load, shape: Shape) -> int | None:
    array = load.array.type
    return 0 if has_same_layout(array.shape or (1, 1), shape, array.element) else None

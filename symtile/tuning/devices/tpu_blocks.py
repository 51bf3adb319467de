"""The blocks that the Pallas kernels of a family fetch and write.

The emitter chooses a block by algebra on one kernel, which is too slow for a search. So blocks are
predicted from the strides of each index. That is exact for a tile that is an aligned block of its
array. Any other prediction is *rough*, and is confirmed on the kernel's own body.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from symtile.affine import Expr, Kind
from symtile.backends.pallas.blocks import LEAST_GAIN, has_same_layout, vmem_bytes
from symtile.backends.pallas.fetches import fetches_of
from symtile.backends.pallas.loads import LONGEST_GATHERED, MOST_ROW_BLOCKS
from symtile.backends.pallas.rounding import LANES, SUBLANES, WORD_BITS, alignments, packing
from symtile.backends.pallas.takes import TakeCost
from symtile.integers import ceil_div, round_up
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.strides import AxisStride, strides_along
from symtile.tuning.devices.tpu_call import TpuCall


class TpuBlock(NamedTuple):
    """For each of `specs`, a block of `sizes` in the array of `access`, reshaped to `shape`.

    They move with the `movers` among the axes of the grid. `run` copies `copied_bytes` to give the
    array that shape, or to take it from an output. An output's block may not suit a TPU.
    """

    access: ir.Load | ir.Store
    shape: Sequence[Figures]
    sizes: Sequence[Figures]
    movers: frozenset[KernelAxis]
    specs: Figures = 1
    copied_bytes: Figures = 0
    suits_tpu: Figures = True

    @property
    def bytes(self) -> Figures:
        return vmem_bytes(self.sizes, self.access.array.type.element) * self.specs


class CallBlocks(NamedTuple):
    """`takes` has the cost of each load whose tile is not simply its block."""

    blocks: list[TpuBlock]
    takes: dict[ir.Op, TakeCost]
    is_rough: Figures


def blocks_of(call: TpuCall) -> CallBlocks:
    """The emitter's own blocks if the family is one kernel with its own body; else predictions."""
    family = call.family
    is_built = len(family) == 1 and all(family.size(x) == x.size for x in family.body.axes)
    loaded, takes, is_rough = _emitted(call) if is_built else _Predictor(call).blocks()
    return CallBlocks([*loaded, *(_stored(call, x) for x in call.grid.stores)], takes, is_rough)


def _emitted(call: TpuCall) -> CallBlocks:
    template, blocks = call.family.template, []
    writer = fetches_of(template.body)
    for spec, load in writer.first_loads.items():
        variables = {v for e in spec.index for v in e.variables}
        calls = [writer.offsets[v] for v in variables if v.kind is Kind.RUNTIME]
        variables.update(v for x in calls for e in x.arguments for v in e.variables)
        movers = frozenset(template.axis_of[v] for v in variables if v in template.axis_of)
        array = load.array.type
        is_view = spec.padded == spec.shape and has_same_layout(
            array.shape or (1, 1), spec.shape, array.element
        )
        copied = 0 if is_view else _copy_bytes(load, spec.padded)
        blocks.append(TpuBlock(load, spec.padded, spec.sizes, movers, spec.count_of_blocks, copied))
    return CallBlocks(blocks, writer.takes, False)


def _stored(call: TpuCall, store: ir.Store) -> TpuBlock:
    """The tile, in the shape that `PallasWriter` gives the output."""
    axes = list(map(call.axes_in, store.index))
    shape: list[Figures] = [*store.array.type.shape] or [1]
    sizes: list[Figures] = [call.family.size(own[0]) if own else 1 for own in axes] or [1]
    is_lanes = (sizes[-1] == shape[-1]) | (sizes[-1] % LANES == 0)
    copied: Figures = 0
    if len(shape) == 1:  # it is a row if that suits a TPU, and else a column
        shape, sizes = (
            [np.where(is_lanes, 1, n), np.where(is_lanes, n, 1)] for (n,) in (shape, sizes)
        )
        copied, is_lanes = np.where(is_lanes, 0, _copy_bytes(store, shape)), True
    is_rows = (sizes[-2] == shape[-2]) | (sizes[-2] % SUBLANES == 0)
    if not np.all(is_rows):  # the rows of each tile get an axis of their own
        split = [*shape[:-2], shape[-2] // sizes[-2], sizes[-2], shape[-1]]
        copied = np.where(is_rows, copied, _copy_bytes(store, split))
    suits = is_lanes & (is_rows | (shape[-2] % sizes[-2] == 0))
    return TpuBlock(
        store, shape, sizes, frozenset(x for own in axes for x in own), 1, copied, suits
    )


def _copy_bytes(access: ir.Load | ir.Store, shape: Sequence[Figures]) -> Figures:
    """What a copy reads and writes, between an array and one of `shape`."""
    array = access.array.type
    return sum(vmem_bytes([1.0, *x], array.element) for x in (array.shape, shape))


class _Predictor:
    def __init__(self, call: TpuCall) -> None:
        self._call, self._family = call, call.family
        self._takes: dict[ir.Op, TakeCost] = {}
        self._is_rough: Figures = False

    def blocks(self) -> CallBlocks:
        """Loads of one array that are a few elements apart share a block, as in a stencil."""
        family = self._family
        groups: dict[Hashable, list[ir.Load]] = {}
        for x in family.template.accesses:
            if isinstance(x, ir.Load):
                places = ((e.terms, round(e.constant / (2 * LANES))) for e in x.index)
                groups.setdefault((x.array, *places), []).append(x)
        blocks = list(map(self._shared_block, groups.values()))
        for a, b in itertools.combinations(blocks, 2):
            if a.access.array is b.access.array:  # they may be one block
                steps = math.prod(self._call.steps[axis] for axis in a.movers ^ b.movers)
                self._is_rough = self._is_rough | (steps == 1)
        for axis in family.body.axes:
            if axis.counter and axis not in family.body.grid:
                is_masked, has_mask = (axis.extent % n > 0 for n in (family.size(axis), axis.size))
                self._is_rough = self._is_rough | (is_masked != has_mask)
        return CallBlocks(blocks, self._takes, self._is_rough)

    def _shared_block(self, loads: Sequence[ir.Load]) -> TpuBlock:
        load, family = loads[0], self._family
        shape, element = load.array.type.shape, load.array.type.element
        multiples = alignments(len(shape), element) if shape[1:] else (LANES,) * len(shape)
        gathers = [x for x in load.operands if isinstance(x, ir.Offset) and x.lanes]
        rows, volume = family.volume(v for x in gathers for v in x.lanes), family.volume(load.lanes)
        is_long = any(x.variable.extent > LONGEST_GATHERED for x in gathers)
        is_by_row = (rows == 1) | ((rows <= MOST_ROW_BLOCKS) & is_long)
        sizes, cost = [], TakeCost()
        for number, (e, extent) in enumerate(zip(load.index, shape, strict=True)):
            size = self._plain_size(e, extent, multiples[number])
            if size is None:
                spread = np.ptp([x.index[number].constant for x in loads])
                size = self._general_size(load, number, multiples[number], spread, cost)
            if any(x.variable in e.variables for x in gathers):
                size = np.where(is_by_row, size, extent)
                cost.add_product(extent * ~is_by_row, rows, volume)
            sizes.append(size)
        if len(shape) == 1:  # it is seen as a row only if that makes the block much smaller
            sizes = [np.where(sizes[0] > LEAST_GAIN * shape[0], np.maximum(*shape, *sizes), *sizes)]
        self._takes.update(dict.fromkeys(loads, cost))
        movers = frozenset(family.template.axis_of[v] for v in load.counters)
        block = TpuBlock(load, shape, sizes, movers, np.where(is_by_row, rows, 1))
        self._is_rough = self._is_rough | self._may_be_reshaped(block)
        return self._with_rows_merged(block, load) if len(shape) > 2 else block

    def _with_rows_merged(self, block: TpuBlock, load: ir.Load) -> TpuBlock:
        """Where a tile has one row of many, the emitter copies the array to merge its last axes.

        So one head of `[tokens, heads, width]` is a block of `[tokens, heads * width]`.
        """
        *outer, layers, rows, columns = block.shape
        is_one_row: Figures = rows > 1
        for axis in self._call.axes_in(load.index[-2]):
            is_one_row = is_one_row & (self._family.size(axis) == 1) & self._call.is_on_grid[axis]
        if not np.any(is_one_row):
            return block
        self._is_rough = self._is_rough | is_one_row
        shape = [*outer, 1, layers, rows * columns]
        sizes = [*block.sizes[:-3], 1, block.sizes[-3], block.sizes[-1]]
        return block._replace(
            shape=list(map(partial(np.where, is_one_row), shape, block.shape)),
            sizes=list(map(partial(np.where, is_one_row), sizes, block.sizes)),
            copied_bytes=is_one_row * _copy_bytes(load, shape),
        )

    def _may_be_reshaped(self, block: TpuBlock) -> Figures:
        """Whether a block has so much padding that the emitter may prefer a copy of its array."""
        if len(block.shape) < 2:
            return False
        array, (*outer, rows, columns) = block.access.array.type, block.sizes
        width = WORD_BITS / 8 / packing(array.element)
        fetches = math.prod(self._call.steps[axis] for axis in block.movers)
        least = math.prod(block.sizes, start=width) * fetches + _copy_bytes(block.access, ())
        padded = vmem_bytes([*outer, np.maximum(rows, SUBLANES), columns], array.element)
        is_one_row = math.prod(block.shape[:-1]) == 1
        return (least + array.size * width <= LEAST_GAIN * padded * fetches) & (not is_one_row)

    def _plain_size(self, e: Expr, extent: int, multiple: int) -> Figures | None:
        """The size of a block on an axis of the array that is also an axis of the kernel."""
        axes = self._call.axes_in(e)
        if extent == 1 and not e.terms:
            return 1
        if len(axes) != 1 or e != axes[0].position or axes[0].extent != extent:
            return None
        size, is_on_grid = self._family.size(axes[0]), self._call.is_on_grid[axes[0]]
        is_aligned = (size % multiple == 0) | (size == extent)
        if multiple != LANES:  # half of a packed tile is a block too
            is_aligned |= (size % SUBLANES == 0) & is_on_grid
        self._is_rough = self._is_rough | ~is_aligned
        block = np.where(is_aligned, size, np.minimum(np.lcm(size, multiple), extent))
        return np.where(is_on_grid, block, round_up(extent, np.where(is_aligned, size, 1)))

    def _general_size(
        self, load: ir.Load, number: int, multiple: int, spread: int, cost: TakeCost
    ) -> Figures:
        """The size on any other axis, which other loads lengthen by `spread`. It adds to `cost`."""
        self._is_rough = True
        e, family = load.index[number], self._family
        strides = [x for axis in self._call.axes_in(e) for x in strides_along(e, axis)]
        strides = sorted((x for x in strides if x.elements), key=lambda x: x.elements)
        span: Figures = 1 + spread
        period = math.gcd(*(e.coefficient(v) for v in e.variables if v.kind is Kind.RUNTIME))
        for x in strides:
            length = np.where(self._call.is_on_grid[x.axis], family.size(x.axis), x.axis.extent)
            count, is_nested = _steps_within(x, length)
            span = span + (count - 1) * x.elements
            moves = np.where(count == x.count, 0, np.where(is_nested, count, 1))
            period = np.gcd(period, moves * int(x.elements))
        grain, first = np.gcd(period, multiple), e.evaluate({v: v.lower for v in e.variables})
        slack = multiple - grain + first % grain
        is_shifted = (slack + spread > 0) | (len(strides) > 1)
        cost.shuffled += family.volume(load.lanes) * is_shifted * (multiple > 1)
        self._add_gather(load, number, strides, cost)
        return np.minimum(round_up(span + slack, multiple), load.array.type.shape[number])

    def _add_gather(
        self, load: ir.Load, number: int, strides: Sequence[AxisStride], cost: TakeCost
    ) -> None:
        """Adds what it costs where slices and a reshape cannot take the tile from the block."""
        family, e = self._family, load.index[number]
        uses = Counter(axis for other in load.index for axis in self._call.axes_in(other))
        is_gathered: Figures = any(k < 0 and x.variables & {*load.lanes} for x, k in e.terms)
        is_entangled: Figures = False
        span: Figures = 1
        for x in strides:
            count, is_nested = _steps_within(x, family.size(x.axis))
            is_sparse = (span < x.elements) & (x.elements < LANES) & (number == len(load.index) - 1)
            is_gathered = is_gathered | (count > 1) & (~is_nested | is_sparse | (x.elements < span))
            is_entangled = is_entangled | (count > 1) & ~is_nested & (uses[x.axis] > 1)
            span = span + (count - 1) * x.elements
        volume = family.volume(load.lanes)
        positions = family.volume(v for x in strides for v in x.axis.lanes)
        if len(strides) == 1 and strides[0].count == strides[0].axis.extent:
            is_long = is_gathered & (positions > LANES)
            cost.add_product(LANES * strides[0].elements * is_long, LANES, volume)
            is_gathered = is_gathered & ~is_long
        cost.add_product(span * (is_gathered & np.logical_not(is_entangled)), positions, volume)
        cost.add_selection(span * is_entangled, volume)


def _steps_within(stride: AxisStride, length: Figures) -> tuple[Figures, Figures]:
    """How many addresses of a stride `length` positions reach, and whether all tiles agree."""
    unit, extent, period = stride.unit, stride.axis.extent, stride.unit * stride.count
    is_whole_units = (length % unit == 0) | (unit % length == 0)
    straddles = (period < extent) & (period % length > 0)
    count = ceil_div(length, unit) + ~is_whole_units
    count = np.where(straddles, stride.count, np.minimum(count, stride.count))
    return count, is_whole_units & ~(straddles & (length % period > 0))

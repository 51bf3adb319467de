"""How Triton's compiler brings tiles to a kernel's dots: by which way, and how far ahead."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symtile.backends.triton.elements import width_of
from symtile.backends.triton.lanes import uses_tensor_cores
from symtile.backends.triton.operands import elementwise_sources, is_reordered, operand_lanes
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily, element_bytes
from symtile.tuning.devices.gpu_dots import dot_shape, dot_warps
from symtile.tuning.devices.gpu_timeline import timeline_of
from symtile.tuning.devices.gpus import Gpu

LEAST_COPY_BYTES = 4


class DotOperand(NamedTuple):
    """`tile` is the left (0) or the right (1) `side` of a `tl.dot`, and is made from `loads`.

    If it `is_direct`, they go to the dot's layout as they are, and any arithmetic is done there.
    Otherwise the finished tile changes layout. If it `is_in_place`, tensor cores read it from
    shared memory, and no thread holds it.
    """

    dot: ir.DotLanes
    side: int
    tile: ir.Op
    loads: list[ir.Load]
    is_direct: Figures
    is_in_place: Figures


class GpuPipeline:
    """The vectors of a family's accesses, the operands of its dots, and its pipelined loads."""

    def __init__(self, gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures) -> None:
        self.gpu, self.family, self.warps, self.stages = gpu, family, warps, stages
        self.is_nvidia = gpu.architecture != "gfx942"
        self.threads = warps * gpu.threads_per_warp
        self.timeline = timeline = timeline_of(family.template)
        self.shapes = {
            x: dot_shape(family, x) for x in timeline.number if isinstance(x, ir.DotLanes)
        }
        self.dots = {
            x: dot_warps(gpu, family, x, warps)
            for x, shape in self.shapes.items()
            if shape.is_matmul.any()
        }
        """The dots that are a `tl.dot` at some sizes."""
        self.has_matmul: Figures = np.any([x.is_matmul for x in self.shapes.values()], axis=0)
        self.vectors = {x: self._vector(x) for x in family.template.accesses}
        """The elements that one instruction of a thread loads or stores."""
        loops = (x for x in timeline.number if isinstance(x, ir.ForLoop))
        self.has_last_step_apart = {x: self._has_last_step_apart(x) for x in loops}
        """Whether the emitter writes a copy of a loop's body for the one step that needs a mask."""
        operands = [self._operand(dot, side) for dot in self.dots for side in (0, 1)]
        self.ahead: dict[ir.Load, Figures] = {}
        """How many steps ahead of its dot a load runs, into shared memory."""
        self.ahead_in_registers: dict[ir.Load, Figures] = {}
        """The same for a load that `cp.async` turns out not to serve."""
        for load, steps, is_copied in self._pipelined_loads(operands):
            self.ahead[load], self.ahead_in_registers[load] = steps * is_copied, steps * ~is_copied
        self.operands = list(map(self._after_pipelining, operands))
        self.operand_of = {y: x for x in self.operands for y in elementwise_sources(x.tile)}
        """For each tile that goes into an operand of a dot, that operand."""

    def uses_tensor_cores(self, dot: ir.DotLanes) -> bool:
        """Only AMD's take float32 in full precision, which the emitter asks for."""
        return uses_tensor_cores(dot) or not self.is_nvidia

    def tile_bytes(self, op: ir.Op) -> Figures:
        return self.family.volume(op.lanes) * width_of(op)

    def is_ragged(self, lanes: ir.Lanes) -> Figures:
        """Whether a tile is padded or can overhang its array, and so needs a mask."""
        ragged: Figures = np.False_
        for axis in {self.family.template.axis_of[lane] for lane in lanes}:
            size = self.family.size(axis)
            ragged = ragged | (axis.extent % size > 0) | (size & (size - 1) > 0)
        return ragged

    def unpadded_share(self, lanes: ir.Lanes) -> Figures:
        """The share of a tile that is not padding to a power of two."""
        return math.prod(self.family.lane_size(v) / self.family.volume([v]) for v in lanes)

    # Loops

    def _has_last_step_apart(self, loop: ir.ForLoop) -> Figures:
        """A load masks itself, and so the copy is only for reducing what is computed."""
        axis = self.family.template.axis_of[loop.steps[-1]]
        reductions = [x for x in loop.body if isinstance(x, ir.DotLanes | ir.ReduceLanes)]
        along = [x for x in reductions if set(x.reduced) & set(axis.lanes)]
        is_plain = all(_is_loaded(y) for x in along for y in self.timeline.sources(x)[:2])
        if is_plain or loop.steps[1:] or loop.ranges or not self.timeline.is_innermost(loop):
            return np.False_
        size = self.family.size(axis)
        return (axis.extent % size > 0) & (size & (size - 1) == 0)

    def is_pipelined(self, loop: ir.ForLoop) -> Figures:
        """Triton takes a loop of one step for no loop."""
        axis = self.family.template.axis_of[loop.steps[-1]]
        has_one_step = self.has_last_step_apart[loop] & (self.family.tiles(axis) == 2)
        return (self.stages > 1) & ~has_one_step

    # Loads and stores

    def _vector(self, access: ir.Load | ir.Store) -> Figures:
        aligned = self.family.runs(access).vector_bytes / element_bytes(access)
        return np.clip(self.family.volume(access.lanes) / self.threads, 1, np.maximum(aligned, 1))

    def _pipelined_loads(
        self, operands: list[DotOperand]
    ) -> Iterator[tuple[ir.Load, Figures, Figures]]:
        """Those in an innermost loop that lead to a dot, if their vectors suit `cp.async`.

        Each comes with its steps ahead, and whether its layout in shared memory suits that too.
        """
        in_place = {x.tile: x for x in operands if isinstance(x.tile, ir.Load)}
        goes_into = {load: x for x in operands for load in x.loads}
        for load, dot in self.timeline.loads_before_dots.items():
            if dot not in self.dots:
                continue
            width = self.vectors[load] * width_of(load)
            if len(load.lanes) == 1:
                beside = goes_into[load].loads if load in goes_into else []
                width = np.where(self._is_small(load), self._bytes_beside(load, beside), width)
            is_ahead, operand = width >= LEAST_COPY_BYTES, in_place.get(load)
            is_copied = self._is_copied(goes_into[load], load) if load in goes_into else np.True_
            if operand and self.is_across_bytes(operand):
                if self.gpu.architecture == "sm_90":  # its tensor cores transpose only 16 bits
                    is_ahead = is_ahead & ~operand.is_in_place
                if self.is_nvidia and operand.side == 0:  # it is transposed in registers
                    is_ahead = is_ahead & operand.is_in_place
            is_ahead = is_ahead & self.is_pipelined(self.timeline.loops_around[load][-1])
            yield load, (is_ahead & self.shapes[dot].is_matmul) * (self.stages - 1), is_copied

    def _is_copied(self, operand: DotOperand, load: ir.Load) -> Figures:
        """If each thread has one whole row, a warp's operand lies by columns, with no vectors."""
        if not self.is_nvidia or width_of(load) >= LEAST_COPY_BYTES or not load.lanes[1:]:
            return np.True_
        row = self.timeline.axes(self.timeline.memory_order[load])[-1]
        has_one_vector = self.vectors[load] * self.threads >= self.family.volume(load.lanes)
        is_whole_row = has_one_vector & (self.vectors[load] >= self.family.volume(row))
        if self.is_transposed(operand, load) or not is_whole_row.any():
            return np.True_
        return ~(is_whole_row & operand.is_direct & ~self.dots[operand.dot].is_group)

    def _is_small(self, tile: ir.Op) -> Figures:
        """Triton gives a load with fewer elements than threads no layout of its own."""
        return self.family.volume(tile.lanes) < self.threads

    def _bytes_beside(self, row: ir.Load, tiles: list[ir.Load]) -> Figures:
        """What a thread holds in one piece of a row that has the layout of the tile it scales."""
        width = self.family.runs(row).vector_bytes
        for tile in tiles:
            if tile.lanes[1:] and self.timeline.memory_order[tile][-1:] == row.lanes:
                width = np.minimum(width, self.vectors[tile] * width_of(row))
        return width

    def is_loaded_ahead(self, tile: ir.Op) -> Figures:
        return np.greater(self.ahead.get(tile, 0) if isinstance(tile, ir.Load) else 0, 0)

    def is_across_bytes(self, operand: DotOperand) -> bool:
        """Whether it is a load of 8-bit elements, which are not contiguous along the depth."""
        tile = operand.tile
        is_bytes = isinstance(tile, ir.Load) and width_of(tile) == 1
        return is_bytes and self.timeline.memory_order[tile][-1] not in operand.dot.reduced

    # Operands of dots

    def _operand(self, dot: ir.DotLanes, side: int) -> DotOperand:
        tile = self.timeline.without_mask(dot.operands[side])
        sources = elementwise_sources(tile)
        loads = [x for x in sources if isinstance(x, ir.Load)]
        is_group, is_loaded = self.dots[dot].is_group, isinstance(tile, ir.Load)
        is_in_place = is_group & (side == 1 or is_loaded)
        is_direct = self._is_made_from_loads(dot, tile)
        if not is_loaded:  # on sm_100, a computed left operand goes through tensor memory
            is_stored = is_group if self.gpu.architecture == "sm_100" else is_in_place
            is_direct = is_direct & ~is_stored
        return DotOperand(dot, side, tile, loads, is_direct, is_in_place)

    def _is_made_from_loads(self, dot: ir.DotLanes, tile: ir.Op) -> Figures:
        """Triton moves a change of layout up past elementwise functions only to loads alone.

        It does so only for tensor cores. A mask or an index stops it. A reduced row, as of a norm,
        stops it in a pipelined loop.
        """
        if not self.uses_tensor_cores(dot):
            return np.bool_(isinstance(tile, ir.Load))
        loops, is_direct = self.timeline.loops_around[dot], np.True_
        for x in elementwise_sources(tile):
            if isinstance(x, ir.Total | ir.ReduceLanes) and len(x.lanes) == 1:
                if loops:
                    is_direct = is_direct & ~(self.is_pipelined(loops[-1]) & self._is_laid_out(x))
            elif x.lanes and not isinstance(x, ir.Load | ir.Compute) and not self._is_edge(x, dot):
                return np.False_
        if _is_loaded(tile):
            return is_direct
        is_apart = self.has_last_step_apart[loops[-1]] if loops else False
        return is_direct & (is_apart | ~self.is_ragged(dot.reduced))

    def _after_pipelining(self, operand: DotOperand) -> DotOperand:
        """A tile that is not loaded ahead imposes its layout on the loads beside it that are."""
        if isinstance(operand.tile, ir.Load):
            return operand
        is_any_ahead = imposes = np.False_
        for load in operand.loads:
            steps = self.ahead.get(load, 0) + self.ahead_in_registers.get(load, 0)
            is_any_ahead = is_any_ahead | (steps > 0)
            if load.lanes[1:]:
                imposes = imposes | ~(self.is_loaded_ahead(load) | self._is_small(load))
        return operand._replace(is_direct=operand.is_direct & ~(is_any_ahead & imposes))

    def _is_laid_out(self, row: ir.Op) -> Figures:
        """Whether the tile that was reduced to `row` gives it a layout.

        It does not if it is small, or if a loop takes one element in each step.
        """
        if not (reduction := self._reduction_of(row)):
            return np.True_
        return (self.family.volume(reduction.reduced) > 1) & ~self._is_small(reduction.operands[0])

    def _reduction_of(self, row: ir.Op) -> ir.ReduceLanes | None:
        source = self.timeline.sources(row)[0] if isinstance(row, ir.Total) else row
        return source if isinstance(source, ir.ReduceLanes) and len(row.lanes) == 1 else None

    def _is_edge(self, op: ir.Op, dot: ir.DotLanes) -> bool:
        """Whether `op` masks only the end of the dot's depth."""
        axes = (self.family.template.axis_of[lane] for lane in dot.reduced)
        ends = {(axis.position, axis.extent - 1) for axis in axes}
        return isinstance(op, ir.Mask) and all(
            (e, upper) in ends and lower <= 0 for e, (lower, upper) in op.predicate.bounds
        )

    def is_transposed(self, operand: DotOperand, load: ir.Op) -> bool:
        """Whether a `tl.trans` follows a load that goes into `operand`."""
        order = [v for v in operand_lanes(operand.dot)[operand.side] if v in load.lanes]
        differs = self.timeline.axes(order) != self.timeline.axes(load.lanes)
        return differs and not is_reordered(operand.dot, operand.side)

    def is_halved(self, operand: DotOperand) -> Figures:
        """Whether a left operand is cut in two along the depth, to be made while its dot runs."""
        dot, loops = operand.dot, self.timeline.loops_around[operand.dot]
        right = self.timeline.without_mask(dot.operands[1])
        is_update = loops and all(
            isinstance(x, ir.ForLoop | ir.Total) for x in self.timeline.readers[dot]
        )
        if self.gpu.architecture != "sm_90" or operand.side or not is_update:
            return np.False_
        is_deep = self.shapes[dot].depth * width_of(operand.tile) > 32
        return self.dots[dot].is_group & is_deep & self.is_loaded_ahead(right)

    def stays_in_shared_memory(self, operand: DotOperand) -> Figures:
        """Whether an operand that a loop does not change is read again in each step.

        Tensor cores keep it in registers if a copy of the loop's body, with a mask, takes the
        last step. On AMD they always do.
        """
        loop = self.timeline.loops_around[operand.dot][-1]
        has_copy = self.has_last_step_apart[loop] & uses_tensor_cores(operand.dot)
        is_read_again = self.is_nvidia & (isinstance(operand.tile, ir.Load) | ~operand.is_direct)
        return operand.is_in_place | (is_read_again & ~has_copy)


def _is_loaded(tile: ir.Op) -> bool:
    """Whether it is a load, or one that is only converted."""
    while isinstance(tile, ir.Compute) and tile.function == "convert":
        (tile,) = tile.operands
    return isinstance(tile, ir.Load)

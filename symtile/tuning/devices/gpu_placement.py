"""Where Triton's compiler keeps each tile of a kernel: in which layout, and how far ahead."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symtile.backends.triton.elements import width_of
from symtile.backends.triton.lanes import uses_tensor_cores
from symtile.backends.triton.operands import elementwise_sources, is_reordered, operand_lanes
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily, element_bytes
from symtile.tuning.devices.gpu_dots import dot_shape, dot_warps
from symtile.tuning.devices.gpu_layouts import ThreadBits, TileLayouts, chosen
from symtile.tuning.devices.gpu_timeline import timeline_of
from symtile.tuning.devices.gpus import Gpu

_LEAST_COPY_BYTES = 4


class LayoutChange(NamedTuple):
    """The statement `user` needs `tile` in another layout, which takes `scratch` bytes."""

    user: ir.Op | ir.Store
    tile: ir.Op
    scratch: Figures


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


class Placement:
    """The layout of each tile of a family, the operands of its dots, and its pipelined loads."""

    def __init__(self, gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures) -> None:
        self.gpu, self.family, self.warps, self.stages = gpu, family, warps, stages
        self.is_nvidia = gpu.architecture != "gfx942"
        self.threads = warps * gpu.threads_per_warp
        self.timeline = timeline = timeline_of(family.template)
        self.layouts = TileLayouts(gpu, family, warps)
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
        self.operands = [self._operand(dot, side) for dot in self.dots for side in (0, 1)]
        self.operand_of = {y: x for x in self.operands for y in elementwise_sources(x.tile)}
        """For each tile that goes into an operand of a dot, that operand."""
        self.ahead = dict(self._pipelined_loads())
        """How many steps ahead of its dot a load runs."""
        self.layout: dict[ir.Statement, ThreadBits] = dict(self._access_layouts())
        self.conversions: list[LayoutChange] = []
        self._on_tensor_cores: set[ir.Statement] = set()
        stored = {timeline.memory_order[x] for x in self.vectors if isinstance(x, ir.Store)}
        self._as_stored = {x for x, order in timeline.memory_order.items() if order in stored}
        self._lay_out()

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

    def _access_layouts(self) -> Iterator[tuple[ir.Load | ir.Store, ThreadBits]]:
        """Loads take the longest vector of any access to the same tile. A store has its own."""
        alike: dict[ir.Lanes, list[ir.Load | ir.Store]] = defaultdict(list)
        for access in self.vectors:
            alike[self.timeline.memory_order[access]].append(access)
        for order, accesses in alike.items():
            longest = np.maximum.reduce([self.vectors[x] for x in accesses])
            common = self.layouts.blocked(order, longest)
            for access in accesses:
                own = self.vectors[access]
                is_common = isinstance(access, ir.Load) or np.array_equal(own, longest)
                yield access, common if is_common else self.layouts.blocked(order, own)

    def _pipelined_loads(self) -> Iterator[tuple[ir.Load, Figures]]:
        """Those in an innermost loop that lead to a dot, if `cp.async` can copy their vectors."""
        in_place = {x.tile: x for x in self.operands if isinstance(x.tile, ir.Load)}
        for load, dot in self.timeline.loads_before_dots.items():
            if dot not in self.dots:
                continue
            width = self.vectors[load] * width_of(load)
            if len(load.lanes) == 1:  # a small one has the layout of the tile that it scales
                is_small = self.family.volume(load.lanes) < self.threads
                width = np.where(is_small, self.family.runs(load).vector_bytes, width)
            is_copied = width >= _LEAST_COPY_BYTES
            operand = in_place.get(load)
            if operand and self.is_across_bytes(operand):
                if self.gpu.architecture == "sm_90":  # its tensor cores transpose only 16 bits
                    is_copied = is_copied & ~operand.is_in_place
                if self.is_nvidia and operand.side == 0:  # it is transposed in registers
                    is_copied = is_copied & operand.is_in_place
            is_copied = is_copied & self.is_pipelined(self.timeline.loops_around[load][-1])
            yield load, (is_copied & self.shapes[dot].is_matmul) * (self.stages - 1)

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
                    is_direct = is_direct & (~self.is_pipelined(loops[-1]) | self._is_carried(x))
            elif x.lanes and not isinstance(x, ir.Load | ir.Compute) and not self._is_edge(x, dot):
                return np.False_
        if _is_loaded(tile):
            return is_direct
        is_apart = self.has_last_step_apart[loops[-1]] if loops else False
        return is_direct & (is_apart | ~self.is_ragged(dot.reduced))

    def _is_carried(self, op: ir.Total | ir.ReduceLanes) -> Figures:
        """Whether a loop takes one element in each step, so that no lanes are left to reduce."""
        source = self.timeline.sources(op)[0]
        return isinstance(source, ir.ReduceLanes) and self.family.volume(source.reduced) == 1

    def _is_edge(self, op: ir.Op, dot: ir.DotLanes) -> bool:
        """Whether `op` masks only the end of the dot's depth."""
        axes = (self.family.template.axis_of[lane] for lane in dot.reduced)
        ends = {(axis.position, axis.extent - 1) for axis in axes}
        return isinstance(op, ir.Mask) and all(
            (e, upper) in ends and lower <= 0 for e, (lower, upper) in op.predicate.bounds
        )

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

    def operand_layout(self, operand: DotOperand) -> ThreadBits:
        dot, side = operand.dot, operand.side
        if not self.uses_tensor_cores(dot):
            return self.layouts.within(self.layout[dot], operand_lanes(dot)[side])
        run = max((4 if self.is_nvidia else 8) // width_of(operand.tile), 1)
        return self.layouts.of_operand(dot, side, self.layout[dot], run)

    def stays_in_shared_memory(self, operand: DotOperand) -> Figures:
        """Whether an operand that a loop does not change is read again in each step.

        Tensor cores keep it in registers if a copy of the loop's body, with a mask, takes the
        last step. On AMD they always do.
        """
        loop = self.timeline.loops_around[operand.dot][-1]
        has_copy = self.has_last_step_apart[loop] & uses_tensor_cores(operand.dot)
        is_read_again = self.is_nvidia & (isinstance(operand.tile, ir.Load) | ~operand.is_direct)
        return operand.is_in_place | (is_read_again & ~has_copy)

    # Layouts

    def _lay_out(self) -> None:
        statements = [x for x in self.timeline.number if not isinstance(x, ir.Load | ir.ForLoop)]
        for load in (x for x in self.vectors if isinstance(x, ir.Load)):
            for offset in load.operands:  # those of a gather lie as the tile that it loads
                self.layout[offset] = self.layouts.within(self.layout[load], offset.lanes)
        for x in statements:
            if isinstance(x, ir.DotLanes):
                self._lay_out_dot(x)
            elif isinstance(x, ir.Op) and x not in self.layout:
                self._inherit(x, self.timeline.sources(x))
        # What no load or dot lays out, such as a product of a row and a column, follows its user.
        for x in reversed(statements):
            sources = self.timeline.sources(x)[2 * isinstance(x, ir.DotLanes) :]
            if x not in self.layout:
                self.layout[x] = self.layouts.blocked(x.lanes, 1)
            if not isinstance(x, ir.ReduceLanes):
                for source in sources:
                    self._convert(x, source)

    def _inherit(self, op: ir.Op, operands: Sequence[ir.Op]) -> None:
        """`op` takes the layout of a dot's result if it can, and else of its largest operand."""
        known = [x for x in operands if x in self.layout and set(x.lanes) >= set(op.lanes)]
        if known:
            main = max(known, key=lambda x: (x in self._on_tensor_cores, x in self._as_stored))
            layout, is_reduced = self.layout[main], len(main.lanes) > len(op.lanes)
            self.layout[op] = self.layouts.within(layout, op.lanes) if is_reduced else layout
            if main in self._on_tensor_cores:
                self._on_tensor_cores.add(op)
            if main in self._as_stored:
                self._as_stored.add(op)

    def _convert(self, user: ir.Op | ir.Store, tile: ir.Op) -> None:
        target = self.layout[user]
        source = self.layout.setdefault(tile, target)
        if source is target and user in self._on_tensor_cores:
            self._on_tensor_cores.add(tile)
        if source is target or not tile.lanes:
            return
        moves: Figures = np.True_
        if operand := self.operand_of.get(tile):
            moves = ~(operand.is_direct & self.shapes[operand.dot].is_matmul)
        if isinstance(user, ir.Store) and not self.is_nvidia and tile in self._on_tensor_cores:
            # AMD stores a dot's result as it lies, unless it is transposed.
            moves = moves & ~(self.has_matmul & (self.timeline.memory_order[user] == tile.lanes))
        if moves.any():
            self.conversions.append(self._layout_change(user, tile, moves))

    def _layout_change(self, user: ir.Op | ir.Store, tile: ir.Op, moves: Figures) -> LayoutChange:
        source, target = self.layout[tile], self.layout[user]
        while isinstance(tile, ir.Compute) and tile.function == "convert":
            if width_of(tile.operands[0]) > width_of(tile) or tile in self._on_tensor_cores:
                break
            (tile,) = tile.operands  # it changes layout before it is widened
        width, is_beside_a_dot = width_of(tile), user in self._on_tensor_cores
        if is_beside_a_dot and not self.is_nvidia and self.timeline.loops_around[user]:
            width = max(width, 4)  # the dot's result may come to it instead
        scratch = self.layouts.conversion_bytes(source, target, tile.lanes, width)
        # Beside a dot, a broadcast tile and another dot's result cross in one round.
        if is_beside_a_dot and (len(tile.lanes) < len(user.lanes) or tile in self._on_tensor_cores):
            scratch = np.where(self.has_matmul & (scratch > 0), self.tile_bytes(tile), scratch)
        if tile in self.timeline.made_from_loads:
            # A small tile is loaded or computed again, and a pipelined one is read again.
            is_large = self.family.volume(tile.lanes) >= self.threads
            moves = moves & is_large & ~self.is_loaded_ahead(tile)
        return LayoutChange(user, tile, scratch * moves)

    def _lay_out_dot(self, op: ir.DotLanes) -> None:
        is_matmul = self.shapes[op].is_matmul
        if not is_matmul.all():
            layout = self.layouts.within(self.product_layout(op), op.lanes)
        if op in self.dots:
            self._on_tensor_cores.add(op)
            if self.uses_tensor_cores(op):
                own = self.layouts.of_tensor_cores(op, self.dots[op])
            else:
                own = self.layouts.of_multiply_adds(op)
            layout = own if is_matmul.all() else chosen(is_matmul, own, layout)
        self.layout[op] = layout

    def product_layout(self, op: ir.DotLanes) -> ThreadBits:
        """That of the tile of all products, for a dot that is a product and a sum."""
        _, rows, columns = map(self.family.volume, ir.matrix_lanes(op))
        plain = self.layouts.blocked(op.lanes + op.reduced, 1)
        left, right = (self.layout.get(x, plain) for x in self.timeline.sources(op)[:2])
        return chosen(columns == 1, left, chosen(rows == 1, right, plain))


def is_transposed(operand: DotOperand, load: ir.Op) -> bool:
    """Whether a `tl.trans` follows a load that goes into `operand`."""
    order = tuple(v for v in operand_lanes(operand.dot)[operand.side] if v in load.lanes)
    return order != load.lanes and not is_reordered(operand.dot, operand.side)


def _is_loaded(tile: ir.Op) -> bool:
    """Whether it is a load, or one that is only converted."""
    while isinstance(tile, ir.Compute) and tile.function == "convert":
        (tile,) = tile.operands
    return isinstance(tile, ir.Load)

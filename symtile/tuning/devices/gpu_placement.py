"""Where Triton's compiler keeps each tile of a kernel: in which layout, and how far ahead."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symtile.backends.triton.lanes import matrix_lanes
from symtile.backends.triton.operands import elementwise_sources, is_reordered, operand_lanes
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily, element_bytes
from symtile.tuning.devices.gpu_dots import dot_shape, dot_warps, uses_tensor_cores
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
        self.operands = [self._operand(dot, side) for dot in self.dots for side in (0, 1)]
        self.operand_of = {y: x for x in self.operands for y in elementwise_sources(x.tile)}
        """For each tile that goes into an operand of a dot, that operand."""
        self.ahead = dict(self._pipelined_loads())
        """How many steps ahead of its dot a load runs."""
        self.layout: dict[ir.Statement, ThreadBits] = dict(self._access_layouts())
        self.conversions: list[LayoutChange] = []
        self._on_tensor_cores: set[ir.Statement] = set()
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

    # Loads and stores

    def _vector(self, access: ir.Load | ir.Store) -> Figures:
        aligned = self.family.runs(access).vector_bytes / element_bytes(access)
        return np.clip(self.family.volume(access.lanes) / self.threads, 1, np.maximum(aligned, 1))

    def memory_order(self, access: ir.Load | ir.Store) -> ir.Lanes:
        """The lanes of `access`, with a contiguous one last."""
        strides = self.family.template.patterns[access].strides
        last = [v for x in strides[:1] if x.elements == 1 for v in x.axis.lanes[-1:]]
        return tuple(sorted(access.lanes, key=last.__contains__))

    def _access_layouts(self) -> Iterator[tuple[ir.Load | ir.Store, ThreadBits]]:
        """Loads take the longest vector of any access to the same tile. A store has its own."""
        alike: dict[ir.Lanes, list[ir.Load | ir.Store]] = defaultdict(list)
        for access in self.vectors:
            alike[self.memory_order(access)].append(access)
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
            if operand and width_of(load) == 1 and self.memory_order(load)[-1] not in dot.reduced:
                if self.gpu.architecture == "sm_90":  # its tensor cores transpose only 16 bits
                    is_copied = is_copied & ~operand.is_in_place
                if self.is_nvidia and is_widened_first(operand):
                    is_copied = is_copied & operand.is_in_place
            yield load, (is_copied & self.shapes[dot].is_matmul) * (self.stages - 1)

    def _operand(self, dot: ir.DotLanes, side: int) -> DotOperand:
        tile = self.timeline.without_mask(dot.operands[side])
        sources = elementwise_sources(tile)
        loads = [x for x in sources if isinstance(x, ir.Load)]
        is_group, is_loaded = self.dots[dot].is_group, isinstance(tile, ir.Load)
        is_in_place = is_group & (side == 1 or is_loaded)
        others = [x for x in sources if x.lanes and not isinstance(x, ir.Load | ir.Compute)]
        is_direct: Figures = np.bool_(not others)
        scales = [x for x in others if isinstance(x, ir.Total | ir.ReduceLanes) and not x.lanes[1:]]
        if others and others == scales:  # as of a norm; these stop only a pipelined load
            is_direct = (self.stages == 1) | (not self.timeline.loops_around[dot])
        if any(isinstance(x, ir.Compute) and x.function != "convert" for x in sources):
            is_direct = is_direct & ~self.is_ragged(dot.reduced)  # a mask then follows them
        if not is_loaded:  # on sm_100, a computed left operand goes through tensor memory
            is_stored = is_group if self.gpu.architecture == "sm_100" else is_in_place
            is_direct = is_direct & ~is_stored
        return DotOperand(dot, side, tile, loads, is_direct, is_in_place)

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
        axis = self.family.template.axis_of[loop.steps[-1]]
        has_copy = axis.extent % self.family.size(axis) > 0
        has_copy &= not loop.ranges and uses_tensor_cores(operand.dot)
        is_read_again = self.is_nvidia & (isinstance(operand.tile, ir.Load) | ~operand.is_direct)
        return operand.is_in_place | (is_read_again & ~has_copy)

    # Layouts

    def _lay_out(self) -> None:
        statements = [x for x in self.timeline.number if not isinstance(x, ir.Load | ir.ForLoop)]
        for x in statements:
            if isinstance(x, ir.DotLanes):
                self._lay_out_dot(x)
            elif isinstance(x, ir.Op):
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
            main = max(known, key=self._on_tensor_cores.__contains__)
            layout, is_reduced = self.layout[main], len(main.lanes) > len(op.lanes)
            self.layout[op] = self.layouts.within(layout, op.lanes) if is_reduced else layout
            if main in self._on_tensor_cores:
                self._on_tensor_cores.add(op)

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
            moves = moves & ~(self.has_matmul & (self.memory_order(user) == tile.lanes))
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
        if isinstance(tile, ir.Load):  # a small one is loaded again, and so is a pipelined one
            is_large = self.family.volume(tile.lanes) >= self.threads
            moves = moves & is_large & (self.ahead.get(tile, 0) == 0)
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
        _, rows, columns = map(self.family.volume, matrix_lanes(op))
        plain = self.layouts.blocked(op.lanes + op.reduced, 1)
        left, right = (self.layout.get(x, plain) for x in self.timeline.sources(op)[:2])
        return chosen(columns == 1, left, chosen(rows == 1, right, plain))


def is_transposed(operand: DotOperand, load: ir.Op) -> bool:
    """Whether a `tl.trans` follows a load that goes into `operand`."""
    order = tuple(v for v in operand_lanes(operand.dot)[operand.side] if v in load.lanes)
    return order != load.lanes and not is_reordered(operand.dot, operand.side)


def is_widened_first(operand: DotOperand) -> bool:
    """A warp's dot takes 8-bit floats as float16. A transposed left operand is widened at once."""
    tile = operand.tile
    is_left_load = operand.side == 0 and isinstance(tile, ir.Load) and tile.element.startswith("f8")
    return is_left_load and is_transposed(operand, tile)


def width_of(op: ir.Op) -> int:
    """The bytes of an element. One of fewer than 8 bits has a byte to itself."""
    return max(ELEMENTS[op.element].bits // 8, 1)

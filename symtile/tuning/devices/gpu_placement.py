"""The layout that Triton's compiler gives each tile of a kernel, and where it changes one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symtile.backends.triton.elements import width_of
from symtile.backends.triton.operands import elementwise_sources, operand_lanes
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.gpu_layouts import ThreadBits, TileLayouts, chosen
from symtile.tuning.devices.gpu_pipeline import DotOperand, GpuPipeline
from symtile.tuning.devices.gpus import Gpu


class LayoutChange(NamedTuple):
    """The statement `user` needs `tile` in another layout, which takes `scratch` bytes."""

    user: ir.Op | ir.Store
    tile: ir.Op
    scratch: Figures


class Placement(GpuPipeline):
    """A family's pipeline, with the layout of each of its tiles."""

    def __init__(self, gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures) -> None:
        super().__init__(gpu, family, warps, stages)
        timeline = self.timeline
        self.layouts = TileLayouts(gpu, family, warps)
        self.layout: dict[ir.Statement, ThreadBits] = dict(self._access_layouts())
        self.conversions: list[LayoutChange] = []
        self._on_tensor_cores: set[ir.Statement] = set()
        stored = {timeline.memory_order[x] for x in self.vectors if isinstance(x, ir.Store)}
        self._as_stored = {x for x, order in timeline.memory_order.items() if order in stored}
        self._lay_out()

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

    def finished_layout(self, operand: DotOperand) -> ThreadBits:
        """That in which an operand is computed. A reduced row imposes its own on loads ahead."""
        layout, dot = self.layout[operand.tile], operand.dot
        for row in elementwise_sources(operand.tile) if operand.side == 0 else ():
            reduction = None if row.lanes == dot.reduced else self._reduction_of(row)
            if reduction and len(reduction.reduced) == len(dot.reduced) == 1:
                source = self.layout[reduction.operands[0]]
                moved = self.layouts.moved(source, row.lanes, *reduction.reduced, *dot.reduced)
                imposes = self._is_laid_out(row)
                for load in (x for x in operand.loads if x.lanes[1:]):
                    imposes = imposes & self.is_loaded_ahead(load)
                layout = chosen(imposes, moved, layout)
        return layout

    def operand_layout(self, operand: DotOperand) -> ThreadBits:
        dot, side = operand.dot, operand.side
        if not self.uses_tensor_cores(dot):
            return self.layouts.within(self.layout[dot], operand_lanes(dot)[side])
        width: Figures = width_of(operand.tile)
        if self.is_nvidia:  # both sides take as many elements as a word of the narrowest load has
            loads = (y for x in self.operands if x.dot is dot for y in x.loads)
            narrowest = min(width, *map(width_of, loads), 4)
            width = np.where(self.dots[dot].is_group, width, narrowest)
        run = np.maximum((4 if self.is_nvidia else 8) // width, 1)
        return self.layouts.of_operand(dot, side, self.layout[dot], run)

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
                self._follow_a_bias(op, known)
            if main in self._as_stored:
                self._as_stored.add(op)

    def _follow_a_bias(self, op: ir.Op, operands: Sequence[ir.Op]) -> None:
        """Without tensor cores, a dot's result takes the layout of a tile that a step loads."""
        if self.timeline.loops_around[op] and not any(map(self.uses_tensor_cores, self.dots)):
            for load in (x for x in operands if isinstance(x, ir.Load)):
                keeps = self.is_loaded_ahead(load) | self._is_small(load)
                self.layout[op] = chosen(keeps, self.layout[op], self.layout[load])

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
        scratch = self.layouts.conversion_bytes(source, target, tile.lanes, width)
        is_in_step = self.timeline.loops_around[user] and isinstance(tile, ir.Load)
        if is_beside_a_dot and is_in_step and len(tile.lanes) == len(user.lanes):
            # The dot's result also comes to it, as a bias's layout is that of a running maximum.
            back = self.layouts.conversion_bytes(target, source, tile.lanes, max(width, 4))
            scratch = np.maximum(scratch, back)
        # Beside a dot, a broadcast tile and another dot's result cross in one round.
        if is_beside_a_dot and (len(tile.lanes) < len(user.lanes) or tile in self._on_tensor_cores):
            scratch = np.where(self.has_matmul & (scratch > 0), self.tile_bytes(tile), scratch)
        if tile in self.timeline.made_from_loads:
            # A small tile is loaded or computed again, and a pipelined one is read again.
            moves = moves & ~self._is_small(tile) & ~self.is_loaded_ahead(tile)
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

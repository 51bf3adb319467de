"""`TpuCall`: the grid and the stages of the `pallas_call` of each kernel of a family."""

from collections.abc import Sequence

import numpy as np

from symtile.affine import Expr
from symtile.backends.pallas.grid import MOST_TAPS, PallasGrid
from symtile.backends.pallas.stages import stages_of
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.family import Figures, KernelFamily


class TpuCall:
    """The grid runs over `tile_axes`, and within them over the `phase_axes` of each outer loop."""

    def __init__(self, family: KernelFamily) -> None:
        self.family = family
        axes, axis_of = family.body.axes, family.template.axis_of
        self.grid = grid = PallasGrid(family.body, keeps_order=True)
        self.stages = stages_of(family.body.statements, grid.phases)
        self.tile_axes = [axis_of[v] for v in grid.tiles]
        self.phase_axes = [[axis_of[v] for v in phase.counters] for phase in grid.phases]
        self.is_on_grid: dict[KernelAxis, Figures] = {x: x in self.tile_axes for x in axes}
        """Whether the grid steps along each axis. If not, the kernel loops over it."""
        indices = (self.axes_in(e) for x in family.template.accesses for e in x.index)
        windows = {x for own in indices if own[1:] for x in own if x.extent <= MOST_TAPS}
        for axis in (axis for own in self.phase_axes for axis in own):
            is_window = axis in windows and axis.lanes
            self.is_on_grid[axis] = family.size(axis) > 1 if is_window else True
        self.steps = {x: np.where(self.is_on_grid[x], family.tiles(x), 1) for x in axes}
        """The steps that the grid takes along each axis."""
        counts = {x.counter: self.steps[x] for x in axes if x.counter}
        fastest = grid.fastest_tile(counts, family.volume)
        self.is_fastest = {x: fastest == place for place, x in enumerate(self.tile_axes)}
        """Whether each of `tile_axes` is moved behind the others."""
        self._shapes: dict[ir.Lanes, Sequence[Figures]] = {(): [family.volume(())] * 3}

    def axes_in(self, e: Expr) -> list[KernelAxis]:
        own = set(map(self.family.template.axis_of.get, e.variables))
        return [axis for axis in self.family.body.axes if axis in own]

    def tile_shape(self, lanes: ir.Lanes) -> Sequence[Figures]:
        """The layers, rows and columns of a tile. A lane of size 1 is no axis of it."""
        if lanes not in self._shapes:
            layers, rows, columns = before = self.tile_shape(lanes[:-1])
            size = self.family.volume(lanes[-1:])
            self._shapes[lanes] = list(np.where(size > 1, [layers * rows, columns, size], before))
        return self._shapes[lanes]

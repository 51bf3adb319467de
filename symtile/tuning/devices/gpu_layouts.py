"""Which thread holds each element of a tile, and what it takes to hand elements to other threads.

As in Triton's linear layouts, an element's position is a string of bits, with a field for each
lane. Each bit is told either by the number of the thread that holds the element, or by which of
that thread's registers does. A layout is the set of the former, as an integer mask.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.kernel.body import ir
from symtile.tuning.devices.family import VECTOR_BYTES, Figures, KernelFamily
from symtile.tuning.devices.gpu_dots import DotWarps
from symtile.tuning.devices.gpus import Gpu


class ThreadBits(NamedTuple):
    """The bits that are told by a thread's place in its quad, the quad's in its warp, and the warp.

    A quad is four threads in a row. `first_register` is the lowest bit that none of those tell.
    """

    in_quad: Figures
    in_warp: Figures
    warp: Figures
    first_register: Figures

    @property
    def threads(self) -> Figures:
        return self.in_quad | self.in_warp | self.warp


class TileLayouts:
    """Makes and compares the layouts of the tiles of `family`, with this many `warps`."""

    def __init__(self, gpu: Gpu, family: KernelFamily, warps: Figures) -> None:
        self._gpu, self._family, self._warps = gpu, family, warps
        self._sizes: dict[Var, Figures] = {}
        self._places: dict[Var, Figures] = {}
        self._masks: dict[frozenset[Var], Figures] = {}
        operations = [x for x in family.template.statements if not isinstance(x, ir.ForLoop)]
        tiles = {x.lanes + getattr(x, "reduced", ()) for x in operations}
        for lane in (lane for axis in family.body.axes for lane in axis.lanes):
            # Lanes that are never in one tile share their bits, so that 63 are enough.
            beside = {v for lanes in tiles if lane in lanes for v in lanes} & self._places.keys()
            self._places[lane] = np.ones(len(family), np.int64)
            for v in beside:
                self._places[lane] = np.maximum(
                    self._places[lane], self._places[v] * self._sizes[v]
                )
            self._sizes[lane] = family.volume([lane]).astype(np.int64)

    def bits(self, lanes: Iterable[Var]) -> Figures:
        """The mask of all bits of a tile."""
        key = frozenset(lanes)
        if key not in self._masks:
            self._masks[key] = sum((self._sizes[v] - 1) * self._places[v] for v in key)
        return self._masks[key]

    def _spread(self, lanes: Sequence[Var], *masks: Figures) -> Figures:
        """Moves masks of a position in row-major order to the fields of `lanes`."""
        rest = np.empty((len(masks), *np.shape(self._warps)[:-1], len(self._family)), np.int64)
        for number, mask in enumerate(masks):
            rest[number] = mask
        spread = np.zeros_like(rest)
        for lane in reversed(lanes):
            last = self._sizes[lane] - 1
            spread |= (rest & last) * self._places[lane]
            rest >>= np.bitwise_count(last)
        return spread

    def blocked(self, lanes: ir.Lanes, vector: Figures) -> ThreadBits:
        """Threads take `vector` elements each in turn, along the last of `lanes` first."""
        width = self._gpu.threads_per_warp
        warps = (self._warps - 1) * width * vector
        first = np.where(vector > 1, 1, self._warps * width)
        return ThreadBits(*self._spread(lanes, 3 * vector, (width - 4) * vector, warps, first))

    def of_tensor_cores(self, op: ir.DotLanes, warps: DotWarps) -> ThreadBits:
        """That of the result of a dot."""
        batch, rows, columns = ir.matrix_lanes(op)
        down, across = (warps.down - 1) * warps.height, (warps.across - 1) * warps.width
        # A thread has two columns in a row. A quad has eight, and a warp's quads lie downwards.
        in_rows: list[Figures] = [0, 7, down, 0]
        in_columns: list[Figures] = [6, 0, across, 1]
        if self._gpu.architecture == "gfx942":  # a thread has four columns of one row
            in_rows = [3, warps.height - 4, down, 0]
            in_columns = [0, (64 // warps.height - 1) * 4, across, 1]
        if self._gpu.architecture == "sm_100":
            own = self._in_tensor_memory(self._family.volume(rows), self._family.volume(columns))
            both = zip(own, (*in_rows, *in_columns), strict=True)
            masks = [np.where(warps.is_group, x, y) for x, y in both]
            in_rows, in_columns = masks[:4], masks[4:]
        bits = self._spread(rows, *in_rows) | self._spread(columns, *in_columns)
        return ThreadBits(*bits | self._spread(batch, 0, 0, warps.batch - 1, 0))

    def _in_tensor_memory(self, rows: Figures, columns: Figures) -> list[Figures]:
        """Each thread has one row. Where rows run out, threads take halves of them."""
        is_short, has_eight = rows == 64, self._warps == 8
        half = columns / 2 * (has_eight & (rows <= 128))
        in_rows = [3, 28 - 16 * is_short, np.where(is_short, 48, 96 + 128 * has_eight), 0]
        return [*in_rows, 0, is_short * (columns - half) / 2, half, 1]

    def of_operand(
        self, op: ir.DotLanes, side: int, result: ThreadBits, run: Figures
    ) -> ThreadBits:
        """Threads that share a row of the result take `run` elements each along the depth."""
        batch, *sides = ir.matrix_lanes(op)
        own = self.bits(batch + sides[side])
        if side == 0:
            sharing = [count_of(x & ~own) for x in result[:2]]
            masks = (sharing[0] - 1) * run, (sharing[1] - 1) * sharing[0] * run
            in_quad, in_warp = self._spread(op.reduced, *masks)
            in_quad, in_warp = in_quad | result.in_quad & own, in_warp | result.in_warp & own
        else:
            width = self._gpu.threads_per_warp
            (in_quad,), (in_warp,) = (
                self._spread(op.reduced, 3 * run),
                self._spread(sides[1], width // 4 - 1),
            )
        return ThreadBits(in_quad, in_warp, result.warp & own, self._places[op.reduced[-1]])

    def of_multiply_adds(self, op: ir.DotLanes) -> ThreadBits:
        """Without tensor cores, each thread takes squares of up to 4 by 4 results."""
        batch, rows, columns = ir.matrix_lanes(op)
        width = self._gpu.threads_per_warp
        each = self._family.volume(op.lanes) / (self._warps * width)
        side = np.where(each >= 16, 4, np.where(each >= 4, 2, 1))
        across = np.maximum(self._family.volume(columns) // side, 1)
        numbers = 3, width - 4, (self._warps - 1) * width
        bits = self._spread(columns, *(n * side for n in numbers), side > 1)
        return ThreadBits(
            *bits | self._spread(batch + rows, *(n // across * side for n in numbers), 0)
        )

    def within(self, layout: ThreadBits, lanes: Iterable[Var]) -> ThreadBits:
        """`layout` for a tile that has only these of its lanes."""
        bits = self.bits(lanes)
        return ThreadBits(*(mask & bits for mask in layout))

    def moved(self, layout: ThreadBits, kept: ir.Lanes, old: Var, new: Var) -> ThreadBits:
        """The same arrangement of threads, on a tile that has the lane `new` in place of `old`."""
        along = ((mask & self.bits([old])) // self._places[old] for mask in layout)
        bits = self._spread([new], *along)
        return ThreadBits(*(x | y for x, y in zip(self.within(layout, kept), bits, strict=True)))

    def holds_both_halves(self, layout: ThreadBits, lane: Var) -> Figures:
        """Whether a thread that holds an element also holds the one half of `lane` away."""
        return layout.threads & (self._sizes[lane] // 2 * self._places[lane]) == 0

    def held(self, layout: ThreadBits, lanes: Iterable[Var]) -> Figures:
        """How many elements of a tile each thread holds."""
        return count_of(self.bits(lanes) & ~layout.threads)

    def conversion_bytes(
        self, source: ThreadBits, target: ThreadBits, lanes: ir.Lanes, width: float
    ) -> Figures:
        """The shared memory that a tile with elements of `width` bytes crosses to change layout.

        It crosses in rounds. Each takes the bits that either layout gives to threads, and a vector
        of those that both keep in registers.
        """
        source, target = self.within(source, lanes), self.within(target, lanes)
        old, new = source.threads, target.threads
        kept = self.bits(lanes) & ~(old | new)
        vector = np.minimum(count_of(kept), VECTOR_BYTES / width)
        if self._gpu.architecture != "gfx942" and width <= 4:
            # Where threads take what one thread gives, ldmatrix does with a shorter vector.
            pairs = [(old, target), (new, source)][: 1 + (self._gpu.architecture != "sm_80")]
            for other, own in pairs:
                is_matrix = np.bitwise_count(own.in_quad & ~other) == 2
                vector = np.where(is_matrix, np.minimum(vector, 4 / width), vector)
                if width == 2:
                    is_transposed = np.bitwise_count(own.in_warp & ~other) == 3
                    pair = count_of(own.first_register & kept)
                    vector = np.where(is_transposed, np.minimum(vector, pair), vector)
            if width == 2 and self._gpu.architecture != "sm_80":  # one transposes for the other
                is_pair = source.in_warp == target.first_register | target.in_quad
                is_pair |= target.in_warp == source.first_register | source.in_quad
                vector = np.where(is_pair, np.minimum(vector, 4), vector)
        stays_in_warp = (source.warp == target.warp) & (np.bitwise_count(old & ~new) < 2)
        return ~stays_in_warp * count_of(old | new) * vector * width

    def reduction_bytes(self, layout: ThreadBits, kept: ir.Lanes, reduced: ir.Lanes) -> Figures:
        """The shared memory in which warps exchange partial results of 32 bits."""
        sharing = count_of(layout.warp & self.bits(reduced))
        # A round fills the banks, from the first eight threads or else from more registers.
        own = self.within(layout, kept)
        is_fifth_apart = (np.bitwise_count(own.in_warp) == 3) | (np.bitwise_count(own.in_quad) == 2)
        apart = np.minimum(count_of(own.in_quad) * (1 + is_fifth_apart) * sharing, 8)
        rounds = np.maximum(self.held(layout, kept) / 4 * apart / 8, 1)
        return (sharing > 1) * sharing * self._family.volume(kept) / rounds * 4

    def scan_totals(self, layout: ThreadBits, op: ir.ScanLane) -> Figures:
        """How many totals warps exchange: one for each stretch of the lane that a warp holds."""
        along = self.bits([op.lane])
        vector = np.where(layout.first_register & along, VECTOR_BYTES / 4, 1)
        stretch = count_of((layout.in_quad | layout.in_warp) & along) * vector
        return (layout.warp & along > 0) * self._family.volume(op.lanes) / stretch


def count_of(bits: Figures) -> Figures:
    """How many positions differ in these bits alone."""
    return np.exp2(np.bitwise_count(bits), dtype=float)


def chosen(test: Figures, first: ThreadBits, second: ThreadBits) -> ThreadBits:
    return ThreadBits(*(np.where(test, x, y) for x, y in zip(first, second, strict=True)))

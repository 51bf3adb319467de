"""The views in which vector micro-kernels could move a copy, those that suit memory best first."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from symtile.integers import ceil_div
from symtile.jit import LINE, LINE_BITS, Machine
from symtile.runtime.copy.micro.base import ElementForm
from symtile.runtime.copy.micro.buffered import BufferedShuffle
from symtile.runtime.copy.micro.lines import LineShuffle
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.copy.micro.shuffle import MOST_VECTORS, Cell, Pick, Shuffle
from symtile.runtime.copy.view import ONCE, MatrixView, grow, offsets_of
from symtile.runtime.steps import Copy, Loop, RunPadding, extent_of

_SPARSEST = 4
"""Vectors are loaded from strided input if at least one element in this many is wanted."""
_NARROWEST = 4
"""A square tile of fewer columns spends too much of its time on finding its rows."""
_FEW_ROWS = 32
"""With vectors of 64 bytes, so few rows are read as fast from the level 2 cache, as in a pack."""


class Candidates:
    """Iterates over the views that fit. `loops` are in the target's order, innermost first.

    With `padding`, the first loop has been lengthened to include it.

    A tile takes short loops whole. Those *within* a run are spanned by its stores. Those that are
    *closer* in the source than its rows are spanned by its loads, and the ones among them that are
    not within a run go *across* runs, as columns. From RGB pixels to planes, the loop over colours
    is closer and across. From planes to pixels, it is within.
    """

    def __init__(
        self,
        form: ElementForm,
        loops: list[Loop],
        machine: Machine,
        padding: RunPadding | None = None,
    ) -> None:
        self.form, self.loops, self.machine, self.padding = form, loops, machine, padding
        self.length = form.lane_length
        self.lane_counts = [n for n in (4, 2, 1) if n * form.lane <= machine.cpu.vector]
        self.chain = self._target_chain()
        self.near = self._near_loops()
        self.moving = [loop for loop in self.near if loop.source_stride]

    def __iter__(self) -> Iterator[MatrixView]:
        has_lanes = self.length >= 2 or self.form.source_bits == 8 * LANE
        has_odd_pairs = self.form.splits_pairs and not self._pairs_are_even()
        if not has_lanes or not self.chain or has_odd_pairs:
            return iter(())
        candidates = itertools.chain(
            self._square(least=max(self.length + 1, 8)),
            self._pitched(least_run=4 * LINE_BITS),
            self._square(least=self.length),
            self._cells(overfill=True, whole_lanes=True),
            self._pitched(least_run=0),
            self._cells(overfill=True),
            self._square(least=2),
            self._cells(overfill=False),
            self._wide_lanes(),
        )
        return (x for x in candidates if x.micro.fits(x.row_count, x.column_count))

    def _wide_lanes(self) -> Iterator[MatrixView]:
        """Tiles of short loops again, permuted across whole vectors, where that is cheap."""
        form = self.form
        if self.machine.cpu.vector == LINE and not (form.is_packed or form.ef57):
            wide = Candidates(replace(form, lane=LINE), self.loops, self.machine, self.padding)
            yield from wide._pitched(least_run=0)
            yield from wide._cells(overfill=True)
            yield from wide._cells(overfill=False)

    def _target_chain(self) -> list[Loop]:
        """The loops that together cover a contiguous run of the target."""
        chain: list[Loop] = []
        for loop in self.loops:
            if loop.target_stride == extent_of(chain) * self.form.target_bits:
                chain.append(loop)
        return chain

    def _near_loops(self) -> list[Loop]:
        """The loops that together cover a run of the source densely enough to load vectors."""
        near: list[Loop] = []
        reach = _SPARSEST * self.form.source_bits
        for loop in sorted(self.loops, key=lambda loop: abs(loop.source_stride)):
            if loop.source_stride % self.form.source_bits or abs(loop.source_stride) > reach:
                break
            near.append(loop)
            reach *= loop.extent if loop.source_stride else 1
        return near

    def _pairs_are_even(self) -> bool:
        """Whether each float64 that a load could span starts at an even float32."""
        strides = [loop.source_stride for loop in self.moving]
        return strides[:1] == [32] and not any(stride % 64 for stride in strides[1:])

    def _square(self, least: int) -> Iterator[MatrixView]:
        """Transposes, if there are at least `least` rows and columns."""
        form, row = self.form, self.chain[0]
        if not self.moving or (column := self.moving[0]) is row:
            return
        rows, columns, others = grow(row, column, _without(self.loops, [row, column]))
        height, width = extent_of(rows), extent_of(columns)
        if min(height, width) < least:
            return
        step = column.source_stride // form.source_bits
        cell = tuple((Pick(0, i * step),) for i in range(min(width, max(self.length, _NARROWEST))))
        views = [
            MatrixView(
                self.machine, micro, rows, columns, others, form.target_bits, column.source_stride
            )
            for micro in self._shuffles(cell, None, min(height, self.length))
        ]
        if _suits_lines(views[0]) and (padded := self._zero_padded(views[0])):
            yield replace(padded, micro=LineShuffle.of(form, padded.runs_in_phase))
        for view in views:
            if _needs_buffer(view) and (padded := self._zero_padded(view)):
                yield from self._buffered(padded)
            yield view

    def _zero_padded(self, view: MatrixView) -> MatrixView | None:
        """The view with any padding as rows of zeros, which a transpose buffer can supply."""
        if not self.padding:
            return view
        if any(self.padding.value):
            return None
        rows, others = view.rows[:1], view.others + view.rows[1:]
        return replace(view, rows=rows, others=others, zero_rows=self.padding.added)

    def _buffered(self, view: MatrixView) -> Iterator[MatrixView]:
        """The same transpose through a buffer."""
        form, pads = self.form, bool(self.padding)
        in_phase = len(view.rows) == 1 and form.source_bits == form.target_bits < 8
        span = view.column_count * view.column_step // 8
        for lanes, chunk in itertools.product(self.lane_counts, (LINE, 2 * LANE, LANE)):
            # A last chunk moves back over columns that are done: at most a quarter of them.
            if chunk <= span and (-span % chunk <= span // 4 or chunk == LANE):
                yield replace(view, micro=BufferedShuffle(form, chunk, lanes, in_phase, pads))

    def _pitched(self, least_run: int) -> Iterator[MatrixView]:
        """Tiles along a loop that is nearly innermost on both sides, and gives long enough runs."""
        for depth, along in enumerate(self.chain):
            if along not in self.near or along.extent * along.target_stride < least_run:
                continue
            within = self.chain[:depth]
            closer = [loop for loop in self.near[: self.near.index(along)] if loop.source_stride]
            across = _without(closer, within)
            size = extent_of(within + across)
            if self._row_vectors(within, across) > MOST_VECTORS:
                continue
            # Enough rows to fill whole lanes on both sides; zips need an even number of lanes.
            stored, loaded = extent_of(within), extent_of(closer)
            lane_rows = self.length // math.gcd(self.length, stored, loaded)
            vectors = lane_rows * size // self.length
            if vectors % 2 and 3 < vectors <= MOST_VECTORS // 2 and loaded != stored:
                lane_rows *= 2
            lane_rows = min(lane_rows, self.length * MOST_VECTORS // size)
            pitch = along.source_stride // self.form.source_bits
            yield from self._spanning(within, closer, [along], pitch, lane_rows)

    def _cells(self, *, overfill: bool, whole_lanes: bool = False) -> Iterator[MatrixView]:
        """Tiles of a few whole loops on each side, which are moved as wide elements.

        With `overfill` the loops fill a lane or more. Otherwise a lane takes several cells.
        """
        closer = self._filling(self.moving, overfill)
        depth = len(self._filling(self.chain, overfill))
        while depth < len(self.chain) and self.chain[depth] in closer:
            depth += 1
        within = self.chain[:depth]
        across, stored = _without(closer, within), extent_of(within)
        if not (within and closer) or (whole_lanes and stored % self.length):
            return
        rest = _without(self.loops, within + across)
        run = stored * self.form.target_bits
        row = next((loop for loop in rest if loop.target_stride == run), Loop(1, 0, run))
        rest = sorted(_without(rest, [row]), key=lambda loop: abs(loop.source_stride))
        # The next loop of the source continues the columns, a tile's worth at each step.
        column = rest.pop(0) if rest and rest[0].source_stride % extent_of(across) == 0 else ONCE
        rows, columns, others = grow(row, column, rest)
        lane_rows, cells = max(1, self.length // stored), self.length // extent_of(closer)
        spanned = closer
        if cells > 1 and column.source_stride == extent_of(closer) * self.form.source_bits:
            spanned = [*closer, replace(column, extent=min(cells, column.extent))]
        if self._row_vectors(within, _without(spanned, within)) > LANE:
            return
        for view in self._spanning(within, spanned, rows, None, lane_rows):
            yield replace(
                view,
                columns=(*across, *columns),
                others=others,
                column_step=column.source_stride // extent_of(across),
            )

    def _row_vectors(self, within: list[Loop], across: list[Loop]) -> int:
        """The vectors that one row of a tile needs."""
        return ceil_div(extent_of(within), self.length) * extent_of(across)

    def _filling(self, loops: list[Loop], overfill: bool) -> list[Loop]:
        """The first of `loops` that fit a lane, and if `overfill` one more to fill it."""
        if overfill:
            return [loop for i, loop in enumerate(loops) if extent_of(loops[:i]) < self.length]
        return [loop for i, loop in enumerate(loops) if extent_of(loops[: i + 1]) <= self.length]

    def _spanning(
        self,
        within: list[Loop],
        closer: list[Loop],
        rows: Sequence[Loop],
        pitch: int | None,
        lane_rows: int,
    ) -> Iterator[MatrixView]:
        """Tiles whose stores span the loops `within` a run, and whose loads span the `closer`."""
        bits, across = self.form.source_bits, _without(closer, within)
        starts = offsets_of(within, [0 if x in closer else x.source_stride for x in within])
        offsets = offsets_of(within, [x.source_stride if x in closer else 0 for x in within])
        parts = {start: number for number, start in enumerate(dict.fromkeys(starts))}
        cell = tuple(
            tuple(
                None if self._is_padding(i) else Pick(parts[start], (column + offset) // bits)
                for i, (start, offset) in enumerate(zip(starts, offsets, strict=True))
            )
            for column in offsets_of(across, [loop.source_stride for loop in across])
        )
        others = tuple(_without(self.loops, [*within, *across, *rows]))
        for micro in self._shuffles(cell, pitch, lane_rows):
            yield MatrixView(
                self.machine,
                micro,
                tuple(rows),
                tuple(across) or (ONCE,),
                others,
                element_bits=extent_of(within) * self.form.target_bits,
                column_step=0,
                cell=tuple(within),
                parts=tuple(parts),
            )

    def _is_padding(self, place_in_run: int) -> bool:
        padding = self.padding
        return padding is not None and place_in_run % (padding.kept + padding.added) >= padding.kept

    def _shuffles(self, cell: Cell, pitch: int | None, lane_rows: int) -> Iterator[Shuffle]:
        """One network as a tile that fills lines if it can, and then as smaller ones."""
        fill = self.padding.value if self.padding else b""
        micro = Shuffle(self.form, cell, pitch, lane_rows, self.lane_counts[0], 1, fill)
        stored = micro.lane_run * micro.lanes * self.form.target_bits
        groups = LINE_BITS // math.gcd(LINE_BITS, stored)
        if 1 < groups <= LINE // self.form.lane and groups * micro.vectors <= MOST_VECTORS:
            yield replace(micro, groups=groups)
        for lanes in self.lane_counts:
            yield replace(micro, lanes=lanes)


def _suits_lines(view: MatrixView) -> bool:
    """Whether a transpose does best in tiles of whole lines, streamed from registers."""
    form = view.micro.form
    if view.machine.cpu.vector < LINE or form.ef57 or view.column_step != form.source_bits:
        return False
    is_whole = not form.is_packed and form.target_bits == 8 * form.slot
    if not (is_whole or form.source_bits == form.target_bits in (1, 2, 4)):
        return False
    if len(view.rows) > 1 and any(loop.source_stride % 8 for loop in view.rows):
        return False
    is_wasteful = -view.column_count % (LINE_BITS // form.target_bits) > view.column_count // 4
    # Each end of a run is part of a line, which cannot stream.
    least_run = (8 if form.target_bits <= 8 and not view.rows_crowd_level_2 else 16) * LINE_BITS
    return view.is_large and view.run_bits >= least_run and not is_wasteful


def _needs_buffer(view: MatrixView) -> bool:
    """Whether a transpose does better in two halves, through a buffer."""
    form = view.micro.form
    if form.ef57 or view.column_step != form.source_bits:
        return False
    if form.is_packed:
        return form.slot == 1 and not form.straddles_bytes
    if (
        form.cast
        or form.source_bits != 8 * form.slot
        or view.column_step * view.column_count < LINE_BITS
    ):
        return False
    if view.is_large and view.row_count <= _FEW_ROWS and view.machine.cpu.vector == LINE:
        return False
    # Rows that compete for the cache evict each other's lines before those are used up.
    if view.is_large:
        return (form.slot <= 2 and view.is_wide) or view.row_conflicts >= 8
    # So do runs. Wider elements get by with tall blocks, and 64-byte vectors use up a row's line.
    if form.slot <= 4 and view.run_conflicts >= (32 if form.slot <= 2 else 64):
        return True
    return view.row_conflicts >= 16 and (form.slot <= 2 or view.machine.cpu.vector < LINE)


def _without(loops: Sequence[Loop], removed: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop not in removed]


def bit_field_candidates(step: Copy, machine: Machine) -> Iterator[MatrixView]:
    """Views of a transpose of packed elements as a copy of bytes, which is far less work.

    With nibbles, a 2 by 2 square is two bytes of the source and two of the target. Transposing
    their fields turns one pair into the other. What is left is to copy bytes, with one more loop
    over the bytes of a square. The micro-kernel must hold those in different vectors.
    """
    bits, fields = step.bits, 8 // step.bits
    row = next((loop for loop in step.loops if loop.target_stride == bits), None)
    column = next((loop for loop in step.loops if loop.source_stride == bits), None)
    if row is None or column is None or row is column:
        return
    if row.extent % fields or column.extent % fields:
        return
    square = Loop(fields, row.source_stride, column.target_stride)
    loops = [
        square,
        Loop(row.extent // fields, fields * row.source_stride, 8),
        Loop(column.extent // fields, 8, fields * column.target_stride),
        *(loop for loop in step.loops if loop is not row and loop is not column),
    ]
    strides = [stride for loop in loops for stride in (loop.source_stride, loop.target_stride)]
    if any(start % 8 for start in (step.source_offset, step.target_offset, *strides)):
        return
    loops = sorted((loop for loop in loops if loop.extent > 1), key=lambda x: x.target_stride)
    for view in Candidates(ElementForm(8, 8), loops, machine):
        if isinstance(view.micro, Shuffle) and view.micro.has_pitch and _is_outermost(view, square):
            yield replace(view, micro=replace(view.micro, field_bits=bits))


def _is_outermost(view: MatrixView, square: Loop) -> bool:
    """Whether `square` is the outermost loop over a tile's loads, or else over its stores."""
    if view.column_count == 1:
        return view.cell[-1:] == (square,) and len(view.parts) == extent_of(view.cell)
    return not view.cell and view.columns[-1] == square

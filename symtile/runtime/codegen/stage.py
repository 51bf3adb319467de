"""The stage: cached memory where a strip's runs are put together, whatever their alignment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from symtile.jit import LINE, LINE_BITS, Int, IntLike, Vector
from symtile.runtime.codegen import access
from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.block import Block, Span
from symtile.runtime.codegen.network import LANE
from symtile.runtime.codegen.parameters import Parameters
from symtile.runtime.codegen.sharing import SharedBytes


@dataclass(frozen=True)
class Stage:
    """Generates the way from the stage to the target, for some columns of a block."""

    origin: Int
    """The stage's bit address. It has a spare byte at its end."""
    p: Parameters[Int]
    block: Block
    strip: Span
    form: Form
    vector: int
    streaming: bool
    shared: SharedBytes | None
    """Where the ends of runs go, if they can be parts of bytes."""

    def prefetch_edges(self) -> None:
        """Asks for the lines that a flush will only partly fill, and so cannot stream."""
        p, block, columns, function = self.p, self.block, self.strip.size, self.origin.function
        has_head, has_tail = self._edges()
        with function.when(has_head | has_tail):
            begun = (block.columns.start + self.strip.start) % p.stretch
            with function.loop(-begun, columns, p.stretch) as first:
                last = (first + p.stretch).at_most(columns) - 1
                head = self._run(0, first.at_least(0))
                tail = self._run(block.batch - 1, last) + self._length
                for edge, wanted in ((head, has_head), (tail, has_tail)):
                    with function.when(wanted & (edge & LINE_BITS - 1 > 0)):
                        (edge >> 3).prefetch()

    def flush(self) -> None:
        """Moves every run to the target."""
        function, (has_head, has_tail) = self.origin.function, self._edges()
        for has_edges in function.either(has_head | has_tail):
            if has_edges:
                self._flush_with_edges()
                continue
            with self._runs() as (_, _, start, staged):
                first, stop = start + (LINE_BITS - 1) >> 3, start + self._length >> 3
                self._move_lines(first & -LINE, stop & -LINE, staged - start)

    def _flush_with_edges(self) -> None:
        """Runs that follow each other on both sides go as one."""
        p, block, columns, function = self.p, self.block, self.strip.size, self.origin.function
        length, pending = self._length, function.variable(0)
        head_granule = (block.rows.start > 0).choose(self._granule, 1)
        tail_granule = (block.rows.stop < p.rows).choose(self._granule, 1)
        may_join = length.equals(p.stage_pitch) & length.equals(p.rows * p.row_step)
        with self._runs() as (item, column, start, staged):
            joins = function.variable(0)
            with function.when(may_join):
                wraps = (column + 1).equals(columns)
                following = self._run(item + wraps, wraps.choose(0, column + 1))
                joins.store(following.equals(start + length) & (item + wraps < block.batch))
            for waits in function.either(joins.load()):
                if waits:
                    pending.store(pending.load() + length)
                    continue
                low = (start - pending.load() + (head_granule - 1)) & -head_granule
                high = (start + length) & -tail_granule
                pending.store(0)
                self._move(low, high, distance=staged - start)

    @property
    def _length(self) -> Int:
        """The bits of each run that the block has."""
        return self.block.rows.size * self.p.row_step

    @property
    def _granule(self) -> Int:
        """After a lead, blocks meet on lines, unless the target's elements are unaligned."""
        meets_on_lines = self.p.row_lead & (self.block.target & self.p.row_step - 1).equals(0)
        return meets_on_lines.choose(LINE_BITS, self.p.granule)

    def _edges(self) -> tuple[Int, Int]:
        """Whether the start of a run, and whether its end, may need part of a line to be stored."""
        p, block = self.p, self.block
        keeps_edges = self._granule < LINE_BITS
        head, tail = block.target, block.target + self._length
        return (
            (keeps_edges | block.rows.start.equals(0)) & ((head | p.run_phase) & LINE_BITS - 1 > 0),
            (keeps_edges | block.rows.stop.equals(p.rows))
            & ((tail | p.run_phase) & LINE_BITS - 1 > 0),
        )

    @contextmanager
    def _runs(self) -> Iterator[tuple[Int, Int, Int, Int]]:
        """A loop that gives each run's matrix and column, and its place in the target and here."""
        function, columns = self.origin.function, self.strip.size
        with function.loop(0, self.block.batch) as item, function.loop(0, columns) as column:
            staged = self.origin + item * columns * self.p.stage_pitch + column * self.p.stage_pitch
            yield item, column, self._run(item, column), staged

    def _run(self, item: IntLike, column: Int) -> Int:
        """The bit address of a run in the target."""
        table = self.block.column_table + self.strip.start * 8
        offset = table.item(column) * self.form.target_unit
        return self.block.target + self.p.batch_target_stride * item + offset

    def _move(self, low: Int, high: Int, distance: Int) -> None:
        """Fills the bit addresses from `low` up to `high` with what is `distance` after them."""
        function, first, stop = low.function, (low + 7) >> 3, high >> 3
        if self.shared:
            for start, bits in ((low, -low & 7), (stop * 8, high & 7)):
                with function.when(bits):
                    staged = start + distance
                    self.shared.add(start, (staged >> 3).load(16) >> (staged & 7), bits)
        first_line = ((first + (LINE - 1)) & -LINE).at_most(stop)
        last_line = (stop & -LINE).at_least(first_line)
        self._move_lines(first_line, last_line, distance)
        for start, end in ((first, first_line), (last_line, stop)):
            with function.when(start < end):
                access.move_bytes(
                    partial(self._load, distance + start * 8), start, end - start, LANE
                )

    def _move_lines(self, first: Int, stop: Int, distance: Int) -> None:
        with first.function.loop(first, stop, LINE) as line:
            for at in range(0, LINE, self.vector):
                vector = self._load(distance, line + at, self.vector)
                (line + at).store(vector, streaming=self.streaming)

    def _load(self, position: Int, offset: Int, size: int) -> Vector:
        """`size` bytes, from `offset` bytes after a bit address."""
        if self.shared:
            return access.load_shifted(position, size, offset)
        return ((position >> 3) + offset).load_bytes(size)

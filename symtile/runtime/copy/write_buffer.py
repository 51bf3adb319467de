"""The write-combining buffer, where runs are put together and then stored as whole lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from symtile.jit import LINE, LINE_BITS, IntLike, IrValue
from symtile.runtime.copy.micro.base import ElementForm
from symtile.runtime.copy.micro.bits import load_shifted, move_bytes
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.copy.parameters import BlockRange, CopyBlock, CopyParameters
from symtile.runtime.copy.shared_bytes import SharedBytes


@dataclass(frozen=True)
class WriteBuffer:
    """Generates the flush of one strip, from the buffer to the target."""

    origin: IrValue
    """The buffer's bit address. It has a spare byte at its end."""
    p: CopyParameters
    block: CopyBlock
    strip: BlockRange
    form: ElementForm
    vector: int
    streaming: bool
    shared: SharedBytes | None
    """Where the ends of runs go, if they can be parts of bytes."""

    def prefetch_edges(self) -> None:
        """Asks for the lines that a flush will only partly fill, and so cannot stream."""
        p, block, columns, function = self.p, self.block, self.strip.size, self.origin.function
        has_head, has_tail = block.edges(p)
        with function.when(has_head | has_tail):
            begun = (block.columns.start + self.strip.start) % p.stretch
            with function.loop(-begun, columns, p.stretch) as first:
                last = (first + p.stretch).at_most(columns) - 1
                head = self._run(0, first.at_least(0))
                tail = self._run(block.batch - 1, last) + self._length
                for edge, wanted in ((head, has_head), (tail, has_tail)):
                    with function.when(wanted & (edge % LINE_BITS > 0)):
                        (edge >> 3).prefetch()

    def flush(self) -> None:
        """Moves every run to the target."""
        function, (has_head, has_tail) = self.origin.function, self.block.edges(self.p)
        with function.if_else(has_head | has_tail) as (has_edges, otherwise):
            with has_edges:
                self._flush_with_edges()
            with otherwise, self._runs() as (_, _, start, buffered):
                first, stop = (start + (LINE_BITS - 1)) >> 3, (start + self._length) >> 3
                self._move_lines(first.align_down(LINE), stop.align_down(LINE), buffered - start)

    def _flush_with_edges(self) -> None:
        """Runs that follow each other on both sides go as one."""
        p, block, columns, function = self.p, self.block, self.strip.size, self.origin.function
        length, pending = self._length, function.variable(0)
        head_granule = (block.rows.start > 0).choose(block.granule(p), 1)
        tail_granule = (block.rows.stop < p.rows).choose(block.granule(p), 1)
        may_join = length.equals(p.write_pitch) & length.equals(p.rows * p.row_step)
        with self._runs() as (item, column, start, buffered):
            joins = function.variable(0)
            with function.when(may_join):
                wraps = (column + 1).equals(columns)
                following = self._run(item + wraps, wraps.choose(0, column + 1))
                joins.store(following.equals(start + length) & (item + wraps < block.batch))
            with function.if_else(joins.load()) as (waits, otherwise):
                with waits:
                    pending.store(pending.load() + length)
                with otherwise:
                    # Round both ends inwards, to whole granules.
                    low = (start - pending.load() + (head_granule - 1)) & -head_granule
                    high = (start + length) & -tail_granule
                    pending.store(0)
                    self._move(low, high, distance=buffered - start)

    @property
    def _length(self) -> IrValue:
        """The bits of each run that the block has."""
        return self.block.rows.size * self.p.row_step

    @contextmanager
    def _runs(self) -> Iterator[tuple[IrValue, IrValue, IrValue, IrValue]]:
        """A loop that gives each run's matrix and column, and its place in the target and here."""
        function, columns = self.origin.function, self.strip.size
        with function.loop(0, self.block.batch) as item, function.loop(0, columns) as column:
            buffered = (
                self.origin + item * columns * self.p.write_pitch + column * self.p.write_pitch
            )
            yield item, column, self._run(item, column), buffered

    def _run(self, item: IntLike, column: IrValue) -> IrValue:
        """The bit address of a run in the target."""
        table = self.block.column_table + self.strip.start * 8
        offset = table.item(column) * self.form.target_unit
        return self.block.target + self.p.batch_target_stride * item + offset

    def _move(self, low: IrValue, high: IrValue, distance: IrValue) -> None:
        """Fills the bit addresses from `low` up to `high` with what is `distance` after them."""
        function, first, stop = low.function, (low + 7) >> 3, high >> 3
        if self.shared:

            def read(position: IrValue) -> IrValue:
                buffered = position + distance
                return (buffered >> 3).load(16) >> (buffered & 7)

            self.shared.add_ends(low, high, read)
        first_line = first.align_up(LINE).at_most(stop)
        last_line = stop.align_down(LINE).at_least(first_line)
        self._move_lines(first_line, last_line, distance)
        for start, end in ((first, first_line), (last_line, stop)):
            with function.when(start < end):
                move_bytes(partial(self._load, distance + start * 8), start, end - start, LANE)

    def _move_lines(self, first: IrValue, stop: IrValue, distance: IrValue) -> None:
        with first.function.loop(first, stop, LINE) as line:
            for at in range(0, LINE, self.vector):
                vector = self._load(distance, line + at, self.vector)
                (line + at).store(vector, streaming=self.streaming)

    def _load(self, position: IrValue, offset: IrValue, size: int) -> IrValue:
        """`size` bytes, from `offset` bytes after a bit address."""
        if self.shared:
            return load_shifted(position, size, offset)
        return ((position >> 3) + offset).load_bytes(size)

"""The write-combining buffer, where runs are put together and then stored as whole lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from symtile.jit import LINE, LINE_BITS, Function, IntLike, IrValue
from symtile.runtime.copy.micro.base import ElementForm
from symtile.runtime.copy.micro.bits import load_shifted, move_bytes
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.copy.parameters import BlockRange, CopyBlock, CopyParameters

_ENTRY = 16
"""The bytes of a waiting store: an address, and then the bits to set and those to keep."""
_CAPACITY = 512 * _ENTRY


class SharedBytes:
    """A queue of stores into bytes whose other bits another thread may be storing.

    An atomic store waits for all stores before it, so it is cheaper to make many together.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._entries, self._used = function.stack(_CAPACITY), function.variable(0)

    def add(self, position: IrValue, value: IrValue, bits: IrValue) -> None:
        """Queues the low `bits` of `value` for a bit address."""
        function, shift, used = self._function, position & 7, self._used.load()
        mask = ((function.constant(1) << bits) - 1) << shift
        (self._entries + used).store(position >> 3)
        (self._entries + used + 8).store(((value << shift) & mask) | ((mask ^ 255) << 8))
        self._used.store(used + _ENTRY)
        with function.when(used.equals(_CAPACITY - _ENTRY)):
            self.finish()

    def finish(self) -> None:
        """Makes the stores that are waiting."""
        with self._function.loop(self._entries, self._entries + self._used.load(), _ENTRY) as entry:
            address, bits = entry.item(0), entry.item(1)
            # Neither step undoes the same store made by another thread.
            address.atomic_update("and", (bits | (bits >> 8)).resize(8))
            address.atomic_update("or", bits.resize(8))
        self._used.store(0)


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
        has_head, has_tail = self._edges()
        with function.when(has_head | has_tail):
            begun = (block.columns.start + self.strip.start) % p.stretch
            with function.loop(-begun, columns, p.stretch) as first:
                last = (first + p.stretch).at_most(columns) - 1
                head = self._run(0, first.at_least(0))
                tail = self._run(block.batch - 1, last) + self._length
                for edge, wanted in ((head, has_head), (tail, has_tail)):
                    with function.when(wanted & _is_within_line(edge)):
                        (edge >> 3).prefetch()

    def flush(self) -> None:
        """Moves every run to the target."""
        function, (has_head, has_tail) = self.origin.function, self._edges()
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
        head_granule = (block.rows.start > 0).choose(self._granule, 1)
        tail_granule = (block.rows.stop < p.rows).choose(self._granule, 1)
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

    @property
    def _granule(self) -> IrValue:
        """The bits to which the boundaries between blocks are aligned in the target."""
        return self.block.meets_on_lines(self.p).choose(LINE_BITS, self.p.granule)

    def _edges(self) -> tuple[IrValue, IrValue]:
        """Whether the start of a run, and whether its end, may need part of a line to be stored."""
        p, block = self.p, self.block
        keeps_edges = self._granule < LINE_BITS
        head, tail = block.target, block.target + self._length
        return (
            (keeps_edges | block.rows.start.equals(0)) & _is_within_line(head | p.run_phase),
            (keeps_edges | block.rows.stop.equals(p.rows)) & _is_within_line(tail | p.run_phase),
        )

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
            for start, bits in ((low, -low & 7), (stop * 8, high & 7)):
                with function.when(bits):
                    buffered = start + distance
                    self.shared.add(start, (buffered >> 3).load(16) >> (buffered & 7), bits)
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


def _is_within_line(position: IrValue) -> IrValue:
    """Whether a bit address is past the start of its line."""
    return (position & (LINE_BITS - 1)) > 0

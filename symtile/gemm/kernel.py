"""The generated kernel: a register tile of products, driven by tables of offsets.

Four tables each stand for a nest of loops, so one kernel serves all shapes and strides:

    for outer in outer_table:
        for steps in chunks of depth_table:  # a tile's rows of them fit the level 1 cache
            for panel in chunks of column_table:  # fits the level 2 cache, and may be copied there
                for row in row_table, and column in panel:  # a tile at a time
                    out[outer + row + column] += sum(
                        left[outer + row + step] * right[outer + column + step] for step in steps
                    )

With a 1 x 1 tile no load is reused, so a column may stand for any label, and moves both operands.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from symtile.gemm.arithmetic import PAIR, VectorArithmetic, lane_bytes
from symtile.gemm.tensors import DType
from symtile.jit import Function, IrValue, Struct

PREFETCH_FRACTION_BITS = 10

ENTRY_FIELDS = 4
LEFT, RIGHT, OUT, REPEATED = range(ENTRY_FIELDS)
"""The integers of a table's entry: a byte offset into each array, and then the number of leading
lanes that an earlier entry has covered already."""
OFFSET_BYTES = 8
ENTRY_BYTES = OFFSET_BYTES * ENTRY_FIELDS


class BlockParameters(Struct):
    """What all blocks of one shape share. Tables are ranges of addresses."""

    outer: IrValue
    outer_end: IrValue
    rows: IrValue
    rows_end: IrValue
    columns: IrValue
    columns_end: IrValue
    depth: IrValue
    depth_end: IrValue
    column_chunk: IrValue
    depth_chunk: IrValue
    """How many entries make a chunk."""
    prefetch_offsets: IrValue
    """The address of a list of offsets from `BlockArguments.upcoming`."""
    prefetch_step: IrValue
    """How far each prefetch moves along that list, with `PREFETCH_FRACTION_BITS` of fraction."""


class BlockArguments(Struct):
    """What differs from one block to the next. All but the last are addresses."""

    left: IrValue
    right: IrValue
    out: IrValue
    panel: IrValue
    upcoming: IrValue
    """The next block of the prefetched operand."""
    accumulate: IrValue
    """Whether to add to the result, which holds an earlier part of the sum."""


class RegisterTile(NamedTuple):
    """`rows` times `columns` sums, each a vector of `lanes`."""

    rows: int
    columns: int
    lanes: int


@dataclass(frozen=True)
class GemmKernel:
    """`kernel(BlockParameters, BlockArguments)`, for arrays of the `stored` dtypes.

    The right operand is read as vectors. So is the left one, or else it is broadcast. Lanes are
    stored as a vector, or else added up.
    """

    dtype: DType
    stored: tuple[DType, DType, DType]
    tile: RegisterTile
    left_is_one: bool
    """Whether to add without multiplying: a complex infinity times 1 is partly NaN."""
    left_is_vector: bool
    out_is_vector: bool
    depth_overlaps: bool
    """Whether vectors lie along the sum, and the last repeats lanes of the one before."""
    prefetches: bool
    copies_panels: bool

    def render(self) -> str:
        return _GemmWriter(self).write()


class _Entries(NamedTuple):
    """Consecutive entries of a table, as a range of addresses."""

    start: IrValue
    stop: IrValue


class _TileEntries(NamedTuple):
    """The entries that one tile uses."""

    outer: IrValue
    steps: _Entries
    panel: _Entries
    rows: list[IrValue]
    columns: list[IrValue]


class _GemmWriter:
    def __init__(self, kernel: GemmKernel) -> None:
        self.kernel, self.tile = kernel, kernel.tile
        self.function = function = Function("parameters", "call")
        parameters, call = function.arguments
        self.parameters = BlockParameters.load(parameters)
        self.call = BlockArguments.load(call)
        self.arithmetic = VectorArithmetic(function, kernel.dtype)
        # The cursor is the next offset to prefetch: its address over 8, as a fixed-point number.
        first = self.parameters.prefetch_offsets << (PREFETCH_FRACTION_BITS - 3)
        self.cursor = function.variable(first)
        self.vector_bytes = kernel.tile.lanes * lane_bytes(kernel.dtype)

    def write(self) -> str:
        function, tile, p = self.function, self.tile, self.parameters
        with (
            function.loop(p.outer, p.outer_end, ENTRY_BYTES) as outer,
            self.chunks(p.depth, p.depth_end, p.depth_chunk) as steps,
            self.chunks(p.columns, p.columns_end, p.column_chunk) as panel,
        ):
            # Whether the result holds earlier terms, from another call or another chunk.
            is_begun = self.call.accumulate | (steps.start > p.depth)
            if self.kernel.copies_panels:
                self.copy_panel(outer, steps, panel)
            with (
                self.groups(_Entries(p.rows, p.rows_end), tile.rows) as rows,
                self.groups(panel, tile.columns) as columns,
            ):
                entries = _TileEntries(outer, steps, panel, rows, columns)
                with self.unless_all_true(entries, is_begun):
                    sums = self.sum_tile(entries)
                    function.specialize(is_begun, functools.partial(self.store_tile, entries, sums))
        return function.finish()

    @contextmanager
    def chunks(self, start: IrValue, stop: IrValue, count: IrValue) -> Iterator[_Entries]:
        """A loop over a table, at most `count` entries at a time."""
        with self.function.loop(start, stop, count * ENTRY_BYTES) as first:
            yield _Entries(first, (first + count * ENTRY_BYTES).at_most(stop))

    @contextmanager
    def groups(self, entries: _Entries, count: int) -> Iterator[list[IrValue]]:
        """A loop over some entries, exactly `count` at a time."""
        with self.function.loop(*entries, count * ENTRY_BYTES) as first:
            yield [first + n * ENTRY_BYTES for n in range(count)]

    @contextmanager
    def unless_all_true(self, entries: _TileEntries, is_begun: IrValue) -> Iterator[None]:
        """Skips a tile of booleans whose sums are all true, as no further term can change them."""
        if self.kernel.dtype.kind != "b":
            yield
            return
        is_undecided = self.function.variable(1)
        with self.function.when(is_begun):
            sums = [self.load_result(address) for address in self.results(entries)]
            all_sums = functools.reduce(self.arithmetic.multiply, sums)
            is_undecided.store(all_sums.compare("eq", 0).any())
        with self.function.when(is_undecided.load()):
            yield

    def strip(self, columns: IrValue) -> IrValue:
        """Where a tile's vectors start in the panel's copy, if so many `columns` come before it."""
        # An odd number of steps spreads the strips over the sets of the cache.
        pitch = (self.parameters.depth_chunk | 1) * self.vector_bytes
        return self.call.panel + columns * pitch

    def left_offsets(self, steps: _Entries) -> _Entries:
        """The left offsets of `steps`, which follow the strips of the panel's copy.

        Tiles need no other field of those entries, so this list saves room in the cache.
        """
        start = self.strip(self.parameters.column_chunk)
        return _Entries(start, start + (steps.stop - steps.start) // ENTRY_FIELDS)

    def vectors_at(self, start: IrValue) -> list[IrValue]:
        return [(start + n * self.vector_bytes).pointer() for n in range(self.tile.columns)]

    def copy_panel(self, outer: IrValue, steps: _Entries, panel: _Entries) -> None:
        right = self.call.right + outer.item(RIGHT)
        with self.function.loop(*steps, ENTRY_BYTES) as step:
            source = right + step.item(RIGHT)
            number = (step - steps.start) // ENTRY_BYTES
            (self.left_offsets(steps).start + number * OFFSET_BYTES).store(step.item(LEFT))
            with self.groups(panel, self.tile.columns) as columns:
                strip = self.strip((columns[0] - panel.start) // ENTRY_BYTES)
                targets = self.vectors_at(strip + number * (len(columns) * self.vector_bytes))
                for column, target in zip(columns, targets, strict=True):
                    target.store(self.load_right(source + column.item(RIGHT)))

    def load_right(self, pointer: IrValue) -> IrValue:
        return self.arithmetic.load(pointer, self.kernel.stored[1], self.tile.lanes)

    def load_result(self, pointer: IrValue) -> IrValue:
        lanes = self.tile.lanes if self.kernel.out_is_vector else 1
        return self.arithmetic.load(pointer, self.kernel.stored[2], lanes)

    def results(self, entries: _TileEntries) -> Iterator[IrValue]:
        """The addresses of a tile's sums, row by row."""
        out = self.call.out + entries.outer.item(OUT)
        offsets = [column.item(OUT) for column in entries.columns]
        for row in entries.rows:
            start = out + row.item(OUT)
            yield from (start + offset for offset in offsets)

    def prefetch_results(self, entries: _TileEntries) -> None:
        last_byte = self.tile.lanes * self.kernel.stored[2].itemsize - 1
        for number, address in enumerate(self.results(entries), 1):
            address.prefetch()
            if number % self.tile.columns == 0:
                (address + last_byte).prefetch()

    def next_row(self, entries: _TileEntries) -> IrValue:
        """The row to prefetch: for the nth tile across a panel, the nth row of the tiles below."""
        following = entries.rows[-1] + ENTRY_BYTES
        entry = following + (entries.columns[0] - entries.panel.start) // self.tile.columns
        end = (following + self.tile.rows * ENTRY_BYTES).at_most(self.parameters.rows_end)
        return (entry < end).choose(entry, entries.rows[0])

    def sum_tile(self, entries: _TileEntries) -> list[IrValue]:
        """The tile's sums, row by row."""
        kernel, call, (outer, steps, panel, rows, columns) = self.kernel, self.call, entries
        left, right = call.left + outer.item(LEFT), call.right + outer.item(RIGHT)
        if len(rows) == len(columns) == 1:
            left += columns[0].item(LEFT)
        if kernel.copies_panels:
            self.prefetch_results(entries)
            steps = self.left_offsets(steps)
        lefts = [(left + row.item(LEFT)).pointer() for row in rows]
        rights = [(right + column.item(RIGHT)).pointer() for column in columns]
        next_row = left + self.next_row(entries).item(LEFT)
        strip = self.strip((columns[0] - panel.start) // ENTRY_BYTES)
        counters = [steps.start, self.cursor.load(), strip]
        zeros = [self.arithmetic.zero(self.tile.lanes)] * len(rows) * len(columns)
        parts = 1 if kernel.left_is_one else self.arithmetic.parts
        with self.function.do_while([*counters, *zeros * parts]) as (carried, repeat_if):
            step, cursor, strip, *sums = carried
            if kernel.prefetches:
                # One line of the next block, so that memory works while this one is multiplied.
                offset = ((cursor >> PREFETCH_FRACTION_BITS) << 3).load()
                (call.upcoming + offset).prefetch()
                cursor += self.parameters.prefetch_step
            if kernel.copies_panels:
                ys = [pointer.load_as(zeros[0].type) for pointer in self.vectors_at(strip)]
                strip += len(ys) * self.vector_bytes
            else:
                ys = list(map(self.load_right, _moved(rights, step.item(RIGHT))))
            left_offset = step.item(LEFT)  # Loaded any earlier, it would spill a register.
            if kernel.copies_panels:
                (next_row + left_offset).prefetch()
            sums = self.add_products(_moved(lefts, left_offset), ys, step, sums)
            step += OFFSET_BYTES if kernel.copies_panels else ENTRY_BYTES
            repeat_if(step < steps.stop, [step, cursor, strip, *sums])
        if kernel.prefetches:
            self.cursor.store(cursor)
        return sums if parts == 1 else self.arithmetic.join_parts(sums, len(columns))

    def add_products(
        self,
        lefts: Sequence[IrValue],
        ys: Sequence[IrValue],
        step: IrValue,
        sums: Sequence[IrValue],
    ) -> list[IrValue]:
        kernel, arithmetic, lanes = self.kernel, self.arithmetic, self.tile.lanes
        load_left = arithmetic.load_parts if kernel.left_is_vector else arithmetic.broadcast_parts
        ys = [self.without_repeats(y, step) for y in ys]
        if kernel.left_is_one:
            return list(map(arithmetic.add, sums, ys))
        results, totals = [], iter(sums)
        for pointer in lefts:
            for part in load_left(pointer, kernel.stored[0], lanes):
                x = self.without_repeats(part, step)
                results += [self.add_product(next(totals), x, y) for y in ys]
        return results

    def add_product(self, total: IrValue, x: IrValue, y: IrValue) -> IrValue:
        if self.kernel.stored[0] == PAIR:
            return self.arithmetic.add_pair_products(total, x, y)
        return self.arithmetic.add(total, self.arithmetic.multiply(x, y))

    def without_repeats(self, x: IrValue, step: IrValue) -> IrValue:
        """`x` without repeated lanes. Both factors need this, as 0 times infinity is not 0."""
        if not self.kernel.depth_overlaps:
            return x
        return self.arithmetic.without_lanes(x, step.item(REPEATED))

    def store_tile(self, entries: _TileEntries, sums: Sequence[IrValue], accumulates: bool) -> None:
        arithmetic = self.arithmetic
        store = arithmetic.store_normal if self.kernel.stored[0] == PAIR else arithmetic.store
        # A lane that two entries cover must be added to once. But an outer entry runs all chunks
        # of the sum itself. If its first chunk overwrote the repeated lanes, as it does unless the
        # call accumulates, then its later chunks must add to them too.
        outer = self.call.accumulate * entries.outer.item(REPEATED)
        across = [column.item(REPEATED) for column in entries.columns]
        repeats = (outer | row.item(REPEATED) | n for row in entries.rows for n in across)
        for address, total in zip(self.results(entries), sums, strict=True):
            pointer = address.pointer()
            if not self.kernel.out_is_vector:
                total = arithmetic.add_lanes(total)
            if accumulates:
                total = arithmetic.without_lanes(total, next(repeats))
                total = arithmetic.add(self.load_result(pointer), total)
            store(pointer, self.kernel.stored[2], total)


def _moved(pointers: Sequence[IrValue], offset: IrValue) -> list[IrValue]:
    return [pointer.offset(offset) for pointer in pointers]

"""The generated kernel: a register tile of products, driven by tables of offsets.

Four tables each stand for a nest of loops, so one kernel serves all shapes and strides:

    for base in outer:
        for steps in chunks of depth:  # a tile's rows of them fit the level 1 cache
            for panel in chunks of columns:  # fits the level 2 cache, and may be copied there
                for row in rows, and column in panel:  # a tile at a time
                    out[base + row + column] += sum(
                        left[base + row + step] * right[base + column + step] for step in steps
                    )

A tile of one sum shares nothing, so its column moves the left operand too.
"""

import enum
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from symtile.jit import Function, Int
from symtile.ops.einsum.arithmetic import Arithmetic, Value, lane_bytes
from symtile.ops.einsum.tensors import DType

PACE_BITS = 10


class Entry(enum.IntEnum):
    """The integers of one entry of a table. The first three are byte offsets."""

    LEFT = 0
    RIGHT = 1
    OUT = 2
    REPEATED = 3
    """How many leading lanes an earlier entry has covered already."""


OFFSET_BYTES = 8
ENTRY_BYTES = OFFSET_BYTES * len(Entry)


class Parameters(NamedTuple):
    """The integers that a kernel's first argument points to. Tables are ranges of addresses."""

    outer: Any
    outer_end: Any
    rows: Any
    rows_end: Any
    columns: Any
    columns_end: Any
    depth: Any
    depth_end: Any
    column_chunk: Any
    depth_chunk: Any
    """How many entries make a chunk."""
    lines: Any
    """The address of a list of offsets from `Call.upcoming`, to prefetch."""
    pace: Any
    """How far each prefetch moves along `lines`, with `PACE_BITS` of fraction."""


class Call(NamedTuple):
    """The integers that a kernel's second argument points to. All but the last are addresses."""

    left: Any
    right: Any
    out: Any
    panel: Any
    upcoming: Any
    accumulate: Any


class Tile(NamedTuple):
    """`rows` times `columns` sums, each a vector of `lanes`."""

    rows: int
    columns: int
    lanes: int


@dataclass(frozen=True)
class ProductKernel:
    """`kernel(parameters, call)`, for arrays of the `stored` dtypes.

    The right operand is read as vectors. So is the left one, or else it is broadcast. Lanes are
    stored as a vector, or else added up.
    """

    dtype: DType
    stored: tuple[DType, DType, DType]
    tile: Tile
    left_is_one: bool
    """Whether to add without multiplying: a complex infinity times 1 is partly NaN."""
    left_is_vector: bool
    out_is_vector: bool
    depth_overlaps: bool
    prefetches: bool
    copies_panels: bool

    def render(self) -> str:
        return _Writer(self).write()


class _Span(NamedTuple):
    """Consecutive entries of a table, as a range of addresses."""

    start: Int
    stop: Int


class _Place(NamedTuple):
    """The entries that one tile uses."""

    base: Int
    steps: _Span
    panel: _Span
    rows: list[Int]
    columns: list[Int]


class _SumLoop:
    """A loop of one block that runs at least once, and carries values in registers."""

    def __init__(self, function: Function, counters: Sequence[Int], sums: Sequence[Value]) -> None:
        self.function = function
        self.types = ["i64"] * len(counters) + [total.type for total in sums]
        for line in ("br label %before", "before:", "br label %sum", "sum:"):
            function.statement(line)
        names = [x.name for x in counters] + [x.name for x in sums]
        phis = [
            f"phi {kind} [{name}, %before], [%carried{n}, %sum]"
            for n, (kind, name) in enumerate(zip(self.types, names, strict=True))
        ]
        self.counters = list(map(function.integer, phis[: len(counters)]))
        self.sums = list(map(Value.derive, sums, phis[len(counters) :]))

    def repeat_if(self, condition: Int, counters: Sequence[Int], sums: Sequence[Value]) -> None:
        names = [x.name for x in counters] + [x.name for x in sums]
        for n, (kind, name) in enumerate(zip(self.types, names, strict=True)):
            self.function.statement(f"%carried{n} = bitcast {kind} {name} to {kind}")
        self.function.statement(f"br i1 {condition.flag()}, label %sum, label %summed")
        self.function.statement("summed:")


class _Writer:
    def __init__(self, kernel: ProductKernel) -> None:
        self.kernel, self.tile = kernel, kernel.tile
        self.function = function = Function("parameters", "call")
        parameters, call = function.arguments
        self.parameters = Parameters(*map(parameters.item, range(len(Parameters._fields))))
        self.call = Call(*map(call.item, range(len(Call._fields))))
        self.arithmetic = Arithmetic(function, kernel.dtype)
        self.cursor = function.variable(self.parameters.lines << PACE_BITS - 3)
        self.vector_bytes = kernel.tile.lanes * lane_bytes(kernel.dtype)

    def write(self) -> str:
        function, tile, p = self.function, self.tile, self.parameters
        with (
            function.loop(p.outer, p.outer_end, ENTRY_BYTES) as base,
            self.chunks(p.depth, p.depth_end, p.depth_chunk) as steps,
            self.chunks(p.columns, p.columns_end, p.column_chunk) as panel,
        ):
            is_begun = self.call.accumulate | (steps.start > p.depth)
            if self.kernel.copies_panels:
                self.copy_panel(base, steps, panel)
            with (
                self.groups(_Span(p.rows, p.rows_end), tile.rows) as rows,
                self.groups(panel, tile.columns) as columns,
            ):
                place = _Place(base, steps, panel, rows, columns)
                with self.unless_all_true(place, is_begun):
                    sums = self.sum_tile(place)
                    for accumulates in function.either(is_begun):
                        self.store_tile(place, sums, accumulates)
        return function.finish()

    @contextmanager
    def chunks(self, start: Int, stop: Int, count: Int) -> Iterator[_Span]:
        """A loop over a table, at most `count` entries at a time."""
        with self.function.loop(start, stop, count * ENTRY_BYTES) as first:
            yield _Span(first, (first + count * ENTRY_BYTES).at_most(stop))

    @contextmanager
    def groups(self, span: _Span, count: int) -> Iterator[list[Int]]:
        """A loop over a span, exactly `count` entries at a time."""
        with self.function.loop(*span, count * ENTRY_BYTES) as first:
            yield [first + n * ENTRY_BYTES for n in range(count)]

    @contextmanager
    def unless_all_true(self, place: _Place, is_begun: Int) -> Iterator[None]:
        """No further term can change a boolean sum that is true."""
        if self.kernel.dtype.kind != "b":
            yield
            return
        is_open = self.function.variable(1)
        with self.function.when(is_begun):
            sums = [self.load_result(address.pointer()) for address in self.results(place)]
            is_open.store(functools.reduce(Value.least, sums).has_zero())
        with self.function.when(is_open.load()):
            yield

    def strip(self, columns: Int) -> Int:
        """Where a panel's copy holds the vectors of the tile after `columns`, step after step."""
        pitch = (self.parameters.depth_chunk | 1) * self.vector_bytes  # Odd, to spread over sets.
        strip: Int = self.call.panel + columns * pitch
        return strip

    def left_offsets(self, steps: _Span) -> _Span:
        """A copy ends with all that tiles need of the entries of `steps`, in less of the cache."""
        start = self.strip(self.parameters.column_chunk)
        return _Span(start, start + (steps.stop - steps.start) // len(Entry))

    def vectors_at(self, start: Int) -> list[str]:
        return [(start + n * self.vector_bytes).pointer() for n in range(self.tile.columns)]

    def copy_panel(self, base: Int, steps: _Span, panel: _Span) -> None:
        right = self.call.right + base.item(Entry.RIGHT)
        with self.function.loop(*steps, ENTRY_BYTES) as step:
            source = right + step.item(Entry.RIGHT)
            number = (step - steps.start) // ENTRY_BYTES
            (self.left_offsets(steps).start + number * OFFSET_BYTES).store(step.item(Entry.LEFT))
            with self.groups(panel, self.tile.columns) as columns:
                strip = self.strip((columns[0] - panel.start) // ENTRY_BYTES)
                targets = self.vectors_at(strip + number * (len(columns) * self.vector_bytes))
                for column, target in zip(columns, targets, strict=True):
                    self.load_right((source + column.item(Entry.RIGHT)).pointer()).store(target)

    def load_right(self, pointer: str) -> Value:
        return self.arithmetic.load(pointer, self.kernel.stored[1], self.tile.lanes)

    def load_result(self, pointer: str) -> Value:
        lanes = self.tile.lanes if self.kernel.out_is_vector else 1
        return self.arithmetic.load(pointer, self.kernel.stored[2], lanes)

    def results(self, place: _Place) -> Iterator[Int]:
        """The addresses of a tile's sums, row by row."""
        out = self.call.out + place.base.item(Entry.OUT)
        offsets = [column.item(Entry.OUT) for column in place.columns]
        for row in place.rows:
            start = out + row.item(Entry.OUT)
            yield from (start + offset for offset in offsets)

    def prefetch_results(self, place: _Place) -> None:
        last_byte = self.tile.lanes * self.kernel.stored[2].itemsize - 1
        for number, address in enumerate(self.results(place), 1):
            address.prefetch()
            if number % self.tile.columns == 0:
                (address + last_byte).prefetch()

    def next_row(self, place: _Place) -> Int:
        """The row for a tile to prefetch: for a panel's nth tile, the nth of those that follow."""
        following = place.rows[-1] + ENTRY_BYTES
        entry = following + (place.columns[0] - place.panel.start) // self.tile.columns
        end = (following + self.tile.rows * ENTRY_BYTES).at_most(self.parameters.rows_end)
        return (entry < end).choose(entry, place.rows[0])

    def sum_tile(self, place: _Place) -> list[Value]:
        """The tile's sums, row by row."""
        kernel, call, (base, steps, panel, rows, columns) = self.kernel, self.call, place
        left, right = call.left + base.item(Entry.LEFT), call.right + base.item(Entry.RIGHT)
        if len(rows) == len(columns) == 1:
            left += columns[0].item(Entry.LEFT)
        if kernel.copies_panels:
            self.prefetch_results(place)
            steps = self.left_offsets(steps)
        lefts = [(left + row.item(Entry.LEFT)).pointer() for row in rows]
        rights = [(right + column.item(Entry.RIGHT)).pointer() for column in columns]
        next_row = left + self.next_row(place).item(Entry.LEFT)
        strip = self.strip((columns[0] - panel.start) // ENTRY_BYTES)
        counters = [steps.start, self.cursor.load(), strip]
        zeros = [self.arithmetic.zero(self.tile.lanes)] * len(rows) * len(columns)
        parts = 1 if kernel.left_is_one else self.arithmetic.parts
        loop = _SumLoop(self.function, counters, zeros * parts)
        step, cursor, strip = loop.counters
        if kernel.prefetches:
            # One line of the next block, so that memory works while this one is multiplied.
            (call.upcoming + (cursor >> PACE_BITS << 3).load()).prefetch()
            cursor += self.parameters.pace
        if kernel.copies_panels:
            ys = list(map(zeros[0].load, self.vectors_at(strip)))
            strip += len(ys) * self.vector_bytes
        else:
            ys = list(map(self.load_right, self.moved(rights, step.item(Entry.RIGHT))))
        left_offset = step.item(Entry.LEFT)  # Any earlier, it would take a register too many.
        if kernel.copies_panels:
            (next_row + left_offset).prefetch()
        sums = self.add_products(self.moved(lefts, left_offset), ys, step, loop.sums)
        step += OFFSET_BYTES if kernel.copies_panels else ENTRY_BYTES
        loop.repeat_if(step < steps.stop, [step, cursor, strip], sums)
        if kernel.prefetches:
            self.cursor.store(cursor)
        return sums if parts == 1 else self.arithmetic.join_parts(sums, len(columns))

    def add_products(
        self, lefts: Sequence[str], ys: Sequence[Value], step: Int, sums: Sequence[Value]
    ) -> list[Value]:
        kernel, arithmetic, lanes = self.kernel, self.arithmetic, self.tile.lanes
        load_left = arithmetic.load_parts if kernel.left_is_vector else arithmetic.broadcast_parts
        ys = [self.fresh(y, step) for y in ys]
        if kernel.left_is_one:
            return list(map(arithmetic.add, sums, ys))
        results, totals = [], iter(sums)
        for pointer in lefts:
            for part in load_left(pointer, kernel.stored[0], lanes):
                x = self.fresh(part, step)
                results += [arithmetic.add(next(totals), arithmetic.multiply(x, y)) for y in ys]
        return results

    def fresh(self, x: Value, step: Int) -> Value:
        """`x` without repeated lanes. Both factors need this, as 0 times infinity is not 0."""
        if not self.kernel.depth_overlaps:
            return x
        return self.arithmetic.without_lanes(x, step.item(Entry.REPEATED))

    def store_tile(self, place: _Place, sums: Sequence[Value], accumulates: bool) -> None:
        arithmetic = self.arithmetic
        # Unless a call accumulates, a base starts afresh even the lanes that it repeats.
        base = self.call.accumulate * place.base.item(Entry.REPEATED)
        across = [column.item(Entry.REPEATED) for column in place.columns]
        repeats = (base | row.item(Entry.REPEATED) | n for row in place.rows for n in across)
        for address, total in zip(self.results(place), sums, strict=True):
            pointer = address.pointer()
            if not self.kernel.out_is_vector:
                total = arithmetic.add_lanes(total)
            if accumulates:
                total = arithmetic.without_lanes(total, next(repeats))
                total = arithmetic.add(self.load_result(pointer), total)
            arithmetic.store(pointer, self.kernel.stored[2], total)

    def moved(self, pointers: Sequence[str], offset: Int) -> list[str]:
        return [self.function.value(f"getelementptr i8, ptr {p}, i64 {offset}") for p in pointers]

"""The loops round a tile: blocks that threads claim, prefetching, and the way to memory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeAlias

from symtile.jit import Function, Int, IntLike, claimed_items
from symtile.runtime.codegen.block import Block, Span, locate, whole_tiles
from symtile.runtime.codegen.buffered import Buffer, Buffered
from symtile.runtime.codegen.loader import Loader
from symtile.runtime.codegen.move import Move
from symtile.runtime.codegen.parameters import Parameters
from symtile.runtime.codegen.place import Place
from symtile.runtime.codegen.sharing import SharedBytes
from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.codegen.stage import Stage

Tile: TypeAlias = Shuffle | Buffered | Move


def has_pitch(tile: Tile) -> bool:
    """Whether the tile's loads span its rows, which then need no table."""
    return isinstance(tile, Shuffle) and tile.pitch is not None


@dataclass(frozen=True)
class CopyKernel:
    """Everything that a copy kernel's code depends on.

    Its arguments are the addresses of its `Parameters`, the source, the target, and this
    thread's `Seat` and scratch memory.
    """

    tile: Tile
    vector: int
    """The bytes of the widest vector."""
    prefetch: bool = False
    along_runs: bool = False
    """Whether tiles follow each other along the target's runs, rather than the source's rows."""
    staged: bool = False
    """Whether blocks are put together in the stage, and then flushed to the target."""
    streaming: bool = False
    """Whether the flush bypasses the cache."""
    stream_width: int = 0
    """If not 0, aligned blocks skip the stage and stream from registers, this many bytes a time."""

    def __str__(self) -> str:
        stores = "streaming" if self.streaming else "cached"
        return f"{self.tile}, {stores} stores"

    def render(self) -> str:
        """The kernel as LLVM IR."""
        return _Writer(self).write()


@dataclass(frozen=True, slots=True)
class _Destination:
    """Where a strip's tiles store: in the target, or in the stage."""

    origin: Int
    batch_stride: Int
    table: Int
    streaming: Int | None = None


class _Writer:
    def __init__(self, kernel: CopyKernel) -> None:
        self.kernel, self.tile, self.form = kernel, kernel.tile, kernel.tile.form
        self.function = Function("parameters", "source", "target", "seat", "scratch")
        table, self.source, self.target, self.seat, self.scratch = self.function.arguments
        self.p = Parameters(*map(table.item, range(len(Parameters._fields))))
        self.buffer = Buffer(self.scratch + self.p.buffer_offset, self.p.buffer_pitch)
        shares_bytes = kernel.staged and self.form.splits_target_bytes
        self.shared = SharedBytes(self.function) if shares_bytes else None

    def write(self) -> str:
        p, function, tile = self.p, self.function, self.tile
        with claimed_items(self.seat, p.claim, p.blocks) as number:
            block, later = self.locate(number), (number + p.lookahead).at_most(p.blocks - 1)
            with function.when((block.rows.size > 0) & (block.columns.size > 0)):
                ahead = self.locate(later) if self.kernel.prefetch else None
                if isinstance(tile, Buffered):
                    Loader(tile, self.buffer, p, block, self.rows_in(block)).fill()
                with function.loop(0, block.columns.size, p.strip) as column:
                    strip = whole_tiles(column, p.strip, block.columns.size, tile.columns)
                    self.copy_strip(block, strip, ahead)
        if self.shared:
            self.shared.finish()
        if self.kernel.streaming:
            function.statement("fence seq_cst")
        return function.finish()

    def locate(self, number: Int) -> Block:
        p, tile = self.p, self.tile
        source, target = self.source * 8 + p.source_offset, self.target * 8 + p.target_offset
        columns = tile.chunk_columns if isinstance(tile, Buffered) else tile.columns
        return locate(p, number, source, target, tile.rows, columns)

    def rows_in(self, block: Block) -> Int:
        """The rows that tiles cover: in the buffer, enough to finish each run's last byte."""
        if isinstance(self.tile, Buffered) and self.form.splits_target_bytes:
            return block.rows.size + self.tile.rows_in_byte - 1 & -self.tile.rows_in_byte
        return block.rows.size

    def copy_strip(self, block: Block, strip: Span, ahead: Block | None) -> None:
        p, kernel, function = self.p, self.kernel, self.function
        runs = block.column_table + strip.start * 8
        if not kernel.staged:
            self.copy_tiles(
                block, strip, ahead, _Destination(block.target, p.batch_target_stride, runs)
            )
            return
        stage = Stage(
            self.scratch * 8,
            p,
            block,
            strip,
            self.form,
            kernel.vector,
            kernel.streaming,
            self.shared,
        )
        direct = function.constant(0)
        if kernel.stream_width:
            direct = ((block.target | block.rows.size * p.row_step) & p.stream_mask).equals(0)
        destination = _Destination(
            origin=direct.choose(block.target, stage.origin),
            batch_stride=direct.choose(p.batch_target_stride, p.stage_pitch * strip.size),
            table=direct.choose(runs, p.stage_table),
            streaming=direct if kernel.stream_width else None,
        )
        with function.when(direct ^ 1):
            stage.prefetch_edges()
        self.copy_tiles(block, strip, ahead, destination)
        with function.when(direct ^ 1):
            stage.flush()

    def copy_tiles(
        self, block: Block, strip: Span, ahead: Block | None, destination: _Destination
    ) -> None:
        """Runs the tile all over a strip. A last tile that would not fit moves back."""
        p, tile, rows = self.p, self.tile, self.rows_in(block)
        unit = 8 if self.kernel.staged else self.form.target_unit
        with ExitStack() as loops:

            def across(size: Int, step: int) -> Int:
                return loops.enter_context(self.function.loop(0, size, step)).at_most(size - step)

            item = loops.enter_context(self.function.loop(0, block.batch))
            if self.kernel.along_runs:
                column, row = across(strip.size, tile.columns), across(rows, tile.rows)
            else:
                row, column = across(rows, tile.rows), across(strip.size, tile.columns)
            target = (
                destination.origin + item * destination.batch_stride + row * p.row_step
            ) // unit
            runs, column = destination.table + column * 8, strip.start + column
            place = Place(
                source=self.rows_of(block, item, row, column),
                target=lambda index: target + runs.item(index),
                parameters=p,
                column=column,
                ahead=self.rows_of(ahead, item, row, column) if ahead else None,
                streaming=destination.streaming,
                stream_width=self.kernel.stream_width,
            )
            if isinstance(tile, Buffered):
                tile.emit(place, self.buffer, row)
            else:
                tile.emit(place)

    def rows_of(self, block: Block, item: Int, row: Int, column: Int) -> Callable[[IntLike], Int]:
        """The position of each row of the tile whose corner is at `row` and `column`."""
        p, unit = self.p, self.form.source_unit
        corner = block.source + item * p.batch_source_stride + column * p.column_step
        if has_pitch(self.tile):
            return lambda index: (corner + (row + index) * p.row_period_stride) // unit
        origin, table = corner // unit, block.row_table + row * 8
        return lambda index: origin + table.item(index)

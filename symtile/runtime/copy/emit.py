"""The loops round a micro-kernel: blocks that threads claim, their strips, and their tiles."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from symtile.jit import Function, IntLike, IrValue, claimed_items
from symtile.runtime.copy.micro.base import MicroKernel, TilePlace
from symtile.runtime.copy.parameters import (
    BlockRange,
    CopyBlock,
    CopyParameters,
    locate,
    whole_tiles,
)
from symtile.runtime.copy.shared_bytes import SharedBytes
from symtile.runtime.copy.write_buffer import WriteBuffer


@dataclass(frozen=True)
class CopyKernel:
    """Everything that a copy kernel's code depends on.

    Its arguments are the addresses of its `CopyParameters`, the source, the target, and this
    thread's slot and scratch memory.
    """

    micro: MicroKernel
    vector: int
    """The bytes of the widest vector."""
    prefetch: bool = False
    along_runs: bool = False
    """Whether tiles follow each other along the target's runs, rather than the source's rows."""
    streaming: bool = False
    """Whether stores bypass the cache."""
    stream_width: int = 0
    """If not 0, aligned blocks stream straight from registers, this many bytes at a time."""

    @property
    def combines_writes(self) -> bool:
        """Whether strips are put together in the write buffer, and then flushed to the target."""
        micro = self.micro
        if self.streaming:
            return not micro.is_streaming
        return micro.form.splits_target_bytes and not micro.is_scalar

    def __str__(self) -> str:
        stores = "streaming" if self.streaming else "cached"
        return f"{self.micro}, {stores} stores"

    def render(self) -> str:
        """The kernel as LLVM IR."""
        return _CopyEmitter(self).write()


@dataclass(frozen=True, slots=True)
class _Destination:
    """Where a strip's tiles store: in the target, or in the write buffer."""

    origin: IrValue
    batch_stride: IrValue
    table: IrValue
    streaming: IrValue | None = None


class _CopyEmitter:
    def __init__(self, kernel: CopyKernel) -> None:
        self.kernel, self.micro, self.form = kernel, kernel.micro, kernel.micro.form
        self.function = Function("parameters", "source", "target", "slot", "scratch")
        table, self.source, self.target, self.slot, self.scratch = self.function.arguments
        self.p = CopyParameters.load(table)
        self.buffer = self.scratch + self.p.buffer_offset
        shares_bytes = self.form.splits_target_bytes and not self.micro.is_scalar
        self.shared = SharedBytes(self.function) if shares_bytes else None

    def write(self) -> str:
        p, function, micro = self.p, self.function, self.micro
        with claimed_items(self.slot, p.claim, p.blocks) as number:
            block, later = self.locate(number), (number + p.lookahead).at_most(p.blocks - 1)
            with function.when((block.rows.size > 0) & (block.columns.size > 0)):
                ahead = self.locate(later) if self.kernel.prefetch else None
                micro.fill_buffer(self.buffer, p, block)
                with function.loop(0, block.columns.size, p.strip) as column:
                    strip = whole_tiles(column, p.strip, block.columns.size, micro.columns)
                    self.copy_strip(block, strip, ahead)
        if self.shared:
            self.shared.finish()
        if self.kernel.streaming:
            function.statement("fence seq_cst")
        return function.finish()

    def locate(self, number: IrValue) -> CopyBlock:
        p, micro = self.p, self.micro
        source, target = self.source * 8 + p.source_offset, self.target * 8 + p.target_offset
        return locate(p, number, source, target, micro.row_multiple, micro.block_multiple)

    def copy_strip(self, block: CopyBlock, strip: BlockRange, ahead: CopyBlock | None) -> None:
        p, kernel, function = self.p, self.kernel, self.function
        runs = block.column_table + strip.start * 8
        if not kernel.combines_writes:
            in_place = _Destination(block.target, p.batch_target_stride, runs)
            self.copy_tiles(block, strip, ahead, in_place)
            return
        origin = self.scratch * 8
        write_buffer = WriteBuffer(
            origin, p, block, strip, self.form, kernel.vector, kernel.streaming, self.shared
        )
        direct = function.constant(0)
        if kernel.stream_width:
            direct = ((block.target | block.rows.size * p.row_step) & p.stream_mask).equals(0)
        destination = _Destination(
            origin=direct.choose(block.target, origin),
            batch_stride=direct.choose(p.batch_target_stride, p.write_pitch * strip.size),
            table=direct.choose(runs, p.write_table),
            streaming=direct if kernel.stream_width else None,
        )
        with function.when(direct ^ 1):
            write_buffer.prefetch_edges()
        self.copy_tiles(block, strip, ahead, destination)
        with function.when(direct ^ 1):
            write_buffer.flush()

    def copy_tiles(
        self,
        block: CopyBlock,
        strip: BlockRange,
        ahead: CopyBlock | None,
        destination: _Destination,
    ) -> None:
        """Covers a strip with tiles. A last tile that would not fit moves back."""
        p, micro, rows = self.p, self.micro, self.micro.covered_rows(block)
        unit = 8 if self.kernel.combines_writes else self.form.target_unit
        with ExitStack() as loops:

            def across(size: IrValue, step: int) -> IrValue:
                return loops.enter_context(self.function.loop(0, size, step))

            item = loops.enter_context(self.function.loop(0, block.batch))
            if self.kernel.along_runs:
                column, row = across(strip.size, micro.columns), across(rows, micro.rows)
            else:
                row, column = across(rows, micro.rows), across(strip.size, micro.columns)
            row = row.at_most(rows - micro.row_multiple)
            column = column.at_most(strip.size - micro.columns)
            matrix = destination.origin + item * destination.batch_stride
            target = (matrix + row * p.row_step) // unit
            runs, column = destination.table + column * 8, strip.start + column
            place = TilePlace(
                source=self.rows_of(block, item, row, column),
                target=lambda index: target + runs.item(index),
                parameters=p,
                row=row,
                column=column,
                block=block,
                buffer=self.buffer,
                ahead=self.rows_ahead(block, ahead, item, row, column) if ahead else None,
                streaming=destination.streaming,
                stream_width=self.kernel.stream_width,
                shared=self.shared,
            )
            micro.emit(place)

    def rows_ahead(
        self, block: CopyBlock, later: CopyBlock, item: IrValue, row: IrValue, column: IrValue
    ) -> Callable[[IntLike], IrValue]:
        """The rows to prefetch during the tile at `row` and `column`."""
        micro = self.micro
        if not micro.is_streaming:
            return self.rows_of(later, item, row, column)
        row += micro.rows
        is_past = row >= block.rows.size
        holder = replace(
            block,
            source=is_past.choose(later.source, block.source),
            row_table=is_past.choose(later.row_table, block.row_table),
        )
        return self.rows_of(holder, item, is_past.choose(0, row), self.function.constant(0))

    def rows_of(
        self, block: CopyBlock, item: IrValue, row: IrValue, column: IrValue
    ) -> Callable[[IntLike], IrValue]:
        """The position of each row of the tile whose corner is at `row` and `column`."""
        p, unit = self.p, self.form.source_unit
        corner = block.source + item * p.batch_source_stride + column * p.column_step
        if self.micro.has_pitch:
            return lambda index: (corner + (row + index) * p.row_period_stride) // unit
        origin, table = corner // unit, block.row_table + row * 8
        return lambda index: origin + table.item(index)

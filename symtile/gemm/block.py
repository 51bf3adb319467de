"""One block of a contraction: the tables that its kernel walks, and the buffers around it."""

import math
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from symtile.dtypes import Array
from symtile.gemm.arithmetic import PAIR, lane_bytes
from symtile.gemm.kernel import (
    ENTRY_FIELDS,
    OFFSET_BYTES,
    PREFETCH_FRACTION_BITS,
    REPEATED,
    BlockArguments,
    BlockParameters,
    GemmKernel,
)
from symtile.gemm.strategy import STREAMS, GemmStrategy, StreamOrder
from symtile.gemm.tensors import DType, Labels, Tensor
from symtile.integers import ceil_div, round_up
from symtile.jit import LINE, NativeJob, address, floor_power_of_two, kernel_for
from symtile.runtime import Cast, Copy, Loop, native_job

_LONG_SUM = 256
"""With this many terms, streams within one sum are pages apart."""
_BUFFER_READS = 8
"""Copying a buffer again, to a panel, pays if more tiles than this read each element."""
_pack_call = struct.Struct(f"{len(BlockArguments.indices)}q").pack


class BlockAccess:
    """The kernel sees a block as `tensor`, in a buffer of `nbytes`. This base reads in place."""

    nbytes = 0
    jobs: tuple[NativeJob, ...] = ()
    """What `transfer` runs, if that is all native code."""
    _is_result = False

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def transfer(self, array: Array, start: int, buffer: Array) -> None:
        """Packs the block at byte `start` of an operand, or scatters that of a result."""
        block = address(array) + start
        source, target = (address(buffer), block) if self._is_result else (block, address(buffer))
        for job in self.jobs:
            job.run(source, target)


class PackedBuffer(BlockAccess):
    """A dense buffer with the labels in `order`, of the array's `dtype` or one that it casts to."""

    def __init__(self, array: Tensor, order: Labels, dtype: DType, *, is_result: bool) -> None:
        super().__init__(array.like(order, dtype))
        self.nbytes, self._is_result = self.tensor.nbytes, is_result
        source, target = (self.tensor, array) if is_result else (array, self.tensor)
        cast = None if dtype == array.dtype else Cast.between_floats(source.dtype, target.dtype)
        loops = _loops(array.extents, source, target)
        self.jobs = (native_job(Copy(loops, 8 * source.dtype.itemsize, conversion=cast)),)


class PairBuffer(BlockAccess):
    """A dense buffer of `PAIR`s: each element with the one half a step further along `label`."""

    def __init__(self, array: Tensor, order: Labels, label: str, *, ends_in_half: bool) -> None:
        super().__init__(pairs := array.like(order, PAIR))
        self.nbytes = pairs.nbytes
        whole, stride = array.extents[label] - ends_in_half, 8 * array.stride_of[label]
        copies = []
        if whole:
            loops = _loops(array.extents | {label: whole}, array, pairs)
            copies.append(Copy((*loops, Loop(2, stride // 2, 16)), 16))
        if ends_in_half:
            # As a float32, the last term is a pair whose other half is zero.
            loops = _loops(array.extents | {label: 1}, array, pairs)
            offsets = whole * stride, whole * 8 * pairs.stride_of[label]
            copies.append(Copy(loops, 16, *offsets, Cast("bf16", "f32")))
        self.jobs = tuple(map(native_job, copies))


def _loops(extents: Mapping[str, int], source: Tensor, target: Tensor) -> tuple[Loop, ...]:
    return tuple(
        Loop(extent, 8 * source.stride_of[label], 8 * target.stride_of[label])
        for label, extent in extents.items()
    )


class ConvertingBuffer(BlockAccess):
    """A dense buffer of `dtype`. numpy converts from or to a second one, of the array's dtype."""

    def __init__(self, array: Tensor, order: Labels, dtype: DType, *, is_result: bool) -> None:
        super().__init__(array.like(order, dtype))
        self._unconverted = PackedBuffer(array, order, array.dtype, is_result=is_result)
        self._is_result = is_result
        self._start = round_up(self.tensor.nbytes, LINE)
        self.nbytes = self._start + self._unconverted.nbytes

    @np.errstate(all="ignore")  # Each thread has its own state.
    def transfer(self, array: Array, start: int, buffer: Array) -> None:
        converted = buffer[: self.tensor.nbytes].view(self.tensor.dtype)
        unconverted = buffer[self._start : self.nbytes].view(array.dtype)
        if self._is_result:
            unconverted[...] = converted
            self._unconverted.transfer(array, start, unconverted)
        else:
            self._unconverted.transfer(array, start, unconverted)
            converted[...] = unconverted


class GemmBlock:
    """The code for a box of `sizes`. `accesses` say how the kernel reaches each array."""

    def __init__(
        self,
        strategy: GemmStrategy,
        sizes: Mapping[str, int],
        packed: Sequence[bool],
        *,
        ends_in_half: bool,
    ) -> None:
        self._ends_in_half = ends_in_half
        self._strategy, self._sizes, self._vector_labels = strategy, sizes, strategy.vector_labels
        arrays = [tensor.cut(sizes) for tensor in strategy.product.tensors]
        for array, is_packed in zip(arrays, packed, strict=True):
            if self._vector_labels[0] in array.labels and not is_packed:
                # Where the block takes only part of a label, those before it are not contiguous.
                self._vector_labels = array.contiguous_end(self._vector_labels)
        self._length = self._count(self._vector_labels)
        lanes = min(strategy.lanes, floor_power_of_two(self._length))
        self._tile = strategy.tile._replace(lanes=lanes)
        self.accesses = [self._access(n, arrays[n], packed[n]) for n in range(3)]
        self._tables = self._make_tables()
        self._line_offsets = np.empty(0, np.int64)
        if strategy.prefetched is not None:
            self._line_offsets = _line_offsets(arrays[strategy.prefetched])
        self._prepare_kernel()

    def multiply(self, *call: int) -> None:
        """Runs the kernel with the fields of `BlockArguments`."""
        self.kernel.call(self.parameters, _pack_call(*call), 0, 0, 0)

    def _count(self, labels: Sequence[str]) -> int:
        return math.prod([self._sizes[label] for label in labels])

    def _access(self, position: int, array: Tensor, is_packed: bool) -> BlockAccess:
        if not is_packed:
            return BlockAccess(array)
        strategy, inner = self._strategy, self._vector_labels
        others = [x for labels in strategy.loops for x in labels if x not in inner]
        order = tuple([x for x in (*others, *inner) if x in array.labels])
        is_result, paired = position == 2, strategy.product.paired
        if not strategy.converted[position]:
            return PackedBuffer(array, order, array.dtype, is_result=is_result)
        if paired and not is_result:
            return PairBuffer(array, order, paired, ends_in_half=self._ends_in_half)
        kind = (
            PackedBuffer if Cast.between_floats(array.dtype, strategy.dtype) else ConvertingBuffer
        )
        return kind(array, order, strategy.dtype, is_result=is_result)

    def _make_tables(self) -> list[Array]:
        """The kernel's tables of outer loops, rows, columns and depth."""
        if streams := self._strategy.streams:
            return self._tables_in_streams(streams)
        batch, rows, columns, depth = self._strategy.loops
        outer = self.accesses[2].tensor.ordered([*batch, *self._outer_labels()])
        return [
            self._table(outer, 1),
            self._table([x for x in rows if x not in outer], self._tile.rows),
            self._table([x for x in columns if x not in outer], self._tile.columns),
            self._table(depth, 1),
        ]

    def _tables_in_streams(self, streams: StreamOrder) -> list[Array]:
        """With no tile, memory is the limit. It is fastest in a few streams that are far apart."""
        depth = self._strategy.loops.depth
        outer, terms = self._table(streams.outer, 1), self._table(depth, 1)
        if streams.terms_per_stream:
            terms = _interleaved(terms, STREAMS, streams.terms_per_stream)
        elif len(terms) >= _LONG_SUM:
            terms = _interleaved(terms, STREAMS // 2, 1)  # Both operands may stream.
        elif depth:
            outer = _interleaved(outer, STREAMS // 2, 1)
        return [outer, self._table((), 1), self._table(streams.inner, 1), terms]

    def _outer_labels(self) -> Labels:
        """Rows and columns that become outer loops, so that the result is written in order."""
        strategy, tile, order = self._strategy, self._tile, self.accesses[2].tensor.order
        _, rows, columns, _ = strategy.loops
        if strategy.rows_follow_left or strategy.is_compute_bound or not strategy.is_outer_product:
            return ()
        tile_width = tile.columns * tile.lanes
        for end in reversed(range(1, len(order))):
            height = self._count([x for x in order[end:] if x in rows])
            width = self._count([x for x in order[end:] if x in columns])
            is_full = _fills_tiles(height, tile.rows) and _fills_tiles(width, tile_width)
            if order[end - 1] in columns and height > 1 and is_full:
                return () if set(order[:end]) & set(self._vector_labels) else order[:end]
        return ()

    def _table(self, labels: Sequence[str], multiple: int) -> Array:
        """An entry for each point of `labels`, and repeats of the last up to a `multiple`."""
        table = np.zeros((1, ENTRY_FIELDS), np.int64)
        for label in labels:
            if label not in self._vector_labels:
                entries = np.outer(np.arange(self._sizes[label]), [*self._strides(label), 0])
                table = _nested(table, entries)
        if self._vector_labels[0] in labels:
            table = _nested(table, self._vectors())
        padding = np.repeat(table[-1:], -len(table) % multiple, axis=0)
        padding[:, REPEATED] = self._tile.lanes
        return np.concatenate([table, padding])

    def _vectors(self) -> Array:
        """An entry for each vector. The last overlaps the one before, rather than pass the end."""
        lanes = self._tile.lanes
        aligned = np.arange(0, self._length, lanes)
        starts = np.minimum(aligned, self._length - lanes)
        offsets = np.outer(starts, self._strides(self._vector_labels[-1]))
        return np.column_stack([offsets, aligned - starts])

    def _strides(self, label: str) -> list[int]:
        return [access.tensor.stride_of.get(label, 0) for access in self.accesses]

    def _copies_panels(self) -> bool:
        """As the strategy says, unless the block has few rows, or a buffer as good as a panel."""
        strategy, settings, right = self._strategy, self._strategy.settings, self.accesses[1]
        _, rows, _, depth = map(len, self._tables)
        right_bytes = depth * self._length * strategy.dtype.itemsize
        is_compact = right_bytes <= settings.machine.cache_bytes(1) // 2
        is_ready = right.nbytes > 0 and right.tensor.dtype in (strategy.dtype, PAIR)
        reads = _BUFFER_READS if is_ready else settings.right_reads
        is_reused = rows > reads * self._tile.rows
        return strategy.copies_panels and is_reused and not (is_ready and is_compact)

    def _prepare_kernel(self) -> None:
        """Sizes the chunks, in strips of one tile's columns, and compiles the kernel."""
        strategy, tile, lines = self._strategy, self._tile, len(self._line_offsets)
        left, right, out = (access.tensor for access in self.accesses)
        _, _, columns, depth = map(len, self._tables)
        depth_chunk, strips = _even_chunk(depth, strategy.depth_chunk), columns // tile.columns
        strip_bytes = (depth_chunk | 1) * tile.columns * tile.lanes * lane_bytes(strategy.dtype)
        if strategy.reuses_right and not strategy.is_untiled:
            strips = _panel_width(strips, max(1, strategy.panel_bytes // strip_bytes), tile.rows)
        self.panel_bytes = 0
        if self._copies_panels():
            self.panel_bytes = strips * strip_bytes + depth_chunk * OFFSET_BYTES
        steps = math.prod(map(len, self._tables)) // (tile.rows * tile.columns)
        # Prefetching needs enough arithmetic to hide behind.
        prefetch_step = (lines << PREFETCH_FRACTION_BITS) // steps if lines <= steps else 0
        tables: dict[str, int] = {}
        for name, table in zip(("outer", "rows", "columns", "depth"), self._tables, strict=True):
            tables |= {name: address(table), f"{name}_end": address(table) + table.nbytes}
        self._parameters = BlockParameters.pack(
            **tables,
            column_chunk=strips * tile.columns,
            depth_chunk=depth_chunk,
            prefetch_offsets=address(self._line_offsets),
            prefetch_step=prefetch_step,
        )
        self.parameters = address(self._parameters)
        label = self._vector_labels[0]
        description = GemmKernel(
            strategy.dtype,
            (left.dtype, right.dtype, out.dtype),
            tile,
            # Only a sum of one array has a depth that the left operand lacks.
            left_is_one=bool(strategy.product.depth) and not strategy.product.left.labels,
            left_is_vector=label in left.labels,
            out_is_vector=label in out.labels,
            depth_overlaps=label not in out.labels and self._length % tile.lanes > 0,
            prefetches=prefetch_step > 0,
            copies_panels=self.panel_bytes > 0,
        )
        self.kernel = kernel_for(description, strategy.settings.machine.cpu)


def _fills_tiles(count: int, tile: int) -> bool:
    """Whether tiles cover `count` with little waste."""
    return count % tile == 0 or count >= 16 * tile


def _even_chunk(count: int, most: int) -> int:
    """The size of the fewest nearly equal chunks that cover `count`, with none above `most`."""
    return ceil_div(count, ceil_div(count, most))


def _panel_width(count: int, about: int, least: int) -> int:
    """A width near `about` that leaves the last panel of `count` at least `least`, if any does."""

    def last_panel(width: int) -> int:
        return min(count % width or width, least)

    widths = [about + change for change in (0, -1, 1, -2) if 4 * abs(change) <= about]
    return min(count, max(widths, key=last_panel))


def _interleaved(table: Array, streams: int, multiple: int) -> Array:
    """`table` cut into `streams` of a `multiple` of entries, with one entry of each in turn."""
    length = round_up(ceil_div(len(table), streams), multiple)
    return table[np.argsort(np.arange(len(table)) % length, kind="stable")]


def _nested(outer: Array, inner: Array) -> Array:
    return (outer[:, np.newaxis] + inner).reshape(-1, ENTRY_FIELDS)


def _line_offsets(tensor: Tensor) -> Array:
    """An offset in each cache line of `tensor`, in the order of memory."""
    span = tensor.dtype.itemsize
    outer: list[str] = []
    for label in reversed(tensor.order):
        stride = tensor.stride_of[label]
        if 0 <= stride < span + LINE and not outer:
            span += stride * (tensor.extents[label] - 1)
        elif stride:
            outer.append(label)
    offsets = np.minimum(np.arange(0, span + LINE - 1, LINE), span - 1)
    for label in outer:
        offsets = np.add.outer(np.arange(tensor.extents[label]) * tensor.stride_of[label], offsets)
    return offsets.ravel()

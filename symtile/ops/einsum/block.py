"""One block of a product: the tables that its kernel walks, and the copies around it."""

import math
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from symtile.dtypes import Array
from symtile.jit import LINE, address, cache_bytes, kernel_for
from symtile.ops.einsum.arithmetic import lane_bytes
from symtile.ops.einsum.buffers import Access, Converted, Rearranged
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.kernel import (
    OFFSET_BYTES,
    PACE_BITS,
    Call,
    Entry,
    Parameters,
    ProductKernel,
)
from symtile.ops.einsum.scheme import RIGHT_READS, STREAMS, Scheme
from symtile.ops.einsum.tensors import Tensor

_LONG_SUM = 256
"""With this many terms, streams within one sum are pages apart."""
_pack_call = struct.Struct(f"{len(Call._fields)}q").pack


class Block:
    """The code for a box of `sizes`. `accesses` say how the kernel reaches each array."""

    def __init__(self, scheme: Scheme, sizes: Mapping[str, int], packed: Sequence[bool]) -> None:
        self._scheme, self._sizes, self._run = scheme, sizes, scheme.run
        arrays = [tensor.cut(sizes) for tensor in scheme.product.tensors]
        for array, is_packed in zip(arrays, packed, strict=True):
            if self._run[0] in array.labels and not is_packed:
                self._run = array.contiguous_end(self._run)  # A cut label ends the run.
        self._length = self._count(self._run)
        lanes = min(scheme.lanes, 1 << self._length.bit_length() - 1)
        self._tile = scheme.tile._replace(lanes=lanes)
        self.accesses = [self._access(n, arrays[n], packed[n]) for n in range(3)]
        self._tables = self._make_tables()
        self._lines = np.empty(0, np.int64)
        if scheme.prefetched is not None:
            self._lines = _lines(arrays[scheme.prefetched])
        self._prepare_kernel()

    def multiply(self, *call: int) -> None:
        """Runs the kernel with the fields of a `Call`."""
        self._kernel.call(self._address, _pack_call(*call), 0, 0, 0)

    def _count(self, labels: Sequence[str]) -> int:
        return math.prod([self._sizes[label] for label in labels])

    def _access(self, position: int, array: Tensor, is_packed: bool) -> Access:
        if not is_packed:
            return Access(array)
        scheme, run = self._scheme, self._run
        others = [x for labels in scheme.classes for x in labels if x not in run]
        order = tuple([x for x in (*others, *run) if x in array.labels])
        if scheme.converted[position]:
            return Converted(array, order, scheme.dtype, is_result=position == 2)
        return Rearranged(array, order, is_result=position == 2)

    def _make_tables(self) -> list[Array]:
        if self._scheme.is_untiled:
            return self._tables_in_streams()
        batch, rows, columns, depth = self._scheme.classes
        outer = self.accesses[2].tensor.ordered([*batch, *self._hoisted()])
        return [
            self._table(outer, 1),
            self._table([x for x in rows if x not in outer], self._tile.rows),
            self._table([x for x in columns if x not in outer], self._tile.columns),
            self._table(depth, 1),
        ]

    def _tables_in_streams(self) -> list[Array]:
        """With no tile, memory is the limit. It is fastest in a few streams that are far apart."""
        walk, depth = self._scheme.walk, self._scheme.classes[3]
        outer, terms = self._table(walk.outer, 1), self._table(depth, 1)
        if walk.stretch:
            terms = _taking_turns(terms, STREAMS, walk.stretch)
        elif len(terms) >= _LONG_SUM:
            terms = _taking_turns(terms, STREAMS // 2, 1)  # Both operands may stream.
        elif depth:
            outer = _taking_turns(outer, STREAMS // 2, 1)
        return [outer, self._table((), 1), self._table(walk.inner, 1), terms]

    def _hoisted(self) -> Labels:
        """Rows and columns that become outer loops, so that the result is written in order."""
        scheme, tile, order = self._scheme, self._tile, self.accesses[2].tensor.order
        _, rows, columns, _ = scheme.classes
        if scheme.left_leads or scheme.is_gemm_bound or not scheme.is_outer_product:
            return ()
        for end in reversed(range(1, len(order))):
            height = self._count([x for x in order[end:] if x in rows])
            width = self._count([x for x in order[end:] if x in columns])
            is_full = _fills(height, tile.rows) and _fills(width, tile.columns * tile.lanes)
            if order[end - 1] in columns and height > 1 and is_full:
                return () if set(order[:end]) & set(self._run) else order[:end]
        return ()

    def _table(self, labels: Sequence[str], multiple: int) -> Array:
        """An entry for each point of `labels`, and repeats of the last up to a `multiple`."""
        table = np.zeros((1, len(Entry)), np.int64)
        for label in labels:
            if label not in self._run:
                strides = [access.tensor.stride_of.get(label, 0) for access in self.accesses]
                table = _nested(table, np.outer(np.arange(self._sizes[label]), [*strides, 0]))
        if self._run[0] in labels:
            table = _nested(table, self._vectors())
        padding = np.repeat(table[-1:], -len(table) % multiple, axis=0)
        padding[:, Entry.REPEATED] = self._tile.lanes
        return np.concatenate([table, padding])

    def _vectors(self) -> Array:
        """The entries along the run. The last overlaps the one before, rather than pass the end."""
        lanes = self._tile.lanes
        aligned = np.arange(0, self._length, lanes)
        starts = np.minimum(aligned, self._length - lanes)
        offsets = [starts * x.tensor.stride_of.get(self._run[-1], 0) for x in self.accesses]
        return np.stack([*offsets, aligned - starts], axis=1)

    def _copies_panels(self) -> bool:
        """As the scheme says, unless the block has few rows, or a buffer as good as a panel."""
        scheme, right = self._scheme, self.accesses[1]
        _, rows, _, depth = map(len, self._tables)
        is_compact = depth * self._length * scheme.dtype.itemsize <= cache_bytes(1) // 2
        is_ready = right.nbytes > 0 and right.tensor.dtype == scheme.dtype and is_compact
        return scheme.copies_panels and rows > RIGHT_READS * self._tile.rows and not is_ready

    def _prepare_kernel(self) -> None:
        scheme, tile, lines = self._scheme, self._tile, len(self._lines)
        left, right, out = (access.tensor for access in self.accesses)
        _, _, columns, depth = map(len, self._tables)
        depth_chunk, strips = _even_chunk(depth, scheme.depth_chunk), columns // tile.columns
        strip_bytes = (depth_chunk | 1) * tile.columns * tile.lanes * lane_bytes(scheme.dtype)
        if scheme.reuses_right and not scheme.is_untiled:
            strips = _panel_width(strips, max(1, scheme.panel_bytes // strip_bytes), tile.rows)
        self.panel_bytes = 0
        if self._copies_panels():
            self.panel_bytes = strips * strip_bytes + depth_chunk * OFFSET_BYTES
        steps = math.prod(map(len, self._tables)) // (tile.rows * tile.columns)
        # Prefetching needs enough arithmetic to hide behind.
        pace = (lines << PACE_BITS) // steps if lines <= steps else 0
        words = [address(table) + offset for table in self._tables for offset in (0, table.nbytes)]
        words += [strips * tile.columns, depth_chunk, address(self._lines), pace]
        self._parameters = np.array(Parameters._make(words), np.int64)
        self._address = address(self._parameters)
        label = self._run[0]
        description = ProductKernel(
            scheme.dtype,
            (left.dtype, right.dtype, out.dtype),
            tile,
            # No other product sums labels that one side lacks.
            left_is_one=bool(scheme.product.depth) and not scheme.product.left.labels,
            left_is_vector=label in left.labels,
            out_is_vector=label in out.labels,
            depth_overlaps=label not in out.labels and self._length % tile.lanes > 0,
            prefetches=pace > 0,
            copies_panels=self.panel_bytes > 0,
        )
        self._kernel = kernel_for(description)


def _fills(count: int, tile: int) -> bool:
    """Whether tiles cover `count` with little waste."""
    return count % tile == 0 or count >= 16 * tile


def _even_chunk(count: int, most: int) -> int:
    return -(-count // -(-count // most))


def _panel_width(count: int, about: int, least: int) -> int:
    """A width near `about` that leaves the last panel of `count` at least `least`, if any does."""
    widths = [about + n for n in (0, -1, 1, -2) if 4 * abs(n) <= about]
    return min(count, max(widths, key=lambda n: min(count % n or n, least)))


def _taking_turns(table: Array, streams: int, multiple: int) -> Array:
    """`table` cut into `streams` of a `multiple` of entries, with one entry of each in turn."""
    length = -(-len(table) // (streams * multiple)) * multiple
    return table[np.argsort(np.arange(len(table)) % length, kind="stable")]


def _nested(outer: Array, inner: Array) -> Array:
    return (outer[:, np.newaxis] + inner).reshape(-1, len(Entry))


def _lines(tensor: Tensor) -> Array:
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

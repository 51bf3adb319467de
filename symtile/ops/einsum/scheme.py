"""The ways to run a large product on a kernel: where vectors lie, the tile, and what is packed."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from symtile.jit import LINE, cache_bytes, host_cpu
from symtile.ops.einsum.arithmetic import converts, lane_bytes
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.kernel import Tile
from symtile.ops.einsum.tensors import DType, Product, Tensor

LONG_RUN = 512
"""Memory streams at half its speed in runs of this many bytes."""
STREAMS = 8
"""How many runs of memory a processor can follow at once."""
RIGHT_READS = 2
_LEFT_READS = 4
"""Packing an operand pays if more tiles than this read each element."""

_MAX_DEPTH = 384
"""A tile's rows of this many terms stay in the level 1 cache."""
_MAX_STRIDED_DEPTHS = (64, 8)
"""The same, for a left and a right operand that are read in place, a line for each term."""
_PANEL_DEPTH = 512
"""The same, where vectors stream from a panel in the level 2 cache."""
_FLOAT_DEPTH = 512
"""The most terms in one running sum of floats, whose error grows with each."""
_BOOLEAN_DEPTH = 128
"""How often a kernel looks whether boolean sums are all true already."""
_PREFETCHED_DEPTH = 64
"""A tile of this many terms lasts long enough for its next rows to arrive."""

_ADDRESS_REGISTERS = 10
"""Each row and each column of a tile takes one, and prefetching takes two."""
_GEMM_BOUND_FROM = 64
"""With this many multiplications for each element, arithmetic takes longer than memory."""
_UNTILED_BYTES = 128
"""With no tile, one vector spans several registers to hide latency."""
_CYCLES_OF_LATENCY = 4.5


class Registers(NamedTuple):
    number: int
    bytes: int


def host_registers() -> Registers:
    cpu = host_cpu()
    if "+avx512bw" in cpu.features.split(","):
        # Zen 4 splits each 64-byte operation in two, so there the longer vectors only waste lanes.
        return Registers(32, 32 if cpu.name == "znver4" else 64)
    return Registers(16 if cpu.triple.startswith("x86") else 32, cpu.vector)


class Counts(NamedTuple):
    """The points in each class of labels, where a vector is one point."""

    batch: int
    rows: int
    columns: int
    depth: int


class Walk(NamedTuple):
    """The labels of the result that are looped over outside the chunks of a sum, and inside."""

    outer: Labels
    inner: Labels
    stretch: int | None
    """If a sum is cut, how many terms in a row a chunk takes from each of `STREAMS` places."""


@dataclass(frozen=True)
class Scheme:
    """Vectors lie along `run`: some labels of the right operand, all of one class."""

    product: Product
    run: Labels
    dtype: DType
    registers: Registers

    @cached_property
    def is_outer_product(self) -> bool:
        """Whether each element of the left operand multiplies whole vectors."""
        return self.run[0] in self.product.columns

    @cached_property
    def is_untiled(self) -> bool:
        """Whether a tile would reuse nothing worth leaving the order of memory for."""
        product = self.product
        is_long = product.count(self.run) * lane_bytes(self.dtype) >= 2 * _UNTILED_BYTES
        if product.depth and is_long and product.larger.order[-1] == self.run[-1]:
            return not product.rows or not (product.columns or self.is_outer_product)
        return not self.is_outer_product and not (product.depth and product.rows + product.columns)

    @cached_property
    def walk(self) -> Walk:
        """With no tile, loops follow the larger operand through memory, as far as they can."""
        product = self.product
        larger, kept = product.larger, product.out.labels
        if not product.depth or self.packed[larger is not product.left]:
            return Walk(product.out.order, (), None)
        order = larger.ordered(kept) + tuple([x for x in kept if x not in larger.labels])
        last = _trailing(larger.order, product.depth)
        if len(last) == len(product.depth):
            return Walk(order, (), None)
        inner = _trailing([x for x in larger.order if x not in last], kept)
        steps = -(-product.count(last) // (self.lanes if self.run[0] in last else 1))
        repeats = -(-LONG_RUN // (product.count(inner + last) * larger.dtype.itemsize))
        return Walk(tuple([x for x in order if x not in inner]), inner, steps * repeats)

    @cached_property
    def lanes(self) -> int:
        """A power of two."""
        room = max(self.registers.bytes, _UNTILED_BYTES * self.is_untiled) // lane_bytes(self.dtype)
        return 1 << min(self.product.count(self.run), room).bit_length() - 1

    @cached_property
    def tile(self) -> Tile:
        if self.is_untiled:
            return Tile(1, 1, self.lanes)
        counts = self.counts(self.product.extents)
        spare = 1 if self.dtype.kind in "fc" and self.is_outer_product else 2
        addresses = _ADDRESS_REGISTERS - 2 * (self.prefetched is not None)
        tiles = [
            Tile(rows, columns, self.lanes)
            for columns in range(1, min(counts.columns, 8) + 1)
            for rows in range(1, min(counts.rows, addresses - columns, 8) + 1)
            if (self._parts * rows + 1) * columns + spare <= self.registers.number
        ]
        return min(tiles, key=lambda tile: self.multiplying(tile, counts))

    @cached_property
    def converted(self) -> tuple[bool, ...]:
        """Which arrays change their dtype in a buffer, and not as the kernel loads or stores."""
        product = self.product
        # A kernel can round the result only if it adds up each sum at once.
        is_deep = product.count(product.depth) > (STREAMS if self.is_untiled else 3 * _MAX_DEPTH)
        pays = (self.reuses_left, False, is_deep)
        return tuple(
            tensor.dtype != self.dtype and (is_better or not converts(tensor.dtype, self.dtype))
            for tensor, is_better in zip(product.tensors, pays, strict=True)
        )

    @cached_property
    def rounds(self) -> bool:
        """Whether the kernel rounds what it stores, so that a sum cannot be cut."""
        return self.product.out.dtype != self.dtype and not self.converted[2]

    @cached_property
    def packed(self) -> tuple[bool, bool, bool]:
        """Which of the left operand, the right one and the result go through a buffer."""
        product = self.product
        left, right, out = (
            is_converted or (self.run[0] in tensor.labels and not tensor.is_contiguous(self.run))
            for tensor, is_converted in zip(product.tensors, self.converted, strict=True)
        )
        if self.is_outer_product and not self.is_untiled and not self._suits_left(out):
            left = True
        return left, right, out

    def _suits_left(self, packs_result: bool) -> bool:
        """Whether tiles can broadcast the left operand from where it lies."""
        product, left = self.product, self.product.left
        run = left.contiguous_end(left.ordered(product.depth))
        run_bytes = product.count(run) * left.dtype.itemsize
        # A kernel that copies panels also prefetches the next rows, a line for each term.
        is_prefetched = self.copies_panels and product.count(product.depth) >= _PREFETCHED_DEPTH
        if self.is_compact(left) or (is_prefetched and run_bytes >= LINE):
            return True
        if self.reuses_left:
            return False
        if run_bytes >= LONG_RUN or left.is_contiguous(product.rows[-1:] + run):
            return True
        return (packs_result or self._left_dominates) and left.order[-1:] != product.batch[-1:]

    @cached_property
    def copies_panels(self) -> bool:
        """Whether the kernel copies vectors of the right operand to where it reads them in turn."""
        is_reused = self.is_outer_product and self.reuses_right and bool(self.product.depth)
        return is_reused and not self.is_compact(self.product.right)

    @property
    def panel_bytes(self) -> int:
        return min(_largest_panel(), self.product.nbytes // 8)

    @cached_property
    def reuses_left(self) -> bool:
        columns = self.counts(self.product.extents).columns
        return self.is_outer_product and columns > _LEFT_READS * self.tile.columns

    @cached_property
    def _copied(self) -> tuple[bool, bool]:
        """Which operands are not multiplied where they lie."""
        return self.packed[0], self.packed[1] or self.copies_panels

    @cached_property
    def reuses_right(self) -> bool:
        return self.product.count(self.product.rows) > RIGHT_READS * self.tile.rows

    @cached_property
    def depth_chunk(self) -> int:
        """The most terms that a tile sums at once."""
        product, depth = self.product, self.classes[3]
        if not depth or self.rounds:
            return product.count(depth)
        if self.is_untiled:
            terms = STREAMS * (self.walk.stretch or 4 * _MAX_DEPTH)
            return min(terms, _FLOAT_DEPTH) if self.dtype.kind in "fc" else terms
        if self.run[0] in depth:
            return _MAX_DEPTH
        limits = [_MAX_DEPTH]
        if self.copies_panels:  # Each tile across a panel prefetches one row, so it needs as many.
            strips = (self.tile.rows + 1) * self.tile.columns * self.lanes * lane_bytes(self.dtype)
            limits = [max(1, min(_PANEL_DEPTH, _largest_panel() // strips))]
        if self.dtype.kind == "b":
            limits.append(_BOOLEAN_DEPTH)
        for n, tensor in enumerate(product.tensors[:2]):
            is_strided = abs(tensor.stride_of.get(depth[-1], 0)) > LONG_RUN
            if is_strided and not self._copied[n] and not self.is_compact(tensor):
                limits.append(_MAX_STRIDED_DEPTHS[n])
        return min(limits)

    @cached_property
    def left_leads(self) -> bool:
        """Whether rows follow the left operand's order in memory, and not the result's."""
        left, _, out = self.packed
        matters = self._left_dominates or (self.copies_panels and self.is_gemm_bound)
        return self.is_outer_product and not left and (out or matters)

    @cached_property
    def classes(self) -> tuple[Labels, Labels, Labels, Labels]:
        """The batch, rows, columns and depth, each in the order in which it is walked."""
        left, right, _ = self.product.tensors
        batch, rows, columns, depth = self.product.classes
        if self.left_leads:
            rows = left.ordered(rows)
        if left.labels and not self.is_untiled and any(self._copied):
            depth = (left if self._copied[1] else right).ordered(depth)
        return batch, rows, columns, depth

    @cached_property
    def prefetched(self) -> int | None:
        """The operand whose next block is fetched during this one's arithmetic."""
        left, right, _ = self.product.tensors
        is_cached = max(left.nbytes, right.nbytes) <= 8 * cache_bytes(2)
        if self.is_untiled or self.is_gemm_bound or is_cached:
            return None
        return int(right.nbytes > left.nbytes)

    @cached_property
    def is_gemm_bound(self) -> bool:
        return self.product.multiplications >= _GEMM_BOUND_FROM * self.product.elements

    def is_compact(self, tensor: Tensor) -> bool:
        """Whether each of the tensor's matrices lies within the level 1 cache."""
        labels = [x for x in tensor.labels if x not in self.product.batch]
        span = sum([abs(tensor.stride_of[x]) * (tensor.extents[x] - 1) for x in labels])
        return span <= cache_bytes(1)

    @property
    def _left_dominates(self) -> bool:
        return self.product.left.nbytes > 2 * self.product.out.nbytes

    @property
    def _parts(self) -> int:
        """The registers for each sum: a complex one keeps two parts apart until it is stored."""
        return 2 if self.dtype.kind == "c" else 1

    def counts(self, sizes: Mapping[str, int]) -> Counts:
        run = math.prod([sizes[x] for x in self.run])
        counts = []
        for labels in self.product.classes:
            count = math.prod([sizes[x] for x in labels])
            counts.append(count // run * -(-run // self.lanes) if self.run[0] in labels else count)
        return Counts(*counts)

    def multiplying(self, tile: Tile, counts: Counts, chunks: int = 1) -> float:
        """The kernel's cycles, if two products or two loads start in each."""
        width = -(-tile.lanes * lane_bytes(self.dtype) // self.registers.bytes)
        sums = tile.rows * tile.columns * width
        loads = (self._parts * tile.rows + tile.columns) * width + 2
        is_dot = self.run[0] not in self.product.out.labels
        step = max(self._parts * sums / 2, loads / 2, _CYCLES_OF_LATENCY)
        if not self.is_outer_product:
            step += loads / 2
        elif self.is_gemm_bound:  # Vectors stream from the level 2 cache, and each load shows.
            step = max(step, 2 * tile.columns) + loads / 8
        else:
            step += tile.columns / 16  # Vectors come from farther off than broadcast elements do.
            if self.product.count(self.run) % (tile.columns * tile.lanes):
                step += 0.25  # A tile that straddles two runs writes twice as many streams.
        tiles = counts.batch * -(-counts.rows // tile.rows) * -(-counts.columns // tile.columns)
        ending = sums * (4 if is_dot else 1) + loads + 2 * tile.rows
        return tiles * (counts.depth * step + (2 * chunks - 1) * ending)


def _largest_panel() -> int:
    """A panel leaves most of the level 2 cache to the rows and results that pass by."""
    return cache_bytes(2) * 3 // 8


def _trailing(labels: Sequence[str], among: Labels) -> Labels:
    return tuple(itertools.takewhile(among.__contains__, reversed(labels)))[::-1]


def schemes(product: Product, dtype: DType) -> list[Scheme]:
    """Either operand as the right one, with each run that suits some of the arrays."""
    registers = host_registers()
    return [
        Scheme(oriented, run, dtype, registers)
        for oriented in _forms(product, registers)
        for run in dict.fromkeys(_runs(oriented))
    ]


def _forms(product: Product, registers: Registers) -> Iterator[Product]:
    for form in (product, product.swapped()):
        yield form
        # A factor for each of a few channels is repeated along the next label, to fill vectors.
        left, right, out = form.tensors
        channels = _trailing(right.order, form.batch)
        rest = right.order[: -len(channels)] if channels else ()
        if (
            rest
            and not form.depth
            and form.count(channels) * right.dtype.itemsize < registers.bytes
        ):
            shape = (right.extents[rest[-1]], *left.shape)
            repeated = Tensor((rest[-1], *left.labels), shape, (0, *left.strides), left.dtype)
            yield Product(repeated, right, out)


def _runs(product: Product) -> Iterator[Labels]:
    for labels in (product.columns, product.batch, product.depth):
        if not labels or labels[0] not in product.right.labels:
            continue
        holders = [tensor for tensor in reversed(product.tensors) if labels[0] in tensor.labels]
        for tensor in holders:
            whole = tensor.ordered(labels)
            for other in holders:
                yield other.contiguous_end(tensor.contiguous_end(whole)) or whole
            yield whole

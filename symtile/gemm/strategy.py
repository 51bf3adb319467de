"""The ways to run a contraction on a kernel: where vectors lie, the tile, and what is packed."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from symtile.gemm.arithmetic import PAIR, converts, lane_bytes
from symtile.gemm.kernel import RegisterTile
from symtile.gemm.tensors import ByClass, DType, GemmProblem, Labels, Tensor
from symtile.integers import ceil_div
from symtile.jit import LINE, Machine, floor_power_of_two

STREAMS = 8
"""How many runs of memory a processor can follow at once."""

_LEFT_READS = 4
"""Packing the left operand pays if more tiles than this read each element."""
_MAX_STRIDED_DEPTHS = (64, 8)
"""The terms of a tile, for a left and a right operand that take a cache line for each term."""
_ADDRESS_REGISTERS = 10
"""Each row and each column of a tile takes one, and prefetching takes two."""
_CYCLES_OF_LATENCY = 4.5


class VectorRegisters(NamedTuple):
    number: int
    bytes: int


@dataclass(frozen=True)
class GemmSettings:
    """The machine to plan for, and the thresholds that strategies and blocks are chosen by.

    Any values give the right result. With tiny ones, small arrays take the paths of large ones.
    """

    machine: Machine
    vector_registers: VectorRegisters | None = None
    """By default, those of the machine's processor."""
    long_run: int = 512
    """Memory streams at half its speed in runs of this many bytes."""
    right_reads: int = 2
    """Copying the right operand pays if more tiles than this read each element."""
    max_depth: int = 384
    """A tile's rows of this many terms stay in the level 1 cache."""
    panel_depth: int = 512
    """The most terms of a tile whose vectors stream from a panel in the level 2 cache."""
    float_depth: int = 512
    """The most terms in one running sum of floats, whose error grows with each."""
    float_terms_per_part: int = 1 << 20
    """A longer sum of floats is cut into parts, which are added pairwise."""
    boolean_depth: int = 128
    """After this many terms, a kernel looks whether boolean sums are all true already."""
    prefetched_depth: int = 64
    """A tile of this many terms lasts long enough for its next rows to arrive."""
    compute_bound_from: int = 64
    """With this many multiplications for each element, arithmetic takes longer than memory."""
    paired_from: int = 8
    """With this many multiplications for each factor, taking bfloat16 in pairs pays."""
    untiled_bytes: int = 128
    """With no tile, one vector spans several registers to hide latency."""
    cycles_per_thread: int = 200_000
    """The least work that pays for a thread."""
    native_cycles: int = 10**8
    """Less work is one native call. More goes through Python, so that Ctrl-C can stop it."""
    least_scratch: int = 1 << 16
    """The bytes that a contraction may take beside its arrays, however small those are."""

    @cached_property
    def registers(self) -> VectorRegisters:
        if self.vector_registers:
            return self.vector_registers
        cpu = self.machine.cpu
        if cpu.has("avx512bw"):
            # Zen 4 splits each 64-byte operation in two, so there longer vectors only waste lanes.
            return VectorRegisters(32, 32 if cpu.name == "znver4" else 64)
        return VectorRegisters(16 if cpu.is_x86 else 32, cpu.vector)

    @property
    def largest_panel(self) -> int:
        """A panel leaves most of the level 2 cache to the rows and results that pass by."""
        return self.machine.cache_bytes(2) * 3 // 8


class StreamOrder(NamedTuple):
    """With no tile: the result's labels that are looped over outside a sum's chunks, and inside."""

    outer: Labels
    inner: Labels
    terms_per_stream: int | None
    """If a sum is cut, how many terms in a row a chunk takes from each of `STREAMS` places."""


class GemmStrategy:
    """All that follows from laying vectors along `vector_labels`.

    Those are labels of the right operand, all of one class. The constructor makes the decisions
    in order, and each uses only those before it.
    """

    def __init__(
        self, product: GemmProblem, vector_labels: Labels, dtype: DType, settings: GemmSettings
    ) -> None:
        self.product, self.vector_labels = product, vector_labels
        self.dtype, self.settings = dtype, settings

        # 1. What kind of work this is.
        self.is_outer_product = vector_labels[0] in product.columns
        """Whether each element of the left operand multiplies whole vectors."""
        self.is_compute_bound = (
            product.multiplications >= settings.compute_bound_from * product.elements
        )
        self.is_untiled = self._gains_nothing_from_a_tile()
        self.prefetched = self._choose_prefetched()

        # 2. What the registers hold, and how often tiles read each operand.
        self.lanes = self._choose_lanes()
        counts = self.counts(product.extents)
        self.tile = tile = self._choose_tile(counts)
        self.reuses_left = self.is_outer_product and counts.columns > _LEFT_READS * tile.columns
        self.reuses_right = product.count(product.rows) > settings.right_reads * tile.rows

        # 3. What is copied on its way to the registers or from them.
        is_reused = self.is_outer_product and self.reuses_right and bool(product.depth)
        self.copies_panels = is_reused and not self._fits_level_1(product.right)
        """Whether the kernel copies the right operand's vectors, in the order it reads them."""
        self.panel_bytes = min(settings.largest_panel, product.nbytes // 8)
        self.converted = self._choose_converted()
        self.rounds_result = product.out.dtype != dtype and not self.converted[2]
        """Whether the kernel rounds what it stores, so that a sum cannot be cut."""
        self.packed = self._choose_packed()
        self._copied = self.packed[0], self.packed[1] or self.copies_panels

        # 4. The order of the loops, and the length of the innermost.
        self.rows_follow_left = self._rows_follow_left()
        self.loops = self._order_loops()
        self.streams = self._order_streams() if self.is_untiled else None
        self.depth_chunk = self._choose_depth_chunk()

    def _gains_nothing_from_a_tile(self) -> bool:
        """Whether a tile would reuse too little to pay for leaving the order of memory."""
        product, labels = self.product, self.vector_labels
        is_long = product.count(labels) * lane_bytes(self.dtype) >= 2 * self.settings.untiled_bytes
        if product.depth and is_long and product.larger.order[-1] == labels[-1]:
            if self._multiplies_long_rows_by_a_vector():
                return False
            return not product.rows or not (product.columns or self.is_outer_product)
        return not self.is_outer_product and not (product.depth and product.rows + product.columns)

    def _multiplies_long_rows_by_a_vector(self) -> bool:
        """Then a tile reads several rows as streams, and loads the vector once for all of them."""
        product = self.product
        row_bytes = product.count(self.vector_labels) * product.larger.dtype.itemsize
        return (
            self.vector_labels == product.left.ordered(product.depth)
            and product.count(product.rows + product.columns) >= STREAMS
            and row_bytes >= STREAMS * self.settings.long_run
        )

    def _choose_prefetched(self) -> int | None:
        """The operand whose next block is fetched during this one's arithmetic."""
        left, right, _ = self.product.tensors
        is_cached = max(left.nbytes, right.nbytes) <= 8 * self.settings.machine.cache_bytes(2)
        if self.is_untiled or self.is_compute_bound or is_cached:
            return None
        return 1 if right.nbytes > left.nbytes else 0

    def _choose_lanes(self) -> int:
        size = self.settings.registers.bytes
        if self.is_untiled:
            size = max(size, self.settings.untiled_bytes)
        most = min(self.product.count(self.vector_labels), size // lane_bytes(self.dtype))
        return floor_power_of_two(most)

    def _choose_tile(self, counts: ByClass[int]) -> RegisterTile:
        """The fastest tile whose sums, operands and addresses all stay in registers."""
        if self.is_untiled:
            return RegisterTile(1, 1, self.lanes)
        spare = 1 if self.dtype.kind in "fc" and self.is_outer_product else 2
        addresses = _ADDRESS_REGISTERS - (0 if self.prefetched is None else 2)
        tiles = [
            RegisterTile(rows, columns, self.lanes)
            for columns in range(1, min(counts.columns, 8) + 1)
            for rows in range(1, min(counts.rows, addresses - columns, 8) + 1)
            if (self._parts * rows + 1) * columns + spare <= self.settings.registers.number
        ]
        return min(tiles, key=lambda tile: self.kernel_cycles(tile, counts))

    def _choose_converted(self) -> tuple[bool, ...]:
        """Which arrays change their dtype in a buffer, and not as the kernel loads or stores."""
        product, settings = self.product, self.settings
        # A kernel can round the result only if it adds up each sum at once. A small result costs
        # little in a buffer, and then the operands' buffers need not hold whole sums.
        chunks = 1 if 16 * product.out.nbytes < product.nbytes else 3
        terms_at_once = STREAMS if self.is_untiled else chunks * settings.max_depth
        buffer_pays = (self.reuses_left, False, product.count(product.depth) > terms_at_once)
        left, right, out = (
            x.dtype != self.dtype and (pays or not converts(x.dtype, self.dtype, settings.machine))
            for x, pays in zip(product.tensors, buffer_pays, strict=True)
        )
        if product.paired:
            return product.left.dtype != PAIR, product.right.dtype != PAIR, out
        return left, right, out

    def _choose_packed(self) -> tuple[bool, bool, bool]:
        """Which of the left operand, the right one and the result go through a buffer."""
        labels = self.vector_labels
        left, right, out = (
            is_converted or (labels[0] in tensor.labels and not tensor.is_contiguous(labels))
            for tensor, is_converted in zip(self.product.tensors, self.converted, strict=True)
        )
        if self.is_outer_product and not self.is_untiled and not self._reads_left_in_place(out):
            left = True
        return left, right, out

    def _reads_left_in_place(self, packs_result: bool) -> bool:
        """Whether tiles can broadcast the left operand from where it lies, at full speed."""
        product, left, settings = self.product, self.product.left, self.settings
        run = left.contiguous_end(left.ordered(product.depth))
        run_bytes = product.count(run) * left.dtype.itemsize
        # A kernel that copies panels also prefetches the next rows, a line for each term.
        is_deep = product.count(product.depth) >= settings.prefetched_depth
        if self._fits_level_1(left) or (self.copies_panels and is_deep and run_bytes >= LINE):
            return True
        if self.reuses_left:
            return False
        if run_bytes >= settings.long_run or left.is_contiguous(product.rows[-1:] + run):
            return True
        return (packs_result or self._left_dominates) and left.order[-1:] != product.batch[-1:]

    def _rows_follow_left(self) -> bool:
        """Whether rows follow the left operand's order in memory, and not the result's."""
        packs_left, _, packs_result = self.packed
        left_matters = self._left_dominates or (self.copies_panels and self.is_compute_bound)
        return self.is_outer_product and not packs_left and (packs_result or left_matters)

    def _order_loops(self) -> ByClass[Labels]:
        """Outermost first. A sum follows an operand that is read in place: a copy suits any."""
        left, right, _ = self.product.tensors
        batch, rows, columns, depth = self.product.classes
        if self.rows_follow_left:
            rows = left.ordered(rows)
        if left.labels and not self.is_untiled and any(self._copied):
            depth = (left if self._copied[1] else right).ordered(depth)
        return ByClass(batch, rows, columns, depth)

    def _order_streams(self) -> StreamOrder:
        """With no tile, loops follow the larger operand through memory, as far as they can."""
        product = self.product
        larger, kept = product.larger, product.out.labels
        if not product.depth or self.packed[0 if larger is product.left else 1]:
            return StreamOrder(product.out.order, (), None)
        order = larger.ordered(kept) + tuple([x for x in kept if x not in larger.labels])
        last = _trailing(larger.order, product.depth)
        if len(last) == len(product.depth):
            return StreamOrder(order, (), None)
        inner = _trailing([x for x in larger.order if x not in last], kept)
        steps = ceil_div(product.count(last), self.lanes if self.vector_labels[0] in last else 1)
        run_bytes = product.count(inner + last) * larger.dtype.itemsize
        terms = steps * ceil_div(self.settings.long_run, run_bytes)
        return StreamOrder(tuple([x for x in order if x not in inner]), inner, terms)

    def _choose_depth_chunk(self) -> int:
        """The most terms that a tile sums at once."""
        product, depth, settings = self.product, self.loops.depth, self.settings
        if not depth or self.rounds_result:
            return product.count(depth)
        if self.streams:
            terms = STREAMS * (self.streams.terms_per_stream or 4 * settings.max_depth)
            return min(terms, settings.float_depth) if self.dtype.kind in "fc" else terms
        if self.vector_labels[0] in depth:
            return settings.max_depth
        limits = [settings.max_depth]
        if self.copies_panels:
            # Each tile across a panel prefetches one of the next rows, so the panel must hold
            # more tiles than a tile has rows.
            vectors = (self.tile.rows + 1) * self.tile.columns
            terms = settings.largest_panel // (vectors * self.lanes * lane_bytes(self.dtype))
            limits = [max(1, min(settings.panel_depth, terms))]
        if self.dtype.kind == "b":
            limits.append(settings.boolean_depth)
        for n, tensor in enumerate(product.tensors[:2]):
            is_strided = abs(tensor.stride_of.get(depth[-1], 0)) > settings.long_run
            if is_strided and not self._copied[n] and not self._fits_level_1(tensor):
                limits.append(_MAX_STRIDED_DEPTHS[n])
        return min(limits)

    def _fits_level_1(self, tensor: Tensor) -> bool:
        """Whether each of the tensor's matrices lies within the level 1 cache."""
        labels = [x for x in tensor.labels if x not in self.product.batch]
        span = sum([abs(tensor.stride_of[x]) * (tensor.extents[x] - 1) for x in labels])
        return span <= self.settings.machine.cache_bytes(1)

    @property
    def _left_dominates(self) -> bool:
        return self.product.left.nbytes > 2 * self.product.out.nbytes

    @property
    def _parts(self) -> int:
        """The registers for each sum: a complex one keeps two parts apart until it is stored."""
        return 2 if self.dtype.kind == "c" else 1

    def counts(self, sizes: Mapping[str, int]) -> ByClass[int]:
        """The points in each class of a block's labels, where a vector is one point."""
        length = math.prod([sizes[x] for x in self.vector_labels])
        counts = []
        for labels in self.product.classes:
            count = math.prod([sizes[x] for x in labels])
            if self.vector_labels[0] in labels:
                count = count // length * ceil_div(length, self.lanes)
            counts.append(count)
        return ByClass(*counts)

    def kernel_cycles(self, tile: RegisterTile, counts: ByClass[int], chunks: int = 1) -> float:
        """An estimate, for a core that starts two multiplications and two loads in a cycle."""
        width = ceil_div(tile.lanes * lane_bytes(self.dtype), self.settings.registers.bytes)
        sums = tile.rows * tile.columns * width
        loads = (self._parts * tile.rows + tile.columns) * width + 2
        is_dot = self.vector_labels[0] not in self.product.out.labels
        step = max(self._parts * sums / 2, loads / 2, _CYCLES_OF_LATENCY)
        if not self.is_outer_product:
            step += loads / 2
        elif self.is_compute_bound:  # Vectors come from the level 2 cache, so loads are slower.
            step = max(step, 2 * tile.columns) + loads / 8
        else:
            step += tile.columns / 16  # Vectors come from farther off than broadcast elements do.
            if self.product.count(self.vector_labels) % (tile.columns * tile.lanes):
                step += 0.25  # A tile that straddles two runs writes twice as many streams.
        tiles = ceil_div(counts.rows, tile.rows) * ceil_div(counts.columns, tile.columns)
        # A dot adds up the lanes of each sum, and may round that one number.
        each = (4 if self.product.out.dtype == self.dtype else 8) if is_dot else 1
        storing = sums * each + loads + 2 * tile.rows
        return counts.batch * tiles * (counts.depth * step + (2 * chunks - 1) * storing)


def _trailing(labels: Sequence[str], among: Labels) -> Labels:
    """The longest suffix of `labels` that has only labels `among` these."""
    return tuple(itertools.takewhile(among.__contains__, reversed(labels)))[::-1]


def strategies(product: GemmProblem, dtype: DType, settings: GemmSettings) -> list[GemmStrategy]:
    """Either operand as the right one, with vectors along any labels that suit some array."""
    return [
        GemmStrategy(form, labels, dtype, settings)
        for form in _equivalent_forms(product, settings.registers)
        for labels in dict.fromkeys(_vector_labels(form))
    ]


def _equivalent_forms(product: GemmProblem, registers: VectorRegisters) -> Iterator[GemmProblem]:
    for form in (product, product.swapped()):
        yield form
        # In "hwc,c->hwc" with 3 channels, c is too short for a vector. With the factor
        # broadcast to "wc", vectors can lie along both labels.
        left, right, out = form.tensors
        channels = _trailing(right.order, form.batch)
        rest = right.order[: -len(channels)] if channels else ()
        is_short = form.count(channels) * right.dtype.itemsize < registers.bytes
        if rest and is_short and not form.depth:
            shape = (right.extents[rest[-1]], *left.shape)
            repeated = Tensor((rest[-1], *left.labels), shape, (0, *left.strides), left.dtype)
            yield GemmProblem(repeated, right, out)


def _vector_labels(product: GemmProblem) -> Iterator[Labels]:
    for labels in (product.columns, product.batch, product.depth):
        if not labels or labels[0] not in product.right.labels:
            continue
        holders = [tensor for tensor in reversed(product.tensors) if labels[0] in tensor.labels]
        for tensor in holders:
            whole = tensor.ordered(labels)
            for other in holders:
                yield other.contiguous_end(tensor.contiguous_end(whole)) or whole
            yield whole

"""Chooses a strategy, the extents of its blocks and its threads, by estimates of their costs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from symtile.gemm.arithmetic import PAIR, lane_bytes
from symtile.gemm.kernel import ENTRY_BYTES
from symtile.gemm.strategy import GemmStrategy
from symtile.gemm.tensors import GemmProblem, Labels, Tensor
from symtile.integers import ceil_div, round_up
from symtile.runtime import Cast

# Sizes of one array's block, as multiples of the level 2 cache.
_PREFETCHED_CACHES = 2
_BUFFER_CACHES = 4
_CACHED_BUFFER_CACHES = 8
"""A buffer of up to this size is still in a cache when it is read."""
_BLOCK_CACHES = 16
"""The limit for a block that is neither prefetched nor packed."""
_COMPUTE_BOUND_CACHES = 32
"""Where arithmetic is the limit, a few large blocks pay."""

_MAX_TABLE = 1 << 14
_SCRATCH_SHARE = 0.8
"""How much of the arrays' size buffers and tables may take. The rest is for the runtime."""
_PARTS_SHARE = 0.01
"""How much of the arrays' size the parts of sums may take, for more tasks than threads."""
_MAX_TASKS_PER_THREAD = 4
_MAX_IMBALANCE = 1.1
_STRATEGIES_TRIED = 3

# Rough costs. Only their ratios matter.
_CYCLES_PER_BLOCK = 60_000
_CYCLES_PER_BYTE_STREAMED = 0.15
_CYCLES_PER_BYTE_PACKED = 0.1
_CYCLES_PER_BYTE_TRANSPOSED = 0.3
_CYCLES_PER_BROADCAST_CONVERTED = 1


@dataclass(frozen=True)
class GemmBlocking:
    """Blocks of `sizes`, in at least `tasks` independent groups where the product allows."""

    strategy: GemmStrategy
    sizes: dict[str, int]
    threads: int
    tasks: int

    def blocks(self, labels: Labels) -> int:
        extents = self.strategy.product.extents
        return math.prod([ceil_div(extents[x], self.sizes[x]) for x in labels])

    @cached_property
    def parts(self) -> int:
        """Into how many parts each sum is cut, each with a result of its own."""
        product = self.strategy.product
        results = self.blocks(product.out.labels)
        # One thread adds up the parts. If they are large, there are just enough to share evenly.
        affordable = int(_PARTS_SHARE * product.nbytes) // product.out.nbytes
        even = self.threads // math.gcd(self.threads, results)
        wanted = min(ceil_div(self.tasks, results), max(affordable, even))
        if self.strategy.dtype.kind in "fc":
            terms = self.strategy.settings.float_terms_per_part
            wanted = max(wanted, product.count(product.depth) // terms)
        return min(self.blocks(product.depth), wanted)

    @property
    def imbalance(self) -> float:
        """The blocks of the thread that has most, over the mean."""
        product = self.strategy.product
        results, terms = self.blocks(product.out.labels), self.blocks(product.depth)
        most = ceil_div(results * self.parts, self.threads) * ceil_div(terms, self.parts)
        return most * self.threads / (results * terms)

    @cached_property
    def cycles(self) -> float:
        return _cycles(self.strategy, self.sizes)

    @property
    def scratch_bytes(self) -> int:
        """What all threads hold beside the arrays."""
        total = self.threads * _thread_bytes(self.strategy, self.sizes)
        total += _table_bytes(self.strategy, self.sizes)
        if self.parts > 1:
            results = self.threads + self.parts * self.blocks(self.strategy.product.out.labels)
            total += results * _buffer_bytes(self.strategy, self.sizes, 2)
        return total


def choose_blocking(
    product: GemmProblem, candidates: Sequence[GemmStrategy], threads: int
) -> GemmBlocking:
    """The cheapest blocking among the few strategies that are cheapest in one block."""
    settings = candidates[0].settings
    wholes = (GemmBlocking(strategy, product.extents, 1, 1) for strategy in candidates)
    ranked = sorted(wholes, key=lambda whole: whole.cycles)
    worthwhile = int(ranked[0].cycles / settings.cycles_per_thread)
    tasks = threads = max(1, min(threads, worthwhile))
    buffers = [_BUFFER_CACHES]
    if ranked[0].strategy.is_compute_bound:
        buffers = [_CACHED_BUFFER_CACHES]
        if product.nbytes > _CACHED_BUFFER_CACHES * settings.machine.cache_bytes(2):
            buffers.append(_COMPUTE_BOUND_CACHES)
    elif threads > 1:
        tasks *= min(_MAX_TASKS_PER_THREAD, 1 + worthwhile // (4 * threads))
    options = (
        _cut_to_limits(replace(whole, threads=threads, tasks=tasks), buffer_caches)
        for whole in ranked[:_STRATEGIES_TRIED]
        for buffer_caches in buffers
    )
    return min(options, key=lambda blocking: blocking.cycles)


def _cut_to_limits(blocking: GemmBlocking, buffer_caches: int) -> GemmBlocking:
    """While a block breaks a limit, the label that costs least to halve is halved."""
    while options := _halvings(blocking, buffer_caches):
        blocking = _cheapest(blocking, options)
    return blocking


def _cheapest(blocking: GemmBlocking, options: list[GemmBlocking]) -> GemmBlocking:
    """The cut that adds the fewest cycles for how much it shrinks a block."""
    volume = math.prod(blocking.sizes.values())

    def cost(cut: GemmBlocking) -> float:
        return (cut.cycles - blocking.cycles) / math.log(volume / math.prod(cut.sizes.values()))

    return min(options, key=cost)


def _halvings(blocking: GemmBlocking, buffer_caches: int) -> list[GemmBlocking]:
    """The ways to halve one label, for the first broken limit that halving can help with."""
    sizes = blocking.sizes
    for labels in _broken_limits(blocking, buffer_caches):
        halves = {label: _halved(blocking.strategy, label, sizes[label]) for label in labels}
        if cuts := [{label: n} for label, n in halves.items() if n < sizes[label]]:
            return [replace(blocking, sizes=sizes | cut) for cut in cuts]
    return []


def _broken_limits(blocking: GemmBlocking, buffer_caches: int) -> Iterator[Labels]:
    """For each limit that a block breaks, the labels to blame."""
    strategy, sizes, tasks = blocking.strategy, blocking.sizes, blocking.tasks
    product, counts = strategy.product, strategy.counts(sizes)
    cache = strategy.settings.machine.cache_bytes(2)
    in_place = _COMPUTE_BOUND_CACHES if strategy.is_compute_bound else _BLOCK_CACHES
    for n, tensor in enumerate(product.tensors):
        if strategy.packed[n]:
            size, caches = _buffer_bytes(strategy, sizes, n), buffer_caches
        else:
            size = tensor.block_bytes(sizes)
            caches = _PREFETCHED_CACHES if n == strategy.prefetched else in_place
        if size > caches * cache:
            yield tensor.labels
    if strategy.is_untiled and counts.batch * counts.rows * counts.columns > _MAX_TABLE:
        yield product.out.labels
    for labels, count in zip(product.classes, counts, strict=True):
        if count > _MAX_TABLE:
            yield labels
    # To share a sum, each task needs a result of its own.
    room = max(strategy.settings.least_scratch, _SCRATCH_SHARE * product.nbytes)
    results = (tasks + blocking.threads) * _buffer_bytes(strategy, product.extents, 2)
    shared = tuple(sizes) if results <= min(room / 2, _BLOCK_CACHES * cache) else product.out.labels
    if blocking.blocks(shared) < tasks:
        yield shared
    if blocking.scratch_bytes > room:
        yield _scratch_labels(blocking)
    if strategy.is_compute_bound and blocking.imbalance > _MAX_IMBALANCE:
        yield shared


def _scratch_labels(blocking: GemmBlocking) -> Labels:
    """The labels that save nearly the most scratch memory if they are halved."""
    strategy, sizes, before = blocking.strategy, blocking.sizes, blocking.scratch_bytes
    cuts = {x: replace(blocking, sizes=sizes | {x: _halved(strategy, x, sizes[x])}) for x in sizes}
    savings = {label: before - cut.scratch_bytes for label, cut in cuts.items()}
    least = max(1, max(savings.values()) // 2)
    return tuple([label for label, saving in savings.items() if saving >= least])


def _halved(strategy: GemmStrategy, label: str, size: int) -> int:
    """About half of `size`, so that blocks are nearly equal and hold whole tiles."""
    product, tile, unit = strategy.product, strategy.tile, 1
    extent = product.extents[label]
    if label in product.depth and strategy.rounds_result:
        return size  # The result is rounded when it is stored, which must happen once.
    if label == strategy.vector_labels[-1]:
        unit = tile.lanes * (tile.columns if strategy.is_outer_product else 1)
        if strategy.is_compute_bound and size < 8 * unit:
            unit = tile.lanes  # Few blocks share the work, so they must be nearly equal.
    elif label in strategy.loops.rows[-1:] and size >= 4 * tile.rows:
        # With many other rows, one partial tile costs less than unequal blocks.
        unit = tile.rows if product.count(product.rows) < 8 * extent else 1
    blocks = 2 * ceil_div(extent, size)
    # A nearby number of blocks is better if it divides the extent evenly.
    nearby = range(blocks - min(blocks // 4, 8), blocks + min(blocks // 2, 8) + 1)
    even = [count for count in nearby if extent % (count * unit) == 0]
    count = min(even, key=lambda count: abs(count - blocks), default=blocks)
    return round_up(ceil_div(extent, count), unit)


def _cycles(strategy: GemmStrategy, sizes: Mapping[str, int]) -> float:
    """An estimate for the whole product on one core."""
    product, settings, counts = strategy.product, strategy.settings, strategy.counts(sizes)
    chunks = ceil_div(counts.depth, strategy.depth_chunk)
    total = _CYCLES_PER_BLOCK + strategy.kernel_cycles(strategy.tile, counts, chunks)
    converts_left = product.left.dtype not in (strategy.dtype, PAIR) and not strategy.converted[0]
    if strategy.is_outer_product and converts_left:
        strips = ceil_div(counts.columns, strategy.tile.columns)
        broadcasts = counts.batch * counts.rows * counts.depth * strips
        total += _CYCLES_PER_BROADCAST_CONVERTED * broadcasts
    # How many blocks add to each block of the result.
    passes = math.prod([product.extents[x] / sizes[x] for x in product.depth])
    for tensor, is_packed in zip(product.tensors, strategy.packed, strict=True):
        size = tensor.block_bytes(sizes)
        per_byte = _CYCLES_PER_BYTE_STREAMED * (1 + settings.long_run / _run_bytes(tensor, sizes))
        if is_packed:
            is_transposed = _is_transposed(strategy, tensor)
            per_byte += _CYCLES_PER_BYTE_TRANSPOSED if is_transposed else _CYCLES_PER_BYTE_PACKED
            if size > _CACHED_BUFFER_CACHES * settings.machine.cache_bytes(2):
                per_byte += _CYCLES_PER_BYTE_STREAMED
        elif tensor is product.right and strategy.copies_panels:
            per_byte += _CYCLES_PER_BYTE_PACKED
        if tensor is product.out and passes > 1:
            per_byte = per_byte / passes + (_CYCLES_PER_BYTE_PACKED if is_packed else per_byte)
        total += per_byte * size
    return total * math.prod([product.extents[x] / sizes[x] for x in sizes])


def _buffer_bytes(strategy: GemmStrategy, sizes: Mapping[str, int], position: int) -> int:
    """The bytes of a buffer for the array at `position`, in both dtypes if numpy converts."""
    tensor = strategy.product.tensors[position]
    size = tensor.block_bytes(sizes)
    if strategy.converted[position] and strategy.product.paired and position < 2:
        return 2 * size
    if strategy.converted[position]:
        converted = size // tensor.dtype.itemsize * strategy.dtype.itemsize
        return converted if Cast.between_floats(tensor.dtype, strategy.dtype) else converted + size
    return size


def _thread_bytes(strategy: GemmStrategy, sizes: Mapping[str, int]) -> int:
    """What one thread's buffers and panel take."""
    total = sum([_buffer_bytes(strategy, sizes, n) for n in range(3) if strategy.packed[n]])
    for tensor in itertools.compress(strategy.product.tensors, strategy.packed):
        if tensor.dtype.itemsize < 4 and _is_transposed(strategy, tensor):
            # The runtime transposes narrow elements through a buffer of its own.
            total += min(tensor.block_bytes(sizes), strategy.settings.machine.cache_bytes(2))
    if strategy.copies_panels:
        counts = strategy.counts(sizes)
        vectors = counts.columns * min(counts.depth, strategy.depth_chunk)
        total += min(strategy.panel_bytes, vectors * strategy.lanes * lane_bytes(strategy.dtype))
    return total


def _table_bytes(strategy: GemmStrategy, sizes: Mapping[str, int]) -> int:
    """Each shape of block has its own tables, and building them takes room for two more."""
    uneven = [x for x, extent in strategy.product.extents.items() if extent % sizes[x]]
    shapes = 1 << len(uneven)
    return ENTRY_BYTES * sum(strategy.counts(sizes)) * (shapes + 2)


def _is_transposed(strategy: GemmStrategy, tensor: Tensor) -> bool:
    """Whether a buffer for `tensor` would have another innermost label."""
    has_vectors = strategy.vector_labels[0] in tensor.labels
    inner = strategy.vector_labels if has_vectors else strategy.loops.depth
    return tensor.order[-1:] != inner[-1:]


def _run_bytes(tensor: Tensor, sizes: Mapping[str, int]) -> int:
    """How many bytes of a block of `tensor` are adjacent in memory, or nearly so."""
    run = tensor.dtype.itemsize
    for label in reversed(tensor.order):
        stride = abs(tensor.stride_of[label])
        if not 0 < stride <= 2 * run + 16:
            break
        run = stride * sizes[label]
        if sizes[label] < tensor.extents[label]:
            break
    return run

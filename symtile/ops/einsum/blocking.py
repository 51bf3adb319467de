"""Chooses the scheme of a large product, the extents of its blocks, and its threads."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from symtile.jit import cache_bytes
from symtile.ops.einsum import costs
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.scheme import Scheme, schemes
from symtile.ops.einsum.tensors import DType, Product

LEAST_SCRATCH = 1 << 16
"""The bytes that a product may take beside its arrays, however small those are."""

_MAX_TABLE = 1 << 14
_FLOAT_TERMS_A_PART = 1 << 20
"""A longer sum of floats is cut, so that its error does not keep growing with its length."""
_PREFETCHED_CACHES = 2
_BUFFER_CACHES = 4
_BLOCK_CACHES = 16
"""The size of a block that is prefetched, packed or neither, in level 2 caches."""
_GEMM_CACHES = 32
"""The same for any block of a product that is bound by arithmetic, where few large ones pay."""
_SCRATCH_SHARE = 0.8
"""How much of the arrays' size buffers and tables may take. The rest is for the runtime."""
_CYCLES_A_THREAD = 500_000
_MAX_TASKS_A_THREAD = 4
_MAX_IMBALANCE = 1.1
_SCHEMES_SIZED = 3


@dataclass(frozen=True)
class Blocking:
    """Blocks of `sizes`, in at least `tasks` independent groups where the product allows."""

    scheme: Scheme
    sizes: dict[str, int]
    threads: int
    tasks: int

    def blocks(self, labels: Labels) -> int:
        extents = self.scheme.product.extents
        return math.prod([-(-extents[x] // self.sizes[x]) for x in labels])

    @cached_property
    def parts(self) -> int:
        """Into how many parts each sum is cut, each with a result of its own."""
        product = self.scheme.product
        wanted = -(-self.tasks // self.blocks(product.out.labels))
        if self.scheme.dtype.kind in "fc":
            wanted = max(wanted, product.count(product.depth) // _FLOAT_TERMS_A_PART)
        return min(self.blocks(product.depth), wanted)

    @property
    def imbalance(self) -> float:
        """The blocks of the thread that has most, over the mean."""
        product = self.scheme.product
        results, terms = self.blocks(product.out.labels), self.blocks(product.depth)
        most = -(-results * self.parts // self.threads) * -(-terms // self.parts)
        return most * self.threads / (results * terms)

    @cached_property
    def cycles(self) -> float:
        return costs.cycles(self.scheme, self.sizes)

    @property
    def scratch_bytes(self) -> int:
        """What all threads hold beside the arrays."""
        total = self.threads * costs.scratch_bytes(self.scheme, self.sizes)
        total += costs.table_bytes(self.scheme, self.sizes)
        if self.parts > 1:
            results = self.threads + self.parts * self.blocks(self.scheme.product.out.labels)
            total += results * costs.buffer_bytes(self.scheme, self.sizes, 2)
        return total


def choose_blocking(product: Product, dtype: DType, threads: int) -> Blocking:
    """The cheapest blocking among the few schemes that are cheapest in one block."""
    wholes = (Blocking(scheme, product.extents, 1, 1) for scheme in schemes(product, dtype))
    ranked = sorted(wholes, key=lambda whole: whole.cycles)
    worthwhile = int(ranked[0].cycles / _CYCLES_A_THREAD)
    tasks = threads = max(1, min(threads, worthwhile))
    buffers = [_BUFFER_CACHES]
    if ranked[0].scheme.is_gemm_bound:
        could_spill = product.nbytes > costs.CACHED_BUFFER * cache_bytes(2)
        buffers = [costs.CACHED_BUFFER, *[_GEMM_CACHES] * could_spill]
    elif threads > 1:
        tasks *= min(_MAX_TASKS_A_THREAD, 1 + worthwhile // (4 * threads))
    options = (
        _cut(replace(whole, threads=threads, tasks=tasks), buffer_caches)
        for whole in ranked[:_SCHEMES_SIZED]
        for buffer_caches in buffers
    )
    return min(options, key=lambda blocking: blocking.cycles)


def _cut(blocking: Blocking, buffer_caches: int) -> Blocking:
    """While a block breaks a limit, the label that costs least to halve is halved."""
    while options := next(filter(None, _remedies(blocking, buffer_caches)), None):
        blocking = _cheapest(blocking, options)
    return blocking


def _cheapest(blocking: Blocking, options: list[Blocking]) -> Blocking:
    volume = math.prod(blocking.sizes.values())

    def cost(cut: Blocking) -> float:
        return (cut.cycles - blocking.cycles) / math.log(volume / math.prod(cut.sizes.values()))

    return min(options, key=cost)


def _remedies(blocking: Blocking, buffer_caches: int) -> Iterator[list[Blocking]]:
    sizes = blocking.sizes
    for labels in _excesses(blocking, buffer_caches):
        halves = {label: _halved(blocking.scheme, label, sizes[label]) for label in labels}
        yield [replace(blocking, sizes=sizes | {x: n}) for x, n in halves.items() if n < sizes[x]]


def _excesses(blocking: Blocking, buffer_caches: int) -> Iterator[Labels]:
    """For each limit that a block breaks, the labels to blame."""
    scheme, sizes, tasks = blocking.scheme, blocking.sizes, blocking.tasks
    product, counts, cache = scheme.product, scheme.counts(sizes), cache_bytes(2)
    in_place = _GEMM_CACHES if scheme.is_gemm_bound else _BLOCK_CACHES
    for n, tensor in enumerate(product.tensors):
        if scheme.packed[n]:
            size, caches = costs.buffer_bytes(scheme, sizes, n), buffer_caches
        else:
            size = tensor.block_bytes(sizes)
            caches = _PREFETCHED_CACHES if n == scheme.prefetched else in_place
        if size > caches * cache:
            yield tensor.labels
    if scheme.is_untiled and counts.batch * counts.rows * counts.columns > _MAX_TABLE:
        yield product.out.labels
    for labels, count in zip(product.classes, counts, strict=True):
        if count > _MAX_TABLE:
            yield labels
    # To share a sum, each task needs a result of its own.
    room = max(LEAST_SCRATCH, _SCRATCH_SHARE * product.nbytes)
    results = (tasks + blocking.threads) * costs.buffer_bytes(scheme, product.extents, 2)
    shared = tuple(sizes) if results <= min(room / 2, _BLOCK_CACHES * cache) else product.out.labels
    if blocking.blocks(shared) < tasks:
        yield shared
    if blocking.scratch_bytes > room:
        yield _scratch_labels(blocking)
    if scheme.is_gemm_bound and blocking.imbalance > _MAX_IMBALANCE:
        yield shared


def _scratch_labels(blocking: Blocking) -> Labels:
    """The labels that save nearly the most scratch memory if they are halved."""
    scheme, sizes, before = blocking.scheme, blocking.sizes, blocking.scratch_bytes
    cuts = {x: replace(blocking, sizes=sizes | {x: _halved(scheme, x, sizes[x])}) for x in sizes}
    savings = {label: before - cut.scratch_bytes for label, cut in cuts.items()}
    least = max(1, max(savings.values()) // 2)
    return tuple([label for label, saving in savings.items() if saving >= least])


def _halved(scheme: Scheme, label: str, size: int) -> int:
    """About half of `size`, so that blocks are nearly equal and hold whole tiles."""
    product, tile, unit = scheme.product, scheme.tile, 1
    extent = product.extents[label]
    if label in product.depth and scheme.rounds:
        return size  # The result is rounded when it is stored, which must happen once.
    if label == scheme.run[-1]:
        unit = tile.lanes * (tile.columns if scheme.is_outer_product else 1)
        if scheme.is_gemm_bound and size < 8 * unit:
            unit = tile.lanes  # Few blocks share the work, so they must be nearly equal.
    elif label in scheme.classes[1][-1:] and size >= 4 * tile.rows:
        # With many other rows, one partial tile costs less than unequal blocks.
        unit = tile.rows if product.count(product.rows) < 8 * extent else 1
    blocks = 2 * -(-extent // size)
    nearby = range(blocks - min(blocks // 4, 8), blocks + min(blocks // 2, 8) + 1)
    even = [count for count in nearby if extent % (count * unit) == 0]
    count = min(even, key=lambda count: abs(count - blocks), default=blocks)
    return -(-extent // (count * unit)) * unit

"""Runs a large contraction block by block: pack what needs it, multiply, and scatter."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.gemm.block import GemmBlock
from symtile.gemm.blocking import choose_blocking
from symtile.gemm.driver import BlockCall, native_driver
from symtile.gemm.strategy import GemmSettings, strategies
from symtile.gemm.tensors import DType, GemmProblem, Labels
from symtile.integers import ceil_div, round_up
from symtile.jit import LINE, NativeJob, address, aligned_bytes, parallel

_BLOCKS_PER_TASK = 32
_BRIEF_CYCLES = 400_000
"""Less work is over before a sleeping thread wakes."""


class _BlockPlace(NamedTuple):
    """A place in a grid: its byte offset into each array, and the labels on which it is partial."""

    left: int
    right: int
    out: int
    partial: Labels


class _BlockGrid:
    """The blocks along some labels, numbered in row-major order."""

    def __init__(self, product: GemmProblem, labels: Labels, sizes: dict[str, int]) -> None:
        self.extents, self.sizes = product.extents, sizes
        self.odd = product.paired if product.ends_in_half else None
        cut = [x for x in reversed(labels) if sizes[x] < self.extents[x] or x == self.odd]
        self.strides = {x: product.strides(x) for x in cut}
        self.count = math.prod([ceil_div(self.extents[x], sizes[x]) for x in labels])

    def place(self, number: int) -> _BlockPlace:
        left = right = out = 0
        partial: Labels = ()
        for label, (a, b, c) in self.strides.items():
            extent, size = self.extents[label], self.sizes[label]
            number, index = divmod(number, ceil_div(extent, size))
            start = index * size
            left, right, out = left + a * start, right + b * start, out + c * start
            if start + size > extent - (label == self.odd):
                partial += (label,)
        return _BlockPlace(left, right, out, partial)


class _Tasks(NamedTuple):
    """What every run does. The first works it out, and compiles the kernels."""

    calls: list[list[BlockCall]]
    """The calls of each task, which one thread makes in order."""
    layout: list[int]
    """Where a thread's three buffers and its panel start, and where they end."""
    driver: NativeJob | None
    """What makes all the calls, unless Python's threads do."""


class BlockedGemm:
    """A contraction in `dtype` by the cheapest strategy, on at most `threads` threads.

    Threads take blocks of the result. If those are too few, they take parts of their sums.
    """

    def __init__(
        self, product: GemmProblem, dtype: DType, settings: GemmSettings, threads: int
    ) -> None:
        self._allocate = product.out.allocator()
        candidates = strategies(product, dtype, settings)
        self._blocking = blocking = choose_blocking(product, candidates, threads)
        self._strategy = strategy = blocking.strategy
        self.threads, self.is_brief = blocking.threads, blocking.cycles < _BRIEF_CYCLES
        self._swaps = strategy.product.right is not product.right
        self._results = _BlockGrid(strategy.product, product.out.order, blocking.sizes)
        self._terms = _BlockGrid(strategy.product, strategy.loops.depth, blocking.sizes)
        self._parts = blocking.parts
        self._packed = (*strategy.packed[:2], strategy.packed[2] or self._parts > 1)
        self._blocks: dict[Labels, GemmBlock] = {}
        self._tasks: _Tasks | None = None
        self.method = self._describe()

    def _describe(self) -> str:
        sizes = " ".join(f"{label}={size}" for label, size in self._blocking.sizes.items())
        first, second = ("right", "left") if self._swaps else ("left", "right")
        copies = itertools.compress((f"packs {first}", f"packs {second}", "scatters"), self._packed)
        tile = "x".join(map(str, self._strategy.tile))
        kernel = f"{tile} kernel along {','.join(self._strategy.vector_labels)}"
        return "; ".join([f"blocks of {sizes}", kernel, *copies, f"threads: {self.threads}"])

    def _block(self, partial: Labels) -> GemmBlock:
        """The code for a block that takes the remainder of each label in `partial`."""
        if partial not in self._blocks:
            sizes, product = self._blocking.sizes, self._strategy.product
            ends = {x: product.extents[x] % sizes[x] or sizes[x] for x in partial}
            ends_in_half = product.ends_in_half and product.paired in partial
            block = GemmBlock(self._strategy, sizes | ends, self._packed, ends_in_half=ends_in_half)
            self._blocks.setdefault(partial, block)
        return self._blocks[partial]

    def _prepare(self) -> _Tasks:
        jobs, threads = self._results.count * self._parts, self.threads
        # Short tasks even out the threads, and let Ctrl-C stop them soon.
        turns = jobs * self._terms.count // (_BLOCKS_PER_TASK * threads)
        count = min(jobs, max(self._blocking.tasks, turns * threads))
        tasks, prefetched = [], self._strategy.prefetched or 0
        for number in range(count):
            # Threads that run at once write far apart, so they do not wait for one page fault.
            turn, thread = divmod(number, threads)
            place = thread * (count // threads) + min(thread, count % threads) + turn
            calls = [*self._calls(range(jobs * place // count, jobs * (place + 1) // count))]
            pairs = itertools.pairwise([*calls, calls[-1]])
            tasks.append([a._replace(upcoming=b.starts[prefetched]) for a, b in pairs])
        blocks = list(self._blocks.values())
        needs = [[*(access.nbytes for access in x.accesses), x.panel_bytes] for x in blocks]
        sizes = [round_up(max(buffer), LINE) for buffer in zip(*needs, strict=True)]
        layout, cycles, driver = [0, *itertools.accumulate(sizes)], self._blocking.cycles, None
        needs_numpy = any(x.nbytes and not x.jobs for block in blocks for x in block.accesses)
        if cycles < self._strategy.settings.native_cycles and not needs_numpy:
            driver = native_driver(tasks, layout, prefetched, threads, self.is_brief)
        self._tasks = _Tasks(tasks, layout, driver)
        return self._tasks

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self._allocate()
        tasks = self._tasks or self._prepare()
        arrays = [right, left, out] if self._swaps else [left, right, out]
        if self._parts > 1:
            arrays[2] = aligned_bytes(self._results.count * self._parts * self._part_bytes)
        # One allocation, as malloc would hand several back to the system after each call.
        scratch = aligned_bytes(self.threads * tasks.layout[-1])
        if tasks.driver:
            table = np.array([address(array) for array in arrays])
            tasks.driver.run(address(table), address(scratch))
        else:
            self._run_on_threads(tasks, arrays, scratch)
        if self._parts > 1:
            self._add_up(arrays[2].reshape(-1, self._parts, self._part_bytes), out)
        return out

    def _run_on_threads(self, tasks: _Tasks, arrays: Sequence[Array], scratch: Array) -> None:
        places = itertools.count(0, tasks.layout[-1])
        buffers: dict[int, _ThreadBuffers] = {}

        def run_task(number: int) -> None:
            thread = threading.get_ident()
            if thread not in buffers:
                buffers[thread] = _ThreadBuffers(arrays, scratch[next(places) :], tasks.layout)
            for call in tasks.calls[number]:
                buffers[thread].multiply(call, self._strategy.prefetched or 0)

        parallel(run_task, len(tasks.calls), self.threads)

    @cached_property
    def _part_bytes(self) -> int:
        """The room for one part of the sums of a block."""
        return round_up(self._block(self._terms.place(0).partial).accesses[2].nbytes, LINE)

    def _add_up(self, partial_sums: Array, out: Array) -> None:
        """Pairwise, in a fixed order, so that rounding does not depend on the threads' timing."""
        for number, parts in enumerate(partial_sums):
            place = self._results.place(number)
            access = self._block(place.partial).accesses[2]
            sums = list(parts[:, : access.tensor.nbytes].view(self._strategy.dtype))
            while len(sums) > 1:
                for total in sums[: len(sums) // 2]:
                    total += sums.pop()
            access.transfer(out, place.out, parts[0])

    def _calls(self, jobs: range) -> Iterator[BlockCall]:
        """A job is the calls for a result's block, or for a part of its sums, which is kept."""
        buffered = (*self._packed[:2], self._packed[2] and self._parts == 1)
        for job in jobs:
            result = self._results.place(job // self._parts)
            part = job % self._parts
            out = result.out if self._parts == 1 else job * self._part_bytes
            first, stop = (self._terms.count * n // self._parts for n in (part, part + 1))
            for number in range(first, stop):
                term = self._terms.place(number)
                starts = result.left + term.left, result.right + term.right, out
                block = self._block(result.partial + term.partial)
                scatters = buffered[2] and number == stop - 1
                yield BlockCall(block, starts, number > first, scatters, buffered)


class _ThreadBuffers:
    """One thread's buffers. It does not pack again what they hold already."""

    def __init__(self, arrays: Sequence[Array], scratch: Array, layout: Sequence[int]) -> None:
        self.arrays, self.scratch, self.layout = arrays, scratch, layout
        self.addresses, self.origin = list(map(address, arrays)), address(scratch)
        self.held: list[object] = [None] * 2

    def buffer(self, position: int) -> Array:
        return self.scratch[self.layout[position] : self.layout[position + 1]]

    def multiply(self, call: BlockCall, prefetched: int) -> None:
        addresses = []
        for n, access in enumerate(call.block.accesses):
            start = call.starts[n]
            if not call.buffered[n]:
                addresses.append(self.addresses[n] + start)
                continue
            addresses.append(self.origin + self.layout[n])
            if n < 2 and self.held[n] != (start, access):
                access.transfer(self.arrays[n], start, self.buffer(n))
                self.held[n] = start, access
        panel, upcoming = self.origin + self.layout[3], self.addresses[prefetched] + call.upcoming
        call.block.multiply(*addresses, panel, upcoming, call.accumulates)
        if call.scatters:
            call.block.accesses[2].transfer(self.arrays[2], call.starts[2], self.buffer(2))

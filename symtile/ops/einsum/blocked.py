"""Runs a large product block by block: pack what needs it, multiply, and scatter."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.jit import LINE, address, parallel
from symtile.jit import aligned_bytes as on_a_line
from symtile.ops.einsum.block import Block
from symtile.ops.einsum.blocking import choose_blocking
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.steps import ProductStep, Step
from symtile.ops.einsum.tensors import DType, Product, Tensor

_BLOCKS_A_TASK = 32


class _Cell(NamedTuple):
    """A place in a grid: its byte offset into each array, and the labels whose end cuts it."""

    left: int
    right: int
    out: int
    short: Labels


class _Grid:
    """The blocks along some labels, numbered in row-major order."""

    def __init__(self, product: Product, labels: Labels, sizes: dict[str, int]) -> None:
        self.extents, self.sizes = product.extents, sizes
        self.strides = {x: product.strides(x) for x in labels[::-1] if sizes[x] < self.extents[x]}
        self.count = math.prod([-(-self.extents[x] // sizes[x]) for x in labels])

    def cell(self, number: int) -> _Cell:
        left = right = out = 0
        short: Labels = ()
        for label, (a, b, c) in self.strides.items():
            extent, size = self.extents[label], self.sizes[label]
            number, index = divmod(number, -(-extent // size))
            start = index * size
            left, right, out = left + a * start, right + b * start, out + c * start
            if start + size > extent:
                short += (label,)
        return _Cell(left, right, out, short)


class _Visit(NamedTuple):
    """One block's contribution to a share: a block of the result, or a part of its sum."""

    block: Block
    starts: tuple[int, int, int]
    share: int
    is_first: bool
    is_last: bool
    upcoming: int = 0
    """Where the next block of the prefetched operand starts."""


class _Work(NamedTuple):
    """What every call does. The first works it out, and compiles the kernels."""

    tasks: list[list[_Visit]]
    layout: list[int]
    """Where a thread's three buffers and its panel start, and where they end."""


class Blocked(ProductStep):
    """Threads take blocks of the result. If those are too few, they take parts of their sums."""

    def __init__(self, product: Product, dtype: DType, threads: int) -> None:
        super().__init__(product)
        self._blocking = blocking = choose_blocking(product, dtype, threads)
        self._scheme = scheme = blocking.scheme
        self._swaps = scheme.product.right is not product.right
        self._results = _Grid(scheme.product, product.out.order, blocking.sizes)
        self._terms = _Grid(scheme.product, scheme.classes[3], blocking.sizes)
        self._parts = blocking.parts
        self._packed = (*scheme.packed[:2], scheme.packed[2] or self._parts > 1)
        self._blocks: dict[Labels, Block] = {}
        self._work: _Work | None = None
        self.method = self._describe()

    def _describe(self) -> str:
        sizes = " ".join(f"{label}={size}" for label, size in self._blocking.sizes.items())
        first, second = ("right", "left") if self._swaps else ("left", "right")
        copies = itertools.compress((f"packs {first}", f"packs {second}", "scatters"), self._packed)
        tile = "x".join(map(str, self._scheme.tile))
        kernel = f"{tile} kernel along {','.join(self._scheme.run)}"
        return "; ".join(
            [f"blocks of {sizes}", kernel, *copies, f"threads: {self._blocking.threads}"]
        )

    def _block(self, short: Labels) -> Block:
        """The code for a block that the ends of the labels `short` cut."""
        if short not in self._blocks:
            sizes, extents = self._blocking.sizes, self._scheme.product.extents
            ends = {label: extents[label] % sizes[label] for label in short}
            self._blocks.setdefault(short, Block(self._scheme, sizes | ends, self._packed))
        return self._blocks[short]

    def _prepare(self) -> _Work:
        shares, threads = self._results.count * self._parts, self._blocking.threads
        # Short tasks even out the threads, and let Ctrl-C stop them soon.
        turns = shares * self._terms.count // (_BLOCKS_A_TASK * threads)
        count = min(shares, max(self._blocking.tasks, turns * threads))
        tasks, prefetched = [], self._scheme.prefetched or 0
        for number in range(count):
            # Threads that run at once write far apart, so they do not wait for one page fault.
            turn, lane = divmod(number, threads)
            place = lane * (count // threads) + min(lane, count % threads) + turn
            visits = [*self._visits(range(shares * place // count, shares * (place + 1) // count))]
            pairs = itertools.pairwise([*visits, visits[-1]])
            tasks.append([a._replace(upcoming=b.starts[prefetched]) for a, b in pairs])
        needs = [
            [*(access.nbytes for access in block.accesses), block.panel_bytes]
            for block in list(self._blocks.values())
        ]
        sizes = (size + -size % LINE for size in map(max, zip(*needs, strict=True)))
        self._work = _Work(tasks, [0, *itertools.accumulate(sizes)])
        return self._work

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.allocate()
        arrays = [right, left, out] if self._swaps else [left, right, out]
        (tasks, layout), threads = self._work or self._prepare(), self._blocking.threads
        # One allocation, as malloc would hand several back to the system after each call.
        scratch = on_a_line(threads * layout[-1])
        places = itertools.count(0, layout[-1])
        workers: dict[int, _Worker] = {}
        partial_sums: dict[int, Array] = {}

        def run_task(number: int) -> None:
            thread = threading.get_ident()
            if thread not in workers:
                workers[thread] = _Worker(arrays, scratch[next(places) :], layout)
            worker = workers[thread]
            for visit in tasks[number]:
                worker.multiply(visit, self._scheme.prefetched or 0)
                if visit.is_last and self._packed[2]:
                    access, buffer = visit.block.accesses[2], worker.buffer(2)
                    if self._parts > 1:
                        partial_sums[visit.share] = buffer[: access.nbytes].copy()
                    else:
                        access.transfer(out, visit.starts[2], buffer)

        parallel(run_task, len(tasks), threads)
        self._add_up(partial_sums, out)
        return out

    def _add_up(self, partial_sums: dict[int, Array], out: Array) -> None:
        """Pairwise, in a fixed order, so that rounding does not depend on the threads' timing."""
        for first in range(0, len(partial_sums), self._parts):
            cell = self._results.cell(first // self._parts)
            access = self._block(cell.short).accesses[2]
            sums = [
                partial_sums[share][: access.tensor.nbytes].view(self._scheme.dtype)
                for share in range(first, first + self._parts)
            ]
            while len(sums) > 1:
                for total in sums[: len(sums) // 2]:
                    total += sums.pop()
            access.transfer(out, cell.out, partial_sums[first])

    def _visits(self, shares: range) -> Iterator[_Visit]:
        for share in shares:
            result = self._results.cell(share // self._parts)
            part = share % self._parts
            first, stop = (self._terms.count * n // self._parts for n in (part, part + 1))
            for number in range(first, stop):
                term = self._terms.cell(number)
                starts = result.left + term.left, result.right + term.right, result.out
                block = self._block(result.short + term.short)
                yield _Visit(block, starts, share, number == first, number == stop - 1)


class _Worker:
    """One thread's buffers. It does not pack again what they hold already."""

    def __init__(self, arrays: Sequence[Array], scratch: Array, layout: Sequence[int]) -> None:
        self.arrays, self.scratch, self.layout = arrays, scratch, layout
        self.addresses, self.origin = list(map(address, arrays)), address(scratch)
        self.held: list[object] = [None] * 2

    def buffer(self, position: int) -> Array:
        return self.scratch[self.layout[position] : self.layout[position + 1]]

    def multiply(self, visit: _Visit, prefetched: int) -> None:
        addresses = []
        for n, access in enumerate(visit.block.accesses):
            start = visit.starts[n]
            if not access.nbytes:
                addresses.append(self.addresses[n] + start)
                continue
            addresses.append(self.origin + self.layout[n])
            if n < 2 and self.held[n] != (start, access):
                access.transfer(self.arrays[n], start, self.buffer(n))
                self.held[n] = start, access
        panel, upcoming = self.origin + self.layout[3], self.addresses[prefetched] + visit.upcoming
        visit.block.multiply(*addresses, panel, upcoming, not visit.is_first)


class BlockedUnary(Step):
    """A sum or a conversion, as a product with the number 1."""

    def __init__(self, source: Tensor, result: Tensor, dtype: DType, threads: int) -> None:
        super().__init__([source], result)
        self._one = np.ones((), dtype)
        self._product = Blocked(Product(Tensor((), (), (), dtype), source, result), dtype, threads)
        self.method = self._product.method
        self.kind = "convert"
        if result.size < source.size:
            self.kind, self.flops = "reduce", source.size

    def run(self, x: Array, out: Array | None = None) -> Array:
        return self._product.run(self._one, x, out)

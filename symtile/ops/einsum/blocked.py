"""Runs a large product block by block: pack what needs it, multiply, and scatter."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symtile.ops.einsum.block import Block
from symtile.ops.einsum.blocking import choose_blocking
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.kernel import Call
from symtile.ops.einsum.steps import ProductStep, Step
from symtile.ops.einsum.tensors import DType, Product, Tensor
from symtile.plan.storage import BYTE
from symtile.runtime import Array, address, parallel
from symtile.runtime.memory import LINE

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


class Blocked(ProductStep):
    """Threads take blocks of the result. If those are too few, they take parts of their sums."""

    def __init__(self, product: Product, dtype: DType, threads: int) -> None:
        super().__init__(product)
        self._blocking = blocking = choose_blocking(product, dtype, threads)
        self._scheme = scheme = blocking.scheme
        self._swaps = scheme.product is not product
        self._results = _Grid(scheme.product, product.out.order, blocking.sizes)
        self._terms = _Grid(scheme.product, scheme.classes[3], blocking.sizes)
        self._parts = blocking.parts
        self._packed = (*scheme.packed[:2], scheme.packed[2] or self._parts > 1)
        self._blocks: dict[Labels, Block] = {}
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

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.allocate()
        arrays = [right, left, out] if self._swaps else [left, right, out]
        workers: dict[int, _Worker] = {}
        partial_sums: dict[int, Array] = {}
        shares, threads = self._results.count * self._parts, self._blocking.threads
        # Short tasks even out the threads, and let Ctrl-C stop them soon.
        turns = shares * self._terms.count // (_BLOCKS_A_TASK * threads)
        tasks = min(shares, max(self._blocking.tasks, turns * threads))

        def run_task(number: int) -> None:
            thread = threading.get_ident()
            worker = workers.setdefault(thread, _Worker(arrays, self._scheme.prefetched))
            # Threads that run at once write far apart, so they do not wait for one page fault.
            turn, lane = divmod(number, threads)
            task = lane * (tasks // threads) + min(lane, tasks % threads) + turn
            visits = self._visits(range(shares * task // tasks, shares * (task + 1) // tasks))
            visits, later = itertools.tee(visits)
            for visit, upcoming in itertools.zip_longest(visits, itertools.islice(later, 1, None)):
                worker.multiply(visit, upcoming or visit)
                access, buffer = visit.block.accesses[2], worker.buffers[2]
                if visit.is_last and self._parts > 1:
                    partial_sums[visit.share] = buffer[: access.nbytes].copy()
                elif visit.is_last:
                    access.transfer(out, visit.starts[2], buffer)

        self._block(())  # Or else every thread would make one.
        parallel(run_task, tasks, threads)
        self._add_up(partial_sums, out)
        return out

    def _add_up(self, partial_sums: dict[int, Array], out: Array) -> None:
        """In a fixed order, so that rounding does not depend on which thread came first."""
        for first in range(0, len(partial_sums), self._parts):
            cell = self._results.cell(first // self._parts)
            access = self._block(cell.short).accesses[2]
            total, *others = (
                partial_sums[share][: access.tensor.nbytes].view(self._scheme.dtype)
                for share in range(first, first + self._parts)
            )
            for other in others:
                total += other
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

    def __init__(self, arrays: Sequence[Array], prefetched: int | None) -> None:
        self.arrays, self.prefetched = arrays, prefetched or 0
        self.buffers = [np.empty(0, BYTE)] * 4
        """One for each array, and one for the kernel's panel."""
        self.held: list[object] = [None] * 2

    def multiply(self, visit: _Visit, upcoming: _Visit) -> None:
        addresses = []
        for n, access in enumerate(visit.block.accesses):
            array, start, buffer = self.arrays[n], visit.starts[n], self._buffer(n, access.nbytes)
            if n < 2 and self.held[n] != (start, access):
                access.transfer(array, start, buffer)
                self.held[n] = start, access
            addresses.append(address(buffer) if access.nbytes else address(array) + start)
        addresses.append(address(self._buffer(3, visit.block.panel_bytes)))
        addresses.append(address(self.arrays[self.prefetched]) + upcoming.starts[self.prefetched])
        visit.block.multiply(Call._make([*addresses, not visit.is_first]))

    def _buffer(self, number: int, size: int) -> Array:
        if self.buffers[number].size < size:
            memory = np.empty(size + LINE, BYTE)
            self.buffers[number] = memory[-address(memory) % LINE :][:size]
        return self.buffers[number]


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

"""The time of a Pallas kernel on a TPU, whose grid is a pipeline of DMAs and computation."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symtile.backends.pallas.rounding import LANES, SUBLANES, packing
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.tpu_blocks import TpuBlock, TpuCall
from symtile.tuning.devices.tpu_work import TpuWork, WorkCounter
from symtile.tuning.devices.tpus import Tpu


class TpuTime(NamedTuple):
    """The seconds, what each limit would take alone, and the bytes that go to or from HBM."""

    seconds: Figures
    limits: dict[str, Figures]
    memory_bytes: Figures


class _Part(NamedTuple):
    """A phase of the grid, of whose `steps` along `axes` a program skips all but `taken`."""

    axes: Sequence[KernelAxis]
    steps: Figures
    taken: Figures
    work: TpuWork


def tpu_time(tpu: Tpu, call: TpuCall) -> TpuTime:
    """While a step computes, the blocks of the next one arrive and those of the last one leave.

    So a step takes the longer of the two. What a program does only once falls on one of its steps.
    Nothing overlaps the first blocks' arrival, or the last ones' departure.
    """
    c, programs = tpu.constants, call.family.programs
    once, phases = _parts(call, WorkCounter(call, tpu.mxu_size))
    turns = programs / _busy_cores(tpu, call)  # programs on the busiest core
    rate = tpu.memory_bandwidth * c.memory_share / tpu.cores
    limits: dict[str, Figures] = defaultdict(float)

    # The seconds of DMA in one step of each phase, and under None, once in a program.
    transfers: dict[int | None, Figures] = defaultdict(float)
    ends, moved, copied = 2 * c.latency_seconds, 0.0, 0.0
    for block in call.blocks:
        size, runs = _dma(block)
        seconds = (size + runs * c.run_overhead_bytes) / rate
        total: Figures = 0
        for number, fetches in _fetches(call, block, phases).items():
            steps = programs if number is None else programs * phases[number].taken
            transfers[number] = transfers[number] + seconds * fetches / steps
            total = total + fetches
        ends, moved, copied = ends + seconds, moved + size * total, copied + block.copied_bytes
        limits["memory bandwidth"] += seconds * total * turns / programs

    def computing(work: TpuWork, repeats: Figures) -> Figures:
        matrix = 2 * work.products * tpu.cores / (tpu.matrix_flops * c.matrix_share)
        cycles = work.instructions / c.vector_slots + work.shuffles * c.shuffle_cycles
        vector = cycles / tpu.clock_hertz
        limits["MXU"] += matrix * repeats * turns
        limits["vector units"] += vector * repeats * turns
        return (matrix**c.overlap + vector**c.overlap) ** (1 / c.overlap)

    def step(compute: Figures, transfer: Figures) -> Figures:
        return np.maximum(compute, transfer + c.latency_seconds * (transfer > 0))

    compute, transfer = computing(once, 1), transfers[None]
    all_compute, program = compute, 0.0
    for number, phase in enumerate(phases):
        own = computing(phase.work, phase.taken)
        all_compute = all_compute + own * phase.taken
        program = program + (phase.taken - (number == 0)) * step(own, transfers[number])
        if number == 0:
            compute, transfer = compute + own, transfer + transfers[0]
    program = program + step(compute, transfer)
    taken = turns * sum(phase.taken for phase in phases) if phases else turns
    steps = turns * sum(phase.steps for phase in phases) if phases else turns
    specs = sum(block.count for block in call.blocks)
    limits["grid steps"] = steps * (c.step_seconds + specs * c.block_seconds)
    limits["pipeline fill and drain"] = ends
    limits["copies outside the kernel"] = (
        copied / (rate * tpu.cores) + (copied > 0) * tpu.launch_seconds
    )
    limits["launch"] = tpu.launch_seconds
    # The last step has nothing to fetch, and the first nothing to write.
    pipelined = turns * (program * (taken - 1) + all_compute) / taken
    serial = ("grid steps", "pipeline fill and drain", "copies outside the kernel", "launch")
    return TpuTime(pipelined + sum(limits[name] for name in serial), limits, moved + copied)


def _parts(call: TpuCall, counter: WorkCounter) -> tuple[TpuWork, list[_Part]]:
    """The work that a program does once, and each phase with the work of one of its steps."""
    once, parts = TpuWork(), []
    for stage in call.stages.between:
        once = once.plus(counter.work(stage.statements))
    for phase, axes, stage in zip(
        call.grid.phases, call.phase_axes, call.stages.within, strict=True
    ):
        loop = phase.loop
        every = math.prod(call.family.tiles(call.family.template.axis_of[v]) for v in loop.steps)
        steps = math.prod(map(call.steps, axes))
        taken = np.maximum(steps * counter.steps[loop] / every, 1)
        work = counter.work(stage.statements, loop.accumulators)
        once = once.plus(counter.work((), loop.accumulators))
        parts.append(_Part(axes, steps, taken, TpuWork().plus(work, counter.steps[loop] / taken)))
    return once, parts


def _busy_cores(tpu: Tpu, call: TpuCall) -> Figures:
    """The gain from sharing out the parallel axis that divides among the cores most evenly."""
    gain: Figures = 1.0
    for counter, axis in zip(call.grid.tiles, call.tile_axes, strict=True):
        if tpu.cores > 1 and call.grid.is_parallel(counter):
            tiles = call.family.tiles(axis)
            gain = np.maximum(gain, tiles / np.ceil(tiles / tpu.cores))
    return gain


def _fetches(call: TpuCall, block: TpuBlock, phases: Sequence[_Part]) -> dict[int | None, Figures]:
    """How often a block is fetched in each phase that moves it, or else under None.

    Pallas keeps a block for as long as its index stays the same from one step to the next.
    """

    def changes(
        axes: Sequence[KernelAxis], count: Figures, total: Figures
    ) -> tuple[Figures, Figures]:
        for axis in axes:
            total = total * (steps := call.steps(axis))
            count = np.where(steps > 1, total, count) if axis in block.movers else count
        return count, total

    outer, programs = changes(call.tile_axes, 1.0, 1.0)
    found: dict[int | None, Figures] = {}
    for number, phase in enumerate(phases):
        if not block.movers.isdisjoint(phase.axes):
            count, _ = changes(phase.axes, outer, programs)
            found[number] = np.maximum(count * phase.taken / phase.steps, outer)
    return found or {None: outer}


def _dma(block: TpuBlock) -> tuple[Figures, Figures]:
    """The mean bytes of one transfer, and its contiguous runs. HBM is tiled as VMEM is."""
    size, runs, is_contiguous = block.bytes, block.count, True
    rows = SUBLANES * packing(block.access.array.type.element)
    units = (*[1] * len(block.shape), rows, LANES)[2:]
    for n, extent, unit in reversed(list(zip(block.sizes, block.shape, units, strict=True))):
        runs = runs * np.where(is_contiguous, 1, np.ceil(n / unit))
        is_contiguous = is_contiguous & (n >= extent)
        size = size * extent / (np.ceil(extent / n) * n)  # the last block stops at the array's end
    return size, runs

"""The time of a Pallas kernel on a TPU, whose grid is a pipeline of DMAs and computation."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symtile.backends.pallas.rounding import LANES, SUBLANES, packing
from symtile.backends.pallas.vmem import BUFFERS
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.tpu_blocks import CallBlocks, TpuBlock
from symtile.tuning.devices.tpu_call import TpuCall
from symtile.tuning.devices.tpu_work import TpuWork, WorkCounter
from symtile.tuning.devices.tpus import Tpu


class TpuTime(NamedTuple):
    """The seconds, what each limit would take alone, and the bytes that go to or from HBM."""

    seconds: Figures
    limits: dict[str, Figures]
    memory_bytes: Figures


class _PhaseSteps(NamedTuple):
    """A program skips all but `taken` of the `steps` along `axes`, which each do `work`."""

    axes: Mapping[KernelAxis, Figures]
    steps: Figures
    taken: Figures
    work: TpuWork


def tpu_time(tpu: Tpu, call: TpuCall, blocks: CallBlocks) -> TpuTime:
    return _Pipeline(tpu, call, blocks).time()


class _Pipeline:
    """While a step computes, the blocks of the next one arrive and those of the last one leave.

    So a step takes about the longer of the two. What a program does only once falls on one step of
    its first phase. Nothing overlaps the first blocks' arrival, or the last ones' departure.
    """

    def __init__(self, tpu: Tpu, call: TpuCall, blocks: CallBlocks) -> None:
        self._tpu, self._call, self._blocks = tpu, call, blocks.blocks
        self._constants = c = tpu.constants
        self._once, self._phases = _phase_steps(call, WorkCounter(call, blocks.takes, tpu.mxu_size))
        self._turns = call.family.programs / _gain_from_cores(tpu, call)  # on the busiest core
        self._slower_steps = {
            x: np.where(call.is_fastest[x], 1, call.steps[x]) for x in call.tile_axes
        }
        self._rate = tpu.memory_bandwidth * c.memory_share / tpu.cores
        self._overhead = c.step_seconds + c.block_seconds * sum(x.specs for x in self._blocks)
        self._limits: dict[str, Figures] = defaultdict(float)

    def time(self) -> TpuTime:
        tpu, limits, phases, turns = self._tpu, self._limits, self._phases, self._turns
        transfers, moved = self._transfers()
        compute, transfer = self._computing(self._once, 1), transfers[None]
        computing, program = compute, 0.0
        for number, phase in enumerate(phases):
            own = self._computing(phase.work, phase.taken)
            computing = computing + own * phase.taken
            program = program + (phase.taken - (number == 0)) * self._step(own, transfers[number])
            if number == 0:
                compute, transfer = compute + own, transfer + transfers[0]
        program = program + self._step(compute, transfer)
        taken = turns * (sum(x.taken for x in phases) if phases else 1)
        steps = turns * (sum(x.steps for x in phases) if phases else 1)
        limits["DMA latency"] = (taken - 1) * self._constants.latency_seconds / BUFFERS
        limits["grid steps"] = steps * self._overhead
        copied = sum(x.copied_bytes for x in self._blocks)
        copies = sum(x.copied_bytes > 0 for x in self._blocks)
        outside = copied / (self._rate * tpu.cores) + copies * tpu.launch_seconds
        limits["copies outside the kernel"], limits["launch"] = outside, tpu.launch_seconds
        # One step's transfers are the fill and the drain, so that step only computes.
        pipelined = turns * (program * (taken - 1) + computing) / taken
        skipped = (steps - taken + 1) * self._overhead
        seconds = pipelined + skipped + limits["pipeline fill and drain"] + outside
        return TpuTime(seconds + tpu.launch_seconds, limits, moved + copied)

    def _transfers(self) -> tuple[dict[int | None, Figures], Figures]:
        """The seconds of DMA in a step of each phase, or once in a program, and all their bytes."""
        c, limits, programs = self._constants, self._limits, self._call.family.programs
        transfers: dict[int | None, Figures] = defaultdict(float)
        limits["pipeline fill and drain"], moved = 2 * c.latency_seconds, 0.0
        for block in self._blocks:
            size, runs = _dma(block)
            seconds = (size + runs * c.run_overhead_bytes) / self._rate
            fetches = self._fetches(block)
            for number, count in fetches.items():
                steps = programs if number is None else programs * self._phases[number].taken
                # A block that never moves has arrived before the first step.
                transfers[number] = transfers[number] + seconds * count * (count > 1) / steps
            total = sum(fetches.values())
            moved = moved + size * total
            limits["pipeline fill and drain"] += seconds
            limits["memory bandwidth"] += seconds * total * self._turns / programs
        return transfers, moved

    def _fetches(self, block: TpuBlock) -> dict[int | None, Figures]:
        """How often a block is fetched in each phase that moves it, or else under None.

        Pallas keeps a block for as long as its index stays the same from one step to the next.
        """
        call, programs = self._call, self._call.family.programs

        def changes(axes: Mapping[KernelAxis, Figures], count: Figures, total: Figures) -> Figures:
            for axis, steps in axes.items():
                total = total * steps
                count = np.where(steps > 1, total, count) if axis in block.movers else count
            return count

        always = sum(call.is_fastest[axis] for axis in block.movers & call.is_fastest.keys())
        outer = np.where(always, programs, changes(self._slower_steps, 1.0, 1.0))
        found: dict[int | None, Figures] = {
            number: np.maximum(changes(x.axes, outer, programs) * x.taken / x.steps, outer)
            for number, x in enumerate(self._phases)
            if not block.movers.isdisjoint(x.axes)
        }
        return found or {None: outer}

    def _computing(self, work: TpuWork, repeats: Figures) -> Figures:
        """The seconds of `work`, which each program does `repeats` times."""
        tpu, c = self._tpu, self._constants
        matrix = work.products * (2 * tpu.cores / (tpu.matrix_flops * c.matrix_share))
        cycles = work.instructions / c.vector_slots + work.shuffles * c.shuffle_cycles
        vector = cycles / tpu.clock_hertz
        self._limits["MXU"] += matrix * repeats * self._turns
        self._limits["vector units"] += vector * repeats * self._turns
        return _norm(matrix, vector, c.overlap)

    def _step(self, compute: Figures, transfer: Figures) -> Figures:
        """A buffer must be filled and then used before its turn comes again."""
        c, busy = self._constants, compute + self._overhead
        round_trip = c.latency_seconds * (transfer > 0) + transfer + busy
        return np.maximum(_norm(busy, transfer, c.dma_overlap), round_trip / BUFFERS)


def _norm(a: Figures, b: Figures, power: float) -> Figures:
    """The time of two things that overlap, but not perfectly."""
    return (a**power + b**power) ** (1 / power)


def _phase_steps(call: TpuCall, counter: WorkCounter) -> tuple[TpuWork, list[_PhaseSteps]]:
    """The work that a program does once, and the steps of each phase."""
    family, phases = call.family, []
    once = counter.work([x for stage in call.stages.between for x in stage.statements])
    for phase, axes, stage in zip(
        call.grid.phases, call.phase_axes, call.stages.within, strict=True
    ):
        loop, along = phase.loop, {axis: call.steps[axis] for axis in axes}
        steps = math.prod(along.values())
        with_taps = math.prod(family.tiles(family.template.axis_of[v]) for v in loop.steps)
        taken = np.maximum(steps * counter.steps[loop] / with_taps, 1)
        work = counter.work(stage.statements, loop.accumulators)
        work = TpuWork().plus(work, counter.steps[loop] / taken)
        once = once.plus(counter.work((), loop.accumulators))
        phases.append(_PhaseSteps(along, steps, taken, work))
    return once, phases


def _gain_from_cores(tpu: Tpu, call: TpuCall) -> Figures:
    """That of sharing out the parallel axis which divides among the cores most evenly."""
    gain: Figures = 1.0
    for counter, axis in zip(call.grid.tiles, call.tile_axes, strict=True):
        if tpu.cores > 1 and call.grid.is_parallel(counter):
            tiles = call.steps[axis]
            gain = np.maximum(gain, tiles / np.ceil(tiles / tpu.cores))
    return gain


def _dma(block: TpuBlock) -> tuple[Figures, Figures]:
    """The mean bytes of one transfer, and its contiguous runs. HBM is tiled as VMEM is."""
    size, runs, is_contiguous = block.bytes, block.specs, True
    rows = SUBLANES * packing(block.access.array.type.element)
    units = (*[1] * len(block.shape), rows, LANES)[2:]
    for n, extent, unit in reversed(list(zip(block.sizes, block.shape, units, strict=True))):
        runs = runs * np.where(is_contiguous, 1, np.ceil(n / unit))
        is_contiguous = is_contiguous & (n >= extent)
        size = size * extent / (np.ceil(extent / n) * n)  # the last block stops at the array's end
    return size, runs

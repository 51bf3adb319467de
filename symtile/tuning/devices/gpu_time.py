"""Turns a kernel's work on a GPU into time, with the constants that were fitted for it.

Three things limit a kernel. The units of its busiest core have work to do, the device's memory has
bytes to move, and each wave of programs takes as long as one program would alone. They overlap only
in part, so the time is a soft maximum of them.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_work import GpuWork, StepWork
from symtile.tuning.devices.gpus import Gpu

_SCHEDULERS = 4  # each has a quarter of a core's units, and a warp stays with one
_SPECIAL_LANES = 16
_SHARED_BYTES_PER_CYCLE = 128
_IDLE_LOSS = 0.15  # of an idle core's share of the memory's bandwidth, which no other takes up
_LOAD_SHARE = 0.5  # of the latency of a copy, as a load into registers needs no barrier
_LOADS_IN_FLIGHT = 16  # for each thread


def gpu_time(gpu: Gpu, work: GpuWork) -> tuple[Figures, dict[str, Figures]]:
    """The seconds, and the seconds that each limit would take alone."""
    c = gpu.constants
    turns = np.ceil(work.programs / gpu.cores)  # the programs of the busiest core
    together = np.minimum(work.programs_per_core, turns)
    waves = np.ceil(turns / together)
    l2_rate = c.l2_bytes_per_cycle * turns / work.programs  # for each core that has work

    busy: Figures = 0.0
    tail: Figures = 0.0  # the last program's last step, which nothing overlaps
    alone = np.where(work.has_matmul, c.program_cycles, _LOAD_SHARE * c.copy_cycles)
    limits: dict[str, Figures] = defaultdict(float)
    for step in work.steps:
        units = _unit_cycles(gpu, step, l2_rate)
        once = _soft_maximum(units.values(), c.unit_overlap)
        busy, tail = busy + step.repeats * once, np.maximum(tail, once)
        alone = alone + step.repeats * _cycles_alone(gpu, step, units, work.warps)
        for name, cycles in units.items():
            limits[name] = limits[name] + step.repeats * cycles * (turns / gpu.clock_hertz)

    waiting = np.maximum(1 - busy / alone, 0)  # the share in which a lone program does no work

    # Programs drift apart from wave to wave, which fills part of the last wave's idle time.
    drift, even_turns = c.drift_share * (1 - 1 / waves), work.programs / gpu.cores
    busy = busy * (turns + drift * (even_turns - turns)) / gpu.clock_hertz
    latency = alone * (waves + drift * (even_turns / together - waves)) / gpu.clock_hertz
    moved = work.memory_bytes + c.run_overhead_bytes * work.memory_runs
    idle_share = np.maximum(1 - even_turns, 0)
    memory = moved / (gpu.memory_bandwidth * c.memory_share * (1 - _IDLE_LOSS * idle_share))
    throughput = _soft_maximum([busy, memory], c.memory_overlap)
    seconds = _soft_maximum([throughput, latency], c.latency_overlap)
    seconds = seconds + tail / gpu.clock_hertz + gpu.launch_seconds

    limits |= {
        "memory bandwidth": memory,
        "latency": waiting * latency,
        "launch": gpu.launch_seconds,
    }
    return seconds, limits


def _unit_cycles(gpu: Gpu, step: StepWork, l2_rate: Figures) -> dict[str, Figures]:
    """How long one step of one program keeps each unit of a core busy."""
    c = gpu.constants
    peak = gpu.matrix_flops / (2 * gpu.cores * gpu.clock_hertz)
    products = step.group_products + step.warp_products / c.warp_tensor_share
    arithmetic = np.maximum(
        step.instructions / gpu.vector_lanes, step.special_instructions / _SPECIAL_LANES
    )
    requests = step.lines * c.line_cycles + step.l1_requests * c.request_cycles
    return {
        "tensor cores": products / peak,
        "arithmetic": arithmetic,
        "shared bandwidth": step.shared_bytes / _SHARED_BYTES_PER_CYCLE,
        "L2 bandwidth": step.sector_bytes / l2_rate + requests,
    }


def _cycles_alone(gpu: Gpu, step: StepWork, units: dict[str, Figures], warps: Figures) -> Figures:
    """How long one step takes if its program has a core to itself."""
    c, transfer = gpu.constants, units["L2 bandwidth"]
    dots, arithmetic = (
        np.maximum(units["tensor cores"], units["shared bandwidth"]),
        units["arithmetic"],
    )
    # A warp does its dots and its arithmetic in turn, but those of one scheduler cover each other.
    in_turn = (dots + arithmetic) * _SCHEDULERS / warps
    covered = np.maximum(dots, arithmetic) + np.minimum(dots, arithmetic) * _SCHEDULERS / warps
    working = np.maximum(in_turn, covered) + step.stall_cycles
    waits = np.maximum(step.waits, step.blocking_loads / _LOADS_IN_FLIGHT)
    working = (
        working + waits * _LOAD_SHARE * c.copy_cycles + step.narrow_copies * c.narrow_copy_cycles
    )
    # A buffer is filled, used and freed in turn, and the prefetched buffers do so side by side.
    cycle = (working + c.copy_cycles + transfer) / (step.prefetched + c.early_copy_share)
    return np.where(step.prefetched > 0, np.maximum(working, cycle), working + transfer)


def _soft_maximum(terms: Iterable[Figures], overlap: float) -> Figures:
    """The sum of `terms` at an `overlap` of 1. It tends to their maximum as that grows."""
    return sum(x**overlap for x in terms) ** (1 / overlap)

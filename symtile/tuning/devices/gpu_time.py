"""Turns a kernel's work on a GPU into time, with the constants that were fitted for it."""

import functools
from collections import defaultdict

import numpy as np

from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_work import GpuWork, StepWork
from symtile.tuning.devices.gpus import Gpu

_SCHEDULERS = 4  # each has a quarter of a core's units, and a warp stays with one
_SPECIAL_LANES = 16


def gpu_time(gpu: Gpu, work: GpuWork) -> tuple[Figures, dict[str, Figures]]:
    """The seconds, and what each limit would take alone."""
    c = gpu.constants
    turns = np.ceil(work.programs / gpu.cores)  # programs on the busiest core
    together = np.minimum(work.programs_per_core, turns)
    waves, rest = np.floor(turns / together), turns % together
    l2_rate = np.minimum(c.core_bytes_per_cycle, c.l2_bytes_per_cycle * turns / work.programs)
    cycles = (waves + (rest > 0)) * c.program_cycles
    limits: dict[str, Figures] = defaultdict(float)
    for step in work.steps:
        units = _unit_cycles(gpu, step, l2_rate)
        busy = _soft_maximum(list(units.values()), c.overlap)
        alone = _cycles_alone(gpu, step, units, work.warps)
        full, last = (_soft_maximum([n * busy, alone], c.overlap) for n in (together, rest))
        cycles = cycles + step.repeats * (waves * full + (rest > 0) * last)
        for name, spent in units.items():
            limits[name] = limits[name] + step.repeats * turns * spent / gpu.clock_hertz
    moved = work.memory_bytes + c.run_overhead_bytes * work.memory_runs
    limits["memory bandwidth"] = moved / (gpu.memory_bandwidth * c.memory_share)
    seconds = _soft_maximum([cycles / gpu.clock_hertz, limits["memory bandwidth"]], c.overlap)
    limits["launch"] = gpu.launch_seconds
    return seconds + gpu.launch_seconds, limits


def _unit_cycles(gpu: Gpu, step: StepWork, l2_rate: Figures) -> dict[str, Figures]:
    c = gpu.constants
    peak = gpu.matrix_flops / (2 * gpu.cores * gpu.clock_hertz)
    products = step.group_products / c.tensor_share + step.warp_products / c.warp_tensor_share
    arithmetic = np.maximum(
        step.instructions / gpu.vector_lanes, step.special_instructions / _SPECIAL_LANES
    )
    return {
        "tensor cores": products / peak,
        "arithmetic": arithmetic + step.memory_instructions * c.memory_instruction_cycles,
        "shared memory": step.shared_bytes / c.shared_bytes_per_cycle,
        "L2 bandwidth": step.sector_bytes / l2_rate + step.lines * c.line_cycles,
    }


def _cycles_alone(gpu: Gpu, step: StepWork, units: dict[str, Figures], warps: Figures) -> Figures:
    c = gpu.constants
    working = np.maximum(units["tensor cores"], units["shared memory"]) + units["arithmetic"]
    working = working * np.maximum(_SCHEDULERS / warps, 1) + step.barriers * c.barrier_cycles
    latency = step.waits * c.latency_cycles + units["L2 bandwidth"]
    return np.maximum(
        working + latency * (step.prefetched == 0), (working + latency) / (step.prefetched + 1)
    )


def _soft_maximum(terms: list[Figures], power: float) -> Figures:
    return functools.reduce(np.add, [x**power for x in terms]) ** (1 / power)

"""Fits a GPU's constants to measured matmul times, and prints them for `tuning/devices/gpus.py`.

    SYMTILE_MATMUL_TIMES=folder python -m benchmarks.gpu_fit h100

It sees only the problems that are not held out. `benchmarks.gpu_ranking` scores the others.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

import symtile
from benchmarks.measured_matmuls import Config, Problem, measured
from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.gpu_memory import gpu_memory
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_time import gpu_time
from symtile.tuning.devices.gpu_work import GpuWork, StepWork, gpu_work

TEMPERATURES = (0.02, 0.06)
"""Estimates this close are about as likely to be the first pick, or to be among the first five."""
RANGES = {"memory_share": (0.5, 0.93), "share": (0.01, 1), "overlap": (1, 6)}
"""By the end of a constant's name. Matmuls alone would take some past what is physical."""


class Table(NamedTuple):
    """The work and the measured seconds of all configs.

    Each row of `problems` has the numbers of one problem's configs from the fastest, and then -1.
    """

    work: GpuWork
    seconds: np.ndarray
    problems: np.ndarray


def work_of(gpu: symtile.Gpu, problem: Problem, configs: Sequence[Config]) -> Iterator[tuple]:
    """The work of each family of the configs, with the configs in it."""
    tilings = problem.analysis().tilings(gpu)
    sizes = np.array([tilings.analysis.clamp(config.sizes) for config in configs])
    for key, numbers in tilings.templates.members(sizes).items():
        family = KernelFamily(tilings.templates.at(key), sizes[numbers])
        warps, stages = np.array([configs[n][1:] for n in numbers]).T
        placement = Placement(gpu, family, warps, stages)
        work = gpu_work(placement, gpu_memory(placement))
        yield work, [configs[n] for n in numbers]


def table_of(gpu: symtile.Gpu, times: dict[Problem, dict[Config, float]]) -> Table:
    works, seconds, starts = [], [], []
    for problem, configs in times.items():
        starts.append(len(seconds))
        for work, members in work_of(gpu, problem, list(configs)):
            works.append(work)
            seconds += [configs[config] for config in members]

    def joined(rows: Sequence[tuple]) -> list[np.ndarray]:
        shapes = [work.programs.shape for work in works]
        columns = zip(*rows, strict=True)
        return [np.concatenate(list(map(np.broadcast_to, x, shapes))) for x in columns]

    no_loop = StepWork(repeats=0.0)
    scopes = zip(*([*work.steps, no_loop][:2] for work in works), strict=True)
    steps = [StepWork(*joined(scope)) for scope in scopes]
    whole = GpuWork(*joined([work[:-1] for work in works]), steps)
    problems = np.full((len(times), max(map(len, times.values()))), -1)
    for row, start, configs in zip(problems, starts, times.values(), strict=True):
        row[: len(configs)] = start + np.argsort(seconds[start : start + len(configs)])
    return Table(whole, np.array(seconds), problems)


def loss(estimated: np.ndarray, table: Table) -> float:
    """What the first picks lose, smoothed, plus the errors of the good configs' times."""
    # The entry -1 is a config that is far slower than any other.
    model, truth = (np.log(np.append(x, 1e3))[table.problems] for x in (estimated, table.seconds))
    slower, expected = truth - truth[:, :1], model - model.min(axis=1, keepdims=True)
    lost = np.mean([np.average(slower, 1, np.exp(-expected / t)) for t in TEMPERATURES])
    weights = np.exp(-2 * slower)
    bias = np.average(model - truth, axis=1, weights=weights, keepdims=True)
    spread = np.average(np.hypot(model - truth - bias, 0.02), axis=1, weights=weights)
    return lost + 0.3 * spread.mean() + 0.1 * np.hypot(bias, 0.02).mean()


def fitted(gpu: symtile.Gpu, table: Table) -> symtile.Gpu:
    """`gpu` with the constants and the launch time of least loss, starting from its own."""
    names = gpu.constants._fields[1:]

    def with_constants(logs: np.ndarray) -> symtile.Gpu:
        launch, *values = np.exp(logs).tolist()
        constants = gpu.constants._replace(**dict(zip(names, values, strict=True)))
        return gpu.replace(launch_seconds=launch, constants=constants)

    def objective(logs: np.ndarray) -> float:
        return loss(gpu_time(with_constants(logs), table.work)[0], table)

    start = np.log([gpu.launch_seconds, *gpu.constants[1:]])
    ranges = [[r for end, r in RANGES.items() if x.endswith(end)] for x in ("launch", *names)]
    bounds = [np.log(found[0]) if found else (None, None) for found in ranges]
    return with_constants(minimize(objective, start, bounds=bounds, options={"maxiter": 80}).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["a100", "h100"])
    name = parser.parse_args().device
    gpu = symtile.DEVICES[name]
    table = table_of(gpu, {x: times for x, times in measured(name).items() if not x.is_held_out})
    gpu = fitted(gpu, table)
    print(f"launch_seconds={gpu.launch_seconds:.3g},")
    for field, value in list(gpu.constants._asdict().items())[1:]:
        print(f"{field}={value:.3g},")


if __name__ == "__main__":
    main()

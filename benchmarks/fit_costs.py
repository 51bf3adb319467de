"""Fits the weights of `symtile/runtime/copy/costs.py` to this processor.

It times every candidate micro-kernel for random transposes with short axes, on one thread and
within the level 2 cache: `python -m benchmarks.fit_costs [SEED [COUNT]]`.
"""

import statistics
import sys
from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls

import symtile
from benchmarks.harness import best_time
from symtile.jit import Machine, NativeJob, address, kernel_for
from symtile.runtime import Copy
from symtile.runtime.copy.candidates import Candidates
from symtile.runtime.copy.costs import Work, cost_of
from symtile.runtime.copy.launch import plan_launch
from symtile.runtime.copy.micro.base import ElementForm
from symtile.runtime.copy.select import matrix_work
from symtile.runtime.steps import extent_of, widen_elements

BYTES = 1 << 17
HOST = Machine()


def random_copy(rng: np.random.Generator) -> Copy:
    dtype = np.dtype(rng.choice(["u1", "u1", "u2", "u2", "u4", "u8"]))
    while True:
        rank = int(rng.integers(2, 6))
        shape = np.exp(rng.uniform(np.log(2), np.log(40), rank)).astype(int)
        long_axis = rng.integers(rank)
        shape[long_axis] = shape[long_axis] * BYTES // (shape.prod() * dtype.itemsize)
        if shape.all():
            (step,) = symtile.plan_transpose(shape, rng.permutation(rank), dtype).steps
            if (step := widen_elements(step)).bits <= 64 and len(step.loops) > 1:
                return step


def timings(step: Copy) -> Iterator[tuple[np.ndarray, float]]:
    """The work of each candidate for the whole copy, and its nanoseconds."""
    x, y = np.ones(BYTES, np.uint8), np.ones(BYTES, np.uint8)
    candidates = Candidates(ElementForm(step.bits, step.bits), list(reversed(step.loops)), HOST)
    for view in dict.fromkeys(candidates):
        if work := matrix_work(view):
            launch = plan_launch(step, view, threads=1)
            job = NativeJob(kernel_for(launch.kernel), launch.parameters, 1, 0, is_brief=True)
            seconds = best_time(lambda job=job: job.run(address(x), address(y)), budget=0.002)
            yield np.array(work) * extent_of(view.others), seconds * 1e9


def main(seed: int = 0, count: int = 200) -> None:
    rng = np.random.default_rng(seed)
    copies = [found for _ in range(count) if (found := list(timings(random_copy(rng))))]
    # Dividing by the time makes the errors relative.
    rows = np.array([work / time for candidates in copies for work, time in candidates])
    weights, _ = nnls(rows, np.ones(len(rows)))
    print(f"{len(rows)} candidates for {len(copies)} copies, in units of 10 ps:")
    print(Work(*np.round(100 * weights).astype(int).tolist()))
    costs = {"these": weights.dot, "the current": lambda work: cost_of(Work(*work), HOST.cpu)}
    for name, cost in costs.items():
        losses = [min(x, key=lambda c: cost(c[0]))[1] / min(t for _, t in x) for x in copies]
        mean = statistics.geometric_mean(losses)
        print(f"{name} weights choose {mean:.2f}x the best time, at worst {max(losses):.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

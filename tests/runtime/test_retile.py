"""Gathers that change tilings, against numpy, beside protected pages."""

import numpy as np
import pytest

import symtile
from symtile.affine import IndexingMap
from symtile.jit import Machine
from symtile.runtime import Gather, Loop, Schedule
from tests.runtime.support import fenced


def small_machine(rng):
    caches = (1 << 15, 1 << 15, int(rng.choice([1, 1 << 30])))
    return Machine(caches=caches, cpu_count=4, thread_bytes=16, waking_bytes=256)


def tiled(x, tiling, fill):
    """The last two axes of three, in tiles."""
    padding = [(0, 0), *((0, -n % size) for n, size in zip(x.shape[1:], tiling, strict=True))]
    x = np.pad(x, padding, constant_values=fill)
    split = x.reshape(len(x), -1, tiling[0], x.shape[2] // tiling[1], tiling[1])
    return np.ascontiguousarray(split.swapaxes(2, 3))


def run(m, source, wanted, fill, rng):
    """Gathers between fenced copies of the arrays, and gives the schedule's text."""
    x, y = (fenced(a.nbytes, rng.random() < 0.5, rng)[0] for a in (source, wanted))
    x[:] = source.reshape(-1).view(np.uint8)
    loops = tuple(
        Loop(n, 0, 8 * step) for n, step in zip(wanted.shape, wanted.strides, strict=True)
    )
    strides = tuple(8 * step for step in source.strides)
    step = Gather(loops, 8 * source.itemsize, m, strides, source.dtype.type(fill).tobytes())
    schedule = Schedule([step], engine="native", machine=small_machine(rng))
    schedule.run(x, y)
    assert np.array_equal(y, wanted.reshape(-1).view(np.uint8))
    return str(schedule)


def check_random_retiling(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 4)), *rng.integers(60, 200, 2).tolist())
    old, new = (rng.choice(sizes, 2).tolist() for sizes in ([3, 4, 8, 16], [5, 6, 7, 10]))
    perm = (0, *rng.permutation([1, 2]).tolist())
    x = rng.integers(1, 250, shape).astype(rng.choice(["u1", "u2", "u4"]))
    m = symtile.plan_transpose(shape, perm, x.dtype, input_tiling=old, output_tiling=new).map
    return run(m.simplify(), tiled(x, old, 254), tiled(x.transpose(perm), new, 255), 255, rng)


@pytest.mark.parametrize("seed", range(6))
def test_a_change_of_tilings_takes_two_copies(seed):
    assert "two copies through a buffer" in check_random_retiling(seed)


@pytest.mark.parametrize(
    ("result", "size"),
    [
        ("(i * 7 + j) * 5 mod 701", 701),  # not a tiling
        ("(i * 7 + j) floordiv 9 * 10 + (i * 7 + j) mod 9", 777),  # without its last whole tile
    ],
)
def test_other_gathers_stay_within_their_source(result, size):
    m = IndexingMap.parse(f"(i, j) -> ({result}), domain: i in [0, 99], j in [0, 6]")
    x = np.arange(size, dtype=np.int32)
    run(m, x, x[m.evaluate(np.ogrid[:100, :7])], 0, np.random.default_rng(2))

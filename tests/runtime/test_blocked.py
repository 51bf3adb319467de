"""Large copies on numpy, in blocks, and when they give way to a kernel."""

import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from symtile.jit import compiler
from symtile.runtime import Cast, Conversion, Schedule, task
from symtile.runtime.blocked import BlockedCopy
from symtile.runtime.steps import normalize, widen_elements
from tests.runtime.support import expected, fenced, random_step, transposition

KINDS = [
    *((bits, None) for bits in (8, 16, 24, 32, 64, 128, 520)),
    (32, Cast("f32", "bf16")),
    (16, Cast("f16", "bf16")),
    (8, Cast("f8e5m2", "f32")),
    *((bits, None) for bits in (1, 3, 4)),
    (6, Conversion.NARROW),
    (2, Conversion.WIDEN),
    (5, Cast("s5", "s16")),
    (64, Conversion.EF57),
]


def check_blocks(step, source_size, target_size, rng, block_bits):
    source, _ = fenced(source_size, rng.random() < 0.5, rng)
    target, _ = fenced(target_size, rng.random() < 0.5, rng)
    wanted = expected(step, source, target)
    blocks = BlockedCopy(widen_elements(normalize(step)), int(rng.integers(1, 4)), block_bits)
    blocks.run(source, target, 0, 0)
    assert np.array_equal(target, wanted), step


def check_random_blocks(seed):
    rng = np.random.default_rng(seed)
    case = random_step(rng, *KINDS[rng.integers(len(KINDS))])
    check_blocks(*case, rng, block_bits=1 << int(rng.integers(12, 21)))


def test_random_copies_in_blocks():
    for seed in range(200):
        check_random_blocks(seed)


@pytest.mark.parametrize(("bits", "cast"), [KINDS[0], KINDS[3], KINDS[7]])
@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((150, 512), (1, 0)),  # Through a buffer with padded rows.
        ((21, 2, 700), (0, 2, 1)),  # In two parts, one for each point of the last axis.
        ((9, 3, 2, 800), (0, 3, 2, 1)),
        ((5, 32, 200, 2), (0, 2, 1, 3)),  # Cast first, and then moved in pairs.
    ],
)
def test_each_way_to_copy_a_block(bits, cast, shape, perm):
    case = transposition(bits, shape, perm, cast)
    check_blocks(*case, np.random.default_rng(0), block_bits=1 << 20)


@pytest.fixture
def is_compiled_after():
    """Transposes some arrays, where numpy loses 10 ms on each and a kernel costs 45."""
    shape = (400, 401)
    schedule = Schedule([transposition(32, shape, (1, 0))[0]])
    (copy,) = schedule._make_tasks()
    clock = mock.Mock(perf_counter=itertools.count(step=0.02).__next__)

    def run(*sources):
        for x in sources:
            y = np.empty(shape[::-1], np.int32)
            schedule.run(x, y)
            assert np.array_equal(y, x.reshape(shape).T)
        return bool(copy.jobs)

    with (
        mock.patch("symtile.runtime.copy.task.time", clock),
        mock.patch.object(compiler, "has_compiled", return_value=False),
        mock.patch.object(task, "_COMPILE_SECONDS", 0.015),
        mock.patch.object(task.Task, "_seconds_lost", 0.0),
    ):
        yield run


def test_new_arrays_stay_on_numpy_until_that_has_cost_a_kernel(is_compiled_after):
    layers = np.arange(6 * 400 * 401, dtype=np.int32).reshape(6, -1)
    assert not is_compiled_after(*layers[:5])
    assert is_compiled_after(layers[5])


def test_an_array_that_comes_again_is_compiled_for(is_compiled_after):
    x = np.arange(400 * 401, dtype=np.int32)
    assert not is_compiled_after(x)
    assert is_compiled_after(x)


def test_a_first_pack_loads_no_compiler_and_no_analysis():
    script = (
        "import sys, numpy, symtile; symtile.pack(numpy.ones((401, 400)), (16, 16)); "
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    unwanted = {"llvmlite", "symtile.runtime.copy.emit", "symtile.runtime.gather", "symtile.tiling"}
    assert not unwanted & loaded

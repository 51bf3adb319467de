"""What a schedule does before any kernel runs: normal forms, checks, and when to compile."""

import pickle
import sys
from unittest import mock

import numpy as np
import pytest

from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.jit import Machine, compiler, using_machine
from symtile.runtime import Conversion, Copy, Fill, Loop, Schedule
from tests.runtime.support import tiny_machine, transposition


@pytest.mark.parametrize(
    ("loops", "offsets", "expected", "expected_offsets"),
    [
        ([(1, 64, 8), (5, 8, 8)], (0, 0), [(5, 8, 8)], (0, 0)),
        ([(4, 8, 8), (3, 32, 32)], (0, 0), [(12, 8, 8)], (0, 0)),
        ([(4, 8, 8), (3, 40, 32)], (0, 0), [(3, 40, 32), (4, 8, 8)], (0, 0)),  # near miss
        ([(4, -8, -8), (3, 32, 32)], (24, 24), [(12, 8, 8)], (0, 0)),
        ([(4, 8, -8)], (0, 24), [(4, -8, 8)], (24, 0)),
        ([(2, 0, 24), (3, 0, 8)], (8, 0), [(6, 0, 8)], (8, 0)),
    ],
)
def test_loops_are_normalised(loops, offsets, expected, expected_offsets):
    (step,) = Schedule([Copy(tuple(Loop(*loop) for loop in loops), 8, *offsets)]).steps
    assert step == Copy(tuple(Loop(*loop) for loop in expected), 8, *expected_offsets)


def test_empty_steps_are_dropped():
    schedule = Schedule([Copy((Loop(0, 8, 8), Loop(9, 8, 8)), 8, 999)])
    schedule.run(np.empty(0), np.empty(0))
    assert schedule.steps == ()


def test_text_shows_loops_and_kernel():
    steps = [
        Copy((Loop(3, -32, 64), Loop(2, 96, 32)), 32, 64),
        Fill((Loop(5, 0, 4),), 4, b"\0", 192),
    ]
    assert str(Schedule(steps, engine="numpy")).splitlines() == [
        "copy, 32-bit elements, in bytes",
        "  for i0 in range(3):",
        "    for i1 in range(2):",
        "      target[8 * i0 + 4 * i1] = source[8 - 4 * i0 + 12 * i1]",
        "  kernel: numpy",
        "fill, 4-bit elements, in bits",
        "  for i0 in range(5):",
        "    target[192 + 4 * i0] = fill",
        "  kernel: numpy",
    ]


@pytest.mark.parametrize(
    ("shape", "threads", "expected"), [((16, 16), 8, 1), ((4096, 4096), 7, 7), ((2, 1 << 23), 5, 5)]
)
def test_threads_follow_the_size(shape, threads, expected):
    step, _, _ = transposition(32, shape, (1, 0))
    machine = Machine(cpu_count=8)
    assert str(Schedule([step], threads=threads, machine=machine)).endswith(f"threads: {expected}")
    with using_machine(machine):
        assert str(Schedule([step], threads=threads)).endswith(f"threads: {expected}")


def test_default_threads_follow_the_affinity():
    step, _, _ = transposition(32, (4096, 4096), (1, 0))
    with mock.patch("os.sched_getaffinity", return_value={1, 4, 6}, create=True):
        assert str(Schedule([step])).endswith("threads: 3")


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize(
    ("step", "starts", "side"),
    [
        (Copy((Loop(9, 8, 0),), 8), (0, 0), "source"),
        (Copy((Loop(2, -8, 8),), 8), (0, 0), "source"),
        (Copy((Loop(8, 8, 8),), 8), (1, 0), "source"),
        (Copy((Loop(8, 8, 8),), 8), (0, -1), "target"),
        (Copy((Loop(16, 4, 4),), 4, 0, 4), (0, 0), "target"),
        (Copy((Loop(9, 1, 8),), 1, conversion=Conversion.WIDEN), (0, 0), "target"),
        (Copy((), 64, conversion=Conversion.EF57, pair_stride=40), (0, 0), "target"),
        (Fill((Loop(3, 0, 24),), 24, b"abc"), (0, 0), "target"),
    ],
)
def test_a_step_that_leaves_an_array_is_refused_before_any_write(step, starts, side, engine):
    source, target = np.ones(8, np.uint8), np.zeros(8, np.uint8)
    schedule = Schedule([Fill((), 8, b"\7", 8), step], engine=engine)
    with pytest.raises(ArgumentError, match=f"the {side} array is too small"):
        schedule.run(source, target, (), *starts)
    if starts == (0, 0):
        with pytest.raises(ArgumentError, match=f"the {side} array is too small"):
            schedule.bind(source, target)
    assert not target.any()


@pytest.mark.parametrize(
    "step",
    [
        Copy((), 9),
        Copy((), 0),
        Copy((Loop(-1, 8, 8),), 8),
        Copy((Loop(2, 4, 8),), 8),
        Copy((), 4, 0, 2),
        Copy((), 8, conversion=Conversion.NARROW),
        Copy((), 32, conversion=Conversion.EF57),
        Fill((), 16, b"\0"),
    ],
)
def test_malformed_steps_are_refused(step):
    with pytest.raises(ArgumentError):
        Schedule([step]).run(np.zeros(9), np.zeros(9))


def test_a_read_only_target_is_refused():
    with pytest.raises(ArgumentError, match="read-only"):
        Schedule([Copy((), 8)]).run(np.zeros(1), np.frombuffer(b"x", np.uint8))


def test_objects_keep_their_reference_counts():
    item = object()
    source, target = np.full(6, item, object), np.empty(8, object)
    before = sys.getrefcount(item)
    step, _, _ = transposition(64, (2, 3), (1, 0))
    Schedule([step, Fill((Loop(2, 0, 64),), 64, (1, 2), 6 * 64)], engine="native").run(
        source, target
    )
    assert sys.getrefcount(item) == before + 6
    assert target.tolist() == [item] * 6 + [(1, 2)] * 2


@pytest.mark.parametrize(
    ("step", "dtype"),
    [
        (Copy((), 64), np.int64),
        (Copy((), 32), object),
        (Copy((), 64, 8), object),
        (Copy((), 64, 0, 32), object),
    ],
)
def test_bytes_never_become_references(step, dtype):
    with pytest.raises(ArgumentTypeError, match="whole elements"):
        Schedule([step]).run(np.ones(2, dtype), np.ones(2, object))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_bound_run_declines_exactly_the_arrays_that_overlap(threads):
    size, memory = 35 * 41, np.zeros(3 * 35 * 41, np.int32)
    x, values = memory[size : 2 * size], np.arange(size)
    with using_machine(tiny_machine()):
        step = transposition(32, (35, 41), (1, 0))[0]
        run = Schedule([step], threads=threads, engine="native").bind(x, memory[:size])
        for start in [0, 1, size, 2 * size - 1, 2 * size] * 50:
            memory[:], y = -1, memory[start : start + size]
            x[:] = values
            before = memory.copy()
            assert run(x, y) is (start in (0, 2 * size))
            if start in (0, 2 * size):
                before[start : start + size] = values.reshape(35, 41).T.ravel()
            assert np.array_equal(memory, before)


def test_only_a_repeated_small_step_is_compiled():
    x, y = np.arange(35 * 41, dtype=np.int32).reshape(35, 41), np.empty((41, 35), np.int32)
    run = Schedule([transposition(32, x.shape, (1, 0))[0]]).bind(x, y)
    with mock.patch.object(compiler, "kernel_for", wraps=compiler.kernel_for) as compiling:
        run(x, y)
        assert not compiling.called
        for _ in range(5000):
            y[...] = 0
            run(x, y)
        assert compiling.call_count == 1
    assert np.array_equal(y, x.T)


def test_a_schedule_that_has_run_pickles():
    x, y = np.arange(600, dtype=np.int32).reshape(20, 30), np.zeros((30, 20), np.int32)
    schedule = Schedule([transposition(32, x.shape, (1, 0))[0]], threads=2, engine="native")
    schedule.run(x, y.copy())
    restored = pickle.loads(pickle.dumps(schedule))
    restored.run(x, y)
    assert np.array_equal(y, x.T)
    assert str(restored) == str(schedule)

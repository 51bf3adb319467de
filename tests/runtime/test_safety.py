"""Native code among threads, forks, signals and evictions."""

import gc
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symtile import clear_caches
from symtile.jit import compiler
from symtile.runtime import Schedule
from tests.runtime.support import HOST, launch_of, tiny_machine, transposition

PRELUDE = """
import os, signal, threading, time
import numpy as np
from symtile.runtime import Copy, Fill, Loop, Schedule
from symtile.jit import Machine
x = np.arange(1 << 22, dtype=np.int32).reshape(2048, 2048)
step = Copy((Loop(2048, 32, 65536), Loop(2048, 65536, 32)), 32)
schedule = Schedule([step], engine="native", machine=Machine(cpu_count=3))
def works():
    y = np.zeros_like(x)
    schedule.run(x, y)
    return np.array_equal(y, x.T)
"""


def run_script(body):
    script = PRELUDE + textwrap.dedent(body)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=50
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_many_threads_share_one_schedule(engine):
    def work(number):
        x = np.full((300, 211), number, np.int32) + np.arange(211, dtype=np.int32)
        outputs = [np.zeros((211, 300), np.int32) for _ in range(30)]
        bound = schedule.bind(x, outputs[0])
        for y in outputs:
            (bound if number % 2 else schedule.run)(x, y)
        return all(np.array_equal(y, x.T) for y in outputs)

    step = transposition(32, (300, 211), (1, 0))[0]
    schedule = Schedule([step], threads=3, engine=engine, machine=tiny_machine())
    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(work, range(16)))


def test_threads_may_race_to_make_the_first_builtin():
    results = run_script("""
        def work():
            y = np.zeros_like(x)
            own = Schedule([step], threads=1, engine="native")
            own.run(x, y)
            run = own.bind(x, y)
            for _ in range(3):
                together.wait()
                litter = [bytearray(b"\\xff" * size) for size in range(200) for _ in range(50)]
                y[...] = 0
                run(x, y)
            results.append(np.array_equal(y, x.T))
        together, results = threading.Barrier(4), []
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(*results)
    """)
    assert results == ["True"] * 4


@pytest.mark.parametrize(("switch", "is_builtin"), [("0", "True"), ("1", "False")])
def test_bound_runs_work_with_and_without_cpython_internals(switch, is_builtin, monkeypatch):
    monkeypatch.setenv("SYMTILE_PLAIN_CALLS", switch)
    results = run_script("""
        import gc, symtile
        from symtile.jit import cpython
        print(cpython.READS_ARRAY_STRUCTS, cpython.MAKES_BUILTINS)
        y = np.zeros_like(x)
        run = schedule.bind(x, y)
        for _ in range(4):
            y[...] = 0
            print(run(x, y) and np.array_equal(y, x.T) and not run(y, y))
            symtile.clear_caches()  # What a bound run holds must outlive the caches.
            gc.collect()
    """)
    assert results == [is_builtin] * 2 + ["True"] * 4


def test_a_child_runs_after_a_fork_at_any_moment():
    results = run_script("""
        def compile_and_run():
            for size in range(3, 9):
                loops = (Loop(size, 8, 800), Loop(100, 8 * size, 8))
                Schedule([Copy(loops, 8)], engine="native").run(x, np.empty(800, np.uint8))
                works()
        assert works()
        busy = threading.Thread(target=compile_and_run)
        busy.start()
        for _ in range(4):
            if not (child := os.fork()):
                signal.alarm(30)
                Schedule([Fill((Loop(99, 0, 16),), 16, b"ab")], engine="native").run(x, x.copy())
                os._exit(0 if works() and threading.active_count() == 3 else 1)
            print(os.waitpid(child, 0)[1])
        busy.join()
    """)
    assert results == ["0"] * 4


def test_nothing_is_written_after_an_interrupt():
    results = run_script("""
        assert works()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        y = np.zeros_like(x)
        for attempt in range(1, 9):
            try:
                signal.setitimer(signal.ITIMER_REAL, attempt * 7e-4)
                while True:
                    schedule.run(x, y)
            except KeyboardInterrupt:
                y[...] = 0
                time.sleep(0.005)
                print(y.any())
        print(works())
    """)
    assert results == ["False"] * 8 + ["True"]


def test_a_dropped_kernel_lives_while_it_is_held_and_no_longer():
    x, y = np.arange(7 * 400, dtype=np.int64).reshape(400, 7), np.zeros((7, 400), np.int64)
    step = transposition(64, x.shape, (1, 0))[0]
    held = Schedule([step], engine="native")
    held.run(x, y.copy())
    kernel = weakref.ref(compiler.kernel_for(launch_of(step, HOST).kernel))
    clear_caches()
    gc.collect()
    assert kernel() is not None
    held.run(x, y)
    assert np.array_equal(y, x.T)
    del held
    gc.collect()
    assert kernel() is None


def test_memory_is_flat_over_distinct_shapes():
    x, y = np.zeros(1 << 14, np.int32), np.zeros(1 << 14, np.int32)

    def run(columns):
        for rows in range(17, 67):
            step, _, _ = transposition(32, (rows, columns), (1, 0))
            Schedule([step], threads=1, engine="native").run(x, y)

    run(16)
    tracemalloc.start()
    for columns in range(17, 27):
        run(columns)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 50_000

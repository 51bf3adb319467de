"""Plans and their cache across threads and processes, and over many shapes."""

import gc
import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symtile
from symtile.ops.cache import MAX_CACHED_PLANS
from symtile.plan.plan import MAX_SCHEDULES
from tests.plan.support import assert_same, forced, random_array


def transposes(extents):
    for extent in extents:
        symtile.transpose(np.empty((extent, 2), np.uint8))


def test_the_least_recently_used_plan_is_dropped():
    symtile.clear_plan_cache()
    transposes([*range(MAX_CACHED_PLANS), 0, MAX_CACHED_PLANS])
    info = symtile.plan_cache_info()
    assert (info.hits, info.currsize) == (1, MAX_CACHED_PLANS)
    transposes([0, 1])
    assert symtile.plan_cache_info().hits == 2


def test_clearing_all_caches_forgets_the_plans():
    transposes([3])
    assert symtile.plan_cache_info().currsize
    symtile.clear_caches()
    assert not symtile.plan_cache_info().currsize


def test_memory_stays_flat_over_distinct_shapes_and_strides():
    plan, x = symtile.plan_transpose((2,), None, np.uint8), np.empty(9000, np.uint8)

    def blocks_after(extents):
        transposes(extents)
        for stride in extents:
            plan(x[::stride][:2])
        gc.collect()
        return sys.getallocatedblocks()

    # The extents are past the integers that CPython shares, which take no blocks: up to 1,024 on
    # 3.15. One block that leaked for each plan would show.
    count = MAX_CACHED_PLANS + 8 * MAX_SCHEDULES
    symtile.clear_caches()
    full = blocks_after(range(2000, 2000 + count))
    assert blocks_after(range(4000, 4000 + count)) - full < count // 2


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_many_threads_share_plans_while_the_cache_is_cleared(engine):
    x = random_array(np.random.default_rng(0), (600, 700), np.int32)
    plan = symtile.plan_transpose((100, 64), (1, 0), x.dtype)

    def work(number):
        part, view = x[: 400 + number % 5], x[number : number + 100, :: 1 + number % 9][:, :64]
        assert_same(symtile.transpose(part, threads=2), part.T)
        assert_same(plan(view), view.T)
        if number % 16 == 0:
            symtile.clear_plan_cache()

    with forced(engine), ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(120)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_plan_that_has_run_works_in_another_process(method):
    x = random_array(np.random.default_rng(0), (1000, 1100), np.int32)
    plan = symtile.plan_transpose(x.shape, (1, 0), x.dtype, threads=2)
    for _ in range(3):
        plan(x), symtile.transpose(x)
    # Python and JAX warn about forking a process that has threads.
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context(method).Pool(1) as pool,
    ):
        for call in (plan, symtile.transpose):
            assert_same(pool.apply_async(call, [x]).get(timeout=60), x.T)

"""Threads, fork and interruption."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symtile import clear_plan_cache, einsum, plan_einsum, plan_transpose
from symtile.gemm.block import GemmBlock
from symtile.jit import Machine, using_machine
from tests.ops.einsum.cases import assert_same, random_values

STACK = random_values(np.random.default_rng(0), (6, 130, 130), "f")
EIGHT_CPUS = Machine(cpu_count=8)
BATCHED, PACKED = "bij,bjk->bik", "bij,jkb->ki"


def operands(equation):
    return STACK, STACK if equation == BATCHED else STACK.T.copy()


@pytest.fixture(autouse=True)
def eight_cpus():
    clear_plan_cache()
    with using_machine(EIGHT_CPUS):
        yield
    clear_plan_cache()


def test_concurrent_calls_are_right_and_leave_blas_to_the_user():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    expected = {e: np.einsum(e, *operands(e)) for e in (BATCHED, PACKED)}

    def blas_threads():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def call(number):
        equation = (BATCHED, PACKED)[number % 2]
        if number % 16 == 0:
            clear_plan_cache()
        with using_machine(EIGHT_CPUS):  # Each thread has its own current machine.
            assert_same(einsum(equation, *operands(equation), threads=3), expected[equation])
        return blas_threads()

    def limited():
        with threadpoolctl.threadpool_limits(3, user_api="blas"):
            return blas_threads()

    before = blas_threads()
    if not before:
        pytest.skip("this BLAS has no thread count to set")
    with ThreadPoolExecutor(8) as pool:
        assert all(seen == before for seen in pool.map(call, range(64)))
        call(0)
        assert pool.submit(limited).result() == limited() == {3}
    assert blas_threads() == before


@pytest.mark.parametrize(("threads", "method"), [(None, "np.matmul"), (3, "threads: 3")])
def test_blas_runs_a_large_product_only_if_it_may_use_every_cpu(threads, method):
    plan = plan_einsum("ij,j", (4096, 4096), (4096,), dtype="f", threads=threads)
    assert method in plan.steps[0].method


@pytest.mark.parametrize(
    "plan",
    [
        lambda n: plan_einsum(BATCHED, (3000, 64, 64), (3000, 64, 64), dtype="i", threads=n),
        lambda n: plan_transpose((4096, 4096), None, "f", threads=n),
    ],
)
def test_no_more_threads_than_cpus(plan):
    assert str(plan(3000)).endswith("threads: 8")


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("shape", [(5, 130, 140), (1, 500, 130), (1, 130, 500)])
@pytest.mark.parametrize("dtype", "dg")
def test_any_count_of_threads(shape, threads, dtype):
    x = random_values(np.random.default_rng(0), shape, "d").astype(dtype)
    assert_same(einsum("bij,bkj->bik", x, x, threads=threads), x @ x.mT)
    assert_same(einsum("bij,kj->bik", x, x[0, :128], threads=threads), x @ x[0, :128].T)


def in_child(equation):
    return einsum(equation, *operands(equation), threads=2)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("equation", [BATCHED, PACKED])
def test_a_forked_child_starts_its_own_threads(equation):
    expected = in_child(equation)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(in_child, [equation]).get(30), expected)


def test_a_plan_runs_in_a_spawned_process():
    x, y = operands(PACKED)
    plan = plan_einsum(PACKED, x.shape, y.shape, dtype="f")
    expected = plan(x, y)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply_async(plan, [x, y]).get(60), expected)


def test_nothing_runs_on_after_ctrl_c(monkeypatch):
    multiply, running = GemmBlock.multiply, []

    def interrupted(*arguments, **options):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        running.append(None)
        multiply(*arguments, **options)
        running.pop()

    x = np.ones((1200, 1200), np.int64)  # A shorter product is one native call.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GemmBlock, "multiply", interrupted)
        einsum("ij,jk->ik", x, x, threads=2)
    assert not running
    assert (einsum("ij,jk->ik", x, x, threads=2) == 1200).all()

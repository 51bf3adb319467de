"""Updates in place, which must never touch an array that is still needed, and scatters."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

import symtile
from symtile.partition import LibraryStep
from tests.backends import triton_runs
from tests.partition.runs import TINY_GPU, arguments, check_function

CACHE, ROW = arguments([(16, 8), (1, 8)])
SLOW = TINY_GPU.replace(memory_bandwidth=1e6)  # so that even these arrays are not copied


def put(x, row, n):
    return lax.dynamic_update_slice(x, row, (n, 0))


def random_updates(seed):
    """Arrays that are updated, viewed, carried through loops, and read again later."""

    def function(x, row, n):
        rng, arrays = random.Random(seed), [x, jnp.tanh(x)]

        def trip(i, pair):
            a, b = pair
            new = put(a, lax.dynamic_slice(b, (i, 0), (1, 8)) + 1, i + n)
            return rng.choice([(new, b), (new, new), (b, new), (new, a), (new, put(b, row, i))])

        for _ in range(4):
            a, b = arrays[-1] if rng.random() < 0.5 else rng.choice(arrays), rng.choice(arrays)
            arrays += rng.choice([
                lambda a, b: [put(a, b[:1] * 2, n + rng.randrange(9))],
                lambda a, b: [a.at[jnp.stack([n, n + 99])].set(b[:2], mode="drop")],
                lambda a, b: [put(a.reshape(8, 16), row, n).reshape(16, 8)],
                lambda a, b: lax.fori_loop(0, 2, trip, (a, b)),
                lambda a, b: [lax.cond(n > 0, lambda y: y, jnp.negative, a)],
            ])(a, b)  # fmt: skip
        return arrays[-1], *rng.sample(arrays[:-1], 2)

    return function


@pytest.mark.parametrize("seed", range(4))
def test_no_array_is_written_over_while_it_is_needed(seed):
    partition = check_function(random_updates(seed), [CACHE, ROW, np.int32(3)], SLOW, ["triton"])
    assert any(step.overwrites for step in partition.all_steps())


@pytest.mark.parametrize("donate", [(), ("x",)])
def test_only_a_donated_argument_is_written_over(donate):
    program = symtile.load_hlo("""
        x = f32[16,8] parameter(0) ids = s32[1,1] parameter(1) row = f32[1,8] parameter(2)
        y = f32[16,8] scatter(x, ids, row), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1,
            to_apply={ a = f32[] parameter(0) ROOT b = f32[] parameter(1) }""")
    x = torch.zeros(16, 8)
    with triton_runs.imported(program.partition("h100", donate=donate).source("triton")) as module:
        (y,) = module.run(x, torch.tensor([[2]], dtype=torch.int32), torch.ones(1, 8))
    assert (y.sum(), x.sum()) == (8, 8 * len(donate))


@pytest.mark.parametrize("start", [-99, 5, 99])
def test_a_donated_argument_is_updated_in_place(start):
    def step(cache, row, n):
        new = put(cache, row * 2, n)
        return new, new.sum(0)

    args, ways = [CACHE, ROW, np.int32(start)], ["triton", "pallas"][: 1 + (start < 0)]
    name = symtile.from_jax(step, *args).computation.parameters[0].name
    partition = check_function(step, args, SLOW, ways, donate=name)
    (update,) = [x for x in partition.steps if isinstance(x, LibraryStep)]
    assert (update.kind, update.copies, update.bytes_moved) == ("update", (), 2 * ROW.nbytes)
    assert partition.overwritten == partition.inputs[:1]
    assert ".clone()" not in partition.source("triton")


def test_the_outputs_of_a_scan_cost_one_slice_for_each_trip():
    def scanned(xs):
        return lax.scan(lambda h, x: (jnp.tanh(h + x),) * 2, xs[0], xs)[1]

    def moved(trips):
        xs = jax.ShapeDtypeStruct((trips, 1 << 18), jnp.float32)
        return symtile.from_jax(scanned, xs).partition("h100").bytes_moved

    assert moved(400) < 4.1 * moved(100)
    assert ".clone()" not in check_function(scanned, [CACHE], SLOW).source("triton")


@pytest.mark.parametrize("how", ["set", "add", "multiply", "min", "max"])
def test_a_scatter_in_place_drops_what_is_out_of_bounds(how):
    def scattered(x, ids):
        return [getattr(x.at[i], how)(x[:3] + 1, mode="drop") for i in (ids, ids + 50)]

    check_function(scattered, [CACHE, np.int32([77, 0, 4])], "h100", ways=["triton"])


def test_a_scatter_of_one_element_for_each_row_is_fused():
    def loss(z, labels):
        return jnp.take_along_axis(jax.nn.log_softmax(z), labels[:, None], 1).sum()

    def others(x, n):
        by_column = jax.vmap(lambda c, i: jnp.ones(5).at[i].multiply(c[0], mode="drop"), 1, 1)
        return by_column(x, n + jnp.arange(8)[None]), jnp.zeros((3, 8, 4)).at[1, :, n].set(x[0])

    labels = np.arange(16, dtype=np.int32) % 8
    for function, args in [(jax.grad(loss), [CACHE, labels]), (others, [CACHE, np.int32(2)])]:
        partition = check_function(function, args, "h100", ways=["numpy"])
        assert len(partition.steps) == len(partition.kernels)

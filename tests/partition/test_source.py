"""The steps that are no kernels, on numpy and in both modules, and the modules' own text."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

import symtile
from symtile.partition import ControlStep
from tests.backends import triton_runs
from tests.backends.emitted import assert_passes_ruff
from tests.partition.runs import TINY_GPU, arguments, assert_matches, check_function

X, W = arguments([(6, 8), (8, 8)])
TIES = np.array([[2, -0.0, np.nan, 0, 2, -1], [0, 0, -np.inf, 5, -3, 5]], np.float32)
TABLE = np.random.default_rng(0).standard_normal((300, 256), np.float32)


def loops(x, w, n):
    x, rows = lax.scan(lambda x, row: (jnp.tanh(x @ w) + row, x.sum(0)), x, w[:3])
    x = lax.while_loop(lambda x: x.max() < 20, lambda x: 2 * abs(x), x)
    return lax.switch(n, [jnp.sin, jnp.negative], rows), x


def library(x, ids, ties):
    added = x.at[ids, 1:4].add(x[:4, :3], mode="drop")
    each = jax.vmap(lambda row, i: row.at[i].max(9.0, mode="drop"))(x[:4], ids)
    return added, each, x.at[ids[1:]].set(1.0), jnp.argsort(ties), *lax.top_k(x, 3), x.reshape(-1)


@pytest.fixture(scope="module")
def with_loops():
    return check_function(loops, [X, W, np.int32(1)], "h100")


def test_bodies_are_partitioned_and_counted_by_their_trips(with_loops):
    scan, loop, branch = sorted(
        (x for x in with_loops.steps if isinstance(x, ControlStep)),
        key=lambda x: (x.instruction.opcode != "while", x.trips is None),
    )
    assert (scan.trips, loop.trips, len(branch.bodies)) == (3, None, 2)
    assert repr(with_loops).endswith(" or more>")
    assert scan.seconds == pytest.approx(3 * scan.bodies[1].seconds)
    assert set(scan.bodies[1].kernels) < set(with_loops.kernels)


def test_sorts_and_scatters_call_the_library():
    partition = check_function(library, [X, np.array([1, 1, 9, 4], np.int32), TIES], "h100")
    kinds = [getattr(step, "kind", "") for step in partition.steps]
    assert kinds.count("opaque") == 5
    assert "view" in kinds


def test_fourier_transforms_call_the_library():
    def there_and_back(x):
        return jnp.fft.irfft2(jnp.fft.rfft2(x * x)), jnp.fft.irfft(jnp.fft.rfft(x), 9)

    partition = check_function(there_and_back, [X], "h100")
    assert sum(getattr(step, "kind", "") == "opaque" for step in partition.steps) == 4


def test_a_concatenation_of_many_pieces_calls_the_library():
    pieces = arguments([(2, 1 + n % 3) for n in range(10)])
    partition = check_function(lambda *xs: jnp.concatenate([*xs, xs[0]], 1), pieces)
    assert [step.kind for step in partition.steps] == ["concatenate"]
    x = jax.ShapeDtypeStruct((64, 512), jnp.float32)
    program = symtile.from_jax(lambda x: jnp.concatenate([jnp.tanh(x + n) for n in range(100)]), x)
    assert {cut.kind for cut in program.partition("h100").cuts} == {"call"}


def test_a_sort_is_known_once_xla_has_rewritten_its_comparator():
    program = symtile.from_jax(lambda x: jnp.argsort(x), TIES, optimized=True)
    assert_matches(program.partition("h100"), [TIES], [jnp.argsort(TIES)], ["triton"])


def test_a_long_running_sum_or_maximum_calls_the_library():
    def running(x):
        return jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True)

    x = np.random.default_rng(0).integers(-9, 9, (2, 300), np.int32)
    partition = check_function(running, [x], TINY_GPU.replace(clock_hertz=1e6))
    assert [step.kind for step in partition.steps] == ["accumulate"] * 2


def test_a_scan_instruction_runs_its_body_or_a_running_sum():
    program = symtile.load_hlo("""
        sum { a = f32[8] parameter(0) b = f32[8] parameter(1) c = add(a, b) ROOT r = tuple(c, c) }
        mix { a = f32[8] parameter(0) b = f32[8] parameter(1) c = subtract(a, b)
              ROOT r = tuple(b, c) }
        ENTRY main {
          x = f32[6,8] parameter(0)
          y = f32[8] parameter(1)
          s = (f32[6,8], f32[8]) scan(x, y), dimensions={0}, num_carries=1, to_apply=sum,
              is_reverse=true
          m = (f32[6,8], f32[8]) scan(x, y), dimensions={0}, num_carries=1, to_apply=mix,
              is_reverse=true
          ROOT out = tuple(s, m) }""")
    assert_matches(program.partition("h100"), [X, W[0]], program.run(X, W[0]))


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda x: lax.sort((x, x * x), num_keys=2), "sort"), (jnp.linalg.cholesky, "custom-call")],
)
def test_a_step_with_no_equivalent_is_refused_by_name(function, name):
    partition = symtile.from_jax(function, W).partition("h100")
    with pytest.raises(symtile.UnsupportedError, match=rf"express %\S+ \({name}"):
        partition.source("triton")


def test_a_large_constant_is_written_into_the_module():
    partition = check_function(
        lambda ids: jnp.asarray(TABLE)[ids], [np.int32([0, 99, 299])], "h100"
    )
    assert [x.shape for x in partition.constants] == [TABLE.shape]


def test_weights_come_along_or_are_passed():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(8, 4), torch.from_numpy(X)
    program = symtile.from_torch(model, x)
    partition = program.partition("h100")
    assert_matches(partition, [X], [model(x).detach().numpy()], ["numpy", "pallas"])
    meta = symtile.from_torch(model.to("meta"), x.to("meta")).partition("h100")
    with (
        triton_runs.imported(meta.source("triton")) as module,
        pytest.raises(ValueError, match="pass weights"),
    ):
        module.run(x)


def test_modules_are_tidy_and_free_what_is_dead(with_loops):
    sources = [with_loops.source(language) for language in ("triton", "pallas")]
    assert_passes_ruff(sources)
    assert all("\n    del " in source and "import symtile" not in source for source in sources)

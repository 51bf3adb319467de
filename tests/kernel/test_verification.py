"""`verify` fails for a wrong run, passes for a right one, and says so when it cannot tell."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

from symtile import MismatchError, UndecidedError, from_jax, load_hlo
from symtile.kernel.kernel import Kernel
from symtile.kernel.verification import compare, rounding, trials

jax = pytest.importorskip("jax")
jnp = jax.numpy


def analysis_of(function, *types):
    with jax.enable_x64():
        specs = [jax.ShapeDtypeStruct(shape, dtype) for dtype, *shape in types]
        return from_jax(function, *specs).analyze()


def spoil(monkeypatch, change):
    honest = Kernel.run_on_boxes
    monkeypatch.setattr(Kernel, "run_on_boxes", lambda *args: list(map(change, honest(*args))))


def banded_scores(q, k):
    rows = jnp.arange(len(q))
    return jnp.where(abs(rows[:, None] - rows) < 3, q @ k.T, -1e9)


def chain_of_dots(x, w):
    for _ in range(24):
        x = x @ w
    return x


def high_power(x):
    for _ in range(9):
        x = x * x
    return x


@pytest.mark.parametrize("error", [1000, 1e-3])
def test_a_mask_value_does_not_loosen_the_check(error, monkeypatch):
    analysis = analysis_of(banded_scores, ("float32", 64, 16), ("float32", 64, 16))
    analysis.verify((8, 8))
    spoil(monkeypatch, lambda y: np.where(y > -1e8, y + np.float32(error), y))
    with pytest.raises(MismatchError):
        analysis.verify((8, 8))


HARD_TO_TELL = {
    "int32 max": (lambda x: x.max(1), ("int32", 12, 3000)),
    "int8 max": (lambda x: x.max(1), ("int8", 12, 3000)),
    "uint8 min": (lambda x: x.min(1), ("uint8", 12, 3000)),
    "all": (lambda x: x.all(1), ("bool", 12, 500)),
    "any": (lambda x: x.any(1), ("bool", 12, 500)),
    "all positive": (lambda x: (x > 0).all(1), ("float32", 12, 500)),
    "any large": (lambda x: (x > 100).any(1), ("float32", 12, 500)),
    "all equal": (lambda x, y: (x == y).all(1), ("float32", 12, 99), ("float32", 12, 99)),
    "all finite": (lambda x: jnp.isfinite(x).all(1), ("float32", 12, 500)),
    "product": (lambda x: x.prod(1), ("float16", 12, 2000)),
    "chain": (chain_of_dots, ("float16", 12, 64), ("float16", 64, 64)),
    "power": (high_power, ("float16", 12)),
    "lookup": (lambda table, i: table[i], ("float32", 2, 5), ("int32", 12)),
}


@pytest.mark.parametrize("name", HARD_TO_TELL)
def test_any_two_swapped_rows_fail(name, monkeypatch):
    analysis = analysis_of(*HARD_TO_TELL[name])
    sizes = [1] * len(analysis.shape) if name == "lookup" else [5] * len(analysis.shape)
    assert analysis.verify(sizes).not_finite == 0
    order = np.arange(12)
    spoil(monkeypatch, lambda y: y[order])
    for pair in ([0, 1], [3, 11], [6, 7]):
        order[:] = np.arange(12)
        order[pair] = pair[::-1]
        with pytest.raises(MismatchError):
            analysis.verify(sizes)


def test_a_scalar_must_take_two_values(monkeypatch):
    analysis = analysis_of(jnp.all, ("bool", 30, 30))
    assert analysis.verify(()).runs == 2
    spoil(monkeypatch, np.zeros_like)
    with pytest.raises(MismatchError):
        analysis.verify(())


@pytest.mark.parametrize(
    ("root", "cause"),
    [("subtract(x, x)", "does not change along axis 0"), ("log(minus)", "is finite")],
)
def test_no_match_is_reported_where_nothing_could_show(root, cause):
    text = f"x = f32[9] parameter(0) e = abs(x) c = cosh(e) minus = negate(c) y = {root}"
    with pytest.raises(UndecidedError, match=cause):
        load_hlo(text).analyze().verify([4])


def test_given_inputs_that_show_little_are_named():
    analysis = load_hlo("y = negate(f32[9] parameter(0))").analyze()
    assert "shows little" in str(analysis.verify([4], np.ones(9, np.float32)))
    assert "9 elements in 3 tiles match" in str(analysis.verify([4], np.arange(9.0)))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.pad(x, 9), lambda x: jnp.repeat(x, 4, 0), lambda x: jnp.tril(x, -2)],
)
def test_slices_may_be_equal_by_construction(function):
    assert "match" in str(analysis_of(function, ("float32", 6, 7)).verify((2, 3)))


def is_row_maximum(x, w):
    y = jnp.tanh(x) @ w
    return y == y.max(1, keepdims=True)


def centred_mean(x, w):
    y = x @ w
    return (y - y.mean(1, keepdims=True)).mean(1)


def rejected_projection(x, w):
    v = w[:, 0] / jnp.linalg.norm(w[:, 0])
    return (x - jnp.outer(x @ v, v)) @ v


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("function", [is_row_maximum, centred_mean, rejected_projection])
def test_right_programs_that_cancel_or_compare_pass(function, dtype, monkeypatch):
    analysis = analysis_of(function, (dtype, 37, 300), (dtype, 300, 53))
    for size in (1, 7):
        analysis.verify([size] * len(analysis.shape))
    spoil(monkeypatch, lambda y: y[::-1])
    with pytest.raises((MismatchError, UndecidedError)):
        analysis.verify([7] * len(analysis.shape))


def test_noise_excuses_only_its_own_element():
    expected = np.arange(10.0)
    noisy = expected + 1e-6 * (expected == 3)
    assert compare(noisy, expected, (5,), [noisy]) == pytest.approx(1e-6)
    with pytest.raises(MismatchError, match=r"element \(7,\)"):
        compare(expected + 1e-6 * (expected == 7), expected, (5,), [noisy])


def test_noise_as_large_as_a_wrong_read_is_no_match():
    expected = np.arange(10.0)
    with pytest.raises(UndecidedError, match="rounding"):
        compare(expected[::-1], expected, (5,), [expected + 10])


def test_verify_holds_little_more_than_its_three_arrays():
    analysis = load_hlo("y = negate(f32[4096,8192] parameter(0))").analyze()
    tracemalloc.start()
    try:
        analysis.verify((64, 64))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * (4096 * 8192 * 4)


def causal_attention(q, k, v):
    scores = jnp.where(jnp.tri(len(q), dtype=bool), q @ k.T / 8, -jnp.inf)
    return jax.nn.softmax(scores) @ v


def test_narrow_attention_is_decided_in_few_runs_and_a_wrong_row_still_fails(monkeypatch):
    x = jax.ShapeDtypeStruct((768, 64), jnp.bfloat16)
    analysis = from_jax(causal_attention, x, x, x).analyze(reductions=True)
    with mock.patch.object(rounding, "evaluate", wraps=rounding.evaluate) as evaluate:
        assert not analysis.verify((128, 64, 64, 64)).unchecked_kernel
    assert 1 <= evaluate.call_count <= 2
    honest, order = Kernel.run, np.r_[:700, 701, 700, 702:768]
    monkeypatch.setattr(Kernel, "run", lambda *args, **_: (honest(*args)[0][order],))
    with pytest.raises(MismatchError, match=r"in the kernel's run, tile \(5, 0\)"):
        analysis.verify((128, 64, 64, 64))


def test_noise_is_judged_by_the_scale_of_its_own_row():
    expected = np.random.default_rng(0).standard_normal((9, 64)) * np.c_[[100, *[1] * 8]]
    in_large_row, in_small_row = (expected + (np.c_[:9] == row) for row in (0, 1))
    assert compare(in_large_row, expected, (4, 4), [expected + 1]) == pytest.approx(1)
    with pytest.raises(UndecidedError, match="rounding"):
        compare(in_small_row, expected, (4, 4), [expected + 1])


def test_both_runs_report_progress():
    calls = []
    analysis_of(jnp.exp, ("float32", 6, 8)).verify((2, 4), progress=lambda *x: calls.append(x))
    assert [done / total for done, total in calls] == [0.5, 0.75, 1]


def test_the_search_for_better_inputs_ends(monkeypatch):
    """Each run tells only a few more of these columns apart."""
    analysis = analysis_of(lambda x: x.cumsum(1) > 30, ("float32", 4, 600))
    assert analysis.verify((2, 200)).runs > 8
    monkeypatch.setattr(trials, "_SPARE_WORK", 0)
    monkeypatch.setattr(trials, "_MOST_WORK", 0)
    assert analysis.verify((2, 200)).runs < 8

"""Single instructions whose right values need no JAX."""

import random
from fractions import Fraction

import numpy as np
import pytest

from symtile import IndexingMap, ParseError, UnsupportedError, load_hlo
from symtile.graph.reference import arithmetic
from symtile.program import from_contraction
from tests.graph.instructions import assert_identical, module_text


def program(root, *args, before=""):
    return load_hlo(module_text(root, args, before))


def reducer(root, element="f32"):
    return f"f {{ a = {element}[] parameter(0) b = {element}[] parameter(1) ROOT c = {root} }}"


def assert_gives(expected, root, *args, before=""):
    module = program(root, *args, before=before)
    assert_identical(module.run(*args)[0], expected)
    assert_identical(module.analyze().run([2] * expected.ndim, *args), expected)


@pytest.mark.parametrize("folded_at_once", [0, 1000])
@pytest.mark.parametrize(
    ("function", "start", "expected"),
    [
        ("maximum", -np.inf, [0.0, 0.0, 0.0, -0.0]),
        ("minimum", np.inf, [0.0, -0.0, -0.0, -0.0]),
        ("add", -0.0, [0.0, 0.0, 0.0, -0.0]),
    ],
)
def test_the_sign_of_zero(function, start, expected, folded_at_once, monkeypatch):
    monkeypatch.setattr(arithmetic, "_FOLDED_AT_ONCE", folded_at_once)
    x = np.float32([[0.0, 0.0], [0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0]])
    start, expected, f = np.float32(start), np.float32(expected), reducer(f"{function}(a, b)")
    assert_gives(expected, f"{function}(p0, p1)", *x.T)
    assert_gives(expected, "reduce(p0, p1), dimensions={1}, to_apply=f", x, start, before=f)
    root = "reduce-window(p0, p1), window={size=1x3 pad=0_0x1_0}, to_apply=f"
    assert_gives(expected[:, None], root, x, start, before=f)
    root = "scan(p0, p1), dimensions={0}, num_carries=1, to_apply=f"
    for row, total in zip(x, expected, strict=True):
        assert_gives(np.array(total), root, row, start, before=f)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_rounds_once(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = rng.integers(info.minexp // 2 - 9, info.maxexp // 2 - 9, (2, 600))
    x, y = np.ldexp(rng.uniform(-2, 2, (2, 600)), exponents).astype(dtype)
    z = -x * y * rng.choice([1, -1, 0.3, 1e-9, 0], 600).astype(dtype)
    # This product lies just short of half of z's last place, so rounding twice would round up.
    x[0], y[0], z[0] = 1 + info.eps, (1 - info.eps) * info.eps / 2, 1 + info.eps
    (result,) = program("fma(p0, p1, p2)", x, y, z).run(x, y, z)
    assert result[0] == z[0]
    rows = np.array([x, y, z, result, *(np.nextafter(result, end) for end in (-np.inf, np.inf))])
    for row in rows.T.tolist():
        a, b, c, *candidates = map(Fraction, row)
        errors = [abs(a * b + c - candidate) for candidate in candidates]
        assert errors[0] == min(errors)


def test_fma_has_no_intermediate_overflow():
    x, y, z = np.array([[1e308, 1e308, 1e308, -0.0], [2, 2, 2, 1], [-1e308, -np.inf, 0, -0.0]])
    assert_gives(np.array([1e308, -np.inf, np.inf, -0.0]), "fma(p0, p1, p2)", x, y, z)


def test_complex_log1p_of_a_small_number():
    x = np.complex64([1e-10, 1e-10 + 2e-10j])
    np.testing.assert_allclose(program("log-plus-one(p0)", x).run(x)[0], x, 1e-6)


def test_groups_along_a_batch_axis_leave_a_plain_dot():
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    root = "f32[4] ragged-dot(p0, p0, p1), lhs_batch_dims={0}, rhs_batch_dims={0}, "
    root += "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}"
    assert_gives((x * x).sum(1), root, x, np.int32([1, 3]))


def test_stochastic_convert():
    x = np.float32([1.25, 1.25, -1.25, -1.25, 3, 126.5, 127.5, -128.5, np.inf, np.nan])
    draws = np.uint32([2**30 - 1, 2**30, 2**30 - 1, 2**30, 0, 0, 0, 0, 0, 0])
    expected = np.int8([2, 1, -2, -1, 3, 127, 127, -128, 127, 0])
    assert_gives(expected, "s8[10] stochastic-convert(p0, p1)", x, draws)
    with pytest.raises(UnsupportedError, match="only to signed integers"):
        program("bf16[10] stochastic-convert(p0, p1)", x, draws).run(x, draws)


def test_a_point_outside_a_contraction_adds_nothing_beside_an_infinity():
    domain = "domain: d0 in [0, 2], s0 in [0, 1]"
    maps = [
        f"(d0)[s0] -> (d0 + s0 - 1), {domain}, d0 + s0 in [1, 3]",
        f"(d0)[s0] -> (s0), {domain}",
    ]
    contraction = from_contraction(list(map(IndexingMap.parse, maps)), [(3,), (2,)], (3,))
    args, expected = (np.ones(3), np.array([np.inf, 2])), np.float32([2, np.inf, np.inf])
    assert_identical(contraction.run(*args)[0], expected)
    assert_identical(contraction.analyze().run([2], *args), expected)


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("after-all()", "token[]"),
        ("topk(p0), k=2, largest=true", "f32[4,2] s32[4,2]"),
        ("fft(p0), fft_type=RFFT, fft_length={6}", "c64[4,4]"),
        ("replica-id()", "u32[]"),
        ("set-dimension-size(p0, s32[] constant(2)), dimensions={0}", "f32[4,6]"),
    ],
)
def test_types_that_need_not_be_written(root, expected):
    assert " ".join(map(str, program(root, np.ones((4, 6), np.float32)).outputs)) == expected


@pytest.mark.parametrize(
    ("root", "problem"),
    [
        ("topk(p0), k=7", "that many"),
        ("cholesky(p0)", "square"),
        ("batch-norm-training(p0, p1, p1), epsilon=0.1, feature_index=0", r"must be f32\[4\]"),
        ("batch-norm-training(p0, p1, p1), epsilon=x, feature_index=1", "must be a number"),
        ("s8[4,6] stochastic-convert(p0, p0)", "unsigned integers"),
        ("scan(p0), dimensions={0}, num_carries=1, to_apply=f", "one or more arrays"),
        ("get-dimension-size(p0), dimensions={2}", "axes below 2"),
    ],
)
def test_operands_that_do_not_fit(root, problem):
    x = np.ones((4, 6), np.float32)
    with pytest.raises(ParseError, match=problem):
        program(root, x, x[0], before=reducer("add(a, b)")).run(x, x[0])


def test_a_batch_norm_reads_only_the_features_of_its_tile():
    x, scale = np.ones((4, 6, 5), np.float32), np.ones(6, np.float32)
    module = program("batch-norm-training(p0, p1, p1), epsilon=0.1, feature_index=1", x, scale)
    reads = module.analyze(0).reads((2, 3, 1), (1, 1, 1))
    own, batch = "[2:4, 3:6, 1:2]", "[0:4, 3:6, 0:5]"
    assert [set(map(str, boxes)) for boxes in reads] == [{own, batch}, {"[3:6]"}]
    assert [set(map(str, boxes)) for boxes in module.analyze(1).reads((3,), (1,))] == [
        {batch},
        set(),
    ]


def test_the_steps_of_a_batch_norm_are_named_after_it():
    x, scale = np.arange(24, dtype=np.float32).reshape(4, 6), np.ones(6, np.float32)
    module = program("batch-norm-training(p0, p1, p1), epsilon=0.1, feature_index=1", x, scale)
    analysis = module.analyze(reductions=True)
    labels = {node.value.instruction.label for node in analysis.nodes if node.value.operands}
    assert labels == {"%r (batch-norm-training, line 6)"}
    assert analysis.extents == (4, 6, 4, 4)
    expected = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.1) + 1
    np.testing.assert_allclose(analysis.run((3, 4, 2, 3), x, scale), expected, 1e-5)
    maps = [{str(m.results) for m in found} for found in module.operand_maps(1)]
    assert maps == [{"(s0, d0)"}, set(), set()]


# Composing the maps x -> a x + b is associative, but not commutative.
COMPOSE = """f {
  a = s32[] parameter(0) b = s32[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3)
  ROOT t = tuple(multiply(a, c), add(multiply(b, c), d))
}"""


@pytest.mark.parametrize("seed", range(40))
def test_windows_that_share_partial_results_match_the_tiled_run(seed, monkeypatch):
    monkeypatch.setattr(arithmetic, "_FOLDED_AT_ONCE", 0)
    rng = random.Random(seed)

    def field(low, high, form="{}"):
        return "x".join(form.format(*(rng.randint(low, high) for _ in range(2))) for _ in range(2))

    window = f"size={field(1, 9)} stride={field(1, 4)} pad={field(-1, 6, '{}_{}')} "
    window += f"lhs_dilate={field(1, 2)} rhs_dilate={field(1, 2)}"
    x, y = np.random.default_rng(seed).integers(0, 50, (2, 19, 23), np.int32) * 2 + 1
    for operands, f in [("p0, p1, p2, p2", COMPOSE), ("p0, p2", reducer("add(a, b)", "s32"))]:
        root, args = (
            f"reduce-window({operands}), window={{{window}}}, to_apply=f",
            (x, y, np.int32(3)),
        )
        module = program(root, *args, before=f)
        assert_identical(module.run(*args)[-1], module.analyze(-1).run([3, 4], *args))


@pytest.mark.parametrize("step", ["add(a, b)", "subtract(a, negate(b))"])
def test_a_long_cumulative_sum(step):
    """Window by window, it would take 10^12 additions."""
    x, zero = np.arange(10**6), np.int64(0)
    root = f"reduce-window(p0, p1), window={{size={x.size} pad={x.size - 1}_0}}, to_apply=f"
    module = program(root, x, zero, before=reducer(step, "s64"))
    assert_identical(module.run(x, zero)[0], x.cumsum())

"""Values, dtypes and refusals, against numpy and against the definition."""

import warnings
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtile import SymtileError, einsum, plan_einsum
from tests.ops.einsum.cases import (
    BFLOAT16,
    NUMPY_DTYPES,
    assert_same,
    loop_einsum,
    numpy_einsum,
    pick,
    random_case,
    random_values,
    with_random_layout,
)

generators = st.integers(0, 1 << 32).map(np.random.default_rng)


@given(generators)
@settings(max_examples=800)
def test_values_and_dtypes_match_numpy(rng):
    case = random_case(rng, NUMPY_DTYPES)
    result = einsum(case.equation, *case.operands)
    assert_same(result, numpy_einsum(case.equation, *case.operands), case)
    if isinstance(result, np.ndarray):
        assert result.flags.c_contiguous and result.flags.writeable
        assert not any(np.shares_memory(result, x) for x in case.operands)


@given(generators)
@settings(max_examples=500)
def test_out_of_any_dtype_and_layout_matches_numpy(rng):
    case = random_case(rng, [dtype for dtype in NUMPY_DTYPES if dtype not in "eO"])
    result = np.einsum(case.equation, *case.operands)
    dtype = pick(rng, [result.dtype, result.dtype, *"?blfdD", ">f8"])
    out = with_random_layout(rng, np.ones(result.shape, dtype), may_broadcast=False)
    try:
        expected = np.einsum(case.equation, *case.operands, out=np.ones(result.shape, dtype))
    except TypeError:
        with pytest.raises(TypeError, match="cannot hold"):
            einsum(case.equation, *case.operands, out=out)
    else:
        assert einsum(case.equation, *case.operands, out=out) is out
        assert_same(out, expected, case)


@given(generators)
@settings(max_examples=300)
def test_repeated_output_labels_match_the_definition(rng):
    case = random_case(rng, "ldD", sizes=(0, 1, 2, 2, 2, 3, 3, 3), inflate=True)
    while "..." in case.equation:
        case = random_case(rng, "ldD", sizes=(1, 2, 3), inflate=True)
    expected = loop_einsum(case.equation, *case.operands).astype(np.result_type(*case.operands))
    assert_same(einsum(case.equation, *case.operands), expected, case)
    out = with_random_layout(rng, np.ones_like(expected), may_broadcast=False)
    assert_same(einsum(case.equation, *case.operands, out=out), expected, case)


@given(generators)
@settings(max_examples=200)
def test_bfloat16_is_summed_wide_and_rounded_once(rng):
    case = random_case(rng, [BFLOAT16, BFLOAT16, np.int8, np.float32])
    assert_same(einsum(case.equation, *case.operands), numpy_einsum(case.equation, *case.operands))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ValueError, TypeError) as error:
        return error


@given(generators)
@settings(max_examples=800)
def test_damaged_calls_are_refused_exactly_when_numpy_refuses(rng):
    equation, operands = random_case(rng, "d", sizes=(1, 2, 3))
    if rng.random() < 0.6:
        at = rng.integers(len(equation) + 1)
        insert = pick(rng, ["", "", *".,-> ", "...", "->", *equation])
        equation = equation[:at] + insert + equation[at + rng.integers(2) :]
    else:
        n = rng.integers(len(operands))
        shape = [pick(rng, [size, size, 1, 2, 3]) for size in operands[n].shape]
        operands[n] = random_values(rng, shape + [2] * (rng.random() < 0.2), "d")
    ours, theirs = (outcome(f, equation, *operands) for f in (einsum, np.einsum))
    if not isinstance(theirs, Exception):
        assert_same(ours, theirs, equation)
    elif "multiple times" not in str(theirs):
        assert isinstance(ours, SymtileError) and isinstance(ours, type(theirs)), equation


@given(generators)
@settings(max_examples=200)
def test_lists_of_labels_match_numpy(rng):
    equation, operands = random_case(rng, "l")
    left, arrow, output = equation.replace("...", ".").partition("->")
    numbers = dict(zip(sorted(set(equation)), rng.permutation(52), strict=False)) | {".": ...}
    lists = [[numbers[x] for x in term] for term in left.split(",")]
    arguments = [item for pair in zip(operands, lists, strict=True) for item in pair]
    arguments += [[numbers[x] for x in output]] * bool(arrow)
    assert_same(einsum(*arguments), np.einsum(*arguments), equation)


@pytest.mark.parametrize(
    "arguments",
    [
        ("", 3),
        (",", 3, 4.5),
        ("i,", np.ones(3, np.float32), 2.0),
        ("i,", np.ones(3, np.int8), np.int16(2)),
        ("i,i", [1, 2], (3, 4)),
        (b"ij", [[1, 2]]),
        ("aB", [[1, 2, 3]]),
        ("i,i", np.ones(0), np.ones(1)),
        ("i,i->i", np.ones(1), np.ones(0)),
        ("i,j->", [np.inf, 1.0], np.ones(0)),
        ("i->...i", [1, 2]),
        ("ijij,jj->", np.arange(36).reshape(2, 3, 2, 3), np.eye(3)),
        ("i->", np.full(3, 100, np.int8)),
        ("i,j,j->", np.full(3, 100, np.int8), np.ones(2, np.int16), [True, True]),
        ("i,i", np.array([2, 4], np.uint8).view(bool), np.array([1, 0], np.uint8).view(bool)),
        ("i,i", np.full(2, 2**62 + 1), np.full(2, 2**61 + 3)),
        ("ij->ji", np.array([["a", "bc"]])),
        ("ii->i", np.arange(4).astype("M8[s]").reshape(2, 2)),
        ("ij->ji", np.zeros((2, 3), "i1,f4")),
        ("i,i", [Fraction(1, 3), Fraction(1, 7)], [3, 2**70]),
        ("i->", np.zeros(0, object)),
    ],
)
def test_edge_cases_match_numpy(arguments):
    assert_same(einsum(*arguments), np.einsum(*arguments))


def test_a_scalar_result_is_a_scalar():
    assert type(einsum("i,i", np.ones(2, np.float32), np.ones(2, np.float32))) is np.float32
    assert type(einsum("", np.ones((), np.int8))) is np.int8


def test_objects_are_multiplied_from_left_to_right():
    sympy = pytest.importorskip("sympy")
    symbols = np.array(sympy.symbols("a:p", commutative=False)).reshape(4, 2, 2)
    for equation in ("ij,kl,jk,li->", "ij,ij,ij,ij->ji", "ia,jk,kl,jb->li"):
        difference = einsum(equation, *symbols) - np.einsum(equation, *symbols)
        assert all(sympy.expand(x) == 0 for x in np.ravel(difference))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_do_not_stall_in_a_long_sum(name):
    x = np.full((4096, 2), 1 / 16).astype(getattr(ml_dtypes, name, name))
    assert_same(einsum("ij->j", x), np.full(2, 256).astype(x.dtype))
    assert_same(einsum("ij,ij->j", x, x), np.full(2, 16).astype(x.dtype))


def test_int4_wraps():
    x = np.array([7, 7, 3]).astype(ml_dtypes.int4)
    assert_same(einsum("i,i", x, x), ml_dtypes.int4((49 + 49 + 9) % 16 - 16))


def test_overflow_and_nan_raise_no_warning():
    x = np.array([[1e30, np.inf], [0, 1]], np.float32)
    with warnings.catch_warnings(action="error"):
        for equation in ("ij,jk->ik", "ij,ji->ij"):
            np.testing.assert_array_equal(einsum(equation, x, x), np.einsum(equation, x, x))


@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize("equation", ["ij,jk->ik", "ij,ji->ji", "ij,jk,kl->li", "ij->ji", "ij->jj"])
def test_out_may_be_an_operand(equation, size):
    x = random_values(np.random.default_rng(0), (size, size), "d")
    operands = [x] * (equation.count(",") + 1)
    expected = np.diag(x.sum(0)) if equation == "ij->jj" else np.einsum(equation, *operands) + 0
    assert einsum(equation, *operands, out=x) is x
    assert_same(x, expected)


def test_out_may_be_an_element_of_an_operand():
    x = np.arange(4.0)
    einsum("i,i", x, x, out=x[1, ...])
    assert x.tolist() == [0, 14, 2, 3]


def test_out_broadcasts_an_axis_of_size_one():
    assert einsum("ij->ij", [[1], [2]], out=np.zeros((2, 2))).tolist() == [[1, 1], [2, 2]]


def test_diagonals_at_high_rank():
    x = np.arange(2**16).reshape((2,) * 16)
    assert_same(einsum("abab" * 4 + "->ba", x), np.einsum("abab" * 4 + "->ba", x))
    inflated = einsum("i->" + "i" * 16, [3, 4])
    assert (inflated.flat[0], inflated.flat[-1], inflated.sum()) == (3, 4, 7)
    assert einsum("...,...", np.full((1,) * 64, 2), [1, 2]).shape == (1,) * 63 + (2,)


def test_more_operands_than_numpy_takes():
    assert einsum(",".join("i" * 300) + "->i", *[[1, -1, 0]] * 300).tolist() == [1, 1, 0]


def test_tensors_of_other_libraries():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    assert_same(einsum("ij,kj", x, x), np.array([[5, 14], [14, 50]]).astype(BFLOAT16))


def test_more_labels_than_letters():
    rng = np.random.default_rng(0)
    labels = "01+#" + "".join(map(chr, range(0x100, 0x140)))
    matrices = [rng.integers(-1, 2, (2, 2)) + 2 * np.eye(2, dtype=int) for _ in labels[1:]]
    expected = np.linalg.multi_dot(matrices)
    equation = ",".join(labels[n : n + 2] for n in range(len(matrices)))
    assert_same(einsum(equation, *matrices), expected)
    lists = [part for n, x in enumerate(matrices) for part in (x, [n, n + 1])]
    assert_same(einsum(*lists), expected)


def test_labels_that_are_no_letters_still_name_variables():
    plan = plan_einsum("1é,é+->1+1", (2, 3), (3, 4), dtype="f")
    assert str(plan.maps[0]).startswith("(u0031, u002b, u0031_2)[é] -> (u0031, é)")

"""Bad arguments and limits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtile import (
    ArgumentError,
    ArgumentTypeError,
    LimitError,
    ParseError,
    SymtileError,
    einsum,
    plan_einsum,
)
from symtile.ops.einsum.equation import MAX_EQUATION_CHARACTERS, MAX_OPERANDS, parse
from tests.ops.einsum.fuzz import exercise

X, V = np.ones((2, 3)), np.ones(3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("ij,jk", X, X), ArgumentError, "'j' has size 3 in operand 0 .* size 2 in operand 1"),
        (("i,i,i", [1], V, X[:, 0]), ArgumentError, "size 3 in operand 1 .* size 2 in operand 2"),
        (("ii", X), ArgumentError, r"'i' has size 2 in operand 0 \(axis 0\).* 3 .* \(axis 1\)"),
        (("ii->i", np.ones((0, 3))), ArgumentError, "a diagonal needs equal sizes"),
        (("...,...", X, X.T), ArgumentError, r"axis 0 of '\.\.\.' has size 2"),
        (("...i->i", X), ArgumentError, r"has no '\.\.\.'"),
        (("i", X), ArgumentError, r"operand 0 has shape \(2, 3\)"),
        (("i,i", V), ArgumentError, "2 operands, but got 1"),
        (("i",), ArgumentError, "but got 0"),
        (("ij->k", X), ParseError, "column 5: the output's label 'k' is in no operand"),
        (("i>", X), ParseError, "column 2: '>' is not a label"),
        (("i\x1b", X), ParseError, r"'\\x1b' is not a label"),
        (("i..", X), ParseError, "'.' is not a label"),
        (("...i...", X), ParseError, "a second"),
        (("i->i->i", V), ParseError, "follows the output"),
        (("i->i,i", V), ParseError, "follows the output"),
        ((b"\x81", V), ParseError, "not a label"),
        ((None,), ArgumentTypeError, "must be a string"),
        ((V, "i"), ArgumentTypeError, "labels of operand 0"),
        ((V, [0], 3), ArgumentTypeError, "labels of the output"),
        ((V, [True]), ArgumentTypeError, "labels of operand 0"),
        ((V, [21044]), ArgumentError, "label 21044 of operand 0"),
        (("i,i", V, [[1], 2]), ArgumentTypeError, "operand 1 cannot be read"),
        (("i", np.ma.ones(3)), ArgumentTypeError, "masked"),
        (("i->", ["a", "b"]), ArgumentTypeError, "cannot multiply or add"),
        (("i->", V.astype("m8[s]")), ArgumentTypeError, "cannot multiply or add"),
        (("i->", np.zeros(2, "V2")), ArgumentTypeError, "cannot multiply or add"),
        (("i,i", V, V.astype("M8[s]")), ArgumentTypeError, "no common type"),
        (("i,i", [None], [1]), ArgumentTypeError, "NoneType"),
        (("i" * 65, V), LimitError, "over 64 labels"),
        (("i...->" + "i" * 64 + "...", X[:1]), LimitError, "too large"),
        (("," * MAX_OPERANDS, 1), LimitError, "1,001 operands"),
        ((" " * (MAX_EQUATION_CHARACTERS + 1), 1), LimitError, "characters"),
        (("i->iiii", np.ones(1 << 13)), LimitError, "does not fit in memory"),
        (("i->iiiiii", np.ones(1 << 13)), LimitError, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls(arguments, error, message):
    with pytest.raises(error, match=message):
        einsum(*arguments)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(3), r"out has shape \(3,\), but the result has shape \(2,\)"),
        (np.zeros(1), "out has shape"),
        (np.zeros((1, 2)), "out has shape"),
        (np.zeros(2, "f"), "cannot hold a result of float64"),
        (np.broadcast_to(0.0, 2), "read-only"),
        ([0.0, 0.0], "written in place"),
    ],
)
def test_a_bad_out_is_left_alone(out, message):
    with pytest.raises(SymtileError, match=message):
        einsum("ij,j->i", X, V, out=out)
    assert not np.any(out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan_einsum(3, (2,), dtype="f"), "must be a string"),
        (lambda: plan_einsum("i", 2, dtype="f"), "the shape of operand 0"),
        (lambda: plan_einsum("i", (-2,), dtype="f"), "at least 0"),
        (lambda: plan_einsum("i", (2.0,), dtype="f"), "integers"),
        (lambda: plan_einsum("i", (2,), dtype="nonsense"), "not a dtype"),
        (lambda: plan_einsum("i", (2,), dtype=["f", "f"]), "2 dtypes"),
        (lambda: plan_einsum("i", (10**30,), dtype="f"), "too large"),
        (lambda: plan_einsum("i", (2,), dtype="f", threads=0), "threads"),
        (lambda: einsum("i", V, threads=1.0), "threads"),
        (lambda: plan_einsum("i", (3,), dtype="d")(), "takes 1 operands, not 0"),
        (lambda: plan_einsum("i", (3,), dtype="d")(X), "operand 0 has shape"),
        (lambda: plan_einsum("i", (3,), dtype="f")(V), "dtype float32"),
        (lambda: plan_einsum("i", (3,), dtype="d")(V, out=X), "out has shape"),
    ],
)
def test_bad_plans(call, message):
    with pytest.raises(SymtileError, match=message):
        call()


def test_pasted_text_reads_like_clean_text():
    assert parse("\ufeff... i j,\r\n\tj k\u00a0->  ...ik\n") == parse("...ij,jk->...ik")


def test_as_many_operands_as_the_limit():
    terms = ["ij", "jk", "ki", "i"] * (MAX_OPERANDS // 4)
    operands = [np.ones(2) if term == "i" else np.eye(2) for term in terms]
    assert einsum(",".join(terms) + "->", *operands) == 2


@given(st.lists(st.sampled_from([*"abA,.-> \n\0é", "...", "->"])).map("".join))
@settings(max_examples=300)
def test_text_is_refused_or_prints_back(text):
    try:
        equation = parse(text)
    except SymtileError:
        return
    assert parse(str(equation)) == equation


@pytest.mark.parametrize("data", [b"...ii,j...->...jj|\3\3", b"ab,ba,", b"ii->i|\xcc", b"\xff->"])
def test_the_fuzzers_checks_hold(data):
    exercise(data)

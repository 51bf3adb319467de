"""Programs and elementwise functions, with JAX as the oracle."""

import itertools

import ml_dtypes
import numpy as np
import pytest

jax = pytest.importorskip("jax")

from jax import lax

import symtile
from tests.program.checks import assert_matches
from tests.program.jax_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_jax_before_and_after_optimization(name):
    function, args, tolerance = PROGRAMS[name]
    expected = jax.tree.leaves(jax.jit(function, keep_unused=True)(*args))
    for optimized in (False, True):
        module = symtile.from_jax(function, *args, optimized=optimized)
        assert_matches(module.entry, args, expected, tolerance, seed=optimized)


def edge_values(dtype):
    if jax.dtypes.issubdtype(dtype, np.integer):
        info = ml_dtypes.iinfo(dtype)
        near = (info.min, info.min + 1, -3, -1, 0, 1, 2, 5, info.bits - 1, info.bits, info.max)
        return np.array([n for n in near if info.min <= n <= info.max], dtype)
    floats = [
        0.0,
        -0.0,
        0.5,
        -0.5,
        1,
        -1,
        1.5,
        2.5,
        -2.5,
        0.3,
        7,
        -200,
        3e4,
        np.inf,
        -np.inf,
        np.nan,
    ]
    with np.errstate(all="ignore"):
        return np.array(floats).astype(dtype)


def assert_same_as_jax(functions, dtype, tolerance=0.0):
    x, y = map(np.array, zip(*itertools.product(edge_values(dtype), repeat=2), strict=True))

    def every(x, y):
        return [f(x, y) for f in functions]

    with jax.enable_x64(True):
        module, expected = symtile.from_jax(every, x, y), jax.jit(every)(x, y)
    for number, (actual, wanted) in enumerate(zip(module.run(x, y), expected, strict=True)):
        assert actual.dtype == wanted.dtype
        if jax.dtypes.issubdtype(actual.dtype, np.inexact):
            a, b = actual.astype(complex), np.asarray(wanted).astype(complex)
            np.testing.assert_allclose(a, b, tolerance, tolerance / 1e3, err_msg=f"{number}")
        else:
            assert actual.tolist() == np.asarray(wanted).tolist(), number


def unary(names):
    return [lambda x, y, name=name: getattr(lax, name)(x) for name in names.split()]


def binary(names):
    return [getattr(lax, name) for name in names.split()]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64", "int4"])
def test_integer_functions(dtype):
    functions = binary("add sub mul div rem max min lt ge bitwise_and bitwise_or bitwise_xor")
    functions += binary("shift_left shift_right_logical shift_right_arithmetic")
    functions += unary("neg sign bitwise_not") + unary("clz population_count") * (dtype != "int4")
    assert_same_as_jax(functions, np.dtype(dtype))


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float64", 1e-12), ("float32", 1e-5), ("float16", 2e-3), ("bfloat16", 2e-2)],
)
def test_float_functions(dtype, tolerance):
    functions = binary("add sub mul div rem max min pow atan2 eq ne le gt")
    functions += unary("abs neg sign floor ceil round is_finite exp expm1 log log1p logistic")
    functions += unary("sqrt rsqrt cbrt sin cos tan tanh erf asin acos atan asinh acosh atanh")
    functions += [
        lambda x, y: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
        lambda x, y: lax.clamp(y, x, jax.numpy.ones_like(x) * 2),
        lambda x, y: lax.reduce_precision(x, 3, 1),
        lambda x, y: 1 / lax.sign(x),
    ]
    assert_same_as_jax(functions, np.dtype(dtype), tolerance)


@pytest.mark.parametrize("source", ["float32", "float64", "bfloat16", "int32", "uint64", "int4"])
def test_conversions(source):
    targets = "bool int4 uint4 int8 uint8 int32 uint32 int64 uint64 float16 bfloat16 float32"
    targets += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz complex64"
    functions = [
        lambda x, y, name=name: lax.convert_element_type(x, np.dtype(name))
        for name in targets.split()
    ]
    assert_same_as_jax(functions, np.dtype(source))


def test_from_jax_keeps_source_lines_large_constants_and_unused_arguments():
    table = np.arange(48, dtype=np.float32) ** 2

    def scaled(x, unused):
        return x.reshape(48) * table

    x = np.ones((6, 8), np.float32)
    for optimized in (False, True):
        module = symtile.from_jax(scaled, x, x, optimized=optimized)
        np.testing.assert_array_equal(module.run(x, x)[0], table)
    line = scaled.__code__.co_firstlineno + 1
    verdict = symtile.from_jax(scaled, x, x).analyze().check([12])
    assert f"test_against_jax.py:{line}" in verdict.reason


def test_from_jax_refuses_what_jax_cannot_trace():
    with pytest.raises(symtile.ArgumentError, match="cannot trace"):
        symtile.from_jax(lambda x: x @ x, np.ones((2, 3), np.float32))

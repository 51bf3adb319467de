"""Every elementwise function and conversion in emitted Triton, on the values at its edges.

The oracle is `Program.run`, which tests/graph and tests/program hold against XLA.
"""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

from symtile import load_hlo
from symtile.dtypes import ELEMENTS, dtype_of
from symtile.graph.operations.pointwise import FUNCTIONS
from tests.backends.triton_runs import compiled, interpreted

INTEGERS = ["s2", "s4", "u4", "s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64", "f8e4m3fn", "f8e5m2"]
HELD = ["pred", *INTEGERS, *FLOATS]
TOLERANCES = {"f64": 1e-13, "f32": 1e-6, "f16": 1e-3, "bf16": 8e-3}
ROUNDED = re.compile(r"a?(sin|cos|tan)\w*|exp.*|log.*|cbrt|erf|fma|power|rsqrt")


def edge_values(element):
    kind, bits, _ = ELEMENTS[element]
    dtype = dtype_of(element)
    if kind == "pred":
        return np.array([False, True])
    if kind != "float":
        low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
        near = (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 5, bits - 1, bits, 100, high // 3, high)
        return np.array([n for n in near if low <= n <= high], dtype)
    sizes = [0, 1e-20, 1e-4, 0.1, 0.17, 0.18, 0.49999997, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 10]
    sizes += [
        21,
        89,
        127.5,
        255.5,
        464,
        465,
        61439.996,
        61440,
        2**23 + 1,
        2**31,
        2**63,
        2**64,
        1e30,
    ]
    sizes = np.array([*sizes, ml_dtypes.finfo(dtype).max, np.inf, np.nan], float)
    with np.errstate(all="ignore"):
        return np.concatenate([sizes, -sizes]).astype(dtype)


def calls_on(element, x, y):
    """The result type and text of each function of the arrays `x`, `y` and `z`."""
    kind = ELEMENTS[element].kind
    for name, (arity, kinds) in FUNCTIONS.items():
        if kind in kinds and name not in ("convert", "complex", "select"):
            yield (
                "pred" if name == "is-finite" else element,
                f"{name}({', '.join([x, y, 'z'][:arity])})",
            )
    for direction in ("EQ", "NE", "LT", "LE", "GT", "GE"):
        yield "pred", f"compare({x}, {y}), direction={direction}"
    yield element, f"select(p, {x}, {y})"
    if kind == "float":
        yield "pred", f"compare({x}, {y}), direction=LT, type=TOTALORDER"
        for bits in [(5, 10), (8, 7), (4, 3), (2, 0)]:
            yield (
                element,
                "reduce-precision({}), exponent_bits={}, mantissa_bits={}".format(x, *bits),
            )


def check(element, calls, extra="", scalar=None, target=None):
    """Runs all `calls` in one kernel. `s` repeats the parameter `scalar`."""
    values = edge_values(element)
    x, y = (
        np.array(side, values.dtype)
        for side in zip(*itertools.product(values, repeat=2), strict=True)
    )
    args = [
        x,
        y,
        np.roll(y, 3),
        np.arange(x.size) % 3 == 0,
        values[-1] if scalar is None else scalar,
    ]
    shape = f"[{x.size}]"
    lines = [f"{name} = {element}{shape} parameter({n})" for n, name in enumerate("xyz")]
    lines += [f"p = pred{shape} parameter(3)", f"one = {element}[] parameter(4)"]
    lines += [f"s = {element}{shape} broadcast(one), dimensions={{}}", extra.replace("[N]", shape)]
    lines += [f"r{n} = {result}{shape} {call}" for n, (result, call) in enumerate(calls)]
    types = ", ".join(f"{result}{shape}" for result, _ in calls)
    lines.append(f"ROOT all = ({types}) tuple({', '.join(f'r{n}' for n in range(len(calls)))})")
    program, args = load_hlo("\n".join(lines)), [np.asarray(arg) for arg in args]
    analysis = program.analyze(list(range(len(calls))))
    source = analysis.kernel([x.size]).source("triton")
    wrong = []
    for (result, call), actual, expected in zip(
        calls, interpreted(source, *args), program.run(*args), strict=True
    ):
        if (places := np.flatnonzero(~agree(result, call, actual, expected))).size:
            wrong.append((result, call, *(a[places[:3]] for a in (x, y, actual, expected))))
    assert not wrong, "\n".join(map(str, wrong))
    if target:
        assert compiled(analysis.kernel([128]).source("triton"), *args, target=target)


def agree(element, call, actual, expected):
    if element not in FLOATS:
        return actual == expected.astype(actual.dtype)
    name = call.partition("(")[0]
    with np.errstate(all="ignore"):
        a, b = actual.astype(float), expected.astype(float)
        tolerance = TOLERANCES.get(element, 0.25) if ROUNDED.fullmatch(name) else 0
        floor = float(ml_dtypes.finfo(expected.dtype).smallest_normal) * (tolerance > 0)
        is_near = (a == b) | np.isfinite(b) & (abs(a - b) <= tolerance * abs(b) + floor)
    # The interpreter's maximum does not order zeros, though a GPU's does.
    is_signed_alike = (np.signbit(a) == np.signbit(b)) | (name in ("maximum", "minimum", "clamp"))
    return is_near & is_signed_alike | np.isnan(a) & np.isnan(b)


COMPILED = {"pred": "sm_80", "s4": "sm_90", "u64": "gfx942", "f32": "sm_90"}


@pytest.mark.parametrize("element", HELD)
def test_functions_of_tiles(element):
    check(element, list(calls_on(element, "x", "y")), target=COMPILED.get(element))


@pytest.mark.parametrize("element", ["pred", "s4", "u8", "s32", "u64", "bf16", "f32", "f64"])
def test_functions_of_scalars_and_constants(element):
    values = edge_values(element)
    value = values[len(values) // 5]
    text = str(value.item()).lower()
    extra = f"k = {element}[] constant({text})\nc = {element}[N] broadcast(k), dimensions={{}}"
    pairs = [("x", "c"), ("c", "y"), ("x", "s"), ("s", "y")]
    calls = [call for pair in pairs for call in calls_on(element, *pair) if ", " in call[1]]
    check(element, calls, extra, value)


@pytest.mark.parametrize("element", HELD)
def test_conversions_and_bitcasts(element):
    calls = [(target, "convert(x)") for target in HELD]
    alike = [x for x in HELD[1:] if ELEMENTS[x].bits == ELEMENTS[element].bits]
    calls += [(target, "bitcast-convert(x)") for target in alike if element != "pred"]
    check(element, calls, target="sm_90" if element in ("pred", "f64", "f8e5m2") else None)


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
def test_stochastic_rounding(element):
    bits = f"u{element[1:]}"
    calls = [(target, "stochastic-convert(x, noise)") for target in ("s8", "s32")]
    check(element, calls, f"noise = {bits}[N] bitcast-convert(y)")

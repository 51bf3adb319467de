"""No two things in an emitted module share a name, whatever the program calls its values."""

import random
import re

import numpy as np
import pytest

pytest.importorskip("jax")

from symtile import load_hlo
from symtile.backends.linking import Linker
from symtile.kernel.writing import Names
from tests.backends import pallas_runs

TEMPLATE = """
    {x} = s32[6,10] parameter(0)
    {y} = s32[6,12] parameter(1)
    {row} = s32[] parameter(2)
    {zero} = s32[] constant(0)
    {table} = s32[9] constant({{3, 1, 4, 1, 5, 9, 2, 6, 5}})
    {part} = s32[6] dynamic-slice({table}, {row}), dynamic_slice_sizes={{6}}
    reduce.1 = s32[6] reduce({x}, {zero}), dimensions={{1}}, to_apply={{
        a = s32[] parameter(0) b = s32[] parameter(1)
        c = add(a, b) d = multiply(a, b) ROOT e = add(c, d) }}
    reduce.2 = s32[6] reduce({y}, {zero}), dimensions={{1}}, to_apply={{
        a = s32[] parameter(0) b = s32[] parameter(1)
        c = add(a, b) d = multiply(a, b) ROOT e = subtract(c, d) }}
    {both} = s32[6] subtract(reduce.1, reduce.2)
    {result} = s32[6] multiply({both}, {part})"""
PLACES = list(dict.fromkeys(re.findall(r"(?<!{){(\w+)}", TEMPLATE)))

X, Y = (np.random.default_rng(n).integers(2, 4, (6, n), np.int32) for n in (10, 12))
ARGS = X, Y, np.int32(2)
EXPECTED = ((1 + X).prod(1) + (1 - Y).prod(1) - 2) * [4, 1, 5, 9, 2, 6]


def source_of(language, names):
    program = load_hlo(TEMPLATE.format_map(dict(zip(PLACES, names, strict=True))))
    return program.analyze(reductions=True).kernel([3, 5, 4]).source(language)


def result_of(language, source, is_compiled=False):
    if language == "pallas":
        return pallas_runs.interpreted(source, *ARGS)[0]
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    from tests.backends import triton_runs

    assert not is_compiled or triton_runs.compiled(source, *ARGS)
    return triton_runs.interpreted(source, *ARGS)[0]


@pytest.mark.parametrize("language", ["triton", "pallas"])
def test_two_loops_keep_their_own_combiners(language):
    source = source_of(language, PLACES)
    assert len(set(re.findall(r"def (combine_\w+)", source))) == 2
    np.testing.assert_array_equal(result_of(language, source, is_compiled=True), EXPECTED)


@pytest.mark.parametrize(("language", "seeds"), [("triton", 6), ("pallas", 2)])
def test_values_that_are_called_as_the_modules_own_names(language, seeds):
    plain = source_of(language, PLACES)
    own = sorted({*re.findall(r"(?m)(?:^def |^(?=[A-Z]\w* = ))(\w+)", plain), "device", "out"})
    for seed in range(seeds):
        source = source_of(language, random.Random(seed).sample(own, len(PLACES)))
        np.testing.assert_array_equal(result_of(language, source), EXPECTED, source)


def test_a_global_differs_from_earlier_and_later_locals():
    names = Names()
    with names.local(()):
        earlier = names.fresh("f")
    with names.local(()):
        function = names.fresh("f", is_global=True)
    assert function not in (earlier, names.fresh("f"), names.fresh("f"))


def test_two_helpers_of_one_name_are_not_linked():
    linker = Linker({"helper"})
    linker.add("def helper():\n    return 1")
    with pytest.raises(AssertionError, match="two helpers"):
        linker.add("def helper():\n    return 2")

"""Inputs with which fuzzing once found a crash or a mismatch, and a quick seeded round of it."""

import random

import numpy as np
import pytest

from symtile import LimitError, ParseError, load_hlo
from tests.frontends.hlo.fuzz import exercise, mutate, seed_texts

HUGE = 2**63 - 1


def window(element, fields):
    return load_hlo(f"""
        sum {{ a = {element}[] parameter(0) b = {element}[] parameter(1) c = add(a, b) }}
        main {{
          y = reduce-window({element}[3] parameter(0), {element}[] constant(1)),
            window={{{fields}}}, to_apply=sum
        }}""")


def test_windows_over_a_type_that_numpy_cannot_name():
    assert window("f8e5m2", "size=2").run([1, 2, 3])[0].tolist() == [4, 6]


def test_a_window_far_larger_than_its_array():
    assert window("f32", f"size={HUGE}").run([1, 2, 3])[0].shape == (0,)
    with pytest.raises(LimitError):
        window("f32", f"size=1 stride={HUGE} pad=0_{2**62}").run([1, 2, 3])


def test_padding_of_a_convolution_in_a_type_without_zero():
    program = load_hlo("""
        y = f32[1,1,3] convolution(f8e8m0fnu[1,1,2] parameter(0), f8e8m0fnu[1,1,2] parameter(1)),
          window={size=2 pad=1_1}, dim_labels=bf0_oi0->bf0""")
    analysis, args = program.analyze(), ([[[1, 2]]], [[[4, 8]]])
    assert analysis.run([1, 1, 2], *args).tolist() == [[[8, 20, 8]]]
    assert analysis.kernel([1, 1, 2]).run(*args)[0].tolist() == [[[8, 20, 8]]]


@pytest.mark.parametrize("result", ["f8e4m3fn", "f8e8m0fnu", "f16"])
def test_a_reduction_to_a_type_that_lacks_its_initial_value(result):
    program = load_hlo(f"""
        larger {{ a = f32[] parameter(0) b = f32[] parameter(1) c = maximum(a, b) }}
        main {{
          y = {result}[] reduce(f32[3] parameter(0), f32[] constant(-inf)),
            dimensions={{0}}, to_apply=larger
        }}""")
    assert program.analyze(reductions=True).kernel([2]).run([1, 4, 2])[0] == 4


def test_a_token_has_no_bits_to_cast():
    with pytest.raises(ParseError, match="a token has no memory"):
        load_hlo("y = token[] bitcast(token[] parameter(0))")


def test_a_bitcast_that_shows_the_padding_of_a_tile():
    program = load_hlo("y = s32[2,2] bitcast(s32[2,1]{1,0:T(2,2)} parameter(0))")
    for result in (program.run([[1], [2]])[0], program.analyze().run([1, 2], [[1], [2]])):
        assert result.tolist() == [[1, 0], [2, 0]]


def test_countless_groups_of_nothing():
    program = load_hlo(f"""
        y = convolution(f32[0,1] parameter(0), f32[0,1] parameter(1)), dim_labels=bf_oi->bf,
          batch_group_count={HUGE}""")
    assert program.run(np.ones((0, 1)), np.ones((0, 1)))[0].shape == (0, 0)


def test_an_empty_array_with_a_huge_axis():
    with pytest.raises(LimitError):
        load_hlo(f"x = s32[0,{HUGE}] parameter(0) y = f32[] constant(1)").analyze().verify(())


def test_a_comma_inside_a_slice():
    with pytest.raises(ParseError, match="a slice is written"):
        load_hlo("y = slice(f32[3] parameter(0)), slice={[0,1:2]}")


def test_white_space_that_int_does_not_skip():
    assert load_hlo("x = s32[] parameter(\x1c0)").run(3)[0] == 3


def test_top_k_of_what_has_no_order():
    with pytest.raises(ParseError, match="not defined"):
        load_hlo("y = (c64[2], s32[2]) topk(c64[3] parameter(0)), k=2")


def test_mutated_text_is_handled_or_refused():
    rng, texts = random.Random(0), seed_texts()
    for _ in range(300):
        exercise(mutate(rng.choice(texts), rng))

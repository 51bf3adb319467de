"""Unusual text that is sound. What symtile cannot handle fails only the work that reaches it."""

import pickle

import numpy as np
import pytest

from symtile import ArgumentError, ParseError, UnsupportedError, from_jax, load_hlo

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SAME = "{ p = f32[2,3] parameter(0) }"


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        ("f32[2,2]{0,1} constant(1)", [[1, 0], [0, 0]]),
        ("pred[2] constant(true)", [True, False]),
        ("s4[3] constant(-2)", [-2, 0, 0]),
        ("f8e8m0fnu[2] constant(4)", [4, 2.0**-127]),
        ("f32[3] constant({1 2,, 3})", [1, 2, 3]),
        ("pred[] constant(2)", True),
        ("u64[] constant(-1)", 2**64 - 1),
        ("s64[] constant(18446744073709551615)", -1),
    ],
)
def test_literals(constant, expected):
    assert load_hlo(f"c = {constant}").run()[0].tolist() == expected


@pytest.mark.parametrize(
    ("constant", "bits"),
    [
        ("f64[] constant(nan(0x1))", [0x7FF0000000000001]),
        ("f32[2] constant({nan(0x1234), -nan(0x1)})", [0x7F801234, 0xFF800001]),
        ("f16[2] constant(nan(0x1))", [0x7C01, 0]),
        ("bf16[2] constant({nan(0x12), -nan(0x52)})", [0x7F92, 0xFFD2]),
        ("f8e5m2[2] constant({nan(0x1), -nan(0x3)})", [0x7D, 0xFF]),
        ("f8e4m3[] constant(nan(0x1))", [0x79]),
        ("f8e3m4[] constant(nan(0x1))", [0x71]),
        ("c64[] constant((nan(0x1), 0))", [0x7F800001]),
        ("f32[3] constant({nan(0x401234), -nan, 1})", [0x7FC01234, 0xFFC00000, 0x3F800000]),
        ("f16[2] constant({-nan(0x234), nan})", [0xFE34, 0x7E00]),
        ("bf16[2] constant({-nan, nan})", [0xFFC0, 0x7FC0]),
        ("f8e5m2[2] constant({-nan, nan})", [0xFE, 0x7E]),
        ("f8e4m3[2] constant({-nan, nan})", [0xFC, 0x7C]),
        ("f8e3m4[2] constant({-nan, nan})", [0xF8, 0x78]),
        ("f8e4m3fn[2] constant({-nan, nan})", [0xFF, 0x7F]),
        ("c64[] constant((nan(0x400001), -nan(0x400002)))", [0xFFC00002_7FC00001]),
    ],
)
def test_a_nan_keeps_its_sign_and_payload(constant, bits):
    result = load_hlo(f"c = {constant}").run()[0].ravel()
    assert result.view(f"u{result.itemsize}").tolist() == bits


@pytest.mark.parametrize(
    "instruction",
    [
        "add(x, f32[2,3] constant(0),)",
        f"conditional(pred[] constant(1), x, x), true_computation={SAME}, false_computation={SAME}",
        f"conditional(s32[] constant(1), x, x), branch_computations={{{SAME}, {SAME}}}",
    ],
)
def test_other_spellings(instruction):
    program = load_hlo(f"main {{ x = f32[2,3] parameter(0)  y = {instruction} }}")
    np.testing.assert_array_equal(program.run(X)[0], X)


def test_a_lone_number_in_a_large_constant():
    (result,) = load_hlo("c = s8[2048,2048] constant(7)").run()
    assert result[0, 0] == result.sum() == 7


def test_the_parameters_of_a_signature_are_ignored():
    program = load_hlo(f"main (a: s32[9], b: (f32[])) -> f32[2,3] {SAME}")
    assert list(map(str, program.inputs)) == ["f32[2,3]"]


@pytest.mark.parametrize(
    ("instruction", "result"),
    [
        ('b(f32[2,3]{1,0}) custom-call(x), custom_call_target="Pin"', "f32[2,3]"),
        ('(b(f32[2]), s8[]) custom-call(), custom_call_target="f"', "f32[2]"),
        ('f32[2] custom-call(b(f32[2]) custom-call(x)), custom_call_target="Unpin"', "f32[2]"),
        ('f32[2] custom-call(x), custom_call_target="TopK"', "f32[2]"),
        ('f32[1,3] custom-call(x), custom_call_target="Sharding"', "f32[1,3]"),
        ("(f32[6]) bitcast(tuple(x))", "f32[6]"),
        ("partition-id()", "u32[]"),
        ("replica-id()", "u32[]"),
        ("set-dimension-size(x, s32[] constant(1)), dimensions={0}", "f32[2,3]"),
    ],
)
def test_opaque_instructions(instruction, result):
    program = load_hlo(f"x = f32[2,3] parameter(0)  y = {instruction}  r = tuple(negate(x), y)")
    assert str(program.outputs[1]) == result
    assert program.analyze(1).opaque[0].name == "y"
    np.testing.assert_array_equal(program.analyze(0).run((1, 2), X), -X)


def test_an_axis_with_no_bound_fails_only_what_depends_on_it():
    program = load_hlo("""
        x = f32[2,3] parameter(0)
        wide = f32[?,3] custom-call(x), custom_call_target="grow"
        y = f32[3,?] transpose(negate(wide)), dimensions={1,0}
        z = f32[3,1] slice(y), slice={[0:3], [0:1]}
        r = tuple(negate(x), z)""")
    np.testing.assert_array_equal(program.analyze(0).run((1, 2), X), -X)
    for work in (lambda: program.analyze(1), lambda: program.run(X)):
        with pytest.raises(UnsupportedError, match=r"%wide .*line 3.* has no bound"):
            work()


@pytest.mark.parametrize(
    "line",
    [
        "%y = f32[2,3]{1,0} fusion(f32[2,3]{1,0} %x), kind=kLoop, calls=%f",
        "ROOT y = f32[2,3] call(f32[2,3] x), to_apply=f",
        "y = f32[2,3] while(f32[2,3] x), condition=%f, body=%f",
        "y = f32[2,3] sort(f32[2,3] x), dimensions={0}, to_apply=%f",
    ],
)
def test_a_line_without_its_callee_is_opaque(line):
    program = load_hlo(line)
    assert [x.name for x in program.analyze().opaque] == ["y"]
    with pytest.raises(UnsupportedError, match="'%f'"):
        program.run(X)


def test_a_reduction_without_its_callee_keeps_its_maps():
    program = load_hlo("y = f32[2] reduce(f32[2,3] %x, f32[] %z), dimensions={1}, to_apply=%add")
    assert [str(box) for box in program.analyze().reads([1], [1])[0]] == ["[1:2, 0:3]"]
    with pytest.raises(UnsupportedError, match="'%add'"):
        program.run(X, 0)


def test_a_callee_that_comes_after_a_bare_line_is_not_passed_over():
    with pytest.raises(ParseError, match=r"line 2.*%f is called above"):
        load_hlo(f"y = f32[2,3] call(f32[2,3] x), to_apply=f\nf {SAME}")


def test_of_several_modules_one_must_be_picked():
    def text(name, opcode):
        return f"""HloModule {name}, is_scheduled=true
            f {{ y = {opcode}(f32[] parameter(0)) }}
            ENTRY main {{ fused = fusion(f32[] parameter(0)), calls=f }}
        """

    texts = [text("a", "negate"), text("b", "floor"), text("a", "ceil")]
    modules = pickle.loads(pickle.dumps(load_hlo("// -----\n".join(texts))))
    assert [modules[name].run(1.5)[0] for name in ("a", "b", "a#2")] == [-1.5, 1, 2]
    assert list(modules.fusions) == ["a/fused", "b/fused", "a#2/fused"]
    assert modules["b/fused"].run(1.5)[0] == modules["b/f"].run(1.5)[0] == 1
    for work in (modules.analyze, modules.entry.run, lambda: modules.outputs):
        with pytest.raises(ArgumentError, match="3 modules: a, b, a#2"):
            work()
    with pytest.raises(ArgumentError, match=r"such as ./fused"):
        modules["fused"]
    with pytest.raises(ParseError, match="line 5"):
        load_hlo(texts[0] + "\n" + text("b", "add").replace("\n", " ", 1) + "\n")


@pytest.mark.parametrize("optimized", [False, True])
def test_from_jax_needs_fixed_sizes(optimized):
    jax = pytest.importorskip("jax")
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), "float32")
    with pytest.raises(ArgumentError, match=r"fixed sizes.*\(n, 4\)") as caught:
        from_jax(lambda tree: -tree["x"], {"x": x}, optimized=optimized)
    assert "a number" in caught.value.fix


def test_from_jax_says_what_xla_refuses():
    jax = pytest.importorskip("jax")
    x = jax.ShapeDtypeStruct((2,), "float32")
    with pytest.raises(ArgumentError, match=r"(?s)no_such_target.*optimized=True"):
        from_jax(jax.ffi.ffi_call("no_such_target", x), x, optimized=True)

"""The layouts that a module declares, and bitcasts under E(n) and L(n)."""

import numpy as np
import pytest

from symtile import UnsupportedError, from_jax, load_hlo

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ROWS, COLUMNS = (1, 0), (0, 1)


def module(declared, body):
    return load_hlo(f"""HloModule m, entry_computation_layout={{{declared}}}
        turn {{ p = f32[2,3] parameter(0)  t = f32[3,2]{{0,1}} transpose(p), dimensions={{1,0}} }}
        ENTRY main {{ {body} }}""")


def order(array):
    return array.physical_layout.minor_to_major


def assert_gives(program, output, args, expected):
    analysis = program.analyze(output)
    np.testing.assert_array_equal(program.run(*args)[output], expected)
    np.testing.assert_array_equal(analysis.run([2] * len(analysis.shape), *args), expected)


def test_a_transpose_from_jax_is_not_free():
    jax = pytest.importorskip("jax")
    x = jax.ShapeDtypeStruct((4096, 4096), "float32")
    analysis = from_jax(jax.numpy.transpose, x).analyze()
    assert order(analysis.output.type) == ROWS
    assert not analysis.check((64, 1), "tma")
    assert analysis.check((64, 64), "tma")


def test_jax_programs_have_the_layouts_that_they_are_compiled_with():
    jax = pytest.importorskip("jax")

    def f(x):
        return x.T, x, jax.jit(jax.numpy.transpose)(x) + 1

    lowered = jax.jit(f).lower(X)
    texts = lowered.as_text("hlo"), lowered.compile().as_text()
    for program in (from_jax(f, X), *map(load_hlo, texts)):
        assert [order(program.analyze(n).output.type) for n in range(3)] == [ROWS] * 3


@pytest.mark.parametrize(
    ("header", "root"),
    [
        ("m", "f32[3,2]{0,1} transpose(x), dimensions={1,0}"),
        ("jit_f, is_scheduled=true", "f32[3,2]{0,1} transpose(x), dimensions={1,0}"),
        ("jit_f", "f32[3,2]{1,0} transpose(x), dimensions={1,0}"),
        ("jit_f", "f32[3,2]{0,1} bitcast(x)"),
    ],
)
def test_a_column_major_result_that_is_meant_is_kept(header, root):
    program = load_hlo(f"""
        HloModule {header}, entry_computation_layout={{(f32[2,3]{{1,0}})->f32[3,2]{{0,1}}}}
        ENTRY main {{ x = f32[2,3]{{1,0}} parameter(0)  y = {root} }}""")
    assert order(program.analyze().output.type) == COLUMNS


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("f32[3,2]{0,1} transpose(x), dimensions={1,0}", X.T),
        ("f32[3,2]{0,1} call(x), to_apply=turn", X.T),
        ("f32[3,2]{0,1} bitcast(x)", X.T),
    ],
)
def test_the_declared_layouts_are_the_entrys(root, expected):
    program = module(
        "(f32[2,3]{0,1})->f32[3,2]{1,0}", f"x = f32[2,3]{{1,0}} parameter(0)  y = {root}"
    )
    for same in (program, program.entry, program["main"]):
        analysis = same.analyze()
        assert order(same.inputs[0]) == order(analysis.input_nodes[0][0].value.type) == COLUMNS
        assert order(same.outputs[0]) == order(analysis.output.type) == ROWS
    assert_gives(program, 0, [X], expected)
    np.testing.assert_array_equal(program.analyze().plan()(X), expected)


@pytest.mark.parametrize(("value", "expected"), [("x#1", X), ("negate(x#1)", -X)])
def test_one_value_as_two_outputs_of_different_layouts(value, expected):
    program = module(
        "((s32[], f32[2,3]{0,1}))->(f32[2,3]{1,0}, (/*index=1*/f32[2,3]{0,1}))",
        f"x = (s32[], f32[2,3]) parameter(0)  y = tuple({value})  r = tuple(y#0, y)",
    )
    for output, declared in enumerate([ROWS, COLUMNS]):
        analysis = program.analyze(output)
        assert order(analysis.output.type) == declared
        assert order(analysis.input_nodes[1][0].value.type) == COLUMNS
        assert_gives(program, output, [0, X], expected)


def test_a_root_that_is_a_parameter_is_copied_to_another_layout():
    program = module("(f32[2,3]{1,0})->f32[2,3]{0,1}", "x = f32[2,3] parameter(0)")
    assert [order(node.value.type) for node in program.analyze().nodes] == [COLUMNS, ROWS]
    assert_gives(program, 0, [X], X)


def test_without_a_declaration_the_root_has_the_layout_and_not_its_callee():
    program = load_hlo("""
        f { p = f32[2,3] parameter(0)  t = f32[3,2]{0,1} transpose(p), dimensions={1,0} }
        main { y = f32[3,2]{1,0} call(f32[2,3] parameter(0)), to_apply=f }""")
    assert order(program.analyze().output.type) == ROWS


def test_a_declaration_for_other_shapes_is_ignored():
    program = module("(f32[9], s8[])->(f32[7]{0})", "x = f32[2,3]{0,1} parameter(0)")
    assert order(program.inputs[0]) == order(program.outputs[0]) == COLUMNS


def test_stored_bits_follow_the_layout_but_a_bitcast_convert_does_not():
    program = load_hlo("y = u8[2,2] bitcast-convert(u16[2]{0:E(32)} parameter(0))")
    assert (program.inputs[0].bits, program.inputs[0].stored_bits) == (16, 32)
    assert program.outputs[0].stored_bits == 8
    assert_gives(program, 0, [[0x0102, 3]], [[2, 1], [3, 0]])


@pytest.mark.parametrize("result", ["s32[2048]", "pred[2048]{0:E(32)}", "u8[2048]{0:T(128)E(32)}"])
def test_a_bitcast_of_wide_elements_keeps_its_tiles(result):
    program = load_hlo(f"y = {result} bitcast(pred[8,256]{{1,0:T(8,128)E(32)}} parameter(0))")
    x = np.random.default_rng(0).random((8, 256)) < 0.5
    assert_gives(program, 0, [x], x.reshape(8, 2, 128).swapaxes(0, 1).ravel())
    ((m,),) = program.operand_maps()
    assert m.evaluate([128]) == (1, 0)


@pytest.mark.parametrize(
    ("operand", "result", "expected"),
    [
        ("u8[2,3]{0,1:L(4)}", "u8[8]", [1, 4, 2, 5, 3, 6, 0, 0]),
        ("u8[2,3]{1,0:T(2,2)L(5)}", "u8[10]", [1, 2, 4, 5, 3, 0, 6, 0, 0, 0]),
        ("u8[2,3]{1,0:L(8)}", "u8[5]{0:L(8)}", [1, 2, 3, 4, 5]),
        ("u8[2,3]{1,0:E(16)}", "u32[3]", [0x20001, 0x40003, 0x60005]),
        ("u8[2,3]{1,0:E(4)}", "u8[3]", [0x21, 0x43, 0x65]),
    ],
)
def test_bitcasts_of_padded_and_resized_elements(operand, result, expected):
    program = load_hlo(f"y = {result} bitcast({operand} parameter(0))")
    assert_gives(program, 0, [[[1, 2, 3], [4, 5, 6]]], expected)


@pytest.mark.parametrize("operand", ["bf16[4]{0:E(32)}", "f32[4]{0:SC(0:2)}", "f32[4]{0:L(8)}"])
def test_a_bitcast_of_unknown_memory_is_opaque(operand):
    program = load_hlo(f"y = f32[2,2] bitcast({operand} parameter(0))")
    assert [x.name for x in program.analyze().opaque] == ["y"]
    with pytest.raises(UnsupportedError, match="%y"):
        program.run(np.zeros(4))

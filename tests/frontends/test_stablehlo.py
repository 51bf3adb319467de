"""StableHLO, protos and JAX's stages give the program that HLO text gives."""

import random
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from jaxlib import _jax

from symtile import ArgumentError, ParseError, UnsupportedError, from_jax, load, load_hlo
from symtile.cli import main
from tests.frontends import fuzz
from tests.frontends.differential import check_jax
from tests.frontends.hlo.fuzz import exercise
from tests.program.checks import assert_close, sizes_to_try
from tests.program.jax_programs import PROGRAMS

X = np.arange(24, dtype=np.float32).reshape(4, 6)
TEXT = """// A comment may come first.
func.func @forward(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %1 = stablehlo.reshape %0 : (tensor<6x4xf32>) -> tensor<24xf32>
  return %1 : tensor<24xf32>
}
"""


def flipped(unused, x):
    turned = x.T
    return turned.reshape(-1) + np.arange(24, dtype=np.float32)


def exported(*args, **options):
    return jax.export.export(jax.jit(flipped), **options)(*args)


def proto():
    return jax.jit(flipped).lower(X, X).compiler_ir("hlo").as_serialized_hlo_module_proto()


def as_first_field(message):
    assert 128 <= len(message) < 128**2
    return bytes([10, len(message) % 128 + 128, len(message) // 128]) + message


@pytest.mark.parametrize("name", list(PROGRAMS)[::3])
def test_verdicts_and_values_are_those_of_hlo(name):
    function, args, _ = PROGRAMS[name]
    lowered = jax.jit(function, keep_unused=True).lower(*args)
    program, reference = load(lowered.as_text()), load_hlo(lowered.as_text("hlo"))
    for actual, expected in zip(program.run(*args), reference.run(*args), strict=True):
        assert_close(actual, expected, 0)
    found, wanted = program.analyze(), reference.analyze()
    assert str(found.constraints) == str(wanted.constraints)
    for sizes in sizes_to_try(wanted):
        assert found.check(sizes).status == wanted.check(sizes).status


@pytest.mark.parametrize(
    "content",
    [
        lambda: jax.jit(flipped).lower(X, X).as_text(debug_info=True).encode("utf-16"),
        lambda: exported(X, X).mlir_module_serialized,
        proto,
        lambda: as_first_field(proto()),  # an HloProto, as XLA dumps it
    ],
    ids=["text", "bytecode", "module proto", "dumped proto"],
)
def test_each_form_keeps_constants_and_source_lines(content, tmp_path, capsys):
    (tmp_path / "program").write_bytes(content())
    program = load(tmp_path / "program")
    np.testing.assert_array_equal(program.run(X)[0], flipped(X, X))
    place = f"(reshape, {__file__}:{flipped.__code__.co_firstlineno + 2})"
    assert program.analyze().check([6]).instruction.label.endswith(place)
    assert main(["explain", str(tmp_path / "program"), "--tile", "6"]) == 1
    assert place in capsys.readouterr().out


@pytest.mark.parametrize("optimized", [False, True])
def test_a_function_is_labelled_by_its_own_lines_alone(optimized):
    program = from_jax(flipped, X, X, optimized=optimized)
    steps = [x for body in program.computations.values() for x in body.instructions]
    assert any(x.source for x in steps) and not any(x.line for x in steps)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_in_every_form(seed):
    pytest.importorskip("flatbuffers")
    check_jax(seed)


def test_mutated_text_raises_only_symtiles_errors():
    rng = random.Random(0)
    for text in fuzz.seed_texts(3) * 5:
        exercise(fuzz.mutate(text, rng))


def test_text_without_locations_names_its_own_lines():
    program = load("\ufeff" + TEXT.replace("\n", "\r\n"))
    assert program.analyze().check([6]).instruction.label.endswith("(reshape, line 4)")


def test_a_transposed_result_is_row_major():
    text = jax.jit(jnp.transpose).lower(X).as_text().replace("@jit_", "@")
    assert load(text).outputs[0].layout.minor_to_major == (1, 0)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        lambda *args: jax.jit(flipped).trace(*args),
        lambda *args: jax.jit(flipped).lower(*args),
        lambda *args: jax.jit(flipped).lower(*args).compile(),
        exported,
        lambda *args: exported(*args, platforms=["cpu", "tpu"]),
    ],
    ids=["traced", "lowered", "compiled", "exported", "two platforms"],
)
def test_each_stage_takes_every_argument(stage, optimized):
    unused = {"step": np.int32(3), "key": jax.random.key(0)}
    program = from_jax(stage(unused, X), optimized=optimized)
    assert list(map(str, program.inputs)) == ["u32[2]", "s32[]", "f32[4,6]"]
    np.testing.assert_array_equal(program.run([0, 0], 3, X)[0], flipped(X, X))
    assert program.fusions or not optimized


def test_a_serialized_exported():
    pytest.importorskip("flatbuffers")
    content = exported(X, X).serialize()
    np.testing.assert_array_equal(load(content).run(X, X)[0], flipped(X, X))
    with pytest.raises(ParseError, match="cut off"):
        load(content[:-200])


def test_a_stage_takes_no_arguments():
    with pytest.raises(ArgumentError, match="pass it alone"):
        from_jax(exported(X, X), X, X)


def test_a_symbolic_dimension_is_refused():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 6"), X.dtype)
    program = jax.export.export(jax.jit(jnp.ravel))(x)
    with pytest.raises(ArgumentError, match=r"(?s)symbolic shape \(b, 6\).*concrete shapes"):
        from_jax(program)
    for content in (program.mlir_module(), program.mlir_module_serialized):
        with pytest.raises(UnsupportedError, match=r"(?s)symbolic dimension.*concrete shapes"):
            load(content).analyze()


def test_a_bounded_axis_is_noted():
    program = load("x = f32[<=8,3] parameter(0)\ny = f32[<=8,3] negate(x)")
    assert program.notes == ("each axis <=n counts as its bound n, so f32[<=8,3] is f32[8,3]",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: TEXT[:-30], r"(?s)line 4.*cut off"),
        (lambda: TEXT.replace("reshape", "rehsape"), "line 4, column 8: .*rehsape' is unknown"),
        (lambda: TEXT.replace("[1, 0]", "[0, 1]"), "line 3, .*incompatible"),
        (lambda: exported(X, X).mlir_module_serialized[:-40], "(?s)bytecode.*cut off"),
        (
            lambda: exported(X, X).mlir_module_serialized.replace(b"_v1.", b"_v9.")[:-1],
            r"(?s)StableHLO_v9.* wrote this.*upgrade JAX",
        ),
        (lambda: proto()[:-40], "(?s)no whole HLO proto.*cut off"),
        (lambda: b"PK\x03\x04\0\0", r"(?s)zip archive.*\.pt2"),
        (lambda: b"\x89PNG\r\n\x1a\n\0", "binary data of no form"),
    ],
)
def test_damaged_content_gets_its_cause(content, message):
    with pytest.raises(ParseError, match=message):
        load(content())


def test_an_axis_number_that_overflows_in_jaxlib():
    x = np.ones((1, 1, 4), np.float32)
    text = jax.jit(lambda x: jax.lax.conv(x, x, [1], "SAME")).lower(x).as_text()
    with pytest.raises(ParseError, match="cannot read this StableHLO"):
        load(text.replace("[b, f, 0]", f"[b, f, {2**63 - 1}]"))


def test_an_elided_constant_is_refused():
    module = jax.jit(flipped).lower(X, X).compiler_ir()
    with pytest.raises(UnsupportedError, match="constant that is elided"):
        load(module.operation.get_asm(large_elements_limit=4))


def test_a_folder_stands_for_its_module(tmp_path):
    text = jax.jit(flipped).lower(X, X).compile().as_text()
    (tmp_path / "module_0001.jit_flipped.cpu_after_optimizations.txt").write_text(text)
    assert load(tmp_path).name == "jit_flipped"


def test_without_jax_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, _jax.__name__, None)
    with pytest.raises(UnsupportedError, match=r"pip install 'symtile\[jax\]'"):
        load(TEXT)

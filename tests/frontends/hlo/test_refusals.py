"""What the reader refuses, and how it says so."""

import pytest

from symtile import ArgumentTypeError, LimitError, ParseError, SymtileError, load_hlo
from symtile.frontends import content
from tests.frontends.hlo import dumps

BEFORE = """sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[4,6] parameter(0)
  z = f32[] constant(0)
  i = s32[3,1] parameter(1)
"""
GATHER = "gather(x, i), start_index_map={0}, index_vector_dim=1, collapsed_slice_dims={0}"


@pytest.mark.parametrize(
    ("instruction", "problem"),
    [
        ("f32[4,6] add(x, y)", "cycle"),
        ("f32[4,6] add(x, later)\n later = f32[4,6] negate(y)", "%later is not defined"),
        ("f32[4,6] call(x), to_apply=main", "cycle"),
        ("f32[4,5] add(x, x)", "declared as f32[4,5], but gives f32[4,6]"),
        ("s32[4,6] negate(x)", "but gives f32[4,6]"),
        ("f32[4,6] add(x, z)", "differ in shape"),
        ("f32[4,6] add(x)", "takes 2 operands"),
        ("f32[4,6] and(x, x)", "not defined on"),
        ("f32[4,6] negate(f32[6,4] x)", "%x is f32[4,6], not f32[6,4]"),
        ("f32[4,6] select(x, x, x)", "must be pred"),
        ("pred[4,6] compare(x, x), direction=UP", "direction"),
        ("f32[25] reshape(x)", "24 elements"),
        ("reshape(x)", "must be written"),
        ("f32[25] bitcast(x)", "same memory"),
        ("u8[4,6] bitcast-convert(x)", "u8[4,6,4]"),
        ("f32[6,4] transpose(x), dimensions={1,1}", "distinct axes"),
        ("f32[6,4] transpose(x)", "needs the attribute dimensions"),
        ("f32[6,4] broadcast(x), dimensions={0,1}", "cannot broadcast"),
        ("f32[5,6] slice(x), slice={[0:5], [0:6]}", "no slice"),
        ("f32[4,6] slice(x), slice={[0:4:0], [0:6]}", "no slice"),
        ("f32[4,6] slice(x), slice={0:4}", "is written"),
        ("f32[7,6] concatenate(x, i), dimensions={0}", "do not join"),
        ("f32[0,6] pad(x, z), padding=-5_0x0_0", "more than all"),
        ("f32[4] reduce(x, z), dimensions={2}, to_apply=sum", "distinct axes"),
        ("f32[4] reduce(x, x), dimensions={1}, to_apply=sum", "must be scalars"),
        ("f32[4,6] reduce-window(x, z), window={size=1x1 stride=1x0}, to_apply=sum", "positive"),
        ("f32[4,6] reduce-window(x, z), window={size=2x1}, to_apply=sum", "gives f32[3,6]"),
        ("f32[4,6] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "differ"),
        ("f32[4,4] convolution(x, x), dim_labels=bf_io->bf", "6 features"),
        ("f32[4,4] convolution(x, x), dim_labels=bb_oi->bf", "dim_labels"),
        ("f32[2,2] dynamic-slice(x, z, z), dynamic_slice_sizes={2,2}", "must be integers"),
        (f"f32[3,7] {GATHER}, offset_dims={{1}}, slice_sizes={{1,7}}", "does not fit"),
        (f"f32[3,6] {GATHER}, offset_dims={{1}}, slice_sizes={{2,6}}", "size 1"),
        ("f32[] fusion(x, z), calls=sum", "cannot take"),
        ("f32[] get-tuple-element(tuple(z)), index=1", "no index 1"),
        ("f32[3] constant({1, 2})", "3 elements, but 2"),
        ("f32[2,1] constant({{1, 2}})", "brackets"),
        ("s8[] constant(128)", "not a value of s8"),
        ("f33[] constant(1)", "not an element type"),
        ("f32[?,x] parameter(2)", "expected an integer"),
        ("f32[0] constant(1)", "0 elements, but 1"),
        ("f32[] constant(nan(0x800000))", "not a value of f32"),
        ("f32[] constant(nan(0x0))", "not a value of f32"),
        ("f8e4m3fn[] constant(nan(0x1))", "not a value of f8e4m3fn"),
        ("u32[] constant(-1)", "not a value of u32"),
        ("b((f32[2])) parameter(2)", "array type of a buffer"),
        ("f32[4,6] fusion(x), calls=f", "no computation named 'f'"),
        ("f32[4,6]{1,0:L(0)} copy(x)", "tail alignment"),
        ("f32[4,6]{1,0:E(x)} copy(x)", "not a layout"),
        ("f32[4,6]{0,0} copy(x)", "layout"),
        ("f32[4,6]{1,0:T(0)} copy(x)", "not a tile"),
        ("f32[] parameter(1)", "needs parameter 2"),
        ("f32[] parameter(5)", "needs parameter 2"),
        ("f32[] negate(z)  x = f32[] negate(z)", "second instruction named x"),
        ("f32[] negate(z), a=1, a=2", "second attribute"),
        ('f32[] negate(z), metadata={op_name="}', "never closed"),
    ],
)
def test_wrong_instructions_are_refused_by_line(instruction, problem):
    with pytest.raises(ParseError) as caught:
        load_hlo(f"{BEFORE}  y = {instruction}\n}}")
    assert problem in str(caught.value)
    assert caught.value.line == 6


def test_the_result_of_a_signature_must_fit_the_body():
    with pytest.raises(ParseError, match=r"line 2.*signature"):
        load_hlo("\nmain (x: f32[2]) -> f32[2] { x = f32[3] parameter(0) }")


def test_text_cut_off_anywhere_in_the_entry_is_refused():
    text = dumps.GPU
    for end in range(text.index("ENTRY") + 1, text.rindex("\n}") + 1):
        with pytest.raises(ParseError) as caught:
            load_hlo(text[:end])
        assert 0 < caught.value.line <= text.count("\n", 0, end) + 1


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"module @jit_f {\n  func.func public @main() {\n stablehlo.add %0, %1 }}", "StableHLO"),
        (
            b'#loc1 = loc("x")\nmodule @jit_f attributes {mhlo.num_replicas = 1 : i32} {}',
            "StableHLO",
        ),
        (b"\n\x05jit_f\x12\x06main.4\x1a\xa7\x01\x08\x0b", "proto"),
        (b'name: "jit_f"\nentry_computation_name: "main"', "proto"),
    ],
)
def test_other_formats_are_told_how_to_get_hlo_text(tmp_path, content, problem):
    (tmp_path / "dump").write_bytes(content)
    for given in (tmp_path / "dump", content):
        with pytest.raises(ParseError, match=problem) as caught:
            load_hlo(given)
        assert 'as_text("hlo")' in caught.value.fix


def chain(count, body):
    steps = (f"c{n + 1} {{ x = f32[] parameter(0) {body.format(n=n)} }}" for n in range(count))
    return "\n".join(["c0 { x = f32[] parameter(0) }", *steps])


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "(" * 5000 + ")" * 5000 + " parameter(0)",
        "x = " + "negate(" * 5000 + "f32[] parameter(0)" + ")" * 5000,
        "x = f32[] parameter(0), a=" + "{" * 5000 + "}" * 5000,
        "x = f32[] call(), to_apply={ " * 5000,
        f"x = f32[{','.join('1' * 33)}] parameter(0)",
        "x = f32[4294967296,4294967296] parameter(0)",
        "t0 = tuple()\n" + "\n".join(f"t{n + 1} = tuple(t{n}, t{n})" for n in range(60)),
        chain(100, "y = call(x), to_apply=c{n}"),
        chain(50, "y = call(x), to_apply=c{n} z = call(y), to_apply=c{n}"),
        "x = f32[1000000,1000000] iota(), iota_dimension=0",
    ],
    ids=range(10),
)
def test_limits(text):
    with pytest.raises(LimitError):
        load_hlo(text).run()


def test_the_limit_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MAX_TEXT_SIZE", 100)
    (tmp_path / "big.hlo").write_text(dumps.TPU)
    for given in (tmp_path / "big.hlo", dumps.TPU):
        with pytest.raises(LimitError):
            load_hlo(given)


@pytest.mark.parametrize("text", ["", " \n", "HloModule m", "main {}", "// nothing\n", "a\0b"])
def test_nothing_to_read(text):
    with pytest.raises(SymtileError):
        load_hlo(text)


def test_what_is_neither_path_nor_text():
    with pytest.raises(ArgumentTypeError, match="path or a program's text"):
        load_hlo(3)

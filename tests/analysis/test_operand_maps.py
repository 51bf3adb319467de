"""The maps from a root to its operands."""

import pytest

from symtile import ArgumentError, load_hlo

BEFORE = """
    sum { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }
    pairs {
      a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] parameter(2) d = f32[] parameter(3)
      r = tuple(add(a, c), maximum(b, d))
    }
    turn { p = f32[4,6] parameter(0) r = transpose(p), dimensions={1,0} }
    nested {
      p = f32[4,6] parameter(0) q = f32[4,6] parameter(1) unused = f32[] parameter(2)
      t = fusion(p), calls=turn
      r = tuple(add(f32[6,4] reshape(p), add(t, negate(t))), q)
    }
    shifted {
      p = f32[4,6] parameter(0) at = s32[] parameter(1) fixed = s32[] parameter(2)
      r = dynamic-slice(p, fixed, at), dynamic_slice_sizes={2,3}
    }
    ENTRY main {
      x = f32[4,6]{1,0} parameter(0)
      z = f32[] parameter(1)
      k = s32[] parameter(2)
      nine = s32[] constant(9)
"""
ROWS = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
ROWS += ", slice_sizes={1,6}"


def program(root):
    return load_hlo(f"{BEFORE} y = {root} }}")


def results(maps):
    return " ; ".join(
        " ".join(str(m).split(" -> ")[1].split(", domain")[0] for m in x) for x in maps
    )


@pytest.mark.parametrize(
    ("root", "output", "expected"),
    [
        ("add(x, x)", 0, "(d0, d1) ; (d0, d1)"),
        ("clamp(z, x, z)", 0, "() ; (d0, d1) ; ()"),
        ("f32[4,6]{0,1} copy(x)", 0, "(d0, d1)"),
        ("f32[6,4]{0,1} bitcast(x)", 0, "(d1, d0)"),
        ("u8[4,24] bitcast(x)", 0, "(d0, d1 floordiv 4)"),
        ("u64[4,3] bitcast(x)", 0, "(d0, d1 * 2 + s0)"),
        ("u8[4,6,4] bitcast-convert(x)", 0, "(d0, d1)"),
        ("u64[12] bitcast-convert(f32[12,2] reshape(x))", 0, "(d0, s0)"),
        ("map(x, x), to_apply=sum", 0, "(d0, d1) ; (d0, d1)"),
        ("pad(x, z), padding=1_0x0_0_1", 0, "(d0 - 1, d1 floordiv 2) ; ()"),
        ("reduce(x, x, z, z), dimensions={0}, to_apply=pairs", 1, "(s0, d0) ; (s0, d0) ; () ; ()"),
        (
            "scaled-dot(x, x, f32[4,2] parameter(3), z), "
            "lhs_contracting_dims={1}, rhs_contracting_dims={1}",
            0,
            "(d0, s0) ; (d1, s0) ; (d0, s0 floordiv 3) ; ()",
        ),
        ("dynamic-slice(x, k, k), dynamic_slice_sizes={2,6}", 0, "(d0 + rt0, d1 + rt1) ; () ; ()"),
        ("dynamic-slice(x, nine, k), dynamic_slice_sizes={1,3}", 0, "(d0 + 3, d1 + rt0) ; () ; ()"),
        ("fusion(x, k, negate(nine)), calls=shifted", 0, "(d0, d1 + rt0) ; () ; ()"),
        (f"gather(x, s32[3] parameter(3)), {ROWS}", 0, "(rt0, d1) ; (d0)"),
        (f"gather(x, s32[3] constant({{9, 2, 1}})), {ROWS}", 0, "(-d0 + 3, d1) ; (d0)"),
        (f"gather(x, s32[3] constant({{0, 2, 1}})), {ROWS}", 0, "(rt0, d1) ; (d0)"),
        (f"gather(x, s32[3] constant({{...}})), {ROWS}", 0, "(rt0, d1) ; (d0)"),
        ("tuple(x, z)", 1, " ; ()"),
        ("get-tuple-element(tuple(z, x)), index=1", 0, "(d0, d1)"),
        ("call(x), to_apply=turn", 0, "(d1, d0)"),
        (
            "fusion(x, x, z), calls=nested",
            0,
            "((d0 * 4 + d1) floordiv 6, (d0 * 4 + d1) mod 6) (d1, d0) ;  ; ",
        ),
        ("fusion(x, x, z), calls=nested", 1, " ; (d0, d1) ; "),
        ('f32[2] custom-call(x, z), custom_call_target="f"', 0, "(s0, s1) ; ()"),
    ],
)
def test_operand_maps(root, output, expected):
    assert results(program(root).operand_maps(output)) == expected


def test_a_fusion_by_name_has_its_operands_for_parameters():
    module = program("fusion(x, x, z), calls=nested")
    assert module["y"].operand_maps() == module.operand_maps()
    assert results(module["nested"].operand_maps(1)) == " ; (d0, d1)"


@pytest.mark.parametrize(
    ("root", "source", "index"),
    [
        ("fusion(x, k, nine), calls=shifted", "k", "()"),
        (f"gather(x, s32[3,1] parameter(3)), {ROWS}", "parameter.anon.4", "(d0, 0)"),
    ],
)
def test_runtime_variables_are_tied_to_their_sources(root, source, index):
    ((tie,),) = (access.sources for access in program(root).operand_accesses()[0])
    assert (tie.value.name, results([[tie.access.map]])) == (source, index)


def test_an_output_that_is_not_there():
    with pytest.raises(ArgumentError, match="no output 2"):
        program("tuple(x, z)").operand_maps(2)

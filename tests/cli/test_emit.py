"""`emit`, and `--output` and `--materialize` in every command."""

import re

import numpy as np
import pytest

import symtile
from tests.program.checks import CORPUS

TRANSPOSE = ["ij->ji", "--shapes", "300x200"]
MOMENTS = """
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[20,50] parameter(0)
  zero = f32[] constant(0)
  square = f32[20,50] multiply(x, x)
  first = f32[20] reduce(x, zero), dimensions={1}, to_apply=add
  second = f32[20] reduce(square, zero), dimensions={1}, to_apply=add
  ROOT both = (f32[20], f32[20]) tuple(first, second)
}"""
BOTH = ["--output", 0, "--output", "%second"]
PIXEL_SHUFFLE = """
x = f32[8,144,64,64] parameter(0)
split = f32[8,16,3,3,64,64] reshape(x)
moved = f32[8,16,64,3,64,3] transpose(split), dimensions={0,1,4,2,5,3}
y = f32[8,16,192,192] reshape(moved)"""


def interpreted(source, *args, language="triton"):
    if language == "pallas":
        pytest.importorskip("jax")
        from tests.backends import pallas_runs

        return pallas_runs.interpreted(source, *args)
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.backends import triton_runs

    return triton_runs.interpreted(source, *args)


def test_the_same_module_goes_to_stdout_to_a_file_and_to_json(run, run_json, tmp_path):
    file, words = tmp_path / "kernel.py", ["emit", MOMENTS, "--to", "triton", "--tile", "8,16"]
    kernel = symtile.load_hlo(MOMENTS).analyze([0, 1], reductions=True).kernel((8, 16))
    assert run(*words) == (0, kernel.source("triton"))
    status, data = run_json(*words, "-o", file)
    assert (status, data["sizes"], data["computes"]) == (0, [8, 16], ["first", "second"])
    assert data["source"] == file.read_text() == kernel.source("triton")
    assert run("emit", MOMENTS, "--to", "pseudocode", "--tile", "8,16") == (0, f"{kernel}\n")


@pytest.mark.parametrize("language", ["triton", "pallas"])
@pytest.mark.parametrize("name", ["attention", "swiglu_mlp.opt", "multi_output", "patchify"])
def test_a_kernel_at_default_sizes_computes_the_program(run, name, language):
    file = CORPUS / f"{name}.hlo"
    program, rng = symtile.load_hlo(file.read_text()), np.random.default_rng(0)
    args = [rng.standard_normal(x.shape).astype(x.dtype) for x in program.inputs]
    status, source = run("emit", file, "--to", language)
    assert status == 0
    outputs = interpreted(source, *args, language=language)
    for actual, expected in zip(outputs, program.run(*args), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_a_map_with_a_runtime_offset(run):
    m = "(i){r} -> (i * 2 + r), domain: i in [0, 4], r in [0, 3]"
    source = run("emit", m, "--to", "triton", "--dtype", "s32")[1]
    (y,) = interpreted(source, np.arange(12, dtype=np.int32), np.int64(3))
    assert y.tolist() == [3, 5, 7, 9, 11]


def test_a_kernel_takes_the_best_tiling_of_the_default_device(run_json):
    matmul = ["ij,jk->ik", "--shapes", "1024x1024", "1024x1024", "--dtype", "bf16"]
    best = run_json("tiles", *matmul, "--target", "h100")[1]["tilings"][0]
    whole = run_json("emit", *matmul, "--to", "triton")[1]
    one = run_json("emit", *matmul, "--to", "triton", "--output", 0)[1]
    for key in ("sizes", "num_warps", "num_stages"):
        assert whole["kernels"][0]["tiling"][key] == one[key] == best[key]
    assert f"NUM_WARPS = {best['num_warps']}" in one["source"]
    # Its valid tiles are tiny or scattered, but a GPU can load others.
    assert run_json("emit", PIXEL_SHUFFLE, "--to", "triton", "--output", 0)[1]["sizes"][-1] >= 32


def test_default_sizes_fit_a_loss_over_a_long_vocabulary_on_a_tpu(run):
    jax = pytest.importorskip("jax")
    from tests.backends import pallas_runs

    def loss(x, labels):
        return jax.nn.logsumexp(x, 1) - jax.numpy.take_along_axis(x, labels[:, None], 1)[:, 0]

    shapes = jax.ShapeDtypeStruct((4096, 150000), "f4"), jax.ShapeDtypeStruct((4096,), "i4")
    text = jax.jit(loss).lower(*shapes).as_text("hlo")
    status, source = run("emit", text, "--to", "pallas")
    assert status == 0
    pallas_runs.export(symtile.load_hlo(text).analyze().kernel((128,)), source)


def test_default_sizes_allow_for_windows_that_overlap(run):
    cumulative_sum = """
    add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
    ENTRY main {
      x = f32[4096] parameter(0)
      zero = f32[] constant(0)
      ROOT y = f32[4096] reduce-window(x, zero), window={size=4096 pad=4095_0}, to_apply=add
    }"""
    assert run("emit", cumulative_sum, "--to", "triton")[0] == 0


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("--to triton --tile 7,9", 0, "in tiles of (7, 9)"),
        ("--to triton --tile 7,9 --target triton", 1, "a power of two or the whole axis"),
        ("--to triton --tile 64,64 --memory 1KiB", 1, "must fit in 1,024 bytes"),
        ("--to triton --require t0>=201", 1, "no tiling fits"),
        ("--to triton --tile 32,32 --warps 2", 0, "NUM_WARPS = 2"),
        ("--to triton --tile 200,300 --warps 1", 1, "do not fit the h100"),
        ("--to triton --warps 2", 2, "go with --tile"),
        ("--to pallas --target h100", 2, "for TPUs"),
        ("--to triton --require t0<=2 --require t1<=4", 0, "in tiles of (2, 4)"),
        ("--to pallas --target triton", 2, "for TPUs"),
        ("--to pallas --target tma --tile 8,8", 2, "for TPUs"),
        ("--to triton --tile 7", 2, "--tile has 1 size"),
        ("--to cuda", 2, "invalid choice"),
        ("", 2, "--to"),
    ],
)
def test_limits_and_refusals(run, words, status, expected, tmp_path):
    file = tmp_path / "kernel.py"
    actual, text = run("emit", *TRANSPOSE, *words.split(), "-o", file)
    assert (actual, file.exists()) == (status, status == 0)
    assert expected in (text if status else file.read_text())


def test_following_the_fixes_of_refusals_gives_a_kernel(run_json):
    words = ["emit", CORPUS / "while_sort.hlo", "--to", "triton"]
    assert "--output" in run_json(*words, "--reductions")[1]["error"]["fix"]
    name = re.search(r"\['(.*)'\]", run_json(*words, "--output", 0)[1]["error"]["fix"])[1]
    status, data = run_json(*words, "--output", 0, "--materialize", name)
    assert (status, data["inputs"][-1].partition("#")[0]) == (0, name)


TWO_CLASHES = """
x = f32[4,6] parameter(0)
y = f32[4,6] parameter(1)
flat_x = f32[24] reshape(x)
flat_y = f32[24] reshape(y)
a = f32[12] slice(flat_x), slice={[0:12]}
b = f32[12] slice(flat_y), slice={[0:12]}
sum = f32[12] add(a, b)"""


@pytest.mark.parametrize(
    "given",
    [
        [CORPUS / "conv_strided.opt.hlo", "--tile", "1,1,1,1"],
        [TWO_CLASHES, "--tile", "4", "--require", "t0 == 4"],
    ],
    ids=["one", "two"],
)
def test_materializing_the_least_set_leaves_valid_sizes(run, run_json, tmp_path, given):
    status, data = run_json("explain", *given)
    cuts = data["least_cuts"]
    names = [x["name"] for x in cuts["materialize"]]
    assert (status, cuts["is_least"], bool(cuts["clashing"])) == (1, True, True)
    untiled = [given[0], *given[3:]]
    assert run_json("tiles", *untiled)[1]["least_cuts"] == cuts
    assert f"--materialize {' '.join(names)}," in run("derive", *untiled, "--full")[1]
    assert run_json("tiles", *untiled, "--materialize", *names)[0] == 0
    if names[1:]:
        assert run_json("tiles", *untiled, "--materialize", *names[1:])[0] == 1
    run("report", *untiled, "-o", tmp_path / "page.html")
    advice = (tmp_path / "page.html").read_text("utf-8").partition("least set to materialize")[2]
    assert all(f"%{name} (" in advice.partition("</section>")[0] for name in names)


def test_outputs_that_share_a_loop_are_all_named(run, run_json, tmp_path):
    given = [MOMENTS, *BOTH, "--reductions"]
    (derived,) = run_json("derive", *given)[1]["outputs"]
    assert derived["output"] == [0, "%second"]
    for data in (derived, run_json("tiles", *given)[1]):
        assert (data["computes"], data["extents"]) == (["first", "second"], [20, 50])
        assert [sorted(names) for names in data["loops"]] == [["first", "second"]]
    assert "%first f32[20], %second f32[20]" in run("derive", *given)[1]
    assert "reduced by %second, %first" in run("derive", *given)[1]
    assert run("tiles", *given)[1].startswith("%first = f32[20], %second = f32[20];")
    assert len(run_json("explain", *given, "--tile", "4,8")[1]["reads"]) == 1
    assert run_json("verify", *given, "--tile", "4,8")[1]["elements"] == 40
    assert run("report", *given, "-o", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count(">output [") == 2
    assert all(words in page for words in ("store(OUT", "@triton.jit", "pl.pallas_call("))
    assert len(set(re.findall(r'translate\(([^)]*)\)"><g class="node', page))) == 4


@pytest.mark.parametrize(
    ("saved", "not_finite"),
    [
        ({"x": 1e30}, 20),  # the square is computed, and overflows
        ({"arg0": 1e30, "out0": 1}, 20),
        ({"x": 1e30, "square": 1}, 0),
        ({"arg0": 1e30, "arg1": 1}, 0),
    ],
)
def test_verify_takes_or_computes_a_materialized_input(run_json, saved, not_finite, tmp_path):
    np.savez(tmp_path / "x.npz", **{k: np.full((20, 50), x, np.float32) for k, x in saved.items()})
    words = ["--output", 1, "--materialize", "square", "--inputs", tmp_path / "x.npz"]
    status, data = run_json("verify", MOMENTS, *words)
    assert (status, data["not_finite"]) == (0, not_finite)


def test_the_report_shows_a_refusal_in_place_of_source():
    page = symtile.load_hlo(CORPUS / "while_sort.hlo").analyze().report().html()
    assert all(f"{language} cannot express %" in page for language in ("Triton", "Pallas"))


@pytest.mark.parametrize("option", ["--output", "--materialize"])
def test_bad_names_are_refused(run, option):
    assert run("derive", MOMENTS, option, "secnod")[1].count("such as second") == 1
    assert run("derive", "(d0) -> (d0), domain: d0 in [0, 3]", option, "x")[0] == 2

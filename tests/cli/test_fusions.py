"""`fusions` on compiled modules."""

import pytest

from tests.dumps.modules import LOOPS, TPU, block_level, config, matmul
from tests.frontends.hlo import dumps
from tests.program.checks import CORPUS

STEP = ", " + config(sizes=["64"])


def test_equal_fusions_in_a_loop_count_together(run, run_json):
    status, data = run_json("fusions", LOOPS)
    common, rare = data["fusions"]
    assert (status, common["names"], common["runs"]) == (0, ["first", "second"], 24)
    assert common["xla"] == {"sizes": [2, 1024], "num_warps": 4, "num_stages": 1}
    assert common["total_seconds"] == pytest.approx(24 * common["xla_tiling"]["seconds"])
    assert (rare["xla"], rare["runs_known"]) == (None, False)
    assert rare["seconds"] == rare["best"]["seconds"]
    steps = data["fusions"] + data["other_steps"]
    assert data["seconds"] == pytest.approx(sum(step["total_seconds"] for step in steps))
    text = run("fusions", LOOPS)[1]
    assert all(x in text for x in ("first +1", "2x1024 w4 s1", "1?", "__cublas$gemm", "floor"))


@pytest.mark.parametrize(
    ("sizes", "warps", "stages", "word"),
    [([128, 128], 4, 3, "yes"), ([256, 256], 2, 1, "spills"), ([128, 256], 8, 6, "no")],
)
def test_whether_xlas_pick_fits(run, sizes, warps, stages, word):
    text = run("fusions", matmul(block_level(sizes, warps, stages), STEP), "--target", "h100")[1]
    assert f"{sizes[0]}x{sizes[1]}x64 w{warps} s{stages} {word} " in " ".join(text.split())


def test_many_fusions_take_a_screenful(run, run_json):
    bodies = "".join(
        f"f{n} {{ ROOT i = s32[{n + 1}] iota(), iota_dimension=0 }}\n" for n in range(30)
    )
    calls = "".join(f"c{n} = s32[{n + 1}] fusion(), kind=kLoop, calls=f{n}\n" for n in range(30))
    text = f"{bodies}ENTRY main {{ {calls} }}"
    printed = run("fusions", text)[1]
    assert (printed.count("s32["), "in 10 more" in printed) == (20, True)
    assert run("fusions", text, "--full")[1].count("s32[") == 30
    assert len(run_json("fusions", text, "--top", 1)[1]["fusions"]) == 30


def test_tpu_layouts_show_their_padding(run, run_json):
    _, data = run_json("fusions", TPU)
    (fusion,) = data["fusions"]
    assert (data["device"]["name"], fusion["xla_tiling"]["sizes"]) == ("tpu-v5e", [512, 10])
    assert data["padding"]["lost_bytes"] == 2 * 4096 * 118 * 4
    text = run("fusions", TPU)[1]
    assert all(x in text for x in ("12.8x", "f32[4096,10]{1,0:T(8,128)}", "10 to 128"))
    assert "padding" not in run_json("fusions", LOOPS)[1]


def test_steps_outside_fusions_are_counted_once(run_json):
    steps = run_json("fusions", dumps.GPU)[1]["other_steps"]
    assert {x["name"]: x["is_floor"] for x in steps} == {"gemm": True, "done": True}


def test_a_module_that_is_not_compiled_points_to_partition(run):
    assert "symtile partition" in run("fusions", CORPUS / "softmax.hlo")[1]
    assert run("fusions", "x = f32[4] parameter(0)")[0] == 0


@pytest.mark.parametrize("words", ["--target triton", "--top 0", "--output 0"])
def test_bad_options(run_json, words):
    assert run_json("fusions", LOOPS, *words.split())[0] == 2

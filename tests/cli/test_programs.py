"""`derive`, `explain` and `verify` on HLO."""

import ml_dtypes
import numpy as np
import pytest

from symtile.analysis.boxes import BoxEvaluator
from symtile.cli import derivation, progress
from tests.dumps.modules import LOOPS
from tests.frontends.hlo import dumps
from tests.program.checks import CORPUS


@pytest.fixture
def symtile(run, run_json):
    """Runs a command on text or on a file of the corpus, with and without `--json`."""

    def command(name, source, *options):
        words = [name, CORPUS / source if source.endswith(".hlo") else source, *options]
        status, text = run(*words)
        json_status, data = run_json(*words)
        assert json_status == status
        return status, text, data

    return command


def test_derive_lists_every_fusion_with_its_status(symtile):
    status, text, data = symtile("derive", "conv_strided.opt.hlo")
    assert {row["name"]: row["status"] for row in data["fusions"]} == {
        "add_bitcast_fusion": "constrained",
        "ynn_fusion": "all sizes valid",
        "broadcast_maximum_fusion": "all sizes valid",
    }
    assert (status, data["outputs"][0]["satisfiable"]) == (0, False)
    assert "no sizes are valid" in text


def test_derive_one_fusion_with_several_outputs(symtile):
    _, _, data = symtile("derive", dumps.GPU, "--fusion", "input_reduce_fusion")
    assert [output["shape"] for output in data["outputs"]] == [[4], [6, 4]]
    assert "%gemm (custom-call, line 30) has no indexing rule" in symtile("derive", dumps.GPU)[1]


def test_explain_names_the_instruction_and_its_source(symtile):
    status, text, data = symtile("explain", "attention.opt.hlo", "--tile", "1x4x8")
    assert (status, data["instruction"]["name"]) == (1, "bitcast.4")
    assert "generate.py:87" in text
    status, _, data = symtile("explain", "attention.opt.hlo", "--tile", "1,4,12")
    assert (status, data["grid"], data["reads"][1]["sizes"]) == (0, [2, 3, 3], [1, 14, 12])
    assert symtile("explain", "attention.hlo", "--tile", "1,4,12", "--require", "t1 <= 2")[0] == 1


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("kv_cache_update.hlo --tile 1,1,4,5", 0, "2,016 elements in 144 tiles match"),
        ("softmax.opt.hlo", 0, "match"),
        ("multi_output.hlo --output 4 --tile 4,5", 0, "1 elements in 1 tile"),
        ("swiglu_mlp.hlo --tile 1,2,3,7,5", 0, "match"),
        ("pack.hlo --tile 1,2,8,16", 0, "one plan"),
        ("conv_strided.opt.hlo --tile 1,2,3,4", 1, "with covering boxes"),
        ("swiglu_mlp.hlo --tile 1,2,3,7", 2, "(2, 9, 24, 40, 24)"),
        ("softmax.hlo --fusion none", 2, "no fusion or computation"),
        ("softmax.hlo --inputs none.npz", 2, "cannot read arrays"),
        (f"softmax.hlo --inputs {CORPUS / 'rope.hlo'}", 2, "cannot read arrays"),
        (f"softmax.hlo --inputs {CORPUS / 'rope.npz'}", 2, "has the shape"),
        (f"rope.hlo --inputs {CORPUS / 'rope.npz'}", 0, "match"),
    ],
)
def test_verify(symtile, words, status, expected):
    actual, text, _ = symtile("verify", *words.split())
    assert (actual, expected in text) == (status, True), text


def test_verify_reads_bfloat16_by_parameter_name(symtile, tmp_path):
    np.savez(tmp_path / "x.npz", other=1, x=np.full(4, -1, ml_dtypes.bfloat16))
    text = "x.1 = bf16[4] parameter(0) y = log(x.1)"
    assert symtile("verify", text, "--inputs", tmp_path / "x.npz")[2]["not_finite"] == 4


def test_verify_reports_progress_and_the_first_wrong_tile(symtile, monkeypatch):
    honest = BoxEvaluator.boxes

    def shifted(self, access, index):
        boxes = honest(self, access, index)
        if access.map.ranges:
            boxes.axes[-1] = boxes.axes[-1]._replace(offset=1 * (index[1] >= 2))
        return boxes

    monkeypatch.setattr(BoxEvaluator, "boxes", shifted)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", 0)
    status, text, _ = symtile("verify", "softmax.hlo", "--tile", "1,4,37")
    assert status == 1
    assert "verifying (50%)" in text
    assert "tile (0, 2, 0) is the first" in text


def layers(count):
    """Each layer reads its operand through a map of its own."""
    steps = [
        f"v{n + 1} = f32[{999 - n}] slice(v{n}), slice={{[1:{1000 - n}]}}" for n in range(count)
    ]
    return "\n".join(["v0 = f32[1000] parameter(0)", *steps])


@pytest.mark.parametrize(("count", "small_program"), [(40, 300), (5, 3)])
def test_derive_summarizes_a_large_program(symtile, run, monkeypatch, count, small_program):
    monkeypatch.setattr(derivation, "_SMALL_PROGRAM", small_program)
    status, text, data = symtile("derive", layers(count))
    assert (status, text.count("\n") < 15, "map:" in text) == (0, True, False)
    assert f"{count + 1} instructions" in text
    assert f"%v{count}  f32[{1000 - count}]  all sizes valid" in text
    assert len(data["outputs"][0]["tiles"]) == count + 1
    for request in (["--full"], ["--output", 0]):
        assert run("derive", layers(count), *request)[1].count("map:") == count + 1


def test_derive_sees_into_loops_and_branches(symtile):
    _, text, data = symtile("derive", LOOPS)
    bodies = {body["name"]: body for body in data["bodies"]}
    assert {name: (body["role"], body["trips"]) for name, body in bodies.items()} == {
        "step": ("body", 12),
        "goes_on": ("condition", None),
        "squash": ("branch 0", None),
        "keep": ("branch 1", None),
    }
    assert [output["output"] for output in bodies["step"]["outputs"]] == [1]
    assert "step: body of %loop (while" in text
    assert "squash: branch 0 of %choice" in text


def test_a_dumps_folder_is_an_input(run, tmp_path):
    (tmp_path / "module_0001.jit_small.cpu_after_optimizations.txt").write_text(layers(1))
    large = tmp_path / "module_0002.jit_loops.cpu_after_optimizations.txt"
    large.write_text(LOOPS)
    text = run("derive", tmp_path)[1]
    assert "%choice" in text
    assert "--module picks another: module_0001.jit_small" in text
    assert "%v1" in run("derive", tmp_path, "--module", "jit_small")[1]
    assert run("derive", large, "--module", "jit_loops")[0] == 2
    assert run("report", tmp_path, "-o", large)[0] == 2
    assert large.read_text() == LOOPS

"""`partition`, and `emit` and `report` for a whole program."""

import numpy as np
import pytest

import symtile
from symtile.cli import progress
from tests.cli.test_emit import interpreted
from tests.cli.test_targets import Page
from tests.dumps.modules import LOOPS
from tests.program.checks import CORPUS


def mlp(rows=4096, width=1024, layers=1):
    lines = [f"x0 = f16[{rows},{width}] parameter(0)", f"w = f16[{width},{width}] parameter(1)"]
    axes, result = "lhs_contracting_dims={1}, rhs_contracting_dims={0}", f"f16[{rows},{width}]"
    for n in range(layers):
        lines += [
            f"up{n} = {result} dot(x{n}, w), {axes}",
            f"hidden{n} = {result} tanh(up{n})",
            f"x{n + 1} = {result} dot(hidden{n}, w), {axes}",
        ]
    return "\n".join(lines)


def test_each_kernel_is_listed_with_the_reason_for_its_cut(run, run_json):
    status, data = run_json("partition", mlp(), "--target", "h100")
    first, second = data["kernels"]
    assert (status, first["instructions"], second["instructions"]) == (
        0,
        ["up0", "hidden0"],
        ["x1"],
    )
    assert data["bytes_moved"] == 2 * 2 * (2 * 4096 * 1024 + 1024 * 1024)
    assert data["seconds"] == pytest.approx(first["seconds"] + second["seconds"])
    (cut,) = data["cuts"]
    assert cut["name"] == "hidden0"
    assert f"cut: {cut['reason']}" in run("partition", mlp())[1]


def test_cuts_can_be_forced_and_forbidden(run_json):
    def cuts(*options):
        return {x["name"]: x["kind"] for x in run_json("partition", mlp(), *options)[1]["cuts"]}

    assert cuts("--materialize", "%up0")["up0"] == "forced"
    assert cuts("--fuse", "up0", "hidden0") == {}
    for options in (["--fuse", "hiden0"], ["--fuse", "up0", "--materialize", "up0"]):
        assert run_json("partition", mlp(), *options)[0] == 2


def test_a_long_partition_lists_distinct_kernels_and_shows_progress(run, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", 0)
    text = run("partition", mlp(layers=20))[1]
    assert "40 kernels" in text
    assert "partitioning (100%)" in text
    assert text.count("f16[4096,1024]") <= 4
    assert run("partition", mlp(layers=20), "--full")[1].count("f16[4096,1024]") == 40


def test_the_steps_of_a_body_follow_their_loop(run_json):
    _, data = run_json("partition", LOOPS)
    (loop,) = [step for step in data["other_steps"] if step["kind"] == "while"]
    inner = [step for step in data["kernels"] if step["within"] == loop["number"]]
    assert {step["runs"] for step in inner} == {loop["trips"]} == {12}


@pytest.mark.parametrize("command", ["partition", "fusions"])
def test_a_total_that_rests_on_a_floor_says_so(run, command):
    call = '\nz = f16[4096,1024] custom-call(x1), custom_call_target="unknown"'
    assert "or more" not in run(command, mlp())[1]
    assert "or more" in run(command, mlp() + call)[1].splitlines()[0]


def test_verify_checks_the_kernels_of_a_partition(run, run_json):
    text = mlp(rows=24, width=32)
    status, data = run_json("verify", text, "--target", "h100", "--materialize", "hidden0")
    assert (status, [x["elements"] for x in data["kernels"]]) == (0, [24 * 32] * 2)
    assert run("verify", text, "--target", "h100", "--tile", "8,8")[0] == 2


def test_an_argument_is_updated_in_place_once_it_is_donated(run, run_json):
    text = """cache = f32[4096,4096] parameter(0) row = f32[1,4096] parameter(1)
              n = s32[] parameter(2) new = dynamic-update-slice(cache, row, n, n)"""
    assert "add --donate cache" in run("partition", text)[1]
    (step,) = run_json("partition", text, "--donate", "cache")[1]["other_steps"]
    assert (step["in_place"], step["bytes_moved"]) == (["new"], 2 * 4 * 4096)


def test_emit_writes_the_whole_partition(run, run_json):
    text = mlp(rows=24, width=32)
    status, data = run_json("emit", text, "--to", "triton", "--materialize", "hidden0")
    assert (status, len(data["kernels"]), data["inputs"]) == (0, 2, ["x0", "w"])
    program, rng = symtile.load_hlo(text), np.random.default_rng(0)
    args = [rng.standard_normal(x.shape).astype(x.dtype) for x in program.inputs]
    (actual,) = interpreted(data["source"], *args)
    np.testing.assert_allclose(actual, program.run(*args)[0], rtol=1e-2, atol=1e-2)
    pseudocode = run("emit", mlp(layers=3), "--to", "pseudocode")[1]
    assert (pseudocode.count("\n# "), "as in step" in pseudocode) == (5, True)
    assert run("emit", text, "--to", "triton", "--fuse", "up0", "--tile", "8,8")[0] == 2


@pytest.mark.parametrize("given", [mlp(layers=2), CORPUS / "while_sort.hlo"], ids=["mlp", "loop"])
def test_the_report_links_each_kernel_to_its_tiling_and_source(run, run_json, tmp_path, given):
    file = tmp_path / "page.html"
    assert run("report", given, "--target", "h100", "-o", file)[0] == 0
    page, kernels = (
        Page(file.read_text(encoding="utf-8")),
        run_json("partition", given)[1]["kernels"],
    )
    links = {value for name, value in page.attributes if name == "href"}
    assert links <= {f"#{value}" for name, value in page.attributes if name == "id"}
    distinct = {kernel["name"] for kernel in kernels}
    assert sum(link.startswith("#kernel") for link in links - {"#kernels"}) == len(distinct)
    assert page.text.count("Triton source") == len(distinct)
    assert all(f"{kernel['number']}. {kernel['name']}" in page.text for kernel in kernels)
    assert not {"script", "link", "img", "iframe"} & page.tags


def test_a_single_kernel_gets_its_own_report(run, tmp_path):
    run("report", CORPUS / "softmax.hlo", "--target", "h100", "-o", tmp_path / "page.html")
    assert "Ranked tilings" in (tmp_path / "page.html").read_text(encoding="utf-8")

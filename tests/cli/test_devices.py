"""`tiles`, `explain` and `report` on a device."""

import re

import pytest

import symtile
from tests.cli.test_partition import mlp
from tests.cli.test_targets import ROWS, Page
from tests.program.checks import CORPUS

MATMUL = ["ij,jk->ik", "--shapes", "4096x4096", "4096x4096", "--dtype", "bf16"]
KIB = 1024


def test_tiles_needs_no_memory_limit_and_prints_configs(run, run_json):
    words = ["tiles", *MATMUL, "--target", "h100", "--top", 3, "--triton-configs"]
    status, data = run_json(*words)
    times = [tiling["seconds"] for tiling in data["tilings"]]
    assert (status, len(times), times) == (0, 3, sorted(times))
    assert all(x["fits"] and x["shared_bytes"] <= 227 * KIB for x in data["tilings"])

    class triton:
        def Config(kwargs, **options):
            return {"kwargs": kwargs, **options}

    names = {"triton": triton}
    exec(run(*words)[1].partition("\n\n")[2], names)
    assert names["configs"] == data["triton_configs"]
    for config, tiling in zip(names["configs"], data["tilings"], strict=True):
        assert list(config["kwargs"].values()) == tiling["sizes"]
        assert config["num_stages"] == tiling["num_stages"]


def test_explain_itemises_the_memory(run, run_json):
    words = ["explain", *MATMUL, "--target", "h100", "--tile", "128,128,64", "--stages", 3]
    status, data = run_json(*words, "--warps", 4)
    tiling = data["tiling"]
    assert (status, tiling["num_warps"], tiling["shared_bytes"]) == (0, 4, 96 * KIB)
    for use in tiling["memory"]:
        assert sum(item["amount"] for item in use["items"]) == pytest.approx(use["amount"], abs=4)
    text = run(*words)[1]
    assert "shared memory: 96 KiB of 227 KiB" in text
    assert len(re.findall(r"48 KiB .*\(parameter", text)) == 2


def test_following_each_fix_for_an_overflow_gives_a_kernel_that_fits(run_json):
    words = ["explain", *MATMUL, "--target", "h100", "--warps", 8]
    status, data = run_json(*words, "--tile", "128,256,128", "--stages", 4)
    assert (status, data["tiling"]["fits"]) == (1, False)
    assert data["alternatives"][0]["num_stages"] == 2
    assert run_json(*words, "--tile", "128,256,128", "--stages", 2)[0] == 0
    assert data["nearest"]
    for sizes in data["nearest"]:
        assert run_json(*words, "--tile", sizes, "--stages", 4)[0] == 0


def test_a_gpu_takes_sizes_whose_load_is_no_box(run):
    status, text = run("explain", ROWS, "--tile", 4, "--target", "h100")
    assert (status, "is no box" in text) == (0, True)


def test_a_device_that_borrows_constants_says_so(run):
    for words in (["tiles"], ["explain", "--tile", "64,64,32"]):
        assert "borrowed" in run(*words, *MATMUL, "--target", "b200")[1]
        assert "borrowed" not in run(*words, *MATMUL, "--target", "h100")[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("small.toml", '\ufeffbase = "a100"\r\n\r\nshared_bytes = 40960\r\n'),
        ("small.json", '{"base": "a100", "shared_bytes": 40960}'),
    ],
)
def test_a_device_of_your_own(run_json, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    _, data = run_json("tiles", *MATMUL, "--target", tmp_path / name)
    assert data["device"]["name"] == "small"
    assert max(tiling["shared_bytes"] for tiling in data["tilings"]) <= 40960


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "No such file"),
        ("cores = 4", "names no base"),
        ("base = h100", "Invalid value"),
        ('base = "h1000"', "no device named"),
        ('base = "h100"\ncore = 4', "no figure named 'core'"),
        ('base = "h100"\ncores = -4', "must be a positive number"),
    ],
)
def test_a_bad_device_file(run, tmp_path, text, problem):
    file = tmp_path / "mine.toml"
    if text:
        file.write_text(text)
    status, printed = run("tiles", *MATMUL, "--target", file)
    assert (status, problem in printed, "mine.toml" in printed) == (2, True, True)


@pytest.mark.parametrize(
    "words",
    [
        "explain --tile 64,64,32 --warps 4",
        "explain --tile 64,64,32 --target triton --stages 0",
        "explain --tile 64,64,32 --target h100 --stages 0",
        "tiles --triton-configs",
        "tiles --target h100 --pallas",
        "tiles --target h100 --target a100",
    ],
)
def test_options_that_do_not_go_together(run_json, words):
    command, *options = words.split()
    assert run_json(command, *MATMUL, *options)[0] == 2


def test_the_report_has_the_memory_and_a_roofline(run, tmp_path):
    file = tmp_path / "page.html"
    words = ["report", *MATMUL, "--target", "h100", "-o", file, "--tile", "128,128,64"]
    assert run(*words, "--warps", 4, "--stages", 3)[0] == 0
    page = Page(file.read_text(encoding="utf-8"))
    assert ("aria-label", "the roofline") in page.attributes
    assert ("style", f"width: {48 / 227:.2%}") in page.attributes
    assert all(x in page.text for x in ("96 KiB of 227 KiB", "NUM_WARPS = 4", "Sizes nearby"))
    assert "Pallas" not in page.text
    assert run(*words, "--stages", 9)[0] == 0
    assert "which is too much" in Page(file.read_text(encoding="utf-8")).text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = f32[64,96] parameter(0) y = f32[96,64] transpose(x), dimensions={1,0}", "Memory"),
        ("x = f32[8,6] parameter(0) y = f32[48] reshape(x)", "also loads tiles that are none"),
        ("x = f32[] parameter(0) y = f32[] negate(x)", "Memory"),
        ("x = f32[0,4] parameter(0) y = f32[0,4] negate(x)", "Ranked tilings"),
        ('x = f32[8] parameter(0) y = f32[8] custom-call(x), custom_call_target="f"', "No tiling"),
    ],
)
def test_reports_of_unusual_programs(text, words):
    analysis = symtile.load_hlo(text).analyze()
    assert words in Page(analysis.report(target="h100").html()).text
    assert "Ranked tilings" in Page(analysis.tilings("h100")._repr_html_()).text


def test_a_tpu_has_vmem_and_pallas(run, run_json, tmp_path):
    given = [*MATMUL, "--target", "tpu-v5e"]
    status, data = run_json("explain", *given, "--tile", "512,512,512", "--pallas")
    (vmem,) = data["tiling"]["memory"]
    assert (status, vmem["kind"], vmem["amount"]) == (0, "VMEM", data["tiling"]["vmem_bytes"])
    assert "pl.BlockSpec((512, 512)" in data["pallas"]
    assert run("explain", *given, "--tile", "512,512,512", "--warps", 4)[0] == 2
    assert run("emit", *given, "--to", "triton")[0] == 2
    assert run("report", *given, "-o", tmp_path / "page.html")[0] == 0
    text = Page((tmp_path / "page.html").read_text(encoding="utf-8")).text
    assert ("VMEM" in text, "pallas_call" in text, "Triton" in text) == (True, True, False)


def test_a_tpu_takes_sizes_that_have_no_pallas_specs(run, tmp_path):
    given = [CORPUS / "embedding_gather.opt.hlo", "--target", "tpu-v5e", "--tile", "3,11,24"]
    status, text = run("explain", *given, "--pallas")
    assert (status, "no Pallas specs" in text) == (0, True)
    assert run("report", *given, "-o", tmp_path / "page.html")[0] == 0


def test_tiles_says_when_a_program_is_more_than_one_kernel(run):
    assert "symtile partition" in run("tiles", mlp(8, 8, layers=2), "--top", 1)[1]
    assert "symtile partition" not in run("tiles", CORPUS / "attention.hlo")[1]

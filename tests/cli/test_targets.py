"""`tiles`, `explain` for a target and `report`, on each kind of input; and the notebook views."""

import re
from html.parser import HTMLParser

import pytest

import symtile
from symtile.affine.solver import deadline
from tests.program.checks import CORPUS
from tests.tuning.support import analyze, applied, corpus

INPUTS = {
    "map": ["(d0, d1) -> (d1, d0), domain: d0 in [0, 511], d1 in [0, 255]"],
    "hlo": ["x = f32[256,512] parameter(0)\ny = f32[512,256] transpose(x), dimensions={1,0}"],
    "einsum": ["ij->ji", "--shapes", "256x512"],
}
ROWS = "(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.depth = set(), [], "", 0
        self.feed(html)
        assert self.depth == 0

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        self.depth += tag != "meta"

    def handle_endtag(self, tag):
        self.depth -= 1

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", INPUTS)
def test_each_kind_of_input_gives_the_same_answers(run_json, kind, tmp_path):
    given = [*INPUTS[kind], "--target", "pallas-tpu", "--memory", "256KiB"]
    status, data = run_json("tiles", *given, "--pallas")
    (tiling,) = data["tilings"]
    assert (status, tiling["sizes"], tiling["grid"]) == (0, [128, 128], [4, 2])
    assert tiling["bytes_read"] == tiling["minimum_bytes"] == 4 * 256 * 512
    assert "pl.BlockSpec((128, 128), lambda i, j: (j, i))" in data["pallas"]

    status, data = run_json("explain", *given, "--tile", "8x128")
    assert (status, data["nearest"]) == (1, [[128, 128]])
    assert data["clause"]["origin"].startswith("pallas-tpu at %x")
    assert run_json("explain", *given, "--tile", "128x128")[1]["tiling"] == tiling

    file = tmp_path / "report.html"
    assert run_json("report", *given, "-o", file) == (0, {"file": str(file)})
    page = Page(file.read_text(encoding="utf-8"))
    for words in (
        "Ranked tilings",
        "(128, 128): valid",
        "multiple of 128",
        "(d1, d0)",
        "this tile",
    ):
        assert words in page.text
    assert not {"script", "link", "img", "iframe"} & page.tags
    assert all(link.startswith("#") for name, link in page.attributes if name in ("href", "src"))


def test_targets_combine(run_json):
    _, data = run_json(
        "tiles", *INPUTS["einsum"], "--target", "triton", "--target", "tma", "--top", 99
    )
    assert (data["target"], data["targets"]) == ("triton + tma", ["triton", "tma"])
    assert {n for tiling in data["tilings"] for n in tiling["sizes"]} == {
        4,
        8,
        16,
        32,
        64,
        128,
        256,
    }
    assert run_json("tiles", ROWS, "--target", "triton")[1]["target"] == "triton"


@pytest.mark.parametrize("target", ["triton", "tma"])
def test_pallas_specs_are_not_for_gpus(run_json, target):
    for command in (["tiles"], ["explain", "--tile", "3x3"]):
        status, data = run_json(*command, *INPUTS["einsum"], "--target", target, "--pallas")
        assert (status, data["error"]["type"]) == (2, "UnsupportedError")
    analysis = applied("negate(x)", (20, 24))
    with pytest.raises(symtile.UnsupportedError, match="are for TPUs"):
        next(analysis.tilings(["pallas-tpu", target])).to_pallas()
    text = Page(analysis.report(target=target).html()).text
    assert "are for TPUs" in text
    assert "BlockSpec" not in text


@pytest.mark.parametrize(
    ("arguments", "status", "is_drawn"),
    [
        ([ROWS, "--tile", 3], 0, True),
        ([ROWS, "--tile", 4], 1, True),
        ([ROWS, "--tile", 3, "--require", "t0 >= 6"], 1, False),
        ([*INPUTS["hlo"], "--tile", "8x8", "--target", "triton"], 0, True),
        ([*INPUTS["hlo"], "--tile", "9999x7", "--target", "triton"], 1, True),
        (["y = s32[8] iota(), iota_dimension=0", "--tile", 4, "--target", "triton"], 0, False),
        (["y = s32[8] iota(), iota_dimension=0", "--tile", 4], 0, False),
    ],
)
def test_svg_draws_or_says_that_it_cannot(run, arguments, status, is_drawn, tmp_path):
    file = tmp_path / "tile.svg"
    actual, text = run("explain", *arguments, "--svg", file)
    assert (actual, file.exists()) == (status, is_drawn)
    assert ("nothing to draw" in text) != is_drawn


def test_a_report_out_of_time_keeps_its_other_sections(monkeypatch):
    report = applied("negate(x)", (8, 8)).report([4, 4], memory=256)
    monkeypatch.setattr(deadline, "MAX_SECONDS", 0)
    text = Page(report.html()).text
    assert "the limit is 0 s" in text
    assert "peak bytes <= 256" in text


def test_top_and_require(run_json):
    _, data = run_json("tiles", ROWS, "--top", 3, "--require", "t0 <= 20")
    assert sorted(tiling["sizes"] for tiling in data["tilings"]) == [[6], [12], [18]]


def test_when_nothing_fits_the_conflict_is_given(run_json):
    status, data = run_json(
        "tiles", ROWS, "--require", "t0 is a power of two", "--require", "t0 >= 4"
    )
    assert (status, data["tilings"], len(data["conflict"])) == (1, [], 3)


@pytest.mark.parametrize(
    "options",
    [["--target", "gpu"], ["--memory", "a lot"], ["--top", "0"], ["--require", "t1 == 2"]],
)
def test_bad_options(run_json, options):
    assert run_json("tiles", ROWS, *options)[0] == 2


def test_a_report_never_overwrites_its_input(run_json, tmp_path):
    file = tmp_path / "rows.txt"
    file.write_text(ROWS)
    assert run_json("report", file, "-o", file)[0] == 2
    assert run_json("report", file, "-o", tmp_path / "missing" / "report.html")[0] == 2
    assert file.read_text() == ROWS


def test_names_stay_text(run_json, tmp_path):
    hostile = '<script>alert("x")</script>'
    analysis = applied("reshape(x)", (8, 6), (48,))
    for value in (analysis.output, *analysis.inputs):
        value.instruction.name = hostile
    for html in (analysis.report().html(), analysis.report([4], "triton").html()):
        assert "script" not in Page(html).tags
        assert hostile in Page(html).text
    file = tmp_path / "<img src=x>.hlo"
    file.write_text((CORPUS / "pack.hlo").read_text())
    run_json("report", file, "-o", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "img" not in page.tags
    assert file.name in page.text


def chain(length):
    steps = [f"v{n + 1} = f32[4,6] reverse(v{n}), dimensions={{{n % 2}}}" for n in range(length)]
    return analyze("v0 = f32[4,6] parameter(0)", *steps)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: corpus("conv_strided.opt.hlo").report(), "No tiling fits"),
        (lambda: corpus("rope.hlo").report(), "Edges skip"),
        (lambda: corpus("while_sort.hlo").report(), "no indexing rule"),
        (lambda: chain(200).report(), "too many to draw"),
        (lambda: applied("reshape(x)", (8, 6), (48,)).report([4]), "witness:"),
        (lambda: applied("negate(x)", (8, 8)).report([8, 8], memory=64), "take 512 bytes"),
        (lambda: applied("negate(x)", ()).report(), "no axis to cut"),
        (lambda: applied("reshape(x)", (1,), ()).report(), "element by element"),
        (lambda: applied("negate(x)", (0, 4)).report(), "the array is empty"),
    ],
)
def test_reports_of_unusual_programs(build, words):
    assert words in Page(build().html()).text


def test_notebooks_show_the_same_views():
    analysis = applied("reshape(x)", (8, 6), (48,))
    tilings = analysis.tilings(memory=100)
    assert "t0 divides 6 or 6 divides t0" in Page(analysis._repr_html_()).text
    assert "Ranked tilings" in Page(tilings._repr_html_()).text
    assert "of sizes (12)" in Page(next(tilings)._repr_html_()).text
    assert "Valid sizes" in Page(analysis.report()._repr_html_()).text


def marked(report):
    """The instructions whose nodes the report's graph marks as failing."""
    pattern = r'<title>%(\S+) [^<]*</title><rect [^>]*class="failing"'
    return set(re.findall(pattern, report.html()))


def test_the_report_marks_the_failing_instruction():
    analysis = corpus("attention.opt.hlo")
    assert marked(analysis.report([1, 4, 8])) == {"bitcast.4"}
    assert marked(analysis.report([1, 4, 12])) == marked(analysis.report()) == set()
    assert len(marked(corpus("conv_strided.opt.hlo").report())) == 1


def test_of_a_large_graph_the_report_draws_what_is_near_the_failure():
    steps = [f"v{n + 1} = f32[24] reverse(v{n}), dimensions={{0}}" for n in range(200)]
    report = analyze("x = f32[4,6] parameter(0)", "v0 = f32[24] reshape(x)", *steps).report([4])
    assert marked(report) == {"v0"}

import subprocess
import sys

import pytest

MAP = "(i, j) -> (j floordiv 10, i, j mod 10), domain: i in [0, 299], j in [0, 699]"


def test_derive(run_json):
    status, data = run_json("derive", MAP)
    assert status == 0
    assert data["sizes"] == ["t1 ceildiv 10", "t0", "min(t1, 10)"]
    assert [c["condition"] for c in data["constraints"]] == ["t1 divides 10 or 10 divides t1"]


@pytest.mark.parametrize(
    "sizes", ["32,20", "32x20", "32, 20", " (32 20) ", "[32,20,]", "32\u00d720"]
)
def test_explain_valid_sizes_however_they_are_typed(run_json, sizes):
    status, data = run_json("explain", MAP, "--tile", sizes)
    assert (status, data["status"], data["box"]["sizes"]) == (0, "valid", [2, 32, 10])


@pytest.mark.parametrize("command", ["explain", "verify"])
def test_invalid_sizes_exit_1_and_say_why(run, command):
    status, text = run(command, MAP, "--tile", "32,16")
    assert status == 1
    assert "t1 divides 10 or 10 divides t1" in text
    assert "use (32, 20) or (32, 10)" in text


def test_verify_runs_a_generated_kernel(run):
    status, text = run("verify", MAP, "--tile", "32,20")
    assert status == 0
    assert "210,000 elements match" in text


def test_verify_reports_a_wrong_analysis(run_json, monkeypatch):
    from symtile import SymbolicTile

    right = SymbolicTile.grid_map

    def every_tile_at_the_origin(tile, sizes):
        return right(tile, sizes).replace(results=[0, 0, 0])

    monkeypatch.setattr(SymbolicTile, "grid_map", every_tile_at_the_origin)
    status, data = run_json("verify", MAP, "--tile", "32,20")
    assert (status, data["error"]["type"]) == (1, "MismatchError")


def test_requirements_that_clash_are_listed(run_json):
    rules = ["--require", "t1 is a power of two", "--require", "t1>=4", "--require", "t0 == 8"]
    _, data = run_json("derive", MAP, *rules)
    assert (data["satisfiable"], len(data["conflict"])) == (False, 3)


def test_a_file_as_windows_saves_it(run_json, tmp_path):
    path = tmp_path / "größe map.txt"
    text = "\r\n(größe,\tj) -> (j / 10, größe, j mod 10),\r\n\r\ndomain:\r\n"
    text += "größe in [0, 299],\r\nj in [0, 699],\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    assert run_json("derive", path)[1]["sizes"] == run_json("derive", MAP)[1]["sizes"]


def test_the_module_runs_and_reads_standard_input():
    command = [sys.executable, "-m", "symtile", "explain", "-", "--tile", "32,16"]
    done = subprocess.run(command, input=MAP, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "invalid" in done.stdout


def test_svg_is_written_whole_or_not_at_all(run, tmp_path, monkeypatch):
    path = tmp_path / "tile.svg"
    run("explain", MAP, "--tile", "32,16", "--svg", path)
    before = path.read_text(encoding="utf-8")
    assert before.startswith("<svg")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.replace", interrupt)
    assert run("explain", MAP, "--tile", "32,20", "--svg", path)[0] == 130
    assert (path.read_text(encoding="utf-8"), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["derive", "missing.hlo"], "neither a file nor a map"),
        (["derive", "."], "cannot read"),
        (["derive", "(d0) -> (d0 +), domain: d0 in [0, 3]"], "line 1, column 14"),
        (["derive", "(d0) -> (\x1b[2J)"], "column 10"),
        (["derive", MAP, "--fusion", "f"], "for programs"),
        (["explain", MAP], "--tile"),
        (["explain", MAP, "--tile", "4"], "must have 2 entries"),
        (["explain", MAP, "--tile", "4,-1"], "not a list of sizes"),
        (["explain", MAP, "--tile", "4,0"], "at least 1"),
        (["explain", MAP, "--tile", "4,4", "--svg", "missing/x.svg"], "cannot write"),
        (["verify", MAP, "--dtype", "float33"], "float33"),
        (["verify", "(d0) -> (d0 - 1), domain: d0 in [0, 3]"], "outside the operand"),
        (["verify", f"(d0) -> (d0), domain: d0 in [0, {2**50}]"], "limit"),
    ],
)
def test_bad_input_exits_2(run, arguments, message):
    status, text = run(*arguments)
    assert status == 2
    assert message in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("name", "size"), [("bf16", 2), ("u8", 1), ("f16", 2), ("float64", 8)])
@pytest.mark.parametrize(
    "source", [[MAP], ["ij->ij", "--shapes", "300x700"]], ids=["map", "einsum"]
)
def test_dtypes_mean_what_symtile_prints(run_json, source, name, size):
    _, data = run_json("tiles", *source, "--dtype", name, "--top", "1")
    assert data["tilings"][0]["minimum_bytes"] == 300 * 700 * size


def test_a_report_on_a_vast_extent(run, tmp_path):
    vast = f"(i, j) -> (i floordiv 6, i mod 6, j), domain: i in [0, {10**29}], j in [0, 9]"
    assert run("report", vast, "-o", tmp_path / "page.html")[0] == 0
    assert "</html>" in (tmp_path / "page.html").read_text()


def test_a_program_at_valid_sizes_has_a_picture(run, tmp_path):
    run(
        "explain", "y = negate(f32[6,8] parameter(0))", "--tile", "2,4", "--svg", tmp_path / "a.svg"
    )
    assert (tmp_path / "a.svg").read_text().startswith("<svg")


def test_the_width_in_a_layout_is_counted(run_json):
    text = "y = pred[8,256]{1,0:T(8,128)E(32)} not(pred[8,256]{1,0:T(8,128)E(32)} x)"
    best = run_json("tiles", text, "--top", "1")[1]["tilings"][0]
    assert best["minimum_bytes"] == best["bytes_read"] == 8 * 256 * 4

"""Output files lose nothing of the user's, and broken streams never read as a verdict."""

import os
import shlex
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import symtile

MAP = "(i) -> (i floordiv 6, i mod 6), domain: i in [0, 47]"
SYMTILE = f"{shlex.quote(sys.executable)} -m symtile"

writers = pytest.mark.parametrize(
    "command", [["explain", "--tile", "4", "--svg"], ["report", "-o"]], ids=lambda c: c[0]
)


def shell(line):
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True)


@writers
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_input_is_never_overwritten(run, command, link, tmp_path):
    source = output = tmp_path / "a.map"
    source.write_text(MAP)
    if link:
        output = tmp_path / "other"
        link(source, output)
    status, text = run(*command, output, source)
    assert status == 2 and "would overwrite INPUT" in text
    assert source.read_text() == MAP


def test_redirected_input_is_never_overwritten(tmp_path):
    source = tmp_path / "a.map"
    source.write_text(MAP)
    assert shell(f"{SYMTILE} explain - --tile 4 --svg {source} < {source}").returncode == 2
    assert source.read_text() == MAP


@writers
@pytest.mark.parametrize("exists", [True, False])
def test_output_goes_through_a_link(run, command, exists, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    if exists:
        real.write_text("old")
    link.symlink_to(real)
    run(*command, link, MAP)
    assert link.is_symlink()
    assert "</svg>" in real.read_text()


@writers
def test_output_keeps_its_mode(run, command, tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    run(*command, path, MAP)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "</svg>" in path.read_text()


@writers
def test_output_to_a_pipe(run, command, tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with subprocess.Popen(["timeout", "30", "cat", path], stdout=subprocess.PIPE) as reader:
        with ThreadPoolExecutor(1) as pool:
            received = pool.submit(reader.stdout.read)
            run(command[0], MAP, *command[1:], path)
        assert path.is_fifo()
        assert b"</svg>" in received.result()


def test_output_to_a_redirected_stream_keeps_what_is_there(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    shell(f"{SYMTILE} explain '{MAP}' --tile 4 --svg /dev/stdout >> {log}")
    assert log.read_text().startswith("earlier\n<svg")
    assert "are invalid" in log.read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"derive '{MAP}' > /dev/full", "No space left"),
        ("--help > /dev/full", "No space left"),
        (f"derive '{MAP}' >&-", "it is closed"),
        ("derive - <&-", "cannot read standard input"),
        ("derive missing 2>&-", ""),
        ("derive missing 2> /dev/full", ""),
    ],
)
def test_broken_streams_exit_2(line, message):
    done = shell(f"{SYMTILE} {line}")
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr


def test_a_fault_in_symtile_is_not_a_verdict(run, monkeypatch):
    monkeypatch.setattr(symtile.SymbolicTile, "from_indexing_map", None)
    status, text = run("derive", MAP)
    assert status == 70 and "TypeError" in text


def test_version(run):
    assert run("--version") == (0, f"symtile {symtile.__version__}\n")


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], {"numpy", "symtile.affine"}),
        (["explain", MAP, "--tile", "4"], {"symtile.graph", "symtile.plan"}),
        (["derive", "y = negate(f32[6] parameter(0))"], {"symtile.tuning", "symtile.plan"}),
    ],
)
def test_a_command_loads_only_the_stages_that_it_needs(arguments, unused):
    script = "import sys; from symtile.cli import main; main(); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "symtile.cli.commands" in printed.split()
    assert not unused & set(printed.split())

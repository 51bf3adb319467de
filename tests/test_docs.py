"""Every example in the manual runs, and prints what the manual says."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from symtile.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("symtile.cli.progress._SECONDS_BETWEEN_REPORTS", float("inf"))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "pycon")], ids=lambda p: p.name)
def test_python_examples(page, in_scratch_folder):
    source = "\n".join(blocks(page, "pycon"))
    if "import jax" in source:
        pytest.importorskip("jax")
    session = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=FLAGS).run(session).failed == 0


@pytest.mark.parametrize(
    "example",
    [e for p in PAGES for block in blocks(p, "console") for e in re.split(r"(?m)^\$ ", block)[1:]],
    ids=lambda example: example[:40],
)
def test_command_examples(example, in_scratch_folder, capsys):
    command, _, expected = example.replace("\\\n", "").partition("\n")
    program, *arguments = shlex.split(command)
    assert program == "symtile"
    status = main(arguments)
    printed = "".join(capsys.readouterr())
    assert status == (1 if re.search("are invalid|do not fit|no tiling fits", expected) else 0), (
        printed
    )
    assert doctest.OutputChecker().check_output(expected, printed, FLAGS), printed


@on_each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""Every example in the manual runs, and prints what the manual says."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import symtile
from symtile.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
OPTIONAL_LIBRARIES = ["jax", "torch", "triton"]

on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("symtile.cli.progress._SECONDS_BETWEEN_REPORTS", float("inf"))


def skip_without_libraries(source):
    for library in OPTIONAL_LIBRARIES:
        if re.search(rf"\b(import (\w+, )*|from ){library}\b", source):
            pytest.importorskip(library)


def shell_examples(program):
    """Each `$ command` that runs `program`, as its words and the output that the page shows."""
    examples = []
    for block in (block for page in PAGES for block in blocks(page, "console")):
        for example in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            command, _, expected = example.partition("\n")
            words = shlex.split(command)
            if next(word for word in words if "=" not in word) == program:
                examples.append(pytest.param(words, expected, id=command[:50]))
    return examples


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "pycon")], ids=lambda p: p.name)
def test_python_examples(page, in_scratch_folder):
    """A page is one session, which runs up to the first block that needs a missing library."""
    names = {}
    for block in blocks(page, "pycon"):
        skip_without_libraries(block)
        session = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
        assert doctest.DocTestRunner(optionflags=FLAGS).run(session, clear_globs=False).failed == 0
        names = session.globs


@pytest.mark.parametrize(("words", "expected"), shell_examples("symtile"))
def test_command_examples(words, expected, in_scratch_folder, capsys):
    status = main(words[1:])
    printed = "".join(capsys.readouterr())
    is_refusal = re.search("are invalid|do not fit|no tiling fits", expected)
    assert status == (1 if is_refusal else 0), printed
    assert doctest.OutputChecker().check_output(expected, printed, FLAGS), printed


@pytest.mark.parametrize(("words", "expected"), shell_examples("python"))
def test_script_examples(words, expected, in_scratch_folder):
    *variables, _, script = words
    skip_without_libraries(Path(script).read_text(encoding="utf-8"))
    environment = os.environ | dict(x.split("=") for x in variables) | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with_any_times = re.sub(r"[\d.]+ ms", "... ms", expected)
    assert doctest.OutputChecker().check_output(with_any_times, done.stdout, FLAGS), done.stdout


def test_every_shell_example_runs():
    prompts = sum(len(re.findall(r"(?m)^\$ ", page.read_text(encoding="utf-8"))) for page in PAGES)
    assert len(shell_examples("symtile")) + len(shell_examples("python")) == prompts


def anchors(page):
    """The names that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@on_each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not heading or heading in anchors(target), heading


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    text = readme.read_text(encoding="utf-8")
    assert [page.name for page in pages if f"(docs/{page.name})" not in text] == []


def test_the_index_lists_exactly_the_public_names():
    index = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"(?m)^\| ([^|]*)\|", index)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(symtile.__all__)

"""Importing symtile, and each command on a small file, in a new process."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, best_time, main

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMANDS = (
    "derive heads.map",
    "explain heads.map --tile 32,16",
    "verify heads.map --tile 32,20",
    "derive attention.hlo",
    "explain attention.hlo --tile 1,4,8",
    "verify attention.hlo --tile 1,4,12",
    "tiles attention.hlo --target triton --memory 64KiB",
    "report attention.hlo -o report.html",
)


def python(arguments: list[str], folder: str) -> None:
    """Bytecode is kept in `folder`, so that a source tree starts as an installed package does."""
    settings = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, cwd=folder, env=settings)
    if done.stderr:
        raise AssertionError(done.stderr.decode())


def run(seed: int, quick: bool) -> list[Row]:
    cases = {"import symtile": (["-c", "import symtile"], 0.15)}
    for name in ("IndexingMap", "transpose", "load_hlo"):
        cases[f"from symtile import {name}"] = (["-c", f"from symtile import {name}"], None)
    for line in COMMANDS:
        command, name, *options = line.split()
        cases[line] = (["-m", "symtile", command, str(EXAMPLES / name), *options], 0.5)
    with tempfile.TemporaryDirectory() as folder:
        for words, _ in cases.values():
            python(words, folder)
        return [
            Row("Start-up", case, best_time(functools.partial(python, words, folder)), limit=limit)
            for case, (words, limit) in cases.items()
        ]


if __name__ == "__main__":
    main(run)

import json

import pytest

from symtile.cli import main, progress


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """What a command prints must not depend on how fast the machine is."""
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", float("inf"))


@pytest.fixture
def run(capsys):
    """Runs `symtile` in this process. It gives the status, and standard output and error."""

    def command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return command


@pytest.fixture
def run_json(capsys):
    """The same with `--json`. It gives the status and the object."""

    def command(*arguments):
        status = main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return command

"""Checks that hold for an emitted module in any language."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

_SETTINGS = Path(__file__).parents[2] / "pyproject.toml"


def assert_passes_ruff(sources):
    """With this project's own rules. The modules must not import symtile either."""
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(sources):
            assert "import symtile" not in source and "from symtile" not in source
            Path(folder, f"module{number}.py").write_text(source)
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--config", _SETTINGS]
        result = subprocess.run([*command, folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@contextlib.contextmanager
def showing(source):
    """Adds `source` to any error that is raised meanwhile."""
    try:
        yield
    except Exception as error:
        error.add_note(source)
        raise

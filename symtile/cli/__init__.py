"""The `symtile` command."""

from symtile.cli.main import main, run_process

__all__ = ["main", "run_process"]

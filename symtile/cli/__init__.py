"""The `symtile` command."""

from symtile.cli.main import main

__all__ = ["main"]

"""Finds the names that Python source reads, and drops the assignments that it does not."""

import ast
import re


def names_read(source: str) -> set[str]:
    nodes = ast.walk(ast.parse(source))
    return {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}


def without_unused(source: str) -> str:
    """A function without its assignments to names that it never reads, and without spare lines.

    An offset that only an index map turns out to need leaves such assignments behind.
    """
    while True:
        read, lines = names_read(source), source.split("\n")
        unused = {
            number
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Assign) and _is_unused(node.targets[0], read)
            for number in _line_numbers(node, lines)
        }
        if not unused:
            return re.sub(r":\n\n+", ":\n", re.sub(r"\n\n+", "\n\n", source)).strip()
        source = "\n".join(line for number, line in enumerate(lines) if number not in unused)


def _is_unused(target: ast.expr, read: set[str]) -> bool:
    return isinstance(target, ast.Name) and target.id not in read


def _line_numbers(node: ast.stmt, lines: list[str]) -> range:
    """The lines of a statement and of a comment above it, counted from 0."""
    first = node.lineno - 1
    return range(first - lines[first - 1].lstrip().startswith("#"), node.end_lineno or node.lineno)

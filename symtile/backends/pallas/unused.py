"""Finds the names that Python source reads, and clears it of those that it does not.

An offset that only an index map turns out to need leaves such names behind, as does a reduction
with several results.
"""

import ast
import itertools
import re


def names_read(source: str) -> set[str]:
    nodes = ast.walk(ast.parse(source))
    return {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}


def without_unused(source: str) -> str:
    """A function without the assignments that nothing reads, and without spare blank lines."""
    while (shorter := _without_unread_assignments(source)) != source:
        source = shorter
    source = _with_direct_returns(_with_placeholders(source))
    return re.sub(r"(?m)^( *(?:def |\)).*:)\n\n", r"\1\n", re.sub(r"\n\n+", "\n\n", source)).strip()


def _without_unread_assignments(source: str) -> str:
    read, lines, dropped = names_read(source), source.split("\n"), set[int]()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], end_lineno=int(last)) if name not in read:
                first = node.lineno - 1
                while lines[first - 1].lstrip().startswith("#"):
                    first -= 1
                dropped.update(range(first, last))
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)


def _with_placeholders(source: str) -> str:
    """Has `_` for each name that a loop or an unpacking sets, and nothing reads."""
    read, lines = names_read(source), source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and node.id not in read:
            lines[node.lineno - 1] = re.sub(rf"\b{node.id}\b", "_", lines[node.lineno - 1], count=1)
    return "\n".join(lines)


def _with_direct_returns(source: str) -> str:
    """Returns a value at once, where it was given a name only to be returned."""
    lines, dropped = source.split("\n"), set()
    functions = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.FunctionDef))
    for pair in (pair for x in functions for pair in itertools.pairwise(x.body)):
        match pair:
            case ast.Assign([ast.Name(name)]) as first, ast.Return(ast.Name(other)) if (
                name == other
            ):
                lines[first.lineno - 1] = lines[first.lineno - 1].replace(
                    f"{name} = ", "return ", 1
                )
                dropped.add(pair[1].lineno - 1)
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)

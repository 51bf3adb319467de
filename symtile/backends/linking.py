"""Joins the modules of several kernels into one, as a linker joins object files."""

import ast
import re
import sys
from collections.abc import Container, Iterator, Mapping

from symtile.kernel.writing import comment_lines, wrapped
from symtile.kernel.writing.python import LINE_LENGTH

_GENERATED_NOTE = "Written by symtile."


class Linker:
    """Keeps one copy of each import and of each `shared` helper, and renames all other globals."""

    def __init__(self, shared: Container[str]) -> None:
        self._shared = shared
        self._imports: set[str] = set()
        self._helpers: dict[str, str] = {}
        self._sections: list[str] = []
        self._globals: set[str] = set()

    def add(self, source: str, name: str = "") -> None:
        """Adds a module. Given a `name` such as `dot_3`, that is what its `run` is then called.

        Its `kernel` becomes `dot_3_kernel`, and any other global takes the number: `BLOCK_I_3`.
        """
        tree = ast.parse(source)
        if name:
            source = _renamed(source, tree, self._new_names(tree, name))
            source = _rewrapped(source)
            tree = ast.parse(source)
        lines, constants = source.split("\n"), _heading(tree, name)
        functions: list[str] = []
        for statement in tree.body:
            first = min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))
            text = "\n".join(lines[first - 1 : statement.end_lineno])
            defined = _defined_by(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._imports.add(text)
            elif defined in self._shared:
                first_text = self._helpers.setdefault(defined, text)
                assert text == first_text, f"two helpers are called {defined}"
            elif defined:
                (functions if isinstance(statement, ast.FunctionDef) else constants).append(text)
        self._sections += filter(None, ["\n".join(constants), *functions])

    def _new_names(self, tree: ast.Module, name: str) -> dict[str, str]:
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        renames = {"run": name}
        for old in map(_defined_by, tree.body):
            if old and old not in self._shared and old not in renames:
                new = f"{name}_kernel" if old == "kernel" else f"{old}_{name.rpartition('_')[2]}"
                while new in used or new in self._globals:
                    new += "_"
                renames[old] = new
        self._globals.update(renames.values())
        return renames

    def text(self, docstring: str) -> str:
        """The imports, the helpers, and then each module in the order in which it was added."""
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        standard = [x for x in imports if x.split()[1] in sys.stdlib_module_names]
        groups = [standard, [x for x in imports if x not in standard]]
        head = "\n\n".join([docstring, *filter(None, map("\n".join, groups))])
        first, *rest = *self._helpers.values(), *self._sections
        gap = "\n\n\n" if first.startswith(("def ", "@")) else "\n\n"
        return head + gap + "\n\n\n".join([first, *rest]) + "\n"


def _heading(tree: ast.Module, name: str) -> list[str]:
    """A kernel's docstring as comments."""
    paragraphs = (ast.get_docstring(tree) or "").split("\n\n")
    text = " ".join(" ".join(x.split()) for x in paragraphs if not x.startswith(_GENERATED_NOTE))
    return comment_lines(f"{name}: {text}", 0) if name else []


def _defined_by(statement: ast.stmt) -> str:
    match statement:
        case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
            return name
    return ""


def _global_names(statement: ast.stmt) -> Iterator[ast.Name]:
    """The names in a top-level statement that are no function's own."""
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    if isinstance(statement, ast.FunctionDef):
        local.update(node.id for node in names if isinstance(node.ctx, ast.Store))
        local.update(node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef))
    return (node for node in names if node.id not in local)


def _renamed(source: str, tree: ast.Module, renames: Mapping[str, str]) -> str:
    lines = source.split("\n")
    for statement in tree.body:
        found = [node for node in _global_names(statement) if node.id in renames]
        for node in sorted(found, key=lambda node: -node.col_offset):
            line = lines[node.lineno - 1]
            before, after = line[: node.col_offset], line[node.end_col_offset :]
            lines[node.lineno - 1] = before + renames[node.id] + after
        if isinstance(statement, ast.FunctionDef) and statement.name in renames:
            line = lines[statement.lineno - 1]
            lines[statement.lineno - 1] = re.sub(
                r"\w+(?=\()", renames[statement.name], line, count=1
            )
    return "\n".join(lines)


def _rewrapped(source: str) -> str:
    """Breaks the statements that longer names have made too long, but for those with comments."""
    lines = source.split("\n")
    if max(map(len, lines)) <= LINE_LENGTH:
        return source
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    for node in sorted(statements, key=lambda node: -node.lineno):
        first, last, suffix = node.lineno - 1, node.end_lineno, ""
        match node:
            case ast.FunctionDef(name, arguments) if lines[first].endswith("):"):
                prefix, suffix, last = "def ", ":", node.lineno
                expression = f"{name}({ast.unparse(arguments)})"
                if any(x.annotation for x in arguments.args) or arguments.kwonlyargs:
                    continue  # it is no expression
            case ast.Assign(value=value) | ast.AugAssign(value=value) | ast.Expr(value) if (
                whole := ast.unparse(node)
            ).endswith(expression := ast.unparse(value)):
                prefix = whole.removesuffix(expression)
            case _:
                continue
        text = lines[first:last]
        if max(map(len, text)) > LINE_LENGTH and "#" not in "".join(text):
            lines[first:last] = wrapped(prefix, expression, node.col_offset, suffix)
    return "\n".join(lines)

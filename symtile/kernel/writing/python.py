"""Pieces of Python source. Users' names become plain identifiers, or stay within comments."""

import ast
import builtins
import itertools
import keyword
import re
from collections.abc import Iterable, Sequence

LINE_LENGTH = 100

_LONGEST_NAME = 32
_LONGEST_COMMENT = 72
_AMBIGUOUS = ("l", "I", "O")


class Names:
    """Gives out identifiers that differ from each other, from Python's own and from `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist, *vars(builtins), *_AMBIGUOUS}

    def fresh(self, hint: str) -> str:
        """An identifier like `hint`, less the number that XLA gives each instruction.

        >>> names = Names()
        >>> [names.fresh(hint) for hint in ("x.1", "x.2", "max", "params['w 0']", "2d")]
        ['x', 'x_2', 'max_2', 'params_w_0', 'v2d']
        """
        words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(\.\d+)+(?=#|$)", "", hint))
        stem = "_".join(words)[:_LONGEST_NAME].rstrip("_") or "v"
        stem = f"v{stem}" if stem[0].isdigit() else stem
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        name = next(x for x in itertools.chain([stem], numbered) if x not in self._taken)
        self._taken.add(name)
        return name


def comment_text(text: object) -> str:
    """`text` as printable ASCII on one short line, which cannot end a comment or a docstring."""
    safe = re.sub(r'[^ -~]|["\\]', "?", str(text))
    return safe if len(safe) <= _LONGEST_COMMENT else f"{safe[: _LONGEST_COMMENT - 3]}..."


def tuple_text(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def tidy(expression: str) -> str:
    """The expression with only the parentheses that it needs.

    >>> tidy("((a) + ((b) * (c))).to((t))")
    '(a + b * c).to(t)'
    """
    return _text(ast.parse(expression, mode="eval").body)


def wrapped(prefix: str, expression: str, indent: int, suffix: str = "") -> list[str]:
    """`prefix + expression + suffix`, broken at brackets and operators until each line fits."""
    return _wrapped(prefix, ast.parse(expression, mode="eval").body, suffix, indent)


def _text(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')


def _wrapped(prefix: str, node: ast.expr, suffix: str, indent: int) -> list[str]:
    margin = " " * indent
    line = f"{margin}{prefix}{_text(node)}{suffix}"
    if len(line) <= LINE_LENGTH:
        return [line]
    match node:
        case ast.Call():
            items = [("", x) for x in node.args] + [(f"{x.arg}=", x.value) for x in node.keywords]
            return _bracketed(f"{prefix}{_operand(node.func)}(", items, f"){suffix}", indent)
        case ast.Tuple() | ast.List():
            opening, closing = "()" if isinstance(node, ast.Tuple) else "[]"
            items = [("", x) for x in node.elts]
            return _bracketed(prefix + opening, items, closing + suffix, indent)
        case ast.BinOp():
            return [f"{margin}{prefix}(", *_terms(node, indent + 4), f"{margin}){suffix}"]
    return [line]


def _bracketed(
    opening: str, items: Sequence[tuple[str, ast.expr]], closing: str, indent: int
) -> list[str]:
    margin = " " * indent
    together = margin + "    " + ", ".join(label + _text(x) for label, x in items)
    lines = [together]
    if len(together) > LINE_LENGTH or len(items) == 1:
        lines = [line for label, x in items for line in _wrapped(label, x, ",", indent + 4)]
    return [margin + opening, *lines, margin + closing]


def _terms(node: ast.expr, indent: int) -> list[str]:
    """A long chain of operators, with as many lines as it takes."""
    text = " " * indent + _text(node)
    if len(text) <= LINE_LENGTH or not isinstance(node, ast.BinOp):
        return _wrapped("", node, "", indent)
    last = _text(ast.BinOp(ast.Name("_"), node.op, node.right)).removeprefix("_ ")
    is_bare = _text(node).startswith(_text(node.left))
    first = _terms(node.left, indent) if is_bare else [f"{' ' * indent}({_text(node.left)})"]
    return [*first, " " * indent + last]


def _operand(node: ast.expr) -> str:
    return f"({_text(node)})" if isinstance(node, ast.Lambda) else _text(node)

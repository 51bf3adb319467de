"""Pieces of Python source. Users' names become plain identifiers, or stay within comments."""

import ast
import builtins
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LINE_LENGTH = 100

_LONGEST_NAME = 32
_AMBIGUOUS = ("l", "I", "O")


class Names:
    """Gives out identifiers that differ from each other, from Python's own and from `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = {*reserved, *keyword.kwlist, *vars(builtins), *_AMBIGUOUS}
        self._taken = set(self._reserved)
        self._numbers: dict[str, int] = {}  # for each stem, the last that was tried
        self._freed: set[str] = set()
        self._globals: set[str] = set()

    def fresh(self, hint: str, *, is_global: bool = False) -> str:
        """An identifier like `hint`, less the number that XLA gives each instruction.

        One that `is_global` differs from those of every `local` block, earlier or later.

        >>> names = Names()
        >>> [names.fresh(hint) for hint in ("x.1", "x.2", "max", "params['w 0']", "2d")]
        ['x', 'x_2', 'max_', 'params_w_0', 'v2d']
        """
        words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(\.\d+)+(?=#|$)", "", hint))
        stem = "_".join(words)[:_LONGEST_NAME].rstrip("_") or "v"
        stem = f"v{stem}" if stem[0].isdigit() else stem
        name = f"{stem}_" if stem in self._reserved else stem
        while name in self._taken or (is_global and name in self._freed):
            self._numbers[stem] = number = self._numbers.get(stem, 1) + 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        if is_global:
            self._globals.add(name)
        return name

    @contextmanager
    def local(self, kept: Iterable[str]) -> Iterator[None]:
        """Frees the names that are given out meanwhile, but for those in `kept` at the end."""
        before, numbers = set(self._taken), dict(self._numbers)
        yield
        self._numbers = numbers
        self._freed |= self._taken
        self._taken = before.union(kept, self._globals)


def comment_text(text: object) -> str:
    """`text` as printable ASCII on one line, which cannot end a docstring or start a comment."""
    return re.sub(r'[^ -~]|["\\]|#(?!\d)', "?", str(text))


def comment_lines(text: object, indent: int) -> list[str]:
    margin = f"{' ' * indent}# "
    width = max(LINE_LENGTH - len(margin), _LONGEST_NAME)
    return [margin + line for line in textwrap.wrap(comment_text(text), width)]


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
    return re.sub(r"(?<![\w.])([\d.]+e)\+", r"\1", ast.unparse(node).replace("'", '"'))


def _wrapped(prefix: str, node: ast.expr, suffix: str, indent: int) -> list[str]:
    margin = " " * indent
    line = f"{margin}{prefix}{_text(node)}{suffix}"
    if len(line) <= LINE_LENGTH:
        return [line]
    match node:
        case ast.Call(func=ast.Attribute(value=inner)) | ast.Subscript(inner) if not isinstance(
            inner, ast.Name
        ):
            return _around(prefix, node, inner, suffix, indent)
        case ast.Subscript(array, ast.Tuple(indices)):
            items = [("", x) for x in indices]
            return _bracketed(f"{prefix}{_text(array)}[", items, f"]{suffix}", indent)
        case ast.UnaryOp(operand=inner):
            return _around(prefix, node, inner, suffix, indent)
        case ast.Call():
            items = [("", x) for x in node.args] + [(f"{x.arg}=", x.value) for x in node.keywords]
            return _bracketed(f"{prefix}{_operand(node.func)}(", items, f"){suffix}", indent)
        case ast.Tuple() | ast.List():
            opening, closing = "()" if isinstance(node, ast.Tuple) else "[]"
            items = [("", x) for x in node.elts]
            return _bracketed(prefix + opening, items, closing + suffix, indent)
        case ast.BinOp() | ast.Compare() if suffix == "," and not prefix:
            *lines, last = _terms(node, indent)
            return [*lines, last + suffix]
        case ast.BinOp() | ast.Compare():
            return _parenthesized(prefix, node, suffix, indent)
    return [line]


def _around(prefix: str, node: ast.expr, inner: ast.expr, suffix: str, indent: int) -> list[str]:
    """Breaks `inner`, and keeps the rest of `node` on the first line and the last."""
    before, _, after = _text(node).partition(_text(inner))
    if before.endswith("("):
        return _parenthesized(prefix + before[:-1], inner, after[1:] + suffix, indent)
    return _wrapped(prefix + before, inner, after + suffix, indent)


def _parenthesized(prefix: str, node: ast.expr, suffix: str, indent: int) -> list[str]:
    margin = " " * indent
    if len(line := f"{margin}{prefix}({_text(node)}){suffix}") <= LINE_LENGTH:
        return [line]
    return [f"{margin}{prefix}(", *_terms(node, indent + 4), f"{margin}){suffix}"]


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
    """A chain of operators within brackets: on one line, or else with a line for each operand."""
    if indent + len(_text(node)) < LINE_LENGTH or not isinstance(node, ast.BinOp | ast.Compare):
        return _wrapped("", node, "", indent)
    operands = _chain(node)
    text, lines = _text(node), []
    for operand in operands:
        before, _, text = text.partition(_text(operand))
        symbol = before.lstrip(") ")
        if symbol.endswith("("):
            lines += _parenthesized(symbol[:-1], operand, "", indent)
        else:
            lines += _wrapped(symbol, operand, "", indent)
    return lines


def _chain(node: ast.BinOp | ast.Compare) -> list[ast.expr]:
    """The operands of `a + b - c`, or of another run of operators that bind alike."""
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    alike = ast.Add | ast.Sub if isinstance(node.op, ast.Add | ast.Sub) else type(node.op)
    if isinstance(node.left, ast.BinOp) and isinstance(node.left.op, alike):
        return [*_chain(node.left), node.right]
    return [node.left, node.right]


def _operand(node: ast.expr) -> str:
    return f"({_text(node)})" if isinstance(node, ast.Lambda) else _text(node)

"""Reads an indexing map from XLA's text form."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from symtile.affine.bitwise import bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right
from symtile.affine.domain import NEVER, Bound
from symtile.affine.expr import MAX_DEPTH, Expr, Interval, Kind, Var, as_expr, ceildiv, weighted_sum
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.piecewise import at_most_zero, maximum, minimum, select
from symtile.affine.printing import NAME
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError, SymtileError

MAX_CHARACTERS = 1 << 18
MAX_NESTING = 2 * MAX_DEPTH + 1  # the printer opens up to two parentheses for an operation
MAX_VARIABLES = 256
MAX_ITEMS = 512  # results, constraints, or terms of one sum
MAX_DIGITS = 100
MAX_BITWISE = 64

_TOKEN = re.compile(
    rf"(?P<number>0x[0-9a-fA-F]+|[0-9]+)|(?P<name>{NAME})|(?P<mark>->|//|<<|>>|[<>=]=|\S)"
)
# How tightly each binds, as in Python and C. All bind less tightly than a sum.
_BITWISE: dict[str, tuple[int, Callable[[Expr, Expr], Expr]]] = {
    "|": (1, bitwise_or),
    "^": (2, bitwise_xor),
    "&": (3, bitwise_and),
    "<<": (4, shift_left),
    ">>": (4, shift_right),
}
_PRODUCTS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "*": operator.mul,
    **dict.fromkeys(("floordiv", "floorDiv", "/", "//"), operator.floordiv),
    **dict.fromkeys(("ceildiv", "ceilDiv"), ceildiv),
    **dict.fromkeys(("mod", "%"), operator.mod),
}
_FUNCTIONS = {"min": minimum, "max": maximum} | {
    name: function for name, function in _PRODUCTS.items() if name.isalpha()
}
_BRACKETS = {Kind.DIM: "()", Kind.RANGE: "[]", Kind.RUNTIME: "{}"}
_EXTENTS = {Kind.DIM: "shape", Kind.RANGE: "ranges", Kind.RUNTIME: "runtime"}
_EXAMPLE = "write a map like (d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]"

# What XLA and MLIR print around and within a map's text, besides the map.
_ATTRIBUTE = re.compile(
    r"""\A\s*(?P<head>(?:\#[\w.$]+\s*=\s*)?(?:affine_map|\#xla\w*\.indexing_map)\s*<)
        .*(?P<tail>>)\s*\Z""",
    re.VERBOSE | re.DOTALL,
)
# Until late 2024, a runtime variable was a symbol whose bounds were followed by its source.
_SOURCE = re.compile(
    r"""\b(?P<name>\w+)\s+in\s*\[[-\d, ]*[\])],?[ \t\r]*\n\s*
        (?P<source>hlo:[^\n]*\n\s*\([\w, ]*\)\s*->[^\n]*)""",
    re.VERBOSE,
)
_FLAG = re.compile(r"\bis_simplified\s*:\s*(?:true|false)\b")

_T = TypeVar("_T")


class _MapToken(NamedTuple):
    kind: str
    text: str
    position: int


def parse_map(text: str, extents: Sequence[Sequence[Var]]) -> IndexingMap:
    """The map that `text` spells. `extents` has variables of each kind whose bounds are given."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"a map's text must be a string, not {text!r:.60}", fix=_EXAMPLE)
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"a map's text has more than {MAX_CHARACTERS:,} characters")
    return _MapParser(text).map(extents)


def _unwrap(text: str) -> tuple[str, set[str]]:
    """The bare map, with each character where it was, and the symbols that are runtime values."""
    text = text.replace("\ufeff", " ")
    spans = [found.span() for found in _FLAG.finditer(text)]
    if attribute := _ATTRIBUTE.match(text):
        spans += [attribute.span("head"), attribute.span("tail")]
        text = text.replace('"', " ")
    sources = list(_SOURCE.finditer(text)) if "hlo:" in text else []
    characters = list(text)
    for start, end in [*spans, *[found.span("source") for found in sources]]:
        characters[start:end] = " " * (end - start)
    return "".join(characters), {found["name"] for found in sources}


class _MapParser:
    def __init__(self, text: str) -> None:
        self.text = text
        bare, self.runtime_names = _unwrap(text)
        self.tokens = [_MapToken(m.lastgroup or "", m[0], m.start()) for m in _TOKEN.finditer(bare)]
        self.tokens.append(_MapToken("end", "", len(bare.rstrip())))
        self.cursor = 0
        self.nesting = 0
        self.bitwise_count = 0
        self.variables: dict[str, Var] = {}

    @property
    def token(self) -> _MapToken:
        return self.tokens[self.cursor]

    def error(self, problem: str, token: _MapToken, fix: str = "") -> ParseError:
        return ParseError.at(self.text, token.position, problem, fix=fix)

    def require(self, count: int, limit: int, what: str, token: _MapToken) -> None:
        if count > limit:
            place = self.error(f"a map may have at most {limit} {what}", token)
            raise LimitError(place.message, fix="simplify the map, or split it into several")

    def unexpected(self, wanted: str) -> ParseError:
        found = f"{self.token.text!r:.40}" if self.token.text else "the end of the text"
        return self.error(f"expected {wanted}, but found {found}", self.token, _EXAMPLE)

    def accept(self, text: str) -> bool:
        found = self.tokens[self.cursor].text == text
        self.cursor += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def take(self, kind: str) -> _MapToken:
        if (token := self.tokens[self.cursor]).kind != kind:
            raise self.unexpected(f"a {kind}")
        self.cursor += 1
        return token

    def listed(self, item: Callable[[], _T], brackets: str) -> list[_T]:
        self.expect(brackets[0])
        items: list[_T] = []
        while not self.accept(brackets[1]):
            self.require(len(items) + 1, MAX_ITEMS, "entries in a list", self.token)
            items.append(item())
            if self.token.text != brackets[1] and not self.accept(","):
                raise self.unexpected(f"',' or {brackets[1]!r}")
        return items

    def map(self, extents: Sequence[Sequence[Var]]) -> IndexingMap:
        if [token.text for token in self.tokens[:4]] == ["KNOWN", "EMPTY", ""]:
            return IndexingMap((), (), constraints=[NEVER])
        declared = self.declarations()
        self.expect("->")
        bounds, unbounded = self.find_bounds(), []
        for (kind, names), given in zip(declared.items(), extents, strict=True):
            if given and len(given) != len(names):
                raise ArgumentError(
                    f"{_EXTENTS[kind]} has {len(given)} extents for {len(names)} variables"
                )
            for index, name in enumerate(names):
                unbounded += [] if given or name.text in bounds else [name]
                ends = given[index].bounds if given else bounds.get(name.text, (0, 1))
                self.declare(name, Var(kind, index, *ends))
        results = self.listed(self.expression, "()")
        constraints = self.domain()
        if unbounded:
            name = unbounded[0]
            fix = f"add 'domain: {name.text} in [0, 9]' after the results, or pass a shape"
            raise self.error(f"the variable {name.text} has no bounds", name, fix)
        dims, ranges, runtime = (
            [v for v in self.variables.values() if v.kind is kind] for kind in _BRACKETS
        )
        return IndexingMap(
            dims,
            results,
            ranges=ranges,
            runtime=runtime,
            constraints=constraints,
            names=self.variables,
        )

    def declarations(self) -> dict[Kind, list[_MapToken]]:
        declared: dict[Kind, list[_MapToken]] = {kind: [] for kind in _BRACKETS}
        for kind, brackets in _BRACKETS.items():
            if kind is Kind.DIM or self.token.text == brackets[0]:
                for name in self.listed(lambda: self.take("name"), brackets):
                    declared[Kind.RUNTIME if name.text in self.runtime_names else kind].append(name)
        return declared

    def declare(self, name: _MapToken, variable: Var) -> None:
        if name.text in self.variables:
            raise self.error(f"the variable {name.text} is declared twice", name, "rename one")
        self.require(len(self.variables) + 1, MAX_VARIABLES, "variables", name)
        self.variables[name.text] = variable

    def find_bounds(self) -> dict[str, Interval]:
        """Looks ahead for each first `name in [a, b]`: expressions need their variables' bounds."""
        start, bounds = self.cursor, dict[str, Interval]()
        for i in range(start, len(self.tokens) - 2):
            if self.tokens[i + 2].text != "in":
                continue
            before, name = self.tokens[i : i + 2]
            if name.kind == "name" and before.text in (":", ",", "]", ")"):
                self.cursor = i + 3
                bounds.setdefault(name.text, self.interval())
        self.cursor = start
        return bounds

    def domain(self) -> list[Bound]:
        self.accept(",")
        if self.token.kind == "end":
            return []
        self.expect("domain")
        self.expect(":")
        constraints = []
        while self.token.kind != "end":
            e = self.expression()
            self.expect("in")
            interval = self.interval()
            if not (isinstance(e, Var) and interval == e.bounds):
                constraints.append(Bound(e, interval))
                self.require(len(constraints), MAX_ITEMS, "constraints", self.token)
            self.accept(",")
        return constraints

    def interval(self) -> Interval:
        self.expect("[")
        lower = self.integer()
        self.expect(",")
        upper = self.integer()
        if self.accept(")"):  # as XLA printed intervals for a while in 2024
            return Interval(lower, upper - 1)
        self.expect("]")
        return Interval(lower, upper)

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        token = self.take("number")
        self.require(len(token.text), MAX_DIGITS, "digits in a number", token)
        return sign * int(token.text, 16 if "x" in token.text else 10)

    def expression(self, tighter_than: int = 0) -> Expr:
        self.nesting += 1
        self.require(self.nesting, MAX_NESTING, "levels of parentheses", self.token)
        e = self.sum()
        while (token := self.token).text in _BITWISE and _BITWISE[token.text][0] > tighter_than:
            precedence, function = _BITWISE[token.text]
            self.cursor += 1
            self.bitwise_count += 1
            self.require(self.bitwise_count, MAX_BITWISE, "bitwise operators", token)
            e = self.apply(function, token, e, self.expression(precedence))
        self.nesting -= 1
        return e

    def sum(self) -> Expr:
        parts = [(self.product(), 1)]
        while (sign := self.token.text) in ("+", "-"):
            self.cursor += 1
            parts.append((self.product(), 1 if sign == "+" else -1))
        e = weighted_sum(parts) if len(parts) > 1 else parts[0][0]
        self.require(len(e.terms), MAX_ITEMS, "terms in a sum", self.token)
        return e

    def product(self) -> Expr:
        e = self.factor()
        while (token := self.token).text in _PRODUCTS:
            self.cursor += 1
            e = self.apply(_PRODUCTS[token.text], token, e, self.factor())
        return e

    def apply(self, function: Callable[..., Expr], token: _MapToken, *operands: Expr) -> Expr:
        try:
            e = function(*operands)
        except SymtileError as error:
            place = self.error(error.message, token, error.fix)
            raise LimitError(place.message) if isinstance(error, LimitError) else place from None
        numbers = (e.lower, e.upper, e.constant, *[k for _, k in e.terms])
        self.require(len(str(max(map(abs, numbers)))), MAX_DIGITS, "digits in a value", token)
        return e

    def factor(self) -> Expr:
        sign, offset = 1, 0
        while self.token.text in ("-", "~"):
            if self.take("mark").text == "~":  # ~x is -x - 1
                offset -= sign
            sign = -sign
        e = self.primary()
        return e * sign + offset if offset or sign < 0 else e

    def primary(self) -> Expr:
        token = self.token
        if token.kind == "number":
            return as_expr(self.integer())
        if self.accept("("):
            e = self.expression()
            self.expect(")")
            return e
        if token.kind != "name":
            raise self.unexpected("an expression")
        self.cursor += 1
        is_call = self.token.text == "(" and token.text in (*_FUNCTIONS, "select")
        if token.text in self.variables and not is_call:
            return self.variables[token.text]
        if token.text == "select":
            return self.select(token)
        if token.text in _FUNCTIONS:
            operands = self.listed(self.expression, "()")
            if len(operands) != 2:
                raise self.error(f"{token.text} takes two arguments", token)
            return self.apply(_FUNCTIONS[token.text], token, *operands)
        known = ", ".join(self.variables) or "none"
        raise self.error(f"unknown variable {token.text:.40}", token, f"the variables are: {known}")

    def select(self, token: _MapToken) -> Expr:
        self.expect("(")
        left, relation = self.expression(), self.token.text
        if relation not in ("<=", "<", ">=", ">", "=="):
            raise self.unexpected("a comparison")
        self.cursor += 1
        gap = left - self.expression()
        self.expect(",")
        a = self.expression()
        self.expect(",")
        b = self.expression()
        self.expect(")")
        return self.apply(lambda: select(at_most_zero(gap, relation), a, b), token)

"""A position in HLO text, moved on by regular expressions. No pattern here backtracks."""

import re

from symtile.errors import LimitError, ParseError, SymtileError
from symtile.graph.types import MAX_NESTING

STRING = r'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"'
NAME = r"[a-z0-9_\w.\-$]++"  # the ranges are only quicker to test than \w

_FLAT = rf'[^(){{}}\[\]"]++|{STRING}'
# Most brackets hold no others, and are passed in one match rather than in three.
FLAT_GROUP = rf"[({{\[](?:{_FLAT})*+[)}}\]]"
SHALLOW_GROUP = rf"[({{\[](?:{_FLAT}|{FLAT_GROUP})*+[)}}\]]"
_TO_BRACKET = re.compile(rf"(?:{_FLAT}|{FLAT_GROUP})*+")
_TO_COMMENT = re.compile(rf'(?:[^"/]++|{STRING}|/(?![/*]))*+(//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+\*/)')
_COMMENT_OPENING = re.compile("/[/*]")
_SPACES = re.compile(r"\s*+")


def spaced(pattern: str) -> str:
    """The pattern, with each space standing for any white space or none."""
    return pattern.replace(" ", _SPACES.pattern)


def token(pattern: str) -> re.Pattern[str]:
    """A spaced pattern that may follow white space."""
    return re.compile(spaced(f" {pattern}"))


def _without_comments(text: str) -> str:
    """The text with each comment turned into as many spaces, so that positions stay."""
    if "/" not in text or not _COMMENT_OPENING.search(text):  # the first test is much quicker
        return text
    pieces, position = [], 0
    while found := _TO_COMMENT.match(text, position):
        pieces += [text[position : found.start(1)], " " * len(found[1])]
        position = found.end()
    return "".join([*pieces, text[position:]])


class Scanner:
    """`text` is the source with its comments blanked out."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.text = _without_comments(source)
        self.position = 0
        self._line = 1
        self._counted_to = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past `pattern`, if it comes next."""
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.text, self.position) is not None

    def expect(self, pattern: re.Pattern[str], what: str, *, fix: str = "") -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.expected(what, fix=fix)

    def expected(self, what: str, *, fix: str = "") -> ParseError:
        if self.at_end():
            end = len(self.text.rstrip())
            return self.error(f"the text ends before {what}", end, fix="is the file cut off?")
        return self.error(f"expected {what}", fix=fix)

    def error(self, problem: str, position: int | None = None, *, fix: str = "") -> ParseError:
        where = self.position if position is None else position
        return ParseError.at(self._source, where, problem, fix=fix)

    def placed(self, error: SymtileError, position: int, subject: str) -> SymtileError:
        """The error again, with the line that it is about."""
        if isinstance(error, LimitError):
            line = self.line_at(position)
            return LimitError(f"line {line}: {subject}: {error.message}", fix=error.fix)
        return self.error(f"{subject}: {error.message}", position, fix=error.fix)

    def too_deep(self) -> LimitError:
        line = self.line_at(self.position)
        return LimitError(f"line {line}: brackets nest more than {MAX_NESTING} deep")

    def at_end(self) -> bool:
        """Moves past white space, and says whether nothing else is left."""
        self.take(_SPACES)
        return self.position == len(self.text)

    def line_at(self, position: int) -> int:
        """The line number. Only the text since the last call is counted."""
        if position < self._counted_to:
            self._line, self._counted_to = 1, 0
        self._line += self._source.count("\n", self._counted_to, position)
        self._counted_to = position
        return self._line

    def close_bracket(self) -> None:
        """Moves past the bracket that closes the one just taken."""
        opened, depth = self.position - 1, 1
        while depth:
            self.take(_TO_BRACKET)
            bracket = self.text[self.position : self.position + 1]
            if bracket in ("", '"'):
                where = self.position if bracket else opened
                raise self.error("this is never closed", where, fix="is the file cut off?")
            depth += 1 if bracket in "({[" else -1
            self.position += 1
            if depth > MAX_NESTING:
                raise self.too_deep()

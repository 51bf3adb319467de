"""The errors that symtile raises. Each names a place, and where it can a cause and a fix."""

from symtile.text import labelled


class SymtileError(Exception):
    """The base of every error that symtile raises.

    >>> print(SymtileError("axis 2 is out of range", cause="x has rank 2", fix="use 0 or 1"))
    axis 2 is out of range
      cause: x has rank 2
      fix:   use 0 or 1
    """

    def __init__(self, message: str, *, cause: str = "", fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        details = labelled({"cause": self.cause, "fix": self.fix}, width=6, indent=2)
        return "\n".join([self.message, *details])


class ArgumentError(SymtileError, ValueError):
    """An argument has a bad value."""


class ArgumentTypeError(SymtileError, TypeError):
    """An argument has a bad type."""


class ParseError(ArgumentError):
    """Text is not a map, an HLO module or an equation. `line` and `column` count from 1."""

    line = 0
    column = 0

    @classmethod
    def at(cls, text: str, position: int, problem: str, *, fix: str = "") -> "ParseError":
        """An error that quotes the line around `text[position]`, with a caret under it."""
        start = text.rfind("\n", 0, position) + 1
        line, column = text.count("\n", 0, start) + 1, position - start + 1
        before = text[max(start, position - 60) : position]
        after = text[position : position + 40].partition("\n")[0]
        quote = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
        caret = " " * len(before) + "^"
        error = cls(f"line {line}, column {column}: {problem}\n    {quote}\n    {caret}", fix=fix)
        error.line, error.column = line, column
        return error


class TilingError(ArgumentError):
    """Tile sizes are not valid for a map or a program."""


class LimitError(ArgumentError):
    """Input is past one of the stated limits."""


class UnsupportedError(SymtileError):
    """Input is well formed, but symtile cannot do what was asked with it."""


class UndecidedError(SymtileError):
    """An exact question ran out of budget, so its answer is unknown."""


class MismatchError(SymtileError):
    """A verification found a result that differs from its reference."""

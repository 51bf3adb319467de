"""Reads an einsum equation, as text or as numpy's lists of integers."""

import operator
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError
from symtile.gemm import Labels
from symtile.plan.storage import MAX_RANK

MAX_OPERANDS = 1000
MAX_EQUATION_CHARACTERS = 1 << 17

ELLIPSIS = "..."

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FURTHER_LABELS = range(0x4E00, 0xA000)
"""The characters for the list form's labels after the letters: the CJK ideographs."""
_USAGE = "call einsum('ij,jk->ik', a, b), or einsum(a, [0, 1], b, [1, 2], [0, 2])"
_TOKEN = re.compile(r"\.\.\.|->|[^\s\ufeff]")


@dataclass(frozen=True)
class Equation:
    """The labels of each operand and of the output, with at most one `ELLIPSIS` among each.

    >>> print(parse("jA, j..."))
    jA,j...->...A
    """

    inputs: tuple[Labels, ...]
    output: Labels

    def __str__(self) -> str:
        return f"{','.join(map(''.join, self.inputs))}->{''.join(self.output)}"


def parse(text: str) -> Equation:
    """The equation in `text`. With no `->`, the output has the labels that occur once, sorted."""
    if len(text) > MAX_EQUATION_CHARACTERS:
        raise LimitError(f"the equation has over {MAX_EQUATION_CHARACTERS:,} characters")
    terms: list[list[str]] = [[]]
    counts: Counter[str] = Counter()
    in_output = False
    for match in _TOKEN.finditer(text):
        token, position = match.group(), match.start()
        if token in (",", "->"):
            if in_output:
                raise ParseError.at(
                    text, position, f"{token!r} follows the output", fix="write one output, last"
                )
            in_output = token == "->"
            terms.append([])
            continue
        _check_label(text, position, token, terms[-1])
        if not in_output:
            counts[token] += 1
        elif token != ELLIPSIS and token not in counts:
            raise ParseError.at(
                text,
                position,
                f"the output's label {token!r} is in no operand",
                fix="remove it, or give it to an operand",
            )
        terms[-1].append(token)
    output = terms.pop() if in_output else _implicit_output(counts)
    if len(terms) > MAX_OPERANDS:
        raise LimitError(
            f"the equation has {len(terms):,} operands, and the limit is {MAX_OPERANDS:,}",
            fix="contract them in groups",
        )
    return Equation(tuple(map(tuple, terms)), tuple(output))


def _check_label(text: str, position: int, token: str, term: list[str]) -> None:
    if token != ELLIPSIS and (token in ".->" or not token.isprintable()):
        raise ParseError.at(
            text,
            position,
            f"{token!r} is not a label",
            fix="give each axis one character, as in '...ij,jk->...ik'",
        )
    if token == ELLIPSIS and ELLIPSIS in term:
        raise ParseError.at(
            text, position, "a second '...' in one term", fix="name the axes of one of them"
        )
    if token != ELLIPSIS and len(term) - (ELLIPSIS in term) >= MAX_RANK:
        raise LimitError(f"a term of the equation has over {MAX_RANK} labels")


def _implicit_output(counts: Counter[str]) -> list[str]:
    once = sorted(label for label, count in counts.items() if count == 1 and label != ELLIPSIS)
    return [ELLIPSIS, *once] if ELLIPSIS in counts else once


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The equation and the operands, from either of the forms that `numpy.einsum` takes.

    >>> split_arguments(["i", [2, 3]])
    ('i', [[2, 3]])
    >>> split_arguments([[2, 3], [26], [4], [..., 27], [27, 26]])
    ('a,...b->ba', [[2, 3], [4]])
    """
    first = arguments[0]
    if isinstance(first, str | bytes):
        return first.decode("latin-1") if isinstance(first, bytes) else str(first), arguments[1:]
    if len(arguments) < 2:
        raise ArgumentTypeError(f"the equation must be a string, not {first!r:.60}", fix=_USAGE)
    text = ",".join(_spell(labels, f"operand {n}") for n, labels in enumerate(arguments[1::2]))
    if len(arguments) % 2:
        text += "->" + _spell(arguments[-1], "the output")
    return text, arguments[:-1:2]


def _spell(labels: Iterable[Any], owner: str) -> str:
    try:
        return "".join([ELLIPSIS if label is ... else _letter(label, owner) for label in labels])
    except TypeError:
        raise ArgumentTypeError(
            f"the labels of {owner} must be a list of integers and '...', not {labels!r:.60}",
            fix=_USAGE,
        ) from None


def _letter(label: Any, owner: str) -> str:
    if isinstance(label, bool):
        raise TypeError
    number = operator.index(label)
    count = len(_LETTERS) + len(_FURTHER_LABELS)
    if not 0 <= number < count:
        raise ArgumentError(
            f"label {number} of {owner} is out of range", fix=f"use 0 to {count - 1}"
        )
    if number < len(_LETTERS):
        return _LETTERS[number]
    return chr(_FURTHER_LABELS[number - len(_LETTERS)])

"""Amounts of memory: read from text, and written as text or as formulas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, SupportsIndex, TypeAlias

from symtile.arguments import as_int
from symtile.errors import ArgumentError, ArgumentTypeError

Memory: TypeAlias = SupportsIndex | str | None

KIB, MIB = 1 << 10, 1 << 20
LINE_BYTES = 128  # of a cache; a shorter contiguous run costs about as much as this one

_MORE_THAN_ANY_TILE = 1 << 256
_PREFIXES = "kmgt"
_AMOUNT = re.compile(rf"([0-9]{{1,30}}(?:\.[0-9]{{1,30}})?)\s*(?:([{_PREFIXES}])(i?))?(b|bytes?)?")


def as_bytes(memory: SupportsIndex | str) -> int:
    """A number of bytes. KB is 1,000 of them; KiB and a bare K are 1,024.

    >>> as_bytes("64KiB"), as_bytes("1.5 MB"), as_bytes("48k"), as_bytes(4096)
    (65536, 1500000, 49152, 4096)
    """
    fix = "give a number of bytes, or text such as '64KiB' or '1.5MB'"
    if isinstance(memory, bool) or not isinstance(memory, str | SupportsIndex):
        raise ArgumentTypeError(f"memory must be an integer or text, not {memory!r:.60}", fix=fix)
    if not isinstance(memory, str):
        return min(as_int(memory, "memory", minimum=0), _MORE_THAN_ANY_TILE)
    match = _AMOUNT.fullmatch(re.sub(r"[,_](?=[0-9]{3}(?![0-9]))", "", memory.strip().lower()))
    if not match:
        raise ArgumentError(f"cannot read {memory!r:.60} as an amount of memory", fix=fix)
    number, prefix, binary, unit = match.groups()
    base = 1000 if unit and not binary else 1024
    return int(Fraction(number) * base ** (_PREFIXES.index(prefix) + 1 if prefix else 0))


def whole_bytes(formula: Any, parts: Sequence[Any]) -> Any:
    """A sympy formula for bytes, rounded up if one of its `parts` counts narrower elements."""
    import sympy

    terms = [term for part in parts for term in sympy.Add.make_args(part)]
    is_whole = all(term.as_coeff_Mul()[0].is_Integer for term in terms)
    return formula if is_whole else sympy.ceiling(formula, evaluate=False)

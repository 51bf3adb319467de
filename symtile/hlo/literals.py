"""Reads the elements of a constant, and the number of a parameter."""

import re
from collections.abc import Iterator

from symtile.errors import ArgumentError
from symtile.hlo.type_syntax import integer
from symtile.program.operations import Constant, Parameter
from symtile.program.shapes import stated_type
from symtile.program.types import ArrayType, TupleType, Type

_NAN_PAYLOAD = re.compile(r"(?<=nan)\(0x[0-9a-fA-F]+\)")
_NUMBER = re.compile(r"([^{}(),\s]++)")
_OLD_TYPE_PREFIX = re.compile(r"\b\w+\[[\d,\s]*\]")
_BRACKET_OR_COMMA = re.compile(r"[{}(),]")
_ELIDED = "{...}"
_TRUTHS = {"true": "1", "false": "0"}


def read_leaf(opcode: str, text: str, declared: Type | None) -> Parameter | Constant:
    """What `text` means between the parentheses of `parameter(...)` or `constant(...)`."""
    declared = stated_type(declared)
    if opcode == "parameter":
        return Parameter(integer(text))
    if "nan(" in text:
        text = _NAN_PAYLOAD.sub("", text)
    if "[" in text:
        text = _OLD_TYPE_PREFIX.sub("", text)
    return Constant(tuple(_leaves(text.strip(), declared)))


def _leaves(text: str, declared: Type) -> Iterator[tuple[complex, ...] | None]:
    if text.replace(" ", "") in (_ELIDED, "..."):
        yield from (None for _ in declared.leaves)
    elif isinstance(declared, TupleType):
        items = _items(text[1:-1])
        if text[:1] + text[-1:] != "()" or len(items) != len(declared.items):
            raise ArgumentError(f"its value is not a tuple of {len(declared.items)}")
        for item, item_type in zip(items, declared.items, strict=True):
            yield from _leaves(item.strip(), item_type)
    else:
        yield _elements(text, declared)


def _items(text: str) -> list[str]:
    """The text, cut at the commas outside all brackets."""
    items, depth, start = [], 0, 0
    for mark in _BRACKET_OR_COMMA.finditer(text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [*items, text[start:]] if text.strip() else []


def _elements(text: str, array: ArrayType) -> tuple[complex, ...]:
    kind = array.kind
    if kind == "token":
        return (0,) * min(array.size, 1)
    pieces = _NUMBER.split(text)
    words, is_complex = pieces[1::2], kind == "complex"
    count = len(words) // 2 if is_complex else len(words)
    if count != array.size:
        raise ArgumentError(f"{array} has {array.size} elements, but {count} are written")
    if count and not _nests_as("x".join(pieces[::2]), array):
        raise ArgumentError(f"the brackets and commas of its value do not make a {array}")
    try:
        if kind in ("float", "complex"):
            numbers = tuple(map(float, words))
            return tuple(map(complex, numbers[::2], numbers[1::2])) if is_complex else numbers
        return _integers(words, array)
    except ValueError:
        raise ArgumentError(f"an element is not a value of {array.element}") from None


def _nests_as(text: str, array: ArrayType) -> bool:
    """`text` has an x for each number."""
    outline = "(x,x)" if array.kind == "complex" else "x"
    for extent in reversed(array.shape):
        outline = "{" + ",".join([outline] * extent) + "}"
    return "".join(text.split()).replace(",}", "}") == outline


def _integers(words: list[str], array: ArrayType) -> tuple[int, ...]:
    if array.kind == "pred":
        words = [_TRUTHS.get(word, word) for word in words]
    numbers = tuple(map(int, words))
    count = 2 if array.kind == "pred" else 2**array.bits
    lowest = -count // 2 if array.kind == "signed" else 0
    if numbers and not lowest <= min(numbers) <= max(numbers) < lowest + count:
        raise ValueError
    return numbers

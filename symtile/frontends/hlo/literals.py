"""Reads the elements of a constant, and the number of a parameter."""

import re

import numpy as np

from symtile.dtypes import ELEMENTS, Array, dtype_of
from symtile.errors import ArgumentError
from symtile.frontends.hlo.type_syntax import integer
from symtile.graph.operations import Constant, Parameter
from symtile.graph.types import ArrayType, Type

_NUMBER = re.compile(r"([^{}(),\s]++)")
_NUMBER_OR_NAN = re.compile(r"([^{}(),\s]++(?:(?<=nan)\(0x[0-9a-fA-F]++\))?)")
_LONE_NUMBER = re.compile(rf"(?!\.\.\.){_NUMBER_OR_NAN.pattern}")
_OLD_TYPE_PREFIX = re.compile(r"\b\w+\[[\d,\s]*\]")
_BRACKET_OR_COMMA = re.compile(r"[{}(),]")
_ELIDED = re.compile(r"\.\.\.|\{\s*\.\.\.\s*\}")
_TRUTHS = {"true": "1", "false": "0"}
# The bits of the mantissa, in the floats that have more than one NaN of each sign.
_PAYLOAD_BITS = {"f64": 52, "f32": 23, "f16": 10, "bf16": 7, "f8e5m2": 2, "f8e4m3": 3, "f8e3m4": 4}


def read_leaf(opcode: str, text: str, declared: Type) -> Parameter | Constant:
    """What `text` means between the parentheses of `parameter(...)` or `constant(...)`."""
    if opcode == "parameter":
        return Parameter(integer(text), declared)
    if "[" in text:
        text = _OLD_TYPE_PREFIX.sub("", text)
    return Constant(declared, _leaves(text.strip(), declared))


def _leaves(text: str, declared: Type) -> tuple[Array | None, ...]:
    if isinstance(declared, ArrayType) and _LONE_NUMBER.fullmatch(text) and 0 not in declared.shape:
        # XLA takes it as the first element, and leaves the bits of any others zero.
        return (_values([text], declared, "(" in text),)
    if _ELIDED.fullmatch(text):
        return (None,) * len(declared.leaves)
    if isinstance(declared, ArrayType):
        return (_elements(text, declared),)
    items = _items(text[1:-1])
    if text[:1] + text[-1:] != "()" or len(items) != len(declared.items):
        raise ArgumentError(f"its value is not a tuple of {len(declared.items)}")
    pairs = zip(items, declared.items, strict=True)
    return tuple(leaf for item, item_type in pairs for leaf in _leaves(item.strip(), item_type))


def _items(text: str) -> list[str]:
    """The text, cut at the commas outside all brackets."""
    items, depth, start = [], 0, 0
    for mark in _BRACKET_OR_COMMA.finditer(text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [*items, text[start:]] if text.strip() else []


def _elements(text: str, array: ArrayType) -> Array:
    if array.kind == "token":
        return _values([], array, False)
    has_payloads = "(" in text and "nan(" in text  # one character is much quicker to look for
    pieces = (_NUMBER_OR_NAN if has_payloads else _NUMBER).split(text)
    words = pieces[1::2]
    count = len(words) // 2 if array.kind == "complex" else len(words)
    if count != array.size:
        raise ArgumentError(f"{array} has {array.size} elements, but {count} are written")
    if count and not _nests_as("x".join(pieces[::2]), array):
        raise ArgumentError(f"the brackets of its value do not make a {array}")
    return _values(words, array, has_payloads)


def _values(words: list[str], array: ArrayType, has_payloads: bool) -> Array:
    """The numbers as a vector. They stay in 64 bits, so that reading does not need ml_dtypes."""
    kind = array.kind
    try:
        if kind == "token":
            return np.zeros(0, bool)
        if kind not in ("float", "complex"):
            return np.array(_integers(words, array), np.int64 if kind == "signed" else np.uint64)
        if has_payloads:
            return _with_payloads(words, array)
        numbers = np.fromiter(map(float, words), np.float64, len(words))
        return numbers.view(np.complex128) if kind == "complex" else numbers
    except ValueError:
        raise ArgumentError(f"an element is not a value of {array.element}") from None


def _with_payloads(words: list[str], array: ArrayType) -> Array:
    """A vector of the array's own type, since a conversion may change the bits of a NaN."""
    element = f"f{array.bits // 2}" if array.kind == "complex" else array.element
    width, payload_bits = ELEMENTS[element].bits, _PAYLOAD_BITS.get(element, 0)
    with np.errstate(all="ignore"):
        numbers = np.array([float(word.partition("(")[0]) for word in words])
        numbers = numbers.astype(dtype_of(element))
    patterns = numbers.view(f"u{numbers.itemsize}")
    for index, word in enumerate(words):
        if written := word.partition("(")[2]:
            payload = int(written.removesuffix(")"), 16)
            if not 0 < payload < 2**payload_bits:
                raise ValueError
            exponent = 2 ** (width - 1) - 2**payload_bits
            sign = 2 ** (width - 1) if word.startswith("-") else 0
            patterns[index] = sign | exponent | payload
    return numbers.view(array.dtype)


def _nests_as(text: str, array: ArrayType) -> bool:
    """Whether the brackets fit the shape. `text` has an x for each number; commas do not count."""
    outline = "(xx)" if array.kind == "complex" else "x"
    for extent in reversed(array.shape):
        outline = "{" + outline * extent + "}"
    return "".join(text.split()).replace(",", "") == outline


def _integers(words: list[str], array: ArrayType) -> tuple[int, ...]:
    if array.kind == "pred":
        return tuple([int(int(_TRUTHS.get(word, word)) != 0) for word in words])
    numbers, count = tuple(map(int, words)), 2**array.bits
    lowest = -count // 2 if array.kind == "signed" else 0
    if not numbers or lowest <= min(numbers) <= max(numbers) < lowest + count:
        return numbers
    # XLA reads any 64 bits, signed or not, into either 64-bit type.
    if array.bits == 64 and -count // 2 <= min(numbers) <= max(numbers) < count:
        return tuple([(number - lowest) % count + lowest for number in numbers])
    raise ValueError

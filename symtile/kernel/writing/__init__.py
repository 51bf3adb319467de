"""Writes the body of a kernel as text: the one walk that pseudocode and every emitter share."""

from symtile.kernel.writing.functions import number_text, operator_text, reduction_name
from symtile.kernel.writing.index_writer import INDENT, TextScope
from symtile.kernel.writing.indices import PythonPrinter, digit_texts
from symtile.kernel.writing.python import (
    Names,
    comment_lines,
    comment_text,
    tidy,
    tuple_text,
    wrapped,
)
from symtile.kernel.writing.walk import BodyWriter

__all__ = [
    "INDENT",
    "BodyWriter",
    "Names",
    "PythonPrinter",
    "TextScope",
    "comment_lines",
    "comment_text",
    "digit_texts",
    "number_text",
    "operator_text",
    "reduction_name",
    "tidy",
    "tuple_text",
    "wrapped",
]

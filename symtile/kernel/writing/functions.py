"""The numbers, operators and reductions that every language spells as numpy does."""

import math
from collections.abc import Sequence

from symtile.dtypes import ELEMENTS
from symtile.graph import operations as ops
from symtile.kernel.body.ir import Compute, Literal

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "and": "&", "or": "|", "xor": "^"}
_ON_BOOLEANS = {"add": "|", "maximum": "|", "multiply": "&", "minimum": "&"}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def operator_text(op: Compute, operands: Sequence[str], *, is_ordered: bool = False) -> str | None:
    """`op` with an operator that means just what XLA does, if there is one.

    With `is_ordered`, the operands are keys that put floats in their total order already.
    """
    kind = ELEMENTS[op.operands[0].element].kind
    symbol = _OPERATORS.get(op.function)
    if kind == "pred":
        symbol = _ON_BOOLEANS.get(op.function, symbol)
    if op.function == "divide" and kind in ("float", "complex"):
        symbol = "/"
    if isinstance(op.operation, ops.Compare):
        needs_keys = op.operation.total_order and kind == "float" and not is_ordered
        symbol = None if needs_keys else _COMPARISONS[op.operation.direction]
    if symbol in _MIRRORED and isinstance(op.operands[0], Literal):
        symbol, operands = _MIRRORED[symbol], operands[::-1]
    if symbol:
        return f"({operands[0]}) {symbol} ({operands[1]})"
    prefix = {"negate": "-", "not": "~"}.get(op.function)
    return f"{prefix}({operands[0]})" if prefix else None


def reduction_name(function: str, element: str) -> str | None:
    """`sum`, `max` or `min`, if one of them reduces by `function`. Booleans count as 0 and 1."""
    names = {"add": "sum", "maximum": "max", "minimum": "min"}
    if element == "pred":
        names |= {"add": "max", "or": "max", "multiply": "min", "and": "min"}
    return names.get(function)


def number_text(op: Literal) -> str:
    """A literal as Python, in the fewest digits that give it back."""
    value = op.value[()]
    if op.element == "pred":
        return str(bool(value))
    if op.element[0] in "su":
        return str(int(value))
    if op.element[0] == "c":
        return f'complex("{complex(value)}")'
    exact = float(value)
    if not math.isfinite(exact):
        return f'float("{exact}")'
    # Rounded to fewer digits, the largest float32 would read as one that is out of range.
    return repr(float(str(value)) if op.element == "f32" and abs(exact) < 3e38 else exact)

"""Recognises the windows that are scans, such as a `cumsum`, whose elements can share work."""

from typing import NamedTuple

from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reducers import commutative_function
from symtile.indexing import WindowAxis


class Scan(NamedTuple):
    """A running sum, product, maximum or minimum along `axis`, from its end if `reverse`."""

    function: str
    axis: int
    reverse: bool


def scan_of(value: Value) -> Scan | None:
    """The scan, if `value` is a window of real numbers from one end of an axis to each element."""
    op = value.operation
    if not isinstance(op, ops.ReduceWindow) or value.type.kind in ("pred", "complex"):
        return None
    function = commutative_function(op.body)
    axes = [n for n, window in enumerate(op.window) if window != WindowAxis(1)]
    if function not in ("add", "multiply", "maximum", "minimum") or len(axes) != 1:
        return None
    (axis,), x = axes, value.operands[0]
    length = x.type.shape[axis]
    forward, backward = WindowAxis(length, low=length - 1), WindowAxis(length, high=length - 1)
    if x.type.element != value.type.element or op.window[axis] not in (forward, backward):
        return None
    return Scan(function, axis, reverse=op.window[axis] == backward)

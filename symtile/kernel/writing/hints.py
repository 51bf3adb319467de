"""Chooses what a value is called: by the program's own name for it, or by a plain word."""

import re

from symtile.kernel.body import ir

_PLAIN_WORDS = {
    **dict.fromkeys(("reduce_max", "reduce_window_max"), "largest"),
    **dict.fromkeys(("reduce_min", "reduce_window_min"), "smallest"),
    **dict.fromkeys(("reduce_sum", "reduce_window_sum", "sum"), "total"),
    **dict.fromkeys(("mul", "multiply", "reduce_prod"), "product"),
    **dict.fromkeys(("sub", "subtract"), "difference"),
    **dict.fromkeys(("div", "divide"), "quotient"),
    **dict.fromkeys(("max", "maximum"), "larger"),
    **dict.fromkeys(("min", "minimum"), "smaller"),
    **dict.fromkeys(("select", "select_n", "concatenate"), "chosen"),
    "abs": "magnitude",
    "convert_element_type": "converted",
    "integer_pow": "raised",
}
_OF_REDUCTIONS = {"add": "total", "maximum": "largest", "minimum": "smallest"}
_PRODUCT = re.compile(r"dot(_general)?|conv_general_dilated|convolution([-_](window|base).*)?")


def name_of(op: ir.Op) -> str:
    """A name from the instruction that `op` was made for, which `Names` then makes unique."""
    if op.origin is None:
        return "value"
    if isinstance(op, ir.ScanLane):
        return "running"
    name = re.sub(r"^(vmap_|jit_+)+|[.#][\d.#]*$", "", op.origin.name)
    if _PRODUCT.fullmatch(name):
        return "acc" if isinstance(op, ir.Accumulator) else product_name(op)
    if name in ("reduce", "reduce-window"):
        step = op.update if isinstance(op, ir.Accumulator) else op
        function = step.combiner if isinstance(step, ir.ReduceLanes) else None
        function = step.function if isinstance(step, ir.Compute) else function
        return _OF_REDUCTIONS.get(str(function), "reduced")
    return _PLAIN_WORDS.get(name, name)


def product_name(op: ir.Op) -> str:
    """`q_dot_k` for a dot of the arrays `q` and `k`."""
    factors = op.operands[:2] if isinstance(op, ir.DotLanes) else ()
    arrays = [name for x in factors if (name := _array_name(x))]
    return "_dot_".join(arrays) if len(arrays) == 2 and len("".join(arrays)) < 20 else "product"


def offset_name(op: ir.Offset) -> str:
    """`row_clamped` for an offset that comes from the array `row` alone."""
    arrays = {x.array.name for x in ir.reachable([op]) if isinstance(x, ir.Load)}
    return f"{arrays.pop().partition('.')[0]}_clamped" if len(arrays) == 1 else "start"


def _array_name(op: ir.Op) -> str | None:
    while isinstance(op, ir.Compute) and op.function == "convert":
        (op,) = op.operands
    return op.array.name.partition(".")[0] if isinstance(op, ir.Load) else None

"""Recognises the computations that reduce with one commutative function."""

from symtile.graph import operations as ops
from symtile.graph.graph import Computation
from symtile.graph.inline import flatten

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def commutative_function(body: Computation) -> str | None:
    """The opcode, if all that `body` gives is one commutative function of its two parameters."""
    inputs, outputs, _ = flatten(body)
    match list(set(outputs)):
        case [output] if isinstance(op := output.operation, ops.Elementwise):
            if op.function in _COMMUTATIVE and set(output.operands) == set(inputs):
                return op.function
    return None

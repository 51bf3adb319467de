"""Links a kernel's elementwise functions to the program's operations, which define their values."""

from collections.abc import Sequence

import numpy as np

from symtile.dtypes import Array, element_of
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference import apply, computing
from symtile.graph.reference.elements import convert, reinterpret
from symtile.graph.types import ArrayType


def compute_on_arrays(
    function: str, operation: ops.Operation | None, operands: Sequence[Array], element: str
) -> Array:
    """The value of a `Compute` on numpy arrays that broadcast."""
    with computing():
        if function == "convert":
            return convert(operands[0], element)
        if function == "bitcast":
            return reinterpret(np.asarray(operands[0])[..., None], element)[..., 0]
        operation = operation or ops.Elementwise(function)
        sources = tuple(_scalar(operation, element_of(x.dtype)) for x in operands)
        return apply(_scalar(operation, element, sources), operands)[0]


def _scalar(
    operation: ops.Operation, element: str, operands: tuple[Instruction, ...] = ()
) -> Instruction:
    return Instruction("tile", operation.opcode, operation, ArrayType(element, ()), operands)

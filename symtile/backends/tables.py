"""Writes a program's constant arrays into a module."""

import textwrap

import numpy as np

from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reference import evaluate
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing import comment_text, number_text


def tables_of(body: Body) -> list[Value]:
    """The constants that the body loads."""
    arrays = (x.array for x in ir.all_of_type(ir.Load, body.statements))
    return [x for x in dict.fromkeys(arrays) if isinstance(x.operation, ops.Constant)]


def table_text(name: str, constant: Value) -> str:
    """An assignment of the constant's elements to `name`, as a flat list in row-major order."""
    (array,), element = evaluate([constant], {}), constant.type.element
    numbers = (number_text(ir.Literal(element=element, value=np.asarray(x))) for x in array.flat)
    rows = textwrap.wrap(", ".join(numbers) + ",", 96, break_on_hyphens=False)
    heading = f"{name} = [  # {comment_text(f'{constant} = {constant.type}')}"
    return "\n".join([heading, *(f"    {row}" for row in rows), "]"])

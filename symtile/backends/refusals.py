"""Refuses a kernel that an emitter cannot express, by instruction and with the cut that helps."""

from collections.abc import Callable, Iterator

from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

MAX_TABLE_ELEMENTS = 1 << 16
"""The most elements of a constant that is written into a module."""


def refusal(language: str, value: Value | None, cause: str, fix: str = "") -> UnsupportedError:
    """By default, the fix is to compute `value` outside the kernel."""
    subject = value.instruction.label if value else "the kernel"
    if not fix and value and isinstance(value.operation, ops.Parameter):
        fix = (
            "materialize an instruction that converts it, with materialize=[NAME] or --materialize"
        )
    elif not fix and value:
        name = value.instruction.name
        fix = f"compute it outside and pass it in, with materialize=[{name!r}] or --materialize"
    return UnsupportedError(f"{language} cannot express {subject}", cause=cause, fix=fix)


def require_expressible(body: Body, language: str, holds: Callable[[str], bool]) -> None:
    """Refuses opaque instructions, huge constants, and elements that the language never `holds`."""
    operations = list(operations_of(body))
    for op in operations:
        if isinstance(op, ir.Load) and op.array.instruction.is_opaque:
            raise refusal(language, op.array, "it has no indexing rule, so it is computed whole")
        is_table = isinstance(op, ir.Load) and isinstance(op.array.operation, ops.Constant)
        if isinstance(op, ir.Load) and is_table and op.array.type.size > MAX_TABLE_ELEMENTS:
            cause = f"a constant in the source may have {MAX_TABLE_ELEMENTS:,} elements"
            raise refusal(language, op.array, cause)
    # Of the instructions that touch such an element, the last is the place to cut.
    for op in reversed(operations):
        if unheld := [x.element for x in (op, *op.operands) if not holds(x.element)]:
            is_stored = not holds(op.element)
            fix = "store another type, and convert it outside the kernel" if is_stored else ""
            raise refusal(language, op.origin, f"it has no {unheld[0]} elements", fix)


def operations_of(body: Body) -> Iterator[ir.Op]:
    """Every operation, those of combiners too, each after its inputs."""
    stores = [x for x in ir.all_statements(body.statements) if isinstance(x, ir.Store)]
    for op in ir.reachable(store.value for store in stores):
        if isinstance(op, ir.ReduceLanes) and isinstance(op.combiner, ir.Combiner):
            yield from ir.reachable(op.combiner.results)
        yield op

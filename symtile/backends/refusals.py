"""Refuses a kernel that an emitter cannot express, by instruction and with the cut that helps."""

from collections.abc import Callable, Iterator, Sequence, Set

from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors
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
        fix = _advice([value])
    return UnsupportedError(f"{language} cannot express {subject}", cause=cause, fix=fix)


def _advice(cuts: Sequence[Value]) -> str:
    names = list(dict.fromkeys(value.instruction.name for value in cuts))
    return f"compute it outside and pass it in, with materialize={names!r} or --materialize"


def require_expressible(body: Body, language: str, holds: Callable[[str], bool]) -> None:
    """Refuses opaque instructions, huge constants, and elements that the language never `holds`.

    The error names one instruction, and all the cuts that the kernel needs.
    """
    outputs = [x.array for x in ir.all_of_type(ir.Store, body.statements)]
    for output in outputs:
        if not holds(output.type.element):
            fix = "store another type, and convert it outside the kernel"
            raise refusal(language, output, f"it has no {output.type.element} elements", fix)
    causes: dict[Value, str] = {}
    for op in operations_of(body):
        if isinstance(op, ir.Load) and op.array.instruction.is_opaque:
            causes[op.array] = "it has no indexing rule, so it is computed whole"
        elif isinstance(op, ir.Load) and _is_huge_table(op.array):
            causes[op.array] = f"a constant in the source may have {MAX_TABLE_ELEMENTS:,} elements"
        elif op.origin and (
            unheld := [x.element for x in (op, *op.operands) if not holds(x.element)]
        ):
            causes[op.origin] = f"it has no {unheld[0]} elements"
    if causes:
        value, cause = causes.popitem()
        raise refusal(language, value, cause, _advice(_cuts(outputs, {value, *causes}, holds)))


def _is_huge_table(value: Value) -> bool:
    return isinstance(value.operation, ops.Constant) and value.type.size > MAX_TABLE_ELEMENTS


def _cuts(
    outputs: Sequence[Value], refused: Set[Value], holds: Callable[[str], bool]
) -> list[Value]:
    """The values nearest to the outputs that can be passed in, and that hide all `refused` ones."""
    values, hidden = ancestors(outputs), set(refused)
    for value in values:
        # What cannot be passed in must be computed outside together with its users.
        if any(x in hidden and not holds(x.type.element) for x in value.operands):
            hidden.add(value)
    return [value for value in ancestors(outputs, hidden) if value in hidden]


def operations_of(body: Body) -> Iterator[ir.Op]:
    """Every operation, those of combiners too, each after its inputs."""
    stores = ir.all_of_type(ir.Store, body.statements)
    for op in ir.reachable(store.value for store in stores):
        if isinstance(op, ir.ReduceLanes) and isinstance(op.combiner, ir.Combiner):
            yield from ir.reachable(op.combiner.results)
        yield op

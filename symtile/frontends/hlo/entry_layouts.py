"""The layouts in which a module takes and gives its arrays."""

from collections.abc import Sequence

from symtile.graph.graph import Computation
from symtile.graph.types import ArrayType, TupleType, Type, agree
from symtile.indexing import Layout

_FROM_THE_COMPILER = ("bitcast", "copy", "fusion")


def declare(entry: Computation, parameters: Sequence[Type], result: Type) -> None:
    """Applies `entry_computation_layout`. A type in it that does not fit the body is ignored."""
    if len(parameters) == len(entry.parameters):
        entry.parameter_types = tuple(map(_laid_out, entry.parameter_types, parameters))
    entry.result_type = _laid_out(entry.result_type, result)


def is_as_jax_lowered(name: str, attributes: set[str], entry: Computation) -> bool:
    """Whether a module is JAX's, and has not yet been handed to the compiler.

    Its header then only repeats the root's layout, which XLA inferred to make transposes free.
    The compiled function gives row-major results all the same.
    """
    return (
        name.startswith(("jit_", "pmap_"))
        and attributes.isdisjoint(("is_scheduled", "allow_spmd_sharding_propagation_to_output"))
        and entry.result_type == entry.root.type
        and not any(x.opcode in _FROM_THE_COMPILER for x in entry.instructions)
    )


def with_row_major_layout(given: Type) -> Type:
    if isinstance(given, TupleType):
        return TupleType(tuple(map(with_row_major_layout, given.items)))
    return given._replace(layout=Layout.row_major(given.rank))


def _laid_out(own: Type, declared: Type) -> Type:
    if own == declared:
        return own
    if isinstance(own, TupleType) and isinstance(declared, TupleType):
        if len(own.items) == len(declared.items):
            return TupleType(tuple(map(_laid_out, own.items, declared.items)))
    elif isinstance(own, ArrayType) and isinstance(declared, ArrayType) and agree(own, declared):
        return ArrayType(own.element, own.shape, declared.layout)
    return own

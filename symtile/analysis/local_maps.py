"""How one value reads its operands, once offsets that come from constants are folded."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from symtile.affine import Expr, IndexingMap, Var, as_expr, evaluate_box
from symtile.caches import bounded_cache
from symtile.dtypes import Array
from symtile.errors import UnsupportedError
from symtile.graph.graph import Operation, Start
from symtile.graph.inline import Value, ancestors
from symtile.graph.reference import as_indices, evaluate
from symtile.graph.types import ArrayType

MAX_FOLDED_ELEMENTS = 2**22


class LocalMaps(NamedTuple):
    """A map for each operand, and a start for each runtime variable that the maps share."""

    maps: tuple[IndexingMap, ...]
    starts: tuple[Start, ...] = ()


def local_maps_of(value: Value, constants: dict[Value, Array]) -> LocalMaps:
    """`constants` keeps the contents of the constant values that have been evaluated."""
    if not value.operands:
        return LocalMaps(())
    step = _unfolded(value.operation, value.type, value.operand_types)
    if not any(value.operands[start.operand].is_constant for start in step.starts):
        return step
    runtime = max((m.runtime for m in step.maps), key=len)
    replacements: dict[Var, Expr] = {}
    kept: dict[Var, Start] = {}
    for variable, start in zip(runtime, step.starts, strict=True):
        table = _contents(value.operands[start.operand], constants)
        offset = None if table is None else _as_formula(table, start.map, variable)
        if offset is None:
            offset = Var(variable.kind, len(kept), *variable.bounds)
            kept[offset] = start
        replacements[variable] = offset
    maps = [m.substitute(replacements, runtime=kept) if m.runtime else m for m in step.maps]
    return LocalMaps(tuple(maps), tuple(kept.values()))


@bounded_cache(4096)
def _unfolded(op: Operation, result: ArrayType, operands: tuple[ArrayType, ...]) -> LocalMaps:
    maps = op.operand_maps(result, operands)
    return LocalMaps(tuple(maps), tuple(op.offset_sources(maps)))


def _contents(source: Value, constants: dict[Value, Array]) -> Array | None:
    if source.is_constant and source not in constants:
        missing = [value for value in ancestors([source], constants) if value not in constants]
        if all(value.type.size <= MAX_FOLDED_ELEMENTS for value in missing):
            with suppress(UnsupportedError):
                constants.update(zip(missing, evaluate(missing, constants), strict=True))
    return constants.get(source)


def _as_formula(table: Array, index: IndexingMap, variable: Var) -> Expr | None:
    """The clamped offset, if the table makes it constant, or makes it rise in equal steps."""
    if index.is_known_empty:
        return None
    dims = [d for d in index.dims if d in index.used_variables]
    where = tuple(evaluate_box(index.results, dims))
    offsets = np.clip(as_indices(table)[where], *variable.bounds)
    formula = as_expr(int(offsets.flat[0]))
    for axis, d in enumerate(dims):
        rises = np.unique(np.diff(offsets, axis=axis))
        if rises.size > 1:
            return None
        formula += d * int(rises.sum())
    return formula

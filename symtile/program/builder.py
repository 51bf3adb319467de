"""Programs that are made in Python, and not read from HLO."""

import math
from collections.abc import Iterable, Sequence

from numpy.typing import DTypeLike

from symtile.affine import IndexingMap, Kind, Var, as_map
from symtile.arguments import Ints, as_shape
from symtile.dtypes import SHARED_NAMES, as_dtype, element_of
from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.types import ArrayType
from symtile.indexing.common import as_list
from symtile.program.program import Program
from symtile.tiling import smallest_operand


def from_contraction(
    maps: Sequence[IndexingMap],
    shapes: Iterable[Ints],
    out_shape: Ints,
    dtype: DTypeLike = "float32",
    *,
    name: str = "contraction",
) -> Program:
    """The program `out[d] = sum over s of x0[maps[0](d, s)] * x1[maps[1](d, s)] * ...`.

    The maps share their range and runtime variables, and a point outside a domain adds nothing.
    The parameters are one array of each of `shapes`, then one integer for each runtime variable.

    >>> from symtile import indexing
    >>> p = from_contraction(indexing.dot((2, 3), (3, 4), [1], [0]), [(2, 3), (3, 4)], (2, 4))
    >>> p.analyze(reductions=True).extents
    (2, 4, 3)
    """
    if isinstance(dtype, str) and dtype in SHARED_NAMES:
        # No array comes with the call, so nothing would show that the wrong one was meant.
        raise ArgumentError(
            f"dtype {dtype!r} counts bits in XLA, but bytes in numpy",
            fix=f'write "uint{dtype[1]}" or "{as_dtype(dtype)}"',
        )
    maps = [as_map(m, "from_contraction") for m in as_list(maps, "maps")]
    shapes = as_list(shapes, "shapes")
    element, result_shape = element_of(as_dtype(dtype)), as_shape(out_shape, "out_shape")
    if not maps or len(maps) != len(shapes):
        raise ArgumentError(f"{len(maps)} maps do not pair with {len(shapes)} shapes")
    builder = GraphBuilder(name, max_elements=math.inf)  # a map may have any extents
    result = ArrayType(element, result_shape)
    types = {f"x{n}": ArrayType(element, as_shape(shape)) for n, shape in enumerate(shapes)}
    types |= {maps[0].variable_names[v]: ArrayType("s64", ()) for v in maps[0].runtime}
    parameters = tuple(builder.parameter(x, label) for label, x in types.items())
    # The maps are checked as they were given, so that a message quotes the user's own.
    ops.Contraction(tuple(maps), result).result_type(list(types.values()))
    operation = ops.Contraction(tuple(_on_shape(m, result_shape) for m in maps), result)
    builder.add(operation, parameters, name=name)
    return Program(builder.finish())


def from_map(
    m: IndexingMap,
    shape: Ints | None = None,
    out_shape: Ints | None = None,
    dtype: DTypeLike = "float32",
) -> Program:
    """The program that reads one array through `m`, and sums over any range variables.

    The shapes default to the smallest that hold the map's reads and its domain.
    """
    m = as_map(m, "from_map")
    if shape is None:
        shape = smallest_operand(m)
    if out_shape is None:
        out_shape = [max(0, d.upper + 1) for d in m.dims]
    return from_contraction([m], [shape], out_shape, dtype, name="map")


def _on_shape(m: IndexingMap, out_shape: tuple[int, ...]) -> IndexingMap:
    """The same reads, with dims inside the output and with range variables that start at 0."""
    inside = zip(m.dims, out_shape, strict=True)
    m = m.rebind({d: d.within(max(d.lower, 0), min(d.upper, n - 1)) for d, n in inside})
    ranges = {s: Var(Kind.RANGE, s.index, 0, s.extent - 1) for s in m.ranges}
    return m.substitute({s: new + s.lower for s, new in ranges.items()}, ranges=ranges.values())

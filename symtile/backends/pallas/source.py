"""Writes a kernel's grid, block specs and masks as Python. Users' names go only in comments."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from symtile.affine import (
    Expr,
    Interval,
    Kind,
    Var,
    as_expr,
    dims_of,
    format_expr,
    simplify,
    variables_of,
)
from symtile.analysis.nodes import Access
from symtile.arguments import Shape
from symtile.backends.pallas.windows import BlockMask, Window, clamped
from symtile.dtypes import ELEMENTS
from symtile.graph.inline import Value

_PYTHON = {
    "floordiv": "//",
    "mod": "%",
    "min": "jnp.minimum",
    "max": "jnp.maximum",
    "select": "jnp.where",
}
_WORDS = re.compile(rf"\b({'|'.join(_PYTHON)})\b")
_WHOLE = slice(None)
_LONG_LINE = 76


class SpecsText:
    """`text` defines `grid`, `in_specs`, `out_specs`, `out_shape` and the masks that are needed.

    `offsets` are the arrays that index maps read, which Pallas must prefetch.
    """

    def __init__(
        self, grid: Shape, inputs: Sequence[Window], output: Window, parameters: Sequence[Value]
    ) -> None:
        self._grid = grid
        self._sizes = output.sizes
        self._parameters = {value: number for number, value in enumerate(parameters)}
        accesses = (window.block.node.access for window in inputs)
        self.offsets = list(dict.fromkeys(v for access in accesses for v in _offsets(access)))
        self._ids = (
            list("ijk"[: len(grid)]) if len(grid) <= 3 else [f"i{n}" for n in range(len(grid))]
        )
        self._arguments = ", ".join(self._ids + [f"offsets{n}" for n in range(len(self.offsets))])
        body = "\n".join([*self._specs(inputs, output), *self._masks(inputs, output)])
        self.text = f"{_imports([*inputs, output])}\n\n{body}\n"

    def _specs(self, inputs: Sequence[Window], output: Window) -> Iterator[str]:
        result = output.block.node.value.type
        for number, value in enumerate(self.offsets):
            yield f"# offsets{number} is {self._described(value)}, flattened, as int32"
        if any(count > 1 for count in self._grid[result.rank :]):
            yield f"# The axes from {self._ids[result.rank]} on are summed or reduced over."
        yield f"grid = {self._grid}"
        yield "in_specs = [" if inputs else "in_specs = []"
        for window in inputs:
            yield f"    # {self._described(window.block.node.value)}{_take_note(window)}"
            yield textwrap.indent(f"{self._spec(window)},", "    ")
        if inputs:
            yield "]"
        yield f"out_specs = {self._spec(output)}"
        dtype = f"jnp.{ELEMENTS[result.element].dtype_name}"
        yield f"out_shape = jax.ShapeDtypeStruct({result.shape}, {dtype})"
        if self.offsets:
            yield "grid_spec = pltpu.PrefetchScalarGridSpec("
            yield f"    num_scalar_prefetch={len(self.offsets)},"
            yield "    grid=grid, in_specs=in_specs, out_specs=out_specs,"
            yield ")"

    def _described(self, value: Value) -> str:
        number = self._parameters.get(value)
        place = "computed from the arguments" if number is None else f"argument {number}"
        return f"{ascii(repr(value))[1:-1]} = {value.type} ({place})"

    def _spec(self, window: Window) -> str:
        if not window.axes:
            return "pl.BlockSpec(memory_space=pltpu.SMEM)"
        shape = list(map(str, window.shape))
        index = [e for axis in window.axes if (e := axis.block_index) is not None]
        if len(index) < len(shape):  # a TPU takes element offsets on all axes or on none
            index = [axis.element_index for axis in window.axes]
            shape = [
                f"pl.Element({axis.size}{f', {axis.padding}' * any(axis.padding)})"
                for axis in window.axes
            ]
        names = self._names(window.block.node.access, window.offsets.runtime)
        results = _tuple([_python(e, names) for e in index])
        arguments = [_tuple(shape), f"lambda {self._arguments}: {results}"]
        if sum(map(len, arguments)) <= _LONG_LINE:
            return f"pl.BlockSpec({', '.join(arguments)})"
        return "pl.BlockSpec(\n{}\n)".format("\n".join(f"    {x}," for x in arguments))

    def _names(self, access: Access, runtime: Sequence[Var]) -> dict[Var, str]:
        """Python for each index of the grid, and for each runtime variable of a map."""
        ids = dims_of(self._grid)
        names = dict(zip(ids, self._ids, strict=True))
        for variable, (value, inner) in zip(runtime, access.sources, strict=True):
            m, flat = inner.map, as_expr(0)
            corner = {d: k * size for d, k, size in zip(m.dims, ids, self._sizes, strict=False)}
            for e, extent in zip(m.results, value.type.shape, strict=True):
                # A tile that is masked out may point outside the table.
                index = clamped(simplify(e.substitute(corner)), Interval(0, extent - 1))
                flat = flat * extent + index
            where = _python(flat, self._names(inner, m.runtime))
            element = f"offsets{self.offsets.index(value)}[{where}]"
            names[variable] = f"jnp.clip({element}, {variable.lower}, {variable.upper})"
        return names

    def _masks(self, inputs: Sequence[Window], output: Window) -> Iterator[str]:
        for number, window in enumerate(inputs):
            names = self._names(window.block.node.access, window.offsets.runtime)
            doc = f"Where block {number} lies in its array. Elsewhere it holds garbage."
            yield from self._function(f"mask{number}", doc, window.mask, names)
            doc = f"Which points of the tile, and then of its window, read block {number}."
            domain = window.domain(len(output.axes))
            yield from self._function(f"domain{number}", doc, domain, names)

    def _function(
        self, name: str, doc: str, mask: BlockMask, outer: dict[Var, str]
    ) -> Iterator[str]:
        if not mask.bounds:
            return
        lines, names = [f'"""{doc}"""'], dict(outer)
        used = variables_of(bound.expr for bound in mask.bounds)
        for v in used:
            if v.kind is Kind.RANGE:
                names[v] = f"p{v.index}"
                iota = f"jax.lax.broadcasted_iota(jnp.int32, {mask.shape}, {v.index})"
                lines.append(f"{names[v]} = {iota}")
            elif v.kind is Kind.RUNTIME:
                names[v] = f"start{v.index}"
                lines.append(f"{names[v]} = {outer[v]}")
        tests = []
        for number, (e, (lower, upper)) in enumerate(mask.bounds):
            lines.append(f"at{number} = {_python(e, names)}")
            tests += [f"(at{number} >= {lower})"] * (e.lower < lower)
            tests += [f"(at{number} <= {upper})"] * (e.upper > upper)
        result = " & ".join(tests) if tests[1:] else tests[0][1:-1]
        is_shaped = any(v.kind is Kind.RANGE for v in used)
        lines.append(f"return {result if is_shaped else f'jnp.full({mask.shape}, {result})'}")
        yield f"\n\ndef {name}({self._arguments}):"
        yield from (f"    {line}" for line in lines)


def _offsets(access: Access) -> Iterator[Value]:
    for source in access.sources:
        yield from _offsets(source.access)
        yield source.value


def _imports(windows: Sequence[Window]) -> str:
    lines = ["import jax", "import jax.numpy as jnp", "from jax.experimental import pallas as pl"]
    if any(not window.axes or window.offsets.runtime for window in windows):
        lines.append("from jax.experimental.pallas import tpu as pltpu")
    return "\n".join(lines)


def _take_note(window: Window) -> str:
    if all(axis.take == _WHOLE for axis in window.axes):
        return ""
    slices = (
        f"{'' if take.start is None else take.start}:" + f":{take.step}" * bool(take.step)
        for take in (axis.take for axis in window.axes)
    )
    return f"; the tile is block[{', '.join(slices)}]"


def _python(e: Expr, names: Mapping[Var, str]) -> str:
    return _WORDS.sub(lambda word: _PYTHON[word[0]], format_expr(e, names))


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"

"""Writes `PallasSpecs` as Python: a grid, specs and masks. Users' names go only in comments."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from symtile.affine import (
    Expr,
    Kind,
    Var,
    as_expr,
    dims_of,
    maximum,
    minimum,
    simplify,
    variables_of,
)
from symtile.analysis.nodes import Access
from symtile.arguments import Shape
from symtile.backends.pallas.windows import BlockMask, Window
from symtile.dtypes import ELEMENTS
from symtile.graph.inline import Value
from symtile.kernel.writing import PythonPrinter, tuple_text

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
        if all(axis.is_blocked for axis in window.fetched):
            shape = [str(axis.size) for axis in window.fetched]
            index = [axis.index for axis in window.fetched]
        else:
            shape = [f"pl.Element({axis.size})" for axis in window.fetched]
            index = [axis.start for axis in window.fetched]
        names = self._names(window.block.node.access, window.offsets.runtime)
        results = tuple_text([_python(e, names) for e in index])
        arguments = [tuple_text(shape), f"lambda {self._arguments}: {results}"]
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
                index = simplify(minimum(maximum(e.substitute(corner), 0), extent - 1))
                flat = flat * extent + index
            where = _python(flat, self._names(inner, m.runtime))
            element = f"offsets{self.offsets.index(value)}[{where}]"
            names[variable] = f"jnp.clip({element}, {variable.lower}, {variable.upper})"
        return names

    def _masks(self, inputs: Sequence[Window], output: Window) -> Iterator[str]:
        for number, window in enumerate(inputs):
            names = self._names(window.block.node.access, window.offsets.runtime)
            if window.is_shifted:
                yield from self._reader(number, window, names)
            doc = f"Where window {number} lies in its array. Elsewhere it holds garbage."
            yield from self._function(f"mask{number}", doc, window.mask, names)
            doc = f"Which points of the tile, and then of its reduction, read input {number}."
            domain = window.domain(len(output.axes))
            yield from self._function(f"domain{number}", doc, domain, names)

    def _reader(self, number: int, window: Window, names: dict[Var, str]) -> Iterator[str]:
        yield f"\n\ndef read{number}(ref, {self._arguments}):"
        yield f'    """Takes window {number} from its block, which is aligned and in the array."""'
        pairs = list(zip(window.fetched, window.axes, strict=True))
        missing = [(0, max(axis.size - block.size, 0)) for block, axis in pairs]
        yield (
            f"    block = jnp.pad(ref[...], {missing})"
            if any(map(any, missing))
            else "    block = ref[...]"
        )
        slices = []
        for position, (block, axis) in enumerate(pairs):
            length, first = max(block.size, axis.size), block.offset
            if first.terms or not 0 <= first.constant <= length - axis.size:
                shift = _python(simplify(-first % length), names)
                yield f"    block = pltpu.roll(block, {shift}, {position})"
                first = as_expr(0)
            slices.append(
                ":" if length == axis.size else f"{first.constant}:{first.constant + axis.size}"
            )
        yield f"    return block[{', '.join(slices)}]"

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
    if any(not x.axes or x.offsets.runtime or x.is_shifted for x in windows):
        lines.append("from jax.experimental.pallas import tpu as pltpu")
    return "\n".join(lines)


def _take_note(window: Window) -> str:
    if all(axis.take == _WHOLE for axis in window.axes):
        return ""
    slices = (
        f"{'' if take.start is None else take.start}:" + f":{take.step}" * bool(take.step)
        for take in (axis.take for axis in window.axes)
    )
    return f"; the tile is window[{', '.join(slices)}]"


def _python(e: Expr, names: Mapping[Any, str]) -> str:
    return PythonPrinter(names.get, "jnp").sum(e)

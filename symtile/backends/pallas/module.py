"""Writes the module around a Pallas kernel: its constants, its block specs, and `run`."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from symtile.affine import Atom, Expr, Kind, Var
from symtile.arguments import Shape
from symtile.backends.pallas.blocks import is_squeezed
from symtile.backends.pallas.body import PallasWriter, ScratchTile, suits_tpu
from symtile.backends.pallas.functions import jax_type
from symtile.backends.pallas.library import FUNCTIONS
from symtile.backends.pallas.loads import BlockSpec
from symtile.backends.pallas.refusals import require_pallas
from symtile.backends.pallas.unused import names_read, without_unused
from symtile.backends.pallas.vmem import kernel_vmem_bytes, vmem_limit_mib
from symtile.backends.tables import table_text, tables_of
from symtile.graph.inline import Value
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.kernel import Kernel
from symtile.kernel.writing import Names, PythonPrinter, comment_text, tuple_text, wrapped

DIALECT = Dialect(
    keeps_precision=True,
    splits_every_lane=True,
    shortest_step=128,
    dot_step=512,
    most_taps=math.inf,
)
_LONGEST_LAMBDA = 86

_IMPORTS = {
    "functools": "import functools\n",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "lax": "from jax import lax",
    "pl": "from jax.experimental import pallas as pl",
    "pltpu": "from jax.experimental.pallas import tpu as pltpu",
}
_LOCALS = "kernel run interpret call grid_spec in_specs out_specs out_shape scratch_shapes carry"
_RESERVED = (*_IMPORTS, *FUNCTIONS, *_LOCALS.split())


class IndexMapText(NamedTuple):
    name: str
    lines: list[str]


def pallas_source(kernel: Kernel) -> str:
    """A module that defines `run(*args, interpret=False)`, which gives a tuple of the outputs."""
    return _PallasModule(kernel).text()


class _PallasModule:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._body = body = kernel.body(DIALECT)
        require_pallas(body)
        tables, outputs = tables_of(body), range(len(kernel.outputs))
        stored = [f"out{n}" for n in outputs] if outputs[1:] else ["out"]
        stems = {x: Names().fresh(x.name) for x in (*kernel.inputs, *tables)}
        self._writer = writer = PallasWriter(body, _RESERVED, stems, stored)
        self._tables = {x: writer.names.fresh(stems[x].upper()) for x in tables}
        self._statements = ""
        if body.statements:
            writer.write_kernel()
            self._statements = without_unused("\n".join(["def _():", *writer.scopes[0].lines]))
        # `run` may name an array as the kernel names a tile, but must not hide what is global.
        self._names = Names(
            ["row", *_RESERVED, *writer.constants, *writer.functions, *self._tables.values()]
        )
        self._arrays = {x: self._names.fresh(x.name) for x in stems}
        self._outputs = list(map(self._names.fresh, stored))
        self._index_maps: dict[str, IndexMapText] = {}
        read = names_read(self._statements)
        self._blocks = {spec: ref for spec, ref in writer.blocks.items() if ref in read}
        mapped = {v for spec in self._blocks for e in spec.index for v in e.variables}
        read.update(ref for v in mapped & set(writer.offsets) for ref in writer.offsets[v].refs)
        self._prefetched = {x: ref for x, ref in writer.prefetched.items() if ref in read}
        self._stored = dict(sorted(writer.outputs.items()))

    def text(self) -> str:
        writer = self._writer
        main = [*([self._function()] if self._statements else []), self._run()]
        available = FUNCTIONS | {k: without_unused(text) for k, text in writer.functions.items()}
        read: set[str] = set()
        more = names_read("\n".join(main))
        while more - read:
            read |= more
            more = names_read("\n".join(text for name, text in available.items() if name in read))
        constants = [
            f"{name} = {n}" for name, n in sorted(writer.constants.items()) if name in read
        ]
        constants += [table_text(name, x) for x, name in self._tables.items() if name in read]
        imports = [line for name, line in _IMPORTS.items() if name in read]
        head = [self._docstring(), "\n".join(imports), "\n".join(constants)]
        functions = [text for name, text in available.items() if name in read]
        return "\n\n\n".join(["\n\n".join(filter(None, head)), *functions, *main]) + "\n"

    def _docstring(self) -> str:
        outputs = ", ".join(comment_text(f"{x} = {x.type}") for x in self._kernel.outputs)
        paragraphs = [
            f'"""Computes {outputs}, in tiles of {self._kernel.sizes}.',
            "Written by symtile. Its blocks and masks hold for these shapes and sizes only.",
        ]
        if not all(suits_tpu(spec, with_short_rows=True) for spec in self._stored.values()):
            paragraphs.append(
                "It runs only under the interpreter: on a TPU, the last two axes of an output's "
                "tile must be whole, or multiples of 8 and 128."
            )
        elif not all(suits_tpu(spec, with_short_rows=False) for spec in self._stored.values()):
            paragraphs.append("On a TPU it needs JAX 0.12.1 or later, for blocks of under 8 rows.")
        return "\n\n".join(textwrap.fill(text, 100) for text in paragraphs) + '\n"""'

    def _function(self) -> str:
        writer = self._writer
        outputs = (writer.stored[number] for number in self._stored)
        refs = [*self._prefetched.values(), *self._blocks.values(), *outputs]
        heading = wrapped(
            "def ", f"kernel({', '.join([*refs, *(x.ref for x in writer.scratch)])})", 0, ":"
        )
        return "\n".join([*heading, *self._statements.split("\n")[1:]])

    # `run`

    def _run(self) -> str:
        inputs = [self._arrays[x] for x in self._kernel.inputs]
        heading = wrapped("def ", f"run({', '.join([*inputs, '*_', 'interpret=False'])})", 0, ":")
        lines = [line.replace("*_", "*") for line in heading]
        for x in dict.fromkeys([*self._prefetched, *(spec.array for spec in self._blocks)]):
            name, dtype = self._arrays[x], jax_type(x.type.element)
            text = f"checked({name}, {x.type.shape}, {dtype})"
            if x in self._tables:
                text = f"jnp.array({self._tables[x]}, {dtype}).reshape({x.type.shape})"
            lines += wrapped(f"{name} = ", text, 4)
        lines += self._call() if self._statements else []
        results = []
        for number, (x, name) in enumerate(zip(self._kernel.outputs, self._outputs, strict=True)):
            if number not in self._stored:
                name = f"jnp.zeros({x.type.shape}, {jax_type(x.type.element)})"
            elif self._stored[number].shape != x.type.shape:
                name = _reshaped(name, x.type.shape)
            results.append(name)
        return "\n".join([*lines, *wrapped("return ", tuple_text(results), 4)])

    def _call(self) -> Iterator[str]:
        writer, grid = self._writer, self._writer.grid
        in_specs = _listed("in_specs", map(self._spec_lines, self._blocks))
        out_specs = _listed("out_specs", map(self._spec_lines, self._stored.values()))
        for index_map in self._index_maps.values():
            yield from ["", *index_map.lines]
        yield from [*([""] if self._index_maps else []), *in_specs, *out_specs]
        shapes = [
            f"jax.ShapeDtypeStruct({spec.shape}, {jax_type(spec.array.type.element)})"
            for spec in self._stored.values()
        ]
        yield from wrapped("out_shape = ", f"[{', '.join(shapes)}]", 4)
        counts = tuple_text([self._count(v) for v in grid.axes] or [1])
        specs = [f"grid={counts}", "in_specs=in_specs", "out_specs=out_specs"]
        if writer.scratch:
            yield from _listed("scratch_shapes", map(self._scratch_lines, writer.scratch))
            specs.append("scratch_shapes=scratch_shapes")
        if self._prefetched:
            arguments = ", ".join([f"num_scalar_prefetch={len(self._prefetched)}", *specs])
            yield from wrapped("grid_spec = ", f"pltpu.PrefetchScalarGridSpec({arguments})", 4)
            specs = ["grid_spec=grid_spec"]
        kinds = ['"parallel"' if grid.is_parallel(v) else '"arbitrary"' for v in grid.axes]
        options = [f"dimension_semantics={tuple_text(kinds)}"] if kinds else []
        blocks = (*self._blocks, *self._stored.values())
        needed = self._kernel.options.vmem_bytes or kernel_vmem_bytes(writer, blocks)
        if limit := vmem_limit_mib(needed):
            options.append(f"vmem_limit_bytes={limit} * 2**20")
        specs += [f"compiler_params=pltpu.CompilerParams({', '.join(options)})"] if options else []
        arguments = ", ".join(["kernel", "out_shape", *specs, "interpret=interpret"])
        yield from wrapped("call = ", f"pl.pallas_call({arguments})", 4)
        operands = [self._viewed(x, (x.type.size,)) for x in self._prefetched]
        for spec in self._blocks:
            text = self._viewed(spec.array, spec.shape)
            if spec.padded != spec.shape:
                widths = tuple((0, n - m) for m, n in zip(spec.shape, spec.padded, strict=True))
                name = self._names.fresh(f"{self._arrays[spec.array]}_padded")
                yield "    # A copy, so that aligned blocks can reach the end of the array."
                yield from wrapped(f"{name} = ", f"jnp.pad({text}, {widths})", 4)
                text = name
            operands.append(f"[{text}] * {spec.row.extent}" if spec.row else text)
        results = [self._outputs[number] for number in self._stored]
        yield from wrapped(f"{tuple_text(results)} = ", f"call({', '.join(operands)})", 4)

    def _viewed(self, array: Value, shape: Shape) -> str:
        name = self._arrays[array]
        return name if shape == array.type.shape else _reshaped(name, shape)

    def _count(self, counter: Var) -> str:
        axis = self._writer.axis_of.get(counter)
        if axis is None or not axis.lanes:
            return str(counter.extent)
        return f"pl.cdiv({axis.extent}, {self._writer.size_text(axis)})"

    def _scratch_lines(self, tile: ScratchTile) -> list[str]:
        shape = tuple_text(self._writer.shape(tile.op.lanes) or (1, 1))
        text = f"pltpu.VMEM({shape}, {jax_type(tile.op.element)})"
        return wrapped("", text, 8, f",  # {tile.ref}")

    def _spec_lines(self, spec: BlockSpec) -> list[str]:
        sizes = []
        for axis, e in enumerate(spec.index):
            size = self._size_text(spec.sizes[axis], e)
            size = size if spec.is_blocked else f"pl.Element({size})"
            sizes.append("None" if is_squeezed(spec.sizes, axis) else size)
        text = f"pl.BlockSpec({tuple_text(sizes)}, {self._index_map(spec)})"
        note = f"{spec.array} = {spec.array.type}"
        note += f", as {spec.shape}" if spec.shape != spec.array.type.shape else ""
        lines = [f"        # {comment_text(note)}"]
        if spec.row is None:
            return [*lines, *wrapped("", text, 8, ",")]
        loop = f"            for row in range({spec.row.extent})"
        return [*lines, "        [", *wrapped("", text, 12), loop, "        ],"]

    def _index_map(self, spec: BlockSpec) -> str:
        """A lambda, or the name of a function within `run` if that would be too long."""
        index = tuple_text(map(self._index_text, spec.index))
        parameters = list(self._writer.ids.values()) or ["_"]
        if names_read(index).isdisjoint(self._prefetched.values()):
            parameters += ["*_refs"] if self._prefetched else []
        else:
            parameters += self._prefetched.values()
        if (
            spec.row is None
            and len(text := f"lambda {', '.join(parameters)}: {index}") <= _LONGEST_LAMBDA
        ):
            return text
        signature = ", ".join(["row", *parameters] if spec.row else parameters)
        if (key := f"{signature}: {index}") not in self._index_maps:
            name = self._names.fresh(f"{self._arrays.get(spec.array, 'out')}_index")
            heading = wrapped("def ", f"{name}({signature})", 4, ":")
            self._index_maps[key] = IndexMapText(name, [*heading, *wrapped("return ", index, 8)])
        name = self._index_maps[key].name
        return f"functools.partial({name}, row)" if spec.row else name

    def _size_text(self, size: int, index: Expr) -> str:
        """A block's size by name, if it is the tile of the one axis that moves it."""
        axes = (self._writer.axis_of.get(v) for v in index.variables)
        named = [axis for axis in axes if axis and axis.size == size and axis.lanes]
        return self._writer.size_text(named[0]) if len(named) == 1 else str(size)

    def _index_text(self, e: Expr) -> str:
        """An expression in counters and offsets, as an index map computes it."""
        writer = self._writer

        def text_of(atom: Atom) -> str | None:
            if not isinstance(atom, Var):
                return None
            if atom.kind is not Kind.RUNTIME:
                return writer.ids.get(atom, "row")
            function, arguments, refs = writer.offsets[atom]
            return f"{function}({', '.join([*map(self._index_text, arguments), *refs])})"

        # It is not simplified again, as Mosaic must see that an element's start is a multiple.
        return PythonPrinter(text_of, "jnp").sum(e.substitute(writer.grid.fetched))


def _reshaped(name: str, shape: Shape) -> str:
    return f"{name}.reshape({', '.join(map(str, shape)) or '()'})"


def _listed(name: str, entries: Iterable[list[str]]) -> list[str]:
    lines = [line for entry in entries for line in entry]
    return [f"    {name} = [", *lines, "    ]"] if lines else [f"    {name} = []"]

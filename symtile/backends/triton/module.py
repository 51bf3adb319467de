"""Writes the module around a Triton kernel: its constants, its place in the grid, and `run`."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from symtile.affine import Var
from symtile.backends.refusals import require_expressible
from symtile.backends.tables import table_text, tables_of
from symtile.backends.triton import library
from symtile.backends.triton.body import TritonWriter, padded
from symtile.backends.triton.elements import holds, torch_type
from symtile.backends.triton.launch import launch_of
from symtile.graph.inline import Value
from symtile.integers import ceil_div
from symtile.kernel.body import ir
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.kernel import Kernel
from symtile.kernel.writing import Names, comment_text, tuple_text, wrapped

_DIALECT = Dialect(padded, keeps_precision=True)
_LONGEST_GRID_AXIS = 2**31 - 1
_BAND = 8

_RESERVED = ("tl", "torch", "triton", "kernel", "run", "checked", "device", "program", "grid")
_CHECKED = '''\
def checked(tensor, shape, dtype):
    """The kernel's strides and masks are those of one shape."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"expected {dtype} {shape}, not {tensor.dtype} {tuple(tensor.shape)}")
    return tensor.contiguous()'''


def triton_source(kernel: Kernel) -> str:
    """A module that defines `run(*tensors)`, which gives a tuple of the kernel's outputs."""
    return _TritonModule(kernel).text()


class _TritonModule:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._body = body = kernel.body(_DIALECT)
        require_expressible(body, "Triton", holds)
        self._launch = launch_of(body)
        self._tables = tables_of(body)
        # The names within `run`, and those within the kernel.
        outer, inner = (Names([*_RESERVED, *library.FUNCTIONS]) for _ in range(2))
        self._arrays = {x: outer.fresh(x.name) for x in (*kernel.inputs, *self._tables)}
        self._contents = {x: outer.fresh(self._arrays[x].upper()) for x in self._tables}
        is_alone = len(kernel.outputs) == 1
        self._outputs = [
            outer.fresh("out" if is_alone else f"out{n}") for n, _ in enumerate(kernel.outputs)
        ]
        statements = list(ir.all_statements(body.statements))
        loaded = {x.array for x in statements if isinstance(x, ir.Load)}
        pointers = {
            x: inner.fresh(f"{name}_ptr") for x, name in self._arrays.items() if x in loaded
        }
        stored = [inner.fresh(f"{name}_ptr") for name in self._outputs]
        self._passed = [*(self._arrays[x] for x in pointers), *self._outputs]
        self._parameters = [*pointers.values(), *stored]
        self._writer = TritonWriter(body, inner, pointers, stored)

    def text(self) -> str:
        kernel = self._function() if self._body.statements else ""
        constants = self._writer.sizes | {
            "NUM_WARPS": self._launch.warps,
            "NUM_STAGES": self._launch.stages,
        }
        definitions = [f"{name} = {value}" for name, value in constants.items()] if kernel else []
        definitions += [table_text(name, value) for value, name in self._contents.items()]
        imports = (
            "import torch\nimport triton\nimport triton.language as tl"
            if kernel
            else "import torch"
        )
        head = "\n\n".join(filter(None, [self._docstring(), imports, "\n".join(definitions)]))
        functions = [*library.definitions(self._writer.library), *self._writer.combiners, kernel]
        checked = _CHECKED if self._checked_inputs() else ""
        return "\n\n\n".join(filter(None, [head, *functions, checked, self._run()])) + "\n"

    def _docstring(self) -> str:
        outputs = ", ".join(comment_text(f"{x} = {x.type}") for x in self._kernel.outputs)
        summary = textwrap.fill(f'"""Computes {outputs}, in tiles of {self._kernel.sizes}.', 100)
        note = "Written by symtile. Masks and loop bounds hold for these shapes and sizes only."
        return f'{summary}\n\n{note}\n"""'

    def _function(self) -> str:
        self._find_tile()
        self._writer.write(self._body.statements)
        parameters = [*self._parameters, *(f"{name}: tl.constexpr" for name in self._writer.sizes)]
        signature = f"def kernel({', '.join(parameters)}):"
        if len(signature) > 100:
            signature = "def kernel(\n{}\n):".format("\n".join(f"    {x}," for x in parameters))
        return "\n".join(["@triton.jit", signature, *self._writer.scopes[0].lines])

    @property
    def _grid(self) -> tuple[int, ...]:
        programs = math.prod(counter.extent for counter in self._launch.order)
        rows = ceil_div(programs, _LONGEST_GRID_AXIS)
        return (programs,) if rows == 1 else (ceil_div(programs, rows), rows)

    def _find_tile(self) -> None:
        """Writes the lines that give each counter of the grid from the program's number."""
        writer, order = self._writer, self._launch.order
        names = [writer.names.fresh(writer.counter_name(counter)) for counter in order]
        writer.scopes[0].known.update(zip(order, names, strict=True))
        program = "tl.program_id(0)"
        if len(self._grid) > 1:  # the few programs past the end repeat the last tile
            last = math.prod(counter.extent for counter in order) - 1
            program = (
                f"tl.minimum(tl.program_id(1).to(tl.int64) * {self._grid[0]} + {program}, {last})"
            )
        if len(order) > 1:
            writer.line("program = ", program)
            program = "program"
        digits = list(_digits(program, order))
        plain = len(order) - 2 if self._launch.is_grouped else len(order)
        for name, digit in zip(names[:plain], digits, strict=False):
            writer.line(f"{name} = ", digit)
        if self._launch.is_grouped:
            counts = [str(counter.extent) for counter in order[-2:]]
            arguments = ", ".join([*digits[-2:], *counts, writer.constant("BAND", _BAND)])
            note = "Go through the tiles in bands of rows, so that their operands stay in L2."
            writer.line(f"{', '.join(names[-2:])} = ", f"tl.swizzle2d({arguments})", note)

    def _checked_inputs(self) -> list[Value]:
        return [x for x in self._kernel.inputs if self._arrays[x] in self._passed]

    def _run(self) -> str:
        inputs = [self._arrays[x] for x in self._kernel.inputs]
        lines = wrapped("def ", f"run({', '.join(inputs)})", 0, ":")

        def add(prefix: str, text: str) -> None:
            lines.extend(wrapped(prefix, text, 4))

        for x in self._checked_inputs():
            name = self._arrays[x]
            add(f"{name} = ", f"checked({name}, {x.type.shape}, {torch_type(x.type.element)})")
        used = [self._arrays[x] for x in self._checked_inputs()] or inputs
        add(
            "device = ",
            f"{used[0]}.device" if used else '"cuda" if torch.cuda.is_available() else "cpu"',
        )
        for x, contents in self._contents.items():
            add(
                f"{self._arrays[x]} = ",
                f"torch.tensor({contents}, dtype={torch_type(x.type.element)}, device=device)",
            )
        for x, name in zip(self._kernel.outputs, self._outputs, strict=True):
            add(
                f"{name} = ",
                f"torch.empty({x.type.shape}, dtype={torch_type(x.type.element)}, device=device)",
            )
        if self._body.statements:
            options = [f"{name}={name}" for name in self._writer.sizes]
            arguments = [*self._passed, *options, "num_warps=NUM_WARPS", "num_stages=NUM_STAGES"]
            lines.append(f"    with torch.cuda.device_of({self._outputs[0]}):")
            lines.extend(wrapped("", f"kernel[{self._grid}]({', '.join(arguments)})", 8))
        add("return ", tuple_text(self._outputs))
        return "\n".join(lines)


def _digits(number: str, counters: Sequence[Var]) -> Iterator[str]:
    """The text of each counter, where `number` counts through them all, the last one fastest."""
    for place, counter in enumerate(counters):
        stride = math.prod(inner.extent for inner in counters[place + 1 :])
        quotient = number if stride == 1 else f"{number} // {stride}"
        yield f"{quotient} % {counter.extent}" if place else quotient

"""Writes the module around a Triton kernel: its constants, its place in the grid, and `run`."""

import math
import textwrap
from collections.abc import Iterator

from symtile.backends.refusals import require_expressible
from symtile.backends.tables import table_text, tables_of
from symtile.backends.triton import library
from symtile.backends.triton.addresses import LARGEST_INT32
from symtile.backends.triton.body import TritonWriter
from symtile.backends.triton.elements import holds, torch_type
from symtile.backends.triton.lanes import axis_order, padded
from symtile.backends.triton.launch import BAND, launch_of
from symtile.backends.triton.softmax import EXP_SCALED, LOG2_E
from symtile.graph.inline import Value
from symtile.graph.types import ArrayType
from symtile.kernel.body import ir
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.kernel import Kernel
from symtile.kernel.writing import Names, comment_text, digit_texts, tuple_text, wrapped

DIALECT = Dialect(padded, keeps_precision=True)
_PROGRAMS_OF_A_LAUNCH = 1 << 30
"""For a grid of 2**31 programs or more, which Triton does not launch, whatever its shape."""

_RESERVED = (
    *("functools", "tl", "torch", "triton", "LOG2_E", "NUM_STAGES", "NUM_WARPS"),
    *("checked", "constants", "exp_scaled", "kernel", "run"),
    *("device", "first_program", "grid", "program"),
    *library.FUNCTIONS,
)
CHECKED = '''\
def checked(tensor, shape, dtype):
    """The kernel's strides and masks are those of one shape."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"expected {dtype} {shape}, not {tensor.dtype} {tuple(tensor.shape)}")
    return tensor'''


def triton_source(kernel: Kernel) -> str:
    """A module that defines `run(*tensors)`, which gives a tuple of the kernel's outputs."""
    return _TritonModule(kernel).text()


class _TritonModule:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._body = body = kernel.body(DIALECT)
        require_expressible(body, "Triton", holds)
        launch, options = launch_of(body), kernel.options
        stages = (options.num_stages, options.num_stages) if options.num_stages else launch.stages
        self._launch = launch._replace(warps=options.num_warps or launch.warps, stages=stages)
        self._tables = tables_of(body)
        outer = Names(_RESERVED)  # the names within `run`
        self._arrays = {x: outer.fresh(x.name) for x in (*kernel.inputs, *self._tables)}
        self._contents = {x: outer.fresh(self._arrays[x].upper()) for x in self._tables}
        is_alone = len(kernel.outputs) == 1
        self._outputs = [
            outer.fresh("out" if is_alone else f"out{n}") for n, _ in enumerate(kernel.outputs)
        ]
        # The kernel's sizes are passed in `run`, where an argument must not hide them.
        inner = Names(
            [*_RESERVED, *filter(str.isupper, [*self._arrays.values(), *self._contents.values()])]
        )
        statements = list(ir.all_statements(body.statements))
        loaded = {x.array for x in statements if isinstance(x, ir.Load)}
        pointers = {
            x: inner.fresh(f"{name}_ptr") for x, name in self._arrays.items() if x in loaded
        }
        stored = [inner.fresh(f"{name}_ptr") for name in self._outputs]
        self._passed = [*(self._arrays[x] for x in pointers), *self._outputs]
        self._parameters = [*pointers.values(), *stored]
        self._writer = TritonWriter(body, inner, pointers, stored)
        self._programs = math.prod(counter.extent for counter in self._launch.order)
        self._has_many_launches = self._programs > LARGEST_INT32

    def text(self) -> str:
        if not self._body.statements:
            return f"{self._docstring()}\n\nimport torch\n\n\n{self._run()}\n"
        kernel, writer = self._function(), self._writer
        head = [
            self._docstring(),
            "import functools" if self._tables else "",
            "import torch\nimport triton\nimport triton.language as tl",
            "\n".join(self._constants()),
            *(table_text(name, value) for value, name in self._contents.items()),
        ]
        parts = [
            "\n\n".join(filter(None, head)),
            *library.definitions(writer.library),
            EXP_SCALED if writer.has_exp_scaled else "",
            *writer.combiners,
            kernel,
            CHECKED if self._checked_inputs() else "",
            self._table_function() if self._tables else "",
            self._run(),
        ]
        return "\n\n\n".join(filter(None, parts)) + "\n"

    def _docstring(self) -> str:
        outputs = ", ".join(comment_text(f"{x} = {x.type}") for x in self._kernel.outputs)
        summary = textwrap.fill(f'"""Computes {outputs}, in tiles of {self._kernel.sizes}.', 100)
        note = "Written by symtile. Masks and loop bounds hold for these shapes and sizes only."
        return f'{summary}\n\n{note}\n"""'

    def _constants(self) -> Iterator[str]:
        yield from (f"{name} = {value}" for name, value in sorted(self._writer.sizes.items()))
        yield f"NUM_WARPS = {self._launch.warps}"
        if self._launch.stages:
            stages, on_amd = self._launch.stages
            choice = f"{on_amd} if torch.version.hip else " if on_amd != stages else ""
            yield f"NUM_STAGES = {choice}{stages}"
        if self._writer.has_log2_e:
            yield f"LOG2_E = tl.constexpr({LOG2_E})"

    def _function(self) -> str:
        self._find_tile()
        self._writer.write(self._body.statements)
        parameters = [*self._parameters, *(["first_program"] if self._has_many_launches else [])]
        parameters += [f"{name}: tl.constexpr" for name in sorted(self._writer.sizes)]
        signature = f"def kernel({', '.join(parameters)}):"
        if len(signature) > 100:
            signature = "def kernel(\n{}\n):".format("\n".join(f"    {x}," for x in parameters))
        return "\n".join(["@triton.jit", signature, *self._writer.scopes[0].lines])

    def _find_tile(self) -> None:
        """Writes the lines that give each counter of the grid from the program's number."""
        writer, launch, order = self._writer, self._launch, self._launch.order
        names = [writer.names.fresh(writer.counter_name(counter)) for counter in order]
        writer.scopes[0].known.update(zip(order, names, strict=True))
        program = "tl.program_id(0)"
        if self._has_many_launches:
            program = f"({program}.to(tl.int64) + first_program)"
        if len(order) > 1:
            writer.line("program = ", program)
            program = "program"
        digits, notes = list(digit_texts(program, order)), [""] * len(order)
        for place, counter in enumerate(order):
            if counter in launch.descending:
                digits[place] = f"{counter.upper} - {digits[place]}"
                notes[place] = "The longest loops start first."
            if self._has_many_launches and counter.upper <= LARGEST_INT32:
                digits[place] = f"({digits[place]}).to(tl.int32)"
        plain = len(order) - 2 if launch.is_banded else len(order)
        for name, digit, note in zip(names[:plain], digits, notes, strict=False):
            writer.line(f"{name} = ", digit, note)
        if launch.is_banded:
            counts = [str(counter.extent) for counter in order[-2:]]
            arguments = ", ".join([*digits[-2:], *counts, writer.constant("BAND", BAND)])
            note = "Programs go through the tiles in bands of rows, so that operands stay in L2."
            writer.line(f"{', '.join(names[-2:])} = ", f"tl.swizzle2d({arguments})", note)

    def _checked_inputs(self) -> list[Value]:
        return [x for x in self._kernel.inputs if self._arrays[x] in self._passed]

    def _table_function(self) -> str:
        tensors = [_constant(name, x.type) for x, name in self._contents.items()]
        result = tensors[0] if len(tensors) == 1 else tuple_text(tensors)
        return "\n".join(
            ["@functools.cache", "def constants(device):", *wrapped("return ", result, 4)]
        )

    def _run(self) -> str:
        inputs = [self._arrays[x] for x in self._kernel.inputs]
        lines = wrapped("def ", f"run({', '.join(inputs) or 'device=None'})", 0, ":")
        lines.append('    """Takes tensors of any strides, and gives a tuple of the outputs."""')

        def add(prefix: str, text: str) -> None:
            lines.extend(wrapped(prefix, text, 4))

        for x in self._checked_inputs():
            name = self._arrays[x]
            text = f"checked({name}, {x.type.shape}, {torch_type(x.type.element)})"
            add(f"{name} = ", _in_memory_order(text, x.type))
        used = [self._arrays[x] for x in self._checked_inputs()] or inputs
        device = f"{used[0]}.device" if used else "device"
        if not used:
            add("device = ", 'device or ("cuda" if torch.cuda.is_available() else "cpu")')
        if self._tables:
            add(f"{', '.join(self._arrays[x] for x in self._tables)} = ", f"constants({device})")
        for x, name in zip(self._kernel.outputs, self._outputs, strict=True):
            add(f"{name} = ", _allocation(x.type, device))
        lines += self._launches() if self._body.statements else []
        add("return ", tuple_text(self._outputs))
        return "\n".join(lines)

    def _launches(self) -> list[str]:
        named = [
            *(["first_program"] if self._has_many_launches else []),
            *sorted(self._writer.sizes),
        ]
        arguments = [*self._passed, *(f"{name}={name}" for name in named), "num_warps=NUM_WARPS"]
        arguments += ["num_stages=NUM_STAGES"] if self._launch.stages else []
        launch = f"kernel[grid]({', '.join(arguments)})"
        on_device = f"    with torch.cuda.device_of({self._outputs[0]}):"
        if not self._has_many_launches:
            return [f"    grid = ({self._programs},)", on_device, *wrapped("", launch, 8)]
        return [
            on_device,
            "        # A launch takes fewer than 2**31 programs.",
            f"        for first_program in range(0, {self._programs}, {_PROGRAMS_OF_A_LAUNCH}):",
            f"            grid = (min({self._programs} - first_program, {_PROGRAMS_OF_A_LAUNCH}),)",
            *wrapped("", launch, 12),
        ]


def _is_row_major(array: ArrayType) -> bool:
    return axis_order(array) == tuple(range(array.rank))


def _in_memory_order(tensor: str, array: ArrayType) -> str:
    """A tensor whose elements lie as the kernel reads them. It is a copy only if they did not."""
    permuted = tensor if _is_row_major(array) else f"{tensor}.permute{axis_order(array)}"
    return f"{permuted}.contiguous()"


def _constant(elements: str, array: ArrayType) -> str:
    flat = f"torch.tensor({elements}, dtype={torch_type(array.element)}, device=device)"
    return flat if _is_row_major(array) else _in_memory_order(f"{flat}.view{array.shape}", array)


def _allocation(array: ArrayType, device: str) -> str:
    order = axis_order(array)
    shape = tuple(array.shape[axis] for axis in order)
    empty = f"torch.empty({shape}, dtype={torch_type(array.element)}, device={device})"
    inverse = tuple(map(order.index, sorted(order)))
    return empty if _is_row_major(array) else f"{empty}.permute{inverse}"

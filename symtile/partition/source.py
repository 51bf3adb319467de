"""Writes a partition as one module: each distinct kernel once, and a `run` that launches them."""

import base64
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from symtile.analysis.scans import scan_of
from symtile.backends.linking import Linker
from symtile.backends.pallas.unused import names_read
from symtile.backends.triton.elements import container
from symtile.dtypes import Array, dtype_of, element_of
from symtile.errors import LimitError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.reference import evaluate
from symtile.kernel.body import ir
from symtile.kernel.writing import (
    Names,
    comment_lines,
    comment_text,
    number_text,
    tuple_text,
    wrapped,
)
from symtile.partition.hosts import Host, JaxHost, TorchHost
from symtile.partition.partition import ControlStep, Partition
from symtile.partition.steps import Buffer, KernelStep, LibraryStep, PartitionStep
from symtile.text import bytes_text, counted

MAX_EMBEDDED_BYTES = 64 << 20
"""The most that a module holds of large constants, and again of a torch module's weights."""

_LONGEST_TARGETS = 60


def partition_source(partition: Partition, language: str) -> str:
    return _PartitionModule(partition, TorchHost() if language == "triton" else JaxHost()).text()


class _PartitionModule:
    def __init__(self, partition: Partition, host: Host) -> None:
        self._partition, self._host = partition, host
        self._passed = f"{host.context}={host.context}"
        steps = [step.name for step in partition.all_steps()]
        own = "run", "weights", "ARRAYS", host.context
        self._reserved = [*own, *host.imports, *host.shared, *steps]
        self._bodies: dict[Partition, str] = {}
        self._functions: list[str] = []
        self._arrays: dict[str, Array] = {}
        self._weights = {
            x: x.value.operation
            for x in partition.inputs
            if isinstance(x.value.operation, ops.Weight)
        }
        has_values = not any(weight.tensor.is_meta for weight in self._weights.values())
        is_small = sum(x.nbytes for x in self._weights) <= MAX_EMBEDDED_BYTES
        self._has_weights_within = has_values and is_small

    def text(self) -> str:
        host, linker = self._host, Linker(self._host.shared)
        self._functions.append(self._function("run", self._partition))
        for name, step in {step.name: step for step in self._partition.kernels}.items():
            linker.add(step.tiling.kernel().source(host.language), name)
        read = names_read("\n".join(self._functions))
        helpers = [text for name, text in host.functions.items() if name in read]
        read |= names_read("\n".join(helpers))
        imports = [line for name, line in host.imports.items() if name in read]
        linker.add("\n".join([*imports, *helpers, *self._functions]))
        return linker.text(self._docstring()) + self._embedded_text()

    def _docstring(self) -> str:
        partition = self._partition
        kernels = counted(len(partition.kernels), "kernel")
        paragraphs = [
            comment_text(
                f"Computes {partition.name} as {kernels}, for the {partition.device.name}."
            ),
            "Written by symtile. Masks and loop bounds hold for these shapes and sizes only.",
        ]
        if self._weights and not self._has_weights_within:
            paragraphs.append(
                "The weights are not in this file: pass `run` a dict of them by name."
            )
        paragraphs[0] = f'"""{paragraphs[0]}'
        return "\n\n".join(textwrap.fill(text, 100) for text in paragraphs) + '\n"""'

    # Functions

    def _function(self, name: str, partition: Partition) -> str:
        """`run`, or the function of a body."""
        fresh = Names([*self._reserved, *self._body_names(partition)]).fresh
        arrays = [*partition.inputs, *partition.constants]
        names = {
            x: fresh(x.name) for x in (*arrays, *(x for s in partition.steps for x in s.outputs))
        }
        given = [names[x] for x in partition.inputs if x not in self._weights]
        keywords = [self._host.context]
        if name == "run":
            keywords = ["weights=None"] * bool(self._weights)
            keywords += ["interpret=False"] * (self._host.context == "interpret")
        heading = ", ".join([*given, *["*_"] * bool(keywords and name == "run"), *keywords])
        lines = [line.replace("*_", "*") for line in wrapped("def ", f"{name}({heading})", 0, ":")]
        body = [line for x in partition.constants for line in self._constant(x, names[x])]
        for step, dead in zip(partition.steps, partition.last_uses(), strict=True):
            body += comment_lines(", ".join(map(repr, step.outputs)), 4)
            operands, results = ([names[x] for x in xs] for xs in (step.operands, step.outputs))
            body += _assignment(results, self._call(step, operands))
            deleted = textwrap.wrap(", ".join(names[x] for x in dead), 90)
            body += [f"    del {line.rstrip(',')}" for line in deleted]
        body += wrapped("return ", tuple_text(names[x] for x in partition.outputs), 4)
        if name == "run":
            body = [*self._opening(names, given, body), *body]
        return "\n".join([*lines, *body])

    def _body_names(self, partition: Partition) -> Iterator[str]:
        """Writes the functions of the bodies that the partition's own steps run."""
        for step in partition.steps:
            for number, body in enumerate(step.bodies if isinstance(step, ControlStep) else ()):
                assert isinstance(step, ControlStep)
                is_while = isinstance(step.instruction.operation, ops.While)
                if is_while and not number and step.trips is not None:
                    continue
                if body not in self._bodies:
                    role = ("condition", "body")[number] if is_while else f"body_{number}"
                    self._bodies[body] = f"{step.name}_{role}"
                    self._functions.append(self._function(self._bodies[body], body))
                yield self._bodies[body]

    def _opening(
        self, names: dict[Buffer, str], given: Sequence[str], body: Sequence[str]
    ) -> Iterator[str]:
        """The first lines of `run`, which find the device and the weights, and check arguments."""
        partition, host = self._partition, self._host
        yield '    """Gives a tuple of the outputs. Each array is freed after its last use."""'
        if overwritten := ", ".join(names[x] for x in partition.overwritten):
            yield from comment_lines(f"It may write over {overwritten}.", 4)
        if host.context == "device" and (self._weights or "device" in "".join(body)):
            default = 'torch.device("cuda" if torch.cuda.is_available() else "cpu")'
            yield f"    device = {f'{given[0]}.device' if given else default}"
        used = {*partition.outputs, *(x for step in partition.steps for x in step.inputs)}
        if weights := {x: weight for x, weight in self._weights.items() if x in used}:
            yield from self._weight_lines(weights, names)
        unchecked = [x for s in partition.steps if not isinstance(s, KernelStep) for x in s.inputs]
        for x in dict.fromkeys([*unchecked, *partition.outputs]):
            if x in partition.inputs:
                call = f"checked({names[x]}, {x.shape}, {host.dtype(x.type.element)})"
                yield from wrapped(f"{names[x]} = ", call, 4)

    def _weight_lines(
        self, weights: dict[Buffer, ops.Weight], names: dict[Buffer, str]
    ) -> Iterator[str]:
        has_meta = self._host.context == "device"
        if not self._has_weights_within:
            yield "    if weights is None" + ' and device.type != "meta"' * has_meta + ":"
            yield '        raise ValueError("pass weights=, such as program.weights")'
        if self._has_weights_within or has_meta:
            yield from ["    if weights is None:", "        weights = {"]
            for buffer, weight in weights.items():
                key = f"weight {weight.name}"
                if self._has_weights_within:
                    self._arrays[key] = weight.array()
                yield from wrapped(f"{weight.name!a}: ", self._embedded(key, buffer), 12, ",")
            yield "        }"
        yield from (f"    {names[x]} = weights[{weight.name!a}]" for x, weight in weights.items())

    # Steps

    def _call(self, step: PartitionStep, operands: Sequence[str]) -> str:
        """An expression for the tuple of a step's outputs."""
        host, result = self._host, step.outputs[0]
        operands = [x + host.copy * (n in step.copies) for n, x in enumerate(operands)]
        match step:
            case KernelStep():
                is_told = host.context == "interpret" or not operands
                return f"{step.name}({', '.join([*operands, *[self._passed] * is_told])})"
            case ControlStep():
                return self._control(step, operands)
            case LibraryStep(kind="view"):
                return tuple_text([f"{operands[0]}.reshape({result.shape})"])
            case LibraryStep(kind="fill"):
                return tuple_text([host.full(result.type, _fill_text(step))])
            case LibraryStep(kind="accumulate") if found := scan_of(step.graph.outputs[0]):
                function, axis, reverse = found
                return f"(accumulate({operands[0]}, {function!r}, {axis}, reverse={reverse}),)"
            case LibraryStep(kind="update" | "concatenate", graph=graph):
                (value,), named = graph.outputs, dict(zip(graph.inputs, operands, strict=True))
                texts = [named.get(x) or str(evaluate([x], {})[0]) for x in value.operands]
                if isinstance(value.operation, ops.Concatenate):
                    return tuple_text([host.concatenate(texts, value.operation.axis)])
                return f"(update_slice({texts[0]}, {texts[1]}, {tuple_text(texts[2:])}),)"
            case LibraryStep(kind="opaque"):
                types = [x.type for x in step.operands]
                if call := host.call(step.instruction.operation, types, operands):
                    return call
        assert isinstance(step, LibraryStep)
        cause = f"it has no indexing rule, and {host.library} has no plain equivalent"
        name = step.instruction.name
        message = f"{host.language.title()} cannot express {step.instruction.label}"
        raise UnsupportedError(
            message,
            cause=step.failure.removeprefix(f"{message}: ") or cause,
            fix=f"emit the programs before and after %{name} apart, and compute it between them",
        )

    def _control(self, step: ControlStep, operands: Sequence[str]) -> str:
        bodies, state = [self._bodies.get(x, "") for x in step.bodies], tuple_text(operands)
        match step.instruction.operation:
            case ops.Scan(axis, carries, reverse):
                if not step.trips:
                    raise UnsupportedError(f"{step.instruction.label} scans an empty axis")
                count = len(operands) - carries
                arrays = f"{tuple_text(operands[:count])}, {tuple_text(operands[count:])}"
                call = f"scan({bodies[0]}, {arrays}, {axis}, reverse={reverse}"
            case ops.Conditional():
                given = (operands[step.operands_of_branch(n)] for n in range(len(bodies)))
                branches = (f"({f}, {tuple_text(xs)})" for f, xs in zip(bodies, given, strict=True))
                call = f"switch({operands[0]}, [{', '.join(branches)}]"
            case _ if step.trips is None:
                call = f"while_loop({bodies[0]}, {bodies[1]}, {state}"
            case _:
                call = f"repeat({step.trips}, {bodies[1]}, {state}"
        return f"{call}, {self._passed})"

    # Arrays within the module

    def _constant(self, buffer: Buffer, name: str) -> list[str]:
        key = f"constant {len(self._arrays)}"
        (self._arrays[key],) = evaluate([buffer.value], {})
        held = sum(x.nbytes for name, x in self._arrays.items() if name.startswith("constant"))
        if held > MAX_EMBEDDED_BYTES:
            raise LimitError(
                f"the constants up to {buffer.instruction.label} take {bytes_text(held)}",
                cause=f"a module holds {bytes_text(MAX_EMBEDDED_BYTES)} of them",
                fix="make the large arrays arguments of the program",
            )
        return wrapped(f"{name} = ", self._embedded(key, buffer), 4)

    def _embedded(self, key: str, buffer: Buffer) -> str:
        device = ", device" * (self._host.context == "device")
        return f"embedded({key!a}, {buffer.shape}, {self._host.dtype(buffer.type.element)}{device})"

    def _embedded_text(self) -> str:
        if not self._arrays:
            return "\n\nARRAYS = {}\n" if "embedded(" in self._functions[-1] else ""
        lines = ["", "", "ARRAYS = {  # their bytes in row-major order, in base 64"]
        for key, array in self._arrays.items():
            if self._host.context == "device":  # torch holds a narrow integer in a whole byte
                array = array.astype(dtype_of(container(element_of(array.dtype))), copy=False)
            lines.append(f'    {key!a}: """\n{base64.encodebytes(array.tobytes()).decode()}""",')
        return "\n".join([*lines, "}", ""])


def _assignment(targets: Sequence[str], call: str) -> list[str]:
    if len(text := tuple_text(targets)) <= _LONGEST_TARGETS:
        return wrapped(f"{text} = ", call, 4)
    rows = textwrap.wrap(", ".join(targets) + ",", 90)
    return ["    (", *(f"        {row}" for row in rows), *wrapped(") = ", call, 4)]


def _fill_text(step: LibraryStep) -> str:
    (value,) = step.graph.outputs
    if not value.type.size:
        return "0"
    while value.operands:
        value = value.operands[0]
    number = np.reshape(evaluate([value], {})[0], ())
    return number_text(ir.Literal(element=value.type.element, value=number))

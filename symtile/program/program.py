"""`Program` and `Module`: what users hold."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from symtile.affine import IndexingMap
from symtile.analysis.nodes import Access
from symtile.analysis.root_operands import operand_accesses
from symtile.arguments import as_int
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.builder import isolated
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import FlatGraph, Value, ancestors, flatten
from symtile.graph.inputs import bind
from symtile.graph.reference import computing, evaluate
from symtile.graph.regions import values_named
from symtile.graph.types import UNBOUNDED, ArrayType
from symtile.program.analysis import Analysis

if TYPE_CHECKING:
    from symtile.kernel.progress import Progress
    from symtile.partition import Partition
    from symtile.tuning import Device


class Program:
    """A graph of operations on arrays. Tuples among its inputs and outputs are flattened."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation

    @property
    def name(self) -> str:
        return self.computation.name

    @property
    def inputs(self) -> tuple[ArrayType, ...]:
        pairs = zip(self.computation.parameters, self.computation.parameter_types, strict=True)
        given = (declared for x, declared in pairs if not isinstance(x.operation, ops.Weight))
        return tuple(leaf for declared in given for leaf in declared.leaves)

    @property
    def weights(self) -> dict[str, Any]:
        """The tensors that came along with a torch module, by name. Runs take them from here."""
        operations = (parameter.operation for parameter in self.computation.parameters)
        return {op.name: op.tensor for op in operations if isinstance(op, ops.Weight)}

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the program was not read as written, such as an axis `<=n` that counts as `n`."""
        return self.computation.notes

    @property
    def outputs(self) -> tuple[ArrayType, ...]:
        return self.computation.result_type.leaves

    def operand_maps(self, output: int = 0) -> list[list[IndexingMap]]:
        """For each operand of the root, its maps from `output`. It looks through a fusion."""
        return [[access.map for access in found] for found in self.operand_accesses(output)]

    def operand_accesses(self, output: int = 0) -> list[list[Access]]:
        """`operand_maps`, each with the `sources` of its runtime variables."""
        root = self.computation.root
        if UNBOUNDED in (*root.operand_types, *root.type.leaves):
            raise _unbounded(root)
        return operand_accesses(self.computation, self._output(output))

    def analyze(
        self,
        output: int | str | Sequence[int | str] = 0,
        *,
        reductions: bool | Iterable[str] = False,
        materialize: str | Iterable[str] = (),
    ) -> Analysis:
        """How tiles of the outputs read each value, down to the parameters.

        `output` is an output's number, an instruction's name, or a list of those. With
        `reductions`, tile sizes go on to cut the kernel's loops: all of them, or those of the
        instructions named. The instructions in `materialize` count as further inputs.
        """
        graph = flatten(self.computation)
        outputs: list[Value] = []
        for one in output if isinstance(output, list | tuple) else [output]:
            if isinstance(one, str):
                outputs += values_named(graph, one)
            else:
                outputs.append(graph.outputs[self._output(one)])
        if not outputs:
            raise ArgumentError("output names no array", fix="give a number, a name or a list")
        _require_bounds(outputs)
        return Analysis(graph, outputs, reductions, _materialized(graph, materialize))

    def partition(
        self,
        device: "str | Device",
        *,
        materialize: str | Iterable[str] = (),
        fuse: str | Iterable[str] = (),
        donate: str | Iterable[str] = (),
        progress: "Progress | None" = None,
    ) -> "Partition":
        """The program cut into kernels for a device, such as `"h100"`, by their estimated time.

        The instructions in `materialize` are stored and read back, and those in `fuse` never are.
        The arguments in `donate` may be written over, so that an update of them is in place.
        `progress(done, total)` is told now and then how far the search has come.
        """
        from symtile.partition.build import partition
        from symtile.tuning import as_device

        _require_bounds(flatten(self.computation).outputs)
        return partition(
            self.name, self.computation, as_device(device), materialize, fuse, donate, progress
        )

    def _output(self, output: Any) -> int:
        number, count = as_int(output, "output"), len(self.outputs)
        if not -count <= number < count:
            raise ArgumentError(f"there is no output {number}: %{self.name} has {count}")
        return number % count

    def run(self, *args: Any) -> tuple[Array, ...]:
        """Every output, computed on whole numpy arrays and without any indexing map."""
        graph = flatten(self.computation)
        _require_bounds(graph.outputs)
        results = evaluate(graph.outputs, bind(graph.inputs, args))
        with computing():
            return tuple(np.array(result, order="C") for result in results)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.computation}>"


def listed_names(names: str | Iterable[str], option: str) -> list[str]:
    """What the user gave for `option`: the name of one instruction, or those of several."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentTypeError(f"{option} takes names of instructions, not {names!r:.60}")
    return listed


def _materialized(graph: FlatGraph, names: str | Iterable[str]) -> list[Value]:
    listed = listed_names(names, "materialize")
    values = dict.fromkeys(x for name in listed for x in values_named(graph, name, every_call=True))
    return [value for value in values if value not in graph.inputs]


def _require_bounds(outputs: Sequence[Value]) -> None:
    for value in ancestors(outputs):
        if value.type == UNBOUNDED:
            raise _unbounded(value.instruction)


def _unbounded(instruction: Instruction) -> UnsupportedError:
    return UnsupportedError(
        f"an axis at {instruction.label} has no bound",
        fix="give each axis a fixed size: lower or export the program again with concrete shapes",
    )


class Module(Program):
    """Named computations. As a program, a module is its entry computation."""

    def __init__(self, name: str, computations: Sequence[Computation], entry: Computation) -> None:
        super().__init__(entry)
        self._name = name
        self.computations = {computation.name: computation for computation in computations}
        self.entry = Program(entry)

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def fusions(self) -> dict[str, Program]:
        """Each fusion instruction, as a program of its operands."""
        others = [c for c in self.computations.values() if c is not self.computation]
        found: dict[str, Program] = {}
        for computation in (self.computation, *others):
            for fusion in computation.instructions:
                if fusion.opcode == "fusion":
                    # Text that XLA did not print may use one name in several computations.
                    prefix = f"{computation.name}/" if fusion.name in found else ""
                    found[prefix + fusion.name] = Program(isolated(fusion))
        return found

    def __getitem__(self, name: str) -> Program:
        """A computation, or else a fusion instruction, by name."""
        key = str(name).removeprefix("%")
        if key in self.computations:
            return Program(self.computations[key])
        if key in self.fusions:
            return self.fusions[key]
        names = [*self.fusions, *self.computations]
        similar = difflib.get_close_matches(key, names, 5, 0)
        raise ArgumentError(
            f"{self.name} has no fusion or computation named {name!r:.80}",
            fix=f"use one such as {', '.join(similar)}",
        )

    def __contains__(self, name: str) -> bool:
        key = str(name).removeprefix("%")
        return key in self.computations or key in self.fusions


class Modules(Module):
    """The modules of a text that has several. One must be picked before anything is run.

    `modules["name"]` is a module, and `modules["name/fusion"]` a fusion or computation of it.
    A name that comes again gets a number: `jit_f`, `jit_f#2`.
    """

    def __init__(self, modules: Sequence[Module]) -> None:
        self.modules: dict[str, Module] = {}
        seen: Counter[str] = Counter()
        for module in modules:
            seen[module.name] += 1
            number = seen[module.name]
            self.modules[f"{module.name}#{number}" if number > 1 else module.name] = module
        self._name = f"{len(modules)} modules"
        self.computations = {
            f"{prefix}/{name}": computation
            for prefix, module in self.modules.items()
            for name, computation in module.computations.items()
        }
        self.entry = self

    @cached_property
    def computation(self) -> Computation:  # type: ignore[override]
        first = next(iter(self.modules))
        raise ArgumentError(
            f"there are {self.name}: {', '.join(self.modules):.400}",
            fix=f"pick one, as load(...)[{first!r}] or with --fusion {first}",
        )

    @cached_property
    def fusions(self) -> dict[str, Program]:
        return {
            f"{prefix}/{name}": fusion
            for prefix, module in self.modules.items()
            for name, fusion in module.fusions.items()
        }

    def __getitem__(self, name: str) -> Program:
        if str(name) in self.modules:
            return self.modules[str(name)]
        if name not in self:
            similar = difflib.get_close_matches(str(name), [*self.modules, *self.fusions], 5, 0)
            raise ArgumentError(
                f"the text has no module, or module/fusion, named {name!r:.80}",
                fix=f"use one such as {', '.join(similar)}",
            )
        return super().__getitem__(name)

    def __contains__(self, name: str) -> bool:
        return str(name) in self.modules or super().__contains__(name)

    def __repr__(self) -> str:
        return f"<Modules {', '.join(self.modules)}>"

"""`Analysis`: how the tiles of one output of a program read every value in it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symtile.analysis.boxes import BoxEvaluator
from symtile.analysis.local_maps import local_maps_of
from symtile.analysis.nodes import Node
from symtile.analysis.propagate import Propagation
from symtile.analysis.verdicts import ProgramVerdict, clauses_of
from symtile.arguments import Ints, Shape, as_ints
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.inline import FlatGraph, Value, ancestors
from symtile.graph.inputs import bind
from symtile.graph.reference import as_indices, evaluate, require_evaluable
from symtile.kernel.box_run.batches import Progress, TiledRun
from symtile.kernel.verification import Comparison, verify
from symtile.program.fused import fused_plan
from symtile.tiling import Clause, Constraint, Requirement, Tile, as_cell, judge

if TYPE_CHECKING:
    from symtile.backends.pallas import PallasSpecs
    from symtile.plan import Plan
    from symtile.render.report import Report
    from symtile.tuning import Memory, TargetLike, Tilings


class ReductionAxis(NamedTuple):
    """An axis that `instruction` sums or reduces, and that tile sizes cut."""

    instruction: Instruction
    extent: int


class Analysis:
    """The maps, symbolic tiles and constraints of one output. Get one from `Program.analyze`.

    `nodes` has each distinct (value, map) pair, users before their operands. Tile sizes and
    indices have one entry for each of `extents`: the output's `shape`, then any `reductions`.

    >>> from symtile import load_hlo
    >>> a = load_hlo('''
    ...     x = f32[6,8] parameter(0)
    ...     flat = f32[48] reshape(x)''').analyze()
    >>> print(a.constraints)
    t0 divides 8 or 8 divides t0
    >>> a.check([12]).instruction.name, a.check([12]).nearest
    ('flat', [(8,), (16,)])
    >>> a.reads([16], index=[2])
    [[Tile(offsets=(4, 0), sizes=(2, 8), strides=(1, 1))]]
    """

    def __init__(self, graph: FlatGraph, output: int, reductions: bool | Iterable[str]) -> None:
        self.inputs = graph.inputs
        self.output = graph.outputs[output]
        self.shape: Shape = self.output.type.shape
        self.reductions: list[ReductionAxis] = []
        self._tiled: dict[Value, range] = {}
        for value in _chosen_reductions(self.output, reductions):
            first = len(self.shape) + len(self.reductions)
            extents = [s.extent for s in local_maps_of(value, {}).maps[0].ranges]
            if all(extents):
                self.reductions += [ReductionAxis(value.instruction, n) for n in extents]
                self._tiled[value] = range(first, first + len(extents))
        self.extents: Shape = self.shape + tuple(axis.extent for axis in self.reductions)
        self.nodes: list[Node] = Propagation(self.output, self.extents, self._tiled).nodes

    def axes_cutting(self, value: Value) -> range:
        """The axes of `extents` that cut what `value` reduces."""
        return self._tiled.get(value, range(0))

    @cached_property
    def input_nodes(self) -> list[list[Node]]:
        """For each parameter, the distinct ways in which it is read."""
        found: dict[Value, list[Node]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            found.get(node.value, []).append(node)
        return list(found.values())

    @cached_property
    def opaque(self) -> list[Instruction]:
        """The instructions with no indexing rule, which count as reading their operands whole."""
        instructions = dict.fromkeys(node.value.instruction for node in self.nodes)
        return [instruction for instruction in instructions if instruction.is_opaque]

    @cached_property
    def _origins(self) -> dict[Clause, Instruction]:
        return clauses_of(dict.fromkeys(node.access for node in self.nodes))

    @cached_property
    def constraints(self) -> Constraint:
        """The sizes that are valid for every instruction."""
        return Constraint(self.extents, self._origins)

    def check(
        self,
        sizes: Ints,
        target: "TargetLike" = None,
        memory: "Memory" = None,
        *,
        require: Requirement = None,
    ) -> ProgramVerdict:
        """Whether `sizes` are valid; if not, which instruction is why, and which sizes are.

        With `target`, `memory` or `require`, as in `tilings`, they must also suit those.
        """
        if target is not None or memory is not None or require is not None:
            from symtile.tuning import Limits

            return Limits(self, target, memory, require).check(sizes)
        verdict = judge(self.constraints, self._given(sizes))
        instruction = self._origins[verdict.clause] if verdict.clause else None
        return ProgramVerdict(**vars(verdict), instruction=instruction)

    def grid(self, sizes: Ints) -> Shape:
        """The number of tiles along each axis."""
        return tuple(-(-n // t) for n, t in zip(self.extents, self._clamped(sizes), strict=True))

    def reads(self, sizes: Ints, index: Ints, *args: Any) -> list[list[Tile]]:
        """For each parameter, the boxes that tile `index` of the grid reads.

        Under valid sizes they are the symbolic tiles' boxes, so one at an edge may reach past its
        array. Under others they are covers. `args` are needed only for runtime offsets.
        """
        cell = as_cell(index, self.grid(sizes))
        evaluator = self._box_evaluator(sizes, bind(self.inputs, args) if args else {})
        boxes = (
            dict.fromkeys(evaluator.boxes(node.access, cell).single() for node in nodes)
            for nodes in self.input_nodes
        )
        return [[box for box in distinct if box is not None] for distinct in boxes]

    def run(self, sizes: Ints, *args: Any, progress: Progress | None = None) -> Array:
        """The output, with each tile computed from the boxes that `reads` names and nothing else.

        `progress(done, total)` is told the number of finished tiles now and then.
        """
        if not (progress is None or callable(progress)):
            raise ArgumentTypeError(f"progress must be a function, not {progress!r:.60}")
        inputs = bind(self.inputs, args)
        evaluator = self._box_evaluator(sizes, inputs)
        require_evaluable([self.output, *(node.value for node in self.nodes)])
        if not self.nodes:
            return np.empty(self.shape, self.output.type.dtype)
        return TiledRun(self.nodes, self._tiled, evaluator, inputs).output(progress)

    def verify(
        self, sizes: Ints, *args: Any, seed: int = 0, progress: Progress | None = None
    ) -> Comparison:
        """Compares `run` with the whole-array evaluation, on `args` or on seeded inputs.

        Raises `MismatchError`, which names the first wrong tile, or `UndecidedError` if no seeded
        inputs tell the elements of the output apart.
        """
        clamped = self._clamped(sizes)
        run = functools.partial(self.run, clamped, progress=progress)
        return verify(
            self.inputs, self.output, self.nodes, clamped[: len(self.shape)], run, args, seed
        )

    def plan(self, sizes: Ints | None = None, *, threads: int | None = None) -> "Plan":
        """One fused plan, if the output only moves the elements of one input through one map.

        Call it on that input, with any offsets as `runtime`, already clamped. Raises
        `UnsupportedError`, which says what else the output does.
        """
        return fused_plan(self.output, self.nodes, sizes, threads)

    def tilings(
        self,
        target: "TargetLike" = None,
        memory: "Memory" = None,
        *,
        require: Requirement = None,
    ) -> "Tilings":
        """A lazy iterator over the valid tilings, best first.

        `target` is `"triton"`, `"pallas-tpu"`, `"tma"`, a `Target`, or a list of those. `memory`
        limits the bytes of live tiles, as a number or as text such as `"64KiB"`. `require` is a
        constraint, text such as `"8 divides t0"`, or a list of those.
        """
        from symtile.tuning import Tilings

        return Tilings(self, target, memory, require)

    def to_pallas(self, sizes: Ints) -> "PallasSpecs":
        """The grid, block specs and masks of a Pallas kernel for a TPU, as objects and source."""
        from symtile.backends.pallas import PallasSpecs

        return PallasSpecs(self, sizes)

    def report(
        self,
        sizes: Ints | None = None,
        target: "TargetLike" = None,
        memory: "Memory" = None,
        *,
        require: Requirement = None,
    ) -> "Report":
        """The page that `symtile report` writes, for `sizes` or else for the best tiling."""
        from symtile.render.report import Report

        return Report(self.tilings(target, memory, require=require), sizes)

    def _repr_html_(self) -> str:
        return self.report().fragment("constraints", "program")

    def _given(self, sizes: Ints) -> Shape:
        given = as_ints(sizes, "the tile sizes", minimum=1)
        if len(given) != len(self.extents):
            more = "" if self.reductions else "; to cut reductions too, analyze(reductions=True)"
            raise ArgumentError(
                f"the tile sizes {given} must have {len(self.extents)} entries, not {len(given)}",
                fix=f"give one for each axis of {self.extents}{more}",
            )
        return given

    def _clamped(self, sizes: Ints) -> Shape:
        return tuple(
            max(1, min(pair)) for pair in zip(self._given(sizes), self.extents, strict=True)
        )

    def _box_evaluator(self, sizes: Ints, inputs: Mapping[Value, Array]) -> BoxEvaluator:
        @functools.cache
        def contents(value: Value) -> Array:
            if not inputs and not set(self.inputs).isdisjoint(ancestors([value])):
                raise ArgumentError(
                    f"the boxes depend on the runtime offsets in {value.instruction.label}",
                    fix="pass the program's arguments after the tile's index",
                )
            return as_indices(evaluate([value], inputs)[0])

        return BoxEvaluator(self._clamped(sizes), contents)

    def __repr__(self) -> str:
        return f"<Analysis of {self.output}: {self.output.type}>"


def _chosen_reductions(output: Value, choice: bool | Iterable[str]) -> Sequence[Value]:
    """The reductions whose axes get tile sizes: as named, or all of them from the output back."""
    if choice is False:
        return []
    found = [v for v in reversed(ancestors([output])) if isinstance(v.operation, ops.Reduction)]
    if choice is True:
        return found
    if not isinstance(choice, Iterable):
        raise ArgumentTypeError(f"reductions must be True or a list of names, not {choice!r:.60}")
    chosen = []
    for name in dict.fromkeys([choice] if isinstance(choice, str) else map(str, choice)):
        named = [value for value in found if value.instruction.name == name.removeprefix("%")]
        if not named:
            known = ", ".join(dict.fromkeys(value.instruction.name for value in found))
            raise ArgumentError(
                f"{output} depends on no reduction named {name!r:.80}",
                fix=f"its reductions are: {known or 'none':.400}",
            )
        chosen += named
    return chosen

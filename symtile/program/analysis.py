"""`Analysis`: what users hold for one output of a program.

A method imports the stage that it needs when it is called, so that reading a program loads none.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from symtile.analysis.outputs import largest_of, placed_outputs
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.analysis.verdicts import ProgramVerdict
from symtile.arguments import Ints
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from symtile.graph.inline import FlatGraph, Value
from symtile.graph.inputs import bind, flattened, with_weights
from symtile.graph.reference import evaluate
from symtile.graph.regions import with_inputs
from symtile.tiling import Requirement

if TYPE_CHECKING:
    from symtile.backends.pallas import PallasSpecs
    from symtile.kernel.kernel import Kernel
    from symtile.kernel.progress import Progress
    from symtile.kernel.symbolic import SymbolicKernel
    from symtile.kernel.verification import Comparison
    from symtile.plan import Plan
    from symtile.render.report import Report
    from symtile.tuning import DeviceOrTargets, DeviceTilings, Memory, Tilings


class Analysis(TileAnalysis):
    """The analysis of one output, and all that follows from it. Get one from `Program.analyze`.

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

    def __init__(
        self,
        graph: FlatGraph,
        outputs: Sequence[Value],
        reductions: bool | Iterable[str] = False,
        materialized: Sequence[Value] = (),
    ) -> None:
        self._parameters, self._materialized = graph.inputs, materialized
        inputs = graph.inputs
        if materialized:
            inputs, outputs = map(tuple, with_inputs(inputs, outputs, materialized))
        placed, shape = placed_outputs(outputs), largest_of(outputs).type.shape
        self._loops = None
        if reductions is not False:
            from symtile.kernel.body.loops import shared_loops

            self._loops = shared_loops(placed, shape)
        super().__init__(inputs, placed, _chosen_loops(self._loops or [], reductions, outputs[0]))

    def bind(self, args: Sequence[Any]) -> dict[Value, Array]:
        """The array for each input. Materialized values that `args` leave out are computed."""
        args = with_weights(self._parameters, args)
        if self._materialized and len(flattened(args)) == len(self._parameters):
            given = bind(self._parameters, args)
            args = [*given.values(), *evaluate(self._materialized, given)]
        return super().bind(args)

    @cached_property
    def _symbolic_kernel(self) -> SymbolicKernel:
        from symtile.kernel.symbolic import SymbolicKernel

        return SymbolicKernel(self, self._loops)

    def check(
        self,
        sizes: Ints,
        target: DeviceOrTargets = None,
        memory: Memory = None,
        *,
        require: Requirement = None,
        num_warps: int | None = None,
        num_stages: int | None = None,
    ) -> ProgramVerdict:
        """Whether `sizes` are valid; if not, which instruction is why, and which sizes are.

        With `target`, `memory` or `require`, as in `tilings`, they must also suit those. On a
        device they need not be valid, but must fit, with any `num_warps` and `num_stages`.
        """
        if all(x is None for x in (target, memory, require, num_warps, num_stages)):
            return super().check(sizes)
        from symtile.tuning import DeviceTilings, Limits, split_targets

        kernel, (device, targets) = self._symbolic_kernel, split_targets(target)
        if device:
            tilings = DeviceTilings(kernel, device, targets, memory, require)
            return tilings.check(sizes, num_warps=num_warps, num_stages=num_stages)
        if num_warps is not None or num_stages is not None:
            raise ArgumentError(
                "warps and stages are options of a kernel on a GPU",
                fix="name the GPU as the target, such as 'h100'",
            )
        return Limits(kernel, targets, memory, require).check(sizes)

    def kernel(self, sizes: Ints) -> Kernel:
        """The program at these tile sizes, which need not be valid."""
        from symtile.kernel.kernel import Kernel

        return Kernel(self._symbolic_kernel, sizes)

    def run(self, sizes: Ints, *args: Any, progress: Progress | None = None) -> Any:
        """The output, with each tile computed from the boxes that `reads` names and nothing else.

        Several outputs come as a tuple. `progress(done, total)` is told the number of finished
        tiles now and then.
        """
        first, *others = self.kernel(sizes).run_on_boxes(self.bind(args), progress)
        return (first, *others) if others else first

    def verify(
        self, sizes: Ints, *args: Any, seed: int = 0, progress: Progress | None = None
    ) -> Comparison:
        """Compares `run`, and the kernel's `run`, with the whole-array evaluation.

        It takes `args`, or else seeded inputs. Raises `MismatchError`, which names the first wrong
        tile, or `UndecidedError` if no seeded inputs tell the elements of an output apart.
        """
        from symtile.kernel.verification import verify

        return verify(self.kernel(sizes), self.bind(args) if args else None, seed, progress)

    def plan(self, sizes: Ints | None = None, *, threads: int | None = None) -> Plan:
        """One fused plan, if the output only moves the elements of one input through one map.

        Call it on that input, with any offsets as `runtime`, already clamped. Raises
        `UnsupportedError`, which says what else the output does.
        """
        from symtile.program.fused import fused_plan

        if len(self.outputs) > 1:
            raise UnsupportedError("a plan has one output", fix="analyse them one at a time")
        return fused_plan(self.output, self.nodes, sizes, threads)

    def tilings(
        self,
        target: DeviceOrTargets = None,
        memory: Memory = None,
        *,
        require: Requirement = None,
    ) -> Tilings | DeviceTilings:
        """A lazy iterator over tilings, best first.

        For a device, such as `"h100"`, it gives those worth trying, by their estimated time. For
        `"triton"`, `"pallas-tpu"`, `"tma"`, a `Target` or a list of those, it gives all valid ones,
        by their traffic. `memory` is a number of bytes, or text such as `"64KiB"`. `require` is a
        constraint, text such as `"8 divides t0"`, or a list of those.
        """
        from symtile.tuning import DeviceTilings, Tilings, split_targets

        kernel, (device, targets) = self._symbolic_kernel, split_targets(target)
        if device:
            return DeviceTilings(kernel, device, targets, memory, require)
        return Tilings(kernel, targets, memory, require)

    def to_pallas(self, sizes: Ints) -> PallasSpecs:
        """The grid, block specs and masks of a Pallas kernel for a TPU, as objects and source."""
        from symtile.backends.pallas import PallasSpecs

        return PallasSpecs(self.kernel(sizes))

    def report(
        self,
        sizes: Ints | None = None,
        target: DeviceOrTargets = None,
        memory: Memory = None,
        *,
        require: Requirement = None,
        num_warps: int | None = None,
        num_stages: int | None = None,
    ) -> Report:
        """The page that `symtile report` writes, for `sizes` or else for the best tiling."""
        from symtile.render.report import Report

        tilings = self.tilings(target, memory, require=require)
        return Report(tilings, sizes, num_warps=num_warps, num_stages=num_stages)

    def _repr_html_(self) -> str:
        return self.report().fragment("constraints", "program")

    def __repr__(self) -> str:
        return f"<Analysis of {', '.join(f'{x}: {x.type}' for x in self.outputs)}>"


def _chosen_loops(
    loops: list[list[Value]], choice: bool | Iterable[str], output: Value
) -> list[list[Value]]:
    """The loops whose axes get tile sizes: all of them, or those of the reductions named."""
    if isinstance(choice, bool):
        return loops
    if not isinstance(choice, Iterable):
        raise ArgumentTypeError(f"reductions must be True or a list of names, not {choice!r:.60}")
    chosen: list[list[Value]] = []
    for name in [choice] if isinstance(choice, str) else map(str, choice):
        wanted = name.removeprefix("%")
        named = [loop for loop in loops if any(x.instruction.name == wanted for x in loop)]
        if not named:
            known = ", ".join(dict.fromkeys(x.instruction.name for loop in loops for x in loop))
            raise ArgumentError(
                f"{output} depends on no reduction named {name!r:.80}",
                fix=f"its reductions are: {known or 'none':.400}",
            )
        chosen += [loop for loop in named if loop not in chosen]
    return chosen

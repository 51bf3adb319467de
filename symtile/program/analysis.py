"""`Analysis`: what users hold for one output of a program."""

import functools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from symtile.analysis.tile_analysis import TileAnalysis
from symtile.analysis.verdicts import ProgramVerdict
from symtile.arguments import Ints
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.graph import operations as ops
from symtile.graph.inline import FlatGraph, Value, ancestors
from symtile.graph.inputs import bind
from symtile.kernel.box_run.batches import Progress
from symtile.kernel.kernel import Kernel
from symtile.kernel.symbolic import SymbolicKernel
from symtile.kernel.verification import Comparison, verify
from symtile.program.fused import fused_plan
from symtile.tiling import Requirement

if TYPE_CHECKING:
    from symtile.backends.pallas import PallasSpecs
    from symtile.plan import Plan
    from symtile.render.report import Report
    from symtile.tuning import Memory, TargetLike, Tilings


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

    def __init__(self, graph: FlatGraph, output: int, reductions: bool | Iterable[str]) -> None:
        value = graph.outputs[output]
        super().__init__(graph.inputs, value, _chosen_reductions(value, reductions))

    @cached_property
    def _symbolic_kernel(self) -> SymbolicKernel:
        return SymbolicKernel(self)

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
        if target is None and memory is None and require is None:
            return super().check(sizes)
        from symtile.tuning import Limits

        return Limits(self._symbolic_kernel, target, memory, require).check(sizes)

    def kernel(self, sizes: Ints) -> Kernel:
        """The program at these tile sizes, which need not be valid."""
        return Kernel(self._symbolic_kernel, sizes)

    def run(self, sizes: Ints, *args: Any, progress: Progress | None = None) -> Array:
        """The output, with each tile computed from the boxes that `reads` names and nothing else.

        `progress(done, total)` is told the number of finished tiles now and then.
        """
        if not (progress is None or callable(progress)):
            raise ArgumentTypeError(f"progress must be a function, not {progress!r:.60}")
        return self.kernel(sizes).run_on_boxes(bind(self.inputs, args), progress)

    def verify(
        self, sizes: Ints, *args: Any, seed: int = 0, progress: Progress | None = None
    ) -> Comparison:
        """Compares `run` with the whole-array evaluation, on `args` or on seeded inputs.

        Raises `MismatchError`, which names the first wrong tile, or `UndecidedError` if no seeded
        inputs tell the elements of the output apart.
        """
        clamped = self.clamp(sizes)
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

        return Tilings(self._symbolic_kernel, target, memory, require)

    def to_pallas(self, sizes: Ints) -> "PallasSpecs":
        """The grid, block specs and masks of a Pallas kernel for a TPU, as objects and source."""
        from symtile.backends.pallas import PallasSpecs

        return PallasSpecs(self.kernel(sizes))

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

"""`Kernel`: a program at given tile sizes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symtile.arguments import Ints, Shape
from symtile.dtypes import Array
from symtile.errors import ArgumentError, LimitError
from symtile.graph.inline import Value
from symtile.graph.reference import evaluate, require_evaluable
from symtile.kernel.blocks import Block
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body, KernelPlan, LoopSizes, build_body
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.box_run.batches import BoxRun
from symtile.kernel.interpret import interpret, interpreter_work
from symtile.kernel.progress import Progress, require_progress
from symtile.kernel.pseudocode import pseudocode
from symtile.kernel.symbolic import SymbolicKernel

MAX_RUN_WORK = 1 << 36
"""The most elements that `Kernel.run` computes."""


def require_language(language: str) -> None:
    if language not in ("triton", "pallas"):
        raise ArgumentError(
            f"there is no emitter for {language!r:.60}", fix="use 'triton' or 'pallas'"
        )


class KernelOptions(NamedTuple):
    """What a device's model chose beside the sizes. For None, the emitter chooses.

    `steps` has sizes by the number of a loop, for those that the analysis does not cut.
    """

    steps: Mapping[int, Shape] | None = None
    num_warps: int | None = None
    num_stages: int | None = None
    vmem_bytes: int | None = None


class Kernel:
    """A program at given tile sizes: a grid, and the loops, loads, operations and stores in it.

    Get one from `Analysis.kernel` or `Tiling.kernel`. The sizes need not be valid.

    >>> from symtile import load_hlo
    >>> a = load_hlo('''x = f32[100,64] parameter(0)
    ...                 y = f32[64,100] transpose(x), dimensions={1,0}''').analyze()
    >>> print(a.kernel((64, 32)))
    for j_tile in grid(4):
        j = j_tile * 32 + arange(32)
        i = arange(64)
        j_mask = j < 100
        x = load(X[j, i], mask=j_mask)  # %x = f32[100,64]
        store(OUT[i, j], x, mask=j_mask)  # %y = f32[64,100]
    """

    def __init__(
        self, symbolic: SymbolicKernel, sizes: Ints, options: KernelOptions | None = None
    ) -> None:
        self.symbolic = symbolic
        self.options = options or KernelOptions()
        self.analysis = symbolic.analysis
        self.sizes: Shape = self.analysis.clamp(sizes)
        self.grid: Shape = self.analysis.grid(self.sizes)
        self.inputs = self.analysis.inputs
        self.outputs = self.analysis.outputs
        self._bodies: dict[Dialect, Body] = {}

    def body(self, dialect: Dialect | None = None) -> Body:
        """The statements of one program of the grid, as a language with this dialect needs them."""
        dialect = dialect or Dialect()
        if dialect not in self._bodies:
            self._bodies[dialect] = build_body(self._plan, dialect)
        return self._bodies[dialect]

    @cached_property
    def _plan(self) -> KernelPlan:
        analysis, steps, loops = self.analysis, self.options.steps or {}, {}
        for number, group in enumerate(self.symbolic.shared_loops):
            sizes = tuple(self.sizes[axis] for axis in analysis.axes_cutting(group[0]))
            loops.update(dict.fromkeys(group, LoopSizes(number, sizes or steps.get(number))))
        sizes = self.sizes[: len(analysis.shape)]
        names = frozenset(value.name.partition(".")[0] for value in self.inputs)
        outputs, rows = analysis.placed_outputs, self.symbolic.rows
        return KernelPlan(outputs, analysis.shape, sizes, loops, rows, names)

    def run(self, *args: Any, progress: Progress | None = None) -> tuple[Array, ...]:
        """The outputs, computed on numpy with the kernel's own loops and accumulators.

        `progress(done, total)` is told the number of finished programs now and then.
        """
        require_progress(progress)
        inputs, body = self.analysis.bind(args), self.body()
        require_evaluable(self.outputs)
        if interpreter_work(body) > MAX_RUN_WORK:
            raise LimitError(
                f"running the kernel at {self.sizes} takes over {MAX_RUN_WORK:,} operations",
                fix="use larger tiles or smaller shapes, or materialize what it recomputes",
            )
        loaded = list(dict.fromkeys(x.array for x in ir.all_of_type(ir.Load, body.statements)))
        arrays = dict(zip(loaded, evaluate(loaded, inputs), strict=True))
        return tuple(interpret(body, arrays, self.outputs, progress))

    def source(self, language: str) -> str:
        """A Python module in `"triton"` or `"pallas"`, which defines `run(*args)`.

        Raises `UnsupportedError` for an instruction that the language cannot express.
        """
        require_language(language)
        if language == "triton":
            from symtile.backends.triton import triton_source

            return triton_source(self)
        from symtile.backends.pallas import pallas_source

        return pallas_source(self)

    @cached_property
    def loaded_blocks(self) -> list[Block]:
        """The distinct boxes that are read from the inputs, in their order. Offsets are not."""
        values = self.analysis.constraints.bind(self.sizes)
        distinct = [
            load.block
            for load in self.symbolic.loads
            if not load.block.is_offset
            and not any(
                load.block.has_mask_of(alias) and not alias.is_offset and is_same.holds(values)
                for alias, is_same in load.aliases.items()
            )
        ]
        return sorted(distinct, key=lambda block: self.inputs.index(block.node.value))

    def run_on_boxes(self, inputs: Mapping[Value, Array], progress: Progress | None) -> list[Array]:
        """The outputs, with each value of each tile computed on its box and nowhere else."""
        require_progress(progress)
        require_evaluable([*self.outputs, *(node.value for node in self.analysis.nodes)])
        if not self.symbolic.blocks:
            return [np.empty(output.type.shape, output.type.dtype) for output in self.outputs]
        evaluator = self.analysis.box_evaluator(self.sizes, inputs)
        return BoxRun(self.symbolic, evaluator, inputs).outputs(progress)

    def __str__(self) -> str:
        return pseudocode(self.body(Dialect(keeps_precision=True)))

    def __repr__(self) -> str:
        return f"<Kernel of {', '.join(map(repr, self.outputs))} at {self.sizes}>"

"""`Kernel`: a program at given tile sizes."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from symtile.arguments import Ints, Shape
from symtile.dtypes import Array
from symtile.graph.inline import Value
from symtile.graph.reference import require_evaluable
from symtile.kernel.blocks import Block
from symtile.kernel.box_run.batches import BoxRun, Progress
from symtile.kernel.symbolic import SymbolicKernel


class Kernel:
    """A `SymbolicKernel` at given sizes, which need not be valid."""

    def __init__(self, symbolic: SymbolicKernel, sizes: Ints) -> None:
        self.symbolic = symbolic
        self.analysis = symbolic.analysis
        self.sizes: Shape = self.analysis.clamp(sizes)
        self.grid: Shape = self.analysis.grid(self.sizes)

    @cached_property
    def loaded_blocks(self) -> list[Block]:
        """The distinct boxes that are read from the inputs, in their order. Offsets are not."""
        values = self.analysis.constraints.bind(self.sizes)
        distinct = [
            block
            for block, aliases in self.symbolic.loads
            if not block.is_offset
            and not any(
                block.has_mask_of(alias) and not alias.is_offset and is_same.holds(values)
                for alias, is_same in aliases.items()
            )
        ]
        return sorted(distinct, key=lambda block: self.analysis.inputs.index(block.node.value))

    def run_on_boxes(self, inputs: Mapping[Value, Array], progress: Progress | None) -> Array:
        """The output, with each value of each tile computed on its box and nowhere else."""
        output = self.analysis.output
        require_evaluable([output, *(node.value for node in self.analysis.nodes)])
        if not self.symbolic.blocks:
            return np.empty(output.type.shape, output.type.dtype)
        evaluator = self.analysis.box_evaluator(self.sizes, inputs)
        return BoxRun(self.symbolic, evaluator, inputs).output(progress)

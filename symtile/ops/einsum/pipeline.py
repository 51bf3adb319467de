"""Runs and prints the steps of an einsum, for one set of strides."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.jit import allocate
from symtile.ops.einsum.lowering import Lowering, Stage
from symtile.ops.einsum.steps import View
from symtile.ops.einsum.tensors import Tensor


class EinsumStep(NamedTuple):
    """One step of an `EinsumPlan`. A multiplication and an addition are one FLOP each."""

    kind: str
    formula: str
    bytes_moved: int
    flops: int
    method: str


class Pipeline:
    """`run(*arrays, out=None)` computes `output` from arrays that `operands` describe."""

    def __init__(self, operands: Sequence[Tensor], output: Tensor, threads: int) -> None:
        self.operands, self.output = operands, output
        self.view = View(output)
        self.stages: list[Stage] = []
        if all(operand.size for operand in operands):
            self.stages = Lowering(operands, self.view.result, threads).stages
        self._earlier = list(enumerate(self.stages[:-1], len(operands)))
        self.needs_zeros = bool(self.view.diagonals) or not self.stages
        self.run: Callable[..., Array] = self._run_into_view
        if self.view.is_identity and self.stages:
            self.run = self._run_stages if len(self.stages) > 1 else self.stages[0].step.run

    def _run_stages(self, *arrays: Array, out: Array | None = None) -> Array:
        # Each value is read once, and freed then.
        values = dict(enumerate(arrays))
        for number, (step, sources) in self._earlier:
            values[number] = step.run(*map(values.pop, sources))
        step, sources = self.stages[-1]
        return step.run(*map(values.pop, sources), out=out)

    def _run_into_view(self, *arrays: Array, out: Array | None = None) -> Array:
        if out is None:
            out = (np.zeros if self.needs_zeros else allocate)(self.output.shape, self.output.dtype)
        elif self.needs_zeros:
            out[...] = np.zeros((), out.dtype)
        if self.stages:
            self._run_stages(*arrays, out=self.view.writable(out))
        return out

    def describe(self) -> list[EinsumStep]:
        names = [f"x{n}" for n in range(len(self.operands))]
        names += [f"t{n}" for n in range(len(self.stages))]
        if not self.needs_zeros:
            names[-1] = "out"
        steps = []
        for name, (step, numbers) in zip(names[len(self.operands) :], self.stages, strict=True):
            sources = map(_indexed, [names[n] for n in numbers], step.sources)
            formula = f"{_indexed(name, step.result)} = {' * '.join(sources)}"
            steps.append(EinsumStep(step.kind, formula, step.bytes_moved, step.flops, step.method))
        out, size = _indexed("out", self.output), self.output.nbytes
        if not self.stages:
            steps.append(EinsumStep("fill", f"{out} = 0", size, 0, "numpy"))
        elif self.needs_zeros:
            formula = f"{out} = {_indexed(names[-1], self.view.result)}"
            steps.append(EinsumStep("inflate", formula, size, 0, f"zeros, around {names[-1]}"))
        return steps


def _indexed(name: str, tensor: Tensor) -> str:
    return f"{name}[{','.join(tensor.labels)}]"

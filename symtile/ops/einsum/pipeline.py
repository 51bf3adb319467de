"""Runs and prints the steps of an einsum, for one set of strides."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.gemm import Tensor
from symtile.jit import Machine, allocate
from symtile.ops.einsum.lowering import EinsumLowering
from symtile.ops.einsum.steps import view_step


class EinsumStep(NamedTuple):
    """One step of an `EinsumPlan`. A multiplication and an addition are one FLOP each."""

    kind: str
    formula: str
    bytes_moved: int
    flops: int
    method: str


class EinsumPipeline:
    """`run(*arrays, out=None)` computes `output` from arrays that `operands` describe."""

    def __init__(
        self, operands: Sequence[Tensor], output: Tensor, threads: int, machine: Machine
    ) -> None:
        self.operands, self.output = operands, output
        self.view = view_step(output)
        steps = []
        if all(operand.size for operand in operands):
            steps = EinsumLowering(operands, self.view.result, threads, machine).steps
        # Operands and results are numbered in order, and each step has the numbers of its sources.
        numbers = {id(x): n for n, x in enumerate([*operands, *[step.result for step in steps]])}
        self.steps = [(step, [numbers[id(x)] for x in step.sources]) for step in steps]
        self._earlier = list(enumerate(self.steps[:-1], len(operands)))
        self.needs_zeros = self.view.kind == "diagonal" or not self.steps
        self.run: Callable[..., Array] = self._run_into_view
        if self.view.result.labels == output.labels and self.steps:
            self.run = self._run_steps if len(self.steps) > 1 else steps[0].run

    def _run_steps(self, *arrays: Array, out: Array | None = None) -> Array:
        # Each value is read once, and freed then.
        values = dict(enumerate(arrays))
        for number, (step, sources) in self._earlier:
            values[number] = step.run(*map(values.pop, sources))
        step, sources = self.steps[-1]
        return step.run(*map(values.pop, sources), out=out)

    def _run_into_view(self, *arrays: Array, out: Array | None = None) -> Array:
        if out is None:
            out = (np.zeros if self.needs_zeros else allocate)(self.output.shape, self.output.dtype)
        elif self.needs_zeros:
            out[...] = np.zeros((), out.dtype)
        if self.steps:
            view = self.view.run(out)
            if self.needs_zeros:
                view.flags.writeable = True  # numpy's diagonals are read-only.
            self._run_steps(*arrays, out=view)
        return out

    def describe(self) -> list[EinsumStep]:
        names = [f"x{n}" for n in range(len(self.operands))]
        names += [f"t{n}" for n in range(len(self.steps))]
        if not self.needs_zeros:
            names[-1] = "out"
        rows = []
        for name, (step, numbers) in zip(names[len(self.operands) :], self.steps, strict=True):
            sources = map(_indexed, [names[n] for n in numbers], step.sources)
            formula = f"{_indexed(name, step.result)} = {' * '.join(sources)}"
            rows.append(EinsumStep(step.kind, formula, step.bytes_moved, step.flops, step.method))
        out, size = _indexed("out", self.output), self.output.nbytes
        if not self.steps:
            rows.append(EinsumStep("fill", f"{out} = 0", size, 0, "numpy"))
        elif self.needs_zeros:
            formula = f"{out} = {_indexed(names[-1], self.view.result)}"
            rows.append(EinsumStep("inflate", formula, size, 0, f"zeros, around {names[-1]}"))
        return rows


def _indexed(name: str, tensor: Tensor) -> str:
    return f"{name}[{','.join(tensor.labels)}]"

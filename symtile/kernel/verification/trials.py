"""Runs a tiling on as many inputs as it takes to tell the output's elements apart."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symtile.analysis.nodes import Node
from symtile.analysis.propagate import Propagation
from symtile.arguments import as_int
from symtile.dtypes import Array
from symtile.errors import LimitError, MismatchError, UndecidedError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors
from symtile.graph.reference import evaluate, require_evaluable
from symtile.integers import ceil_div
from symtile.kernel.body.ir import ForLoop, all_of_type
from symtile.kernel.interpret import interpreter_work
from symtile.kernel.kernel import Kernel
from symtile.kernel.progress import WHOLE, Progress, part_of
from symtile.kernel.verification.comparison import compare
from symtile.kernel.verification.evidence import Evidence
from symtile.kernel.verification.random_inputs import Distribution, distributions, random_array
from symtile.kernel.verification.rounding import perturbed_outputs
from symtile.text import counted

MAX_VERIFY_ELEMENTS = 1 << 28
"""The most elements that the inputs and the largest other array may have together."""

_MOST_ROUNDS = 16
_LEAST_ROUNDS_TO_GIVE_UP = 3
_SPARE_WORK = 1 << 24
"""The elements to compute in search of better inputs, once those found are good enough."""
_MOST_WORK = 1 << 29
"""After this many, inputs are good enough if they tell anything apart along every axis."""
_WORK_OF_AN_INSTRUCTION = 5_000
_SPARE_KERNEL_WORK = 1 << 29
_MOST_RECOMPUTATION = 16


class Comparison(NamedTuple):
    """A passed check, of `runs` sets of inputs.

    `not_finite` counts the elements that were NaN or infinite in every run, which show little.
    `weakness` says why inputs that the user gave could not tell elements apart, if they could not.
    `unchecked_kernel` says why only the run on boxes was compared, if the kernel's was not.
    """

    tiles: int
    elements: int
    not_finite: int
    largest_difference: float
    runs: int = 1
    weakness: str = ""
    unchecked_kernel: str = ""

    def __str__(self) -> str:
        tiles = counted(self.tiles, "tile")
        if self.weakness:
            return f"no tile of {tiles} differs, but that shows little: {self.weakness}"
        text = f"{self.elements:,} elements in {tiles} match the run on whole arrays"
        if self.runs > 1:
            text += f", on {self.runs} sets of inputs"
        if self.not_finite:
            text += f" ({self.not_finite:,} are not finite)"
        if self.unchecked_kernel:
            text += f"; the kernel's own run was not compared, as {self.unchecked_kernel}"
        return text


def verify(
    kernel: Kernel, given: Mapping[Value, Array] | None, seed: int, progress: Progress | None
) -> Comparison:
    """Compares both runs with the whole-array evaluation, on `given` or else on seeded inputs."""
    values, inputs = ancestors(kernel.outputs), kernel.inputs
    require_evaluable([*values, *inputs])
    needed = sum(x.type.size for x in inputs) + max(value.type.size for value in values)
    if needed > MAX_VERIFY_ELEMENTS:
        raise LimitError(
            f"verifying {kernel.analysis.output} needs arrays of {needed:,} elements",
            cause=f"the limit is {MAX_VERIFY_ELEMENTS:,}",
            fix="verify one fusion, or the same program on smaller shapes",
        )
    rng = np.random.default_rng(as_int(seed, "seed", minimum=0))
    results, count = [], len(kernel.outputs)
    for number, output in enumerate(kernel.outputs):
        if output.type.size:
            own = part_of(progress, number / count, (number + 1) / count)
            results.append(_Trials(kernel, number, own).verify(given, rng))
    if progress:
        progress(WHOLE, WHOLE)
    return Comparison(
        math.prod(kernel.grid[: kernel.symbolic.rank]),
        sum(result.elements for result in results),
        sum(result.not_finite for result in results),
        max((result.largest_difference for result in results), default=0.0),
        max((result.runs for result in results), default=1),
        max((result.weakness for result in results), default=""),
        max((result.unchecked_kernel for result in results), default=""),
    )


class _Trials:
    """The runs that check output `number` of a kernel, and what they have shown."""

    def __init__(self, kernel: Kernel, number: int, progress: Progress | None) -> None:
        self._kernel, self._number, self._progress = kernel, number, progress
        self._inputs, self._share_left = kernel.inputs, 1.0
        self._output, placement = kernel.analysis.placed_outputs[number]
        self._sizes = tuple(1 if axis is None else kernel.sizes[axis] for axis in placement)
        self._nodes = kernel.analysis.nodes
        if len(kernel.outputs) > 1:
            own = [(self._output, range(self._output.type.rank))]
            self._nodes = Propagation(own, self._output.type.shape, {}).nodes
        self.evidence = Evidence(self._output.type.shape, _varying_axes(self._output, self._nodes))
        self._never_finite: Array = np.ones((), bool)
        self._differences: list[float] = []
        self._unchecked_kernel = _obstacle_to_running(kernel)

    def verify(self, given: Mapping[Value, Array] | None, rng: np.random.Generator) -> Comparison:
        used = set(self._inputs).intersection(ancestors([self._output]))
        if given or not any(x.type.size for x in used):
            self.try_inputs(given or {x: random_array(x.type, rng) for x in self._inputs})
            return self._result(self.evidence.weakness if given else "")
        self.search(distributions(_reduced_lengths(self._nodes)), rng)
        if weakness := self.evidence.weakness:
            raise UndecidedError(
                f"no seeded inputs tell the elements of {self._output} apart, "
                "so a match would show nothing",
                cause=weakness,
                fix="pass arguments of your own (--inputs), or verify one fusion at a time",
            )
        return self._result()

    def search(self, choices: Sequence[Distribution], rng: np.random.Generator) -> None:
        """Draws from each distribution for as long as it tells more, and then from the next."""
        values = ancestors([self._output, *self._inputs])
        work = sum(value.type.size + _WORK_OF_AN_INSTRUCTION for value in values)
        spent = exhausted = 0
        while exhausted < len(choices) * _MOST_ROUNDS:
            choice = choices[exhausted % len(choices)]
            inputs = {x: random_array(x.type, rng, choice) for x in self._inputs}
            exhausted += not self.try_inputs(inputs)
            spent += work
            rounds, share = exhausted // len(choices), self.evidence.share
            # Slices may be equal whatever the inputs, as those of a padding or a repeat are.
            if self.evidence.weakness:
                is_enough = rounds >= _LEAST_ROUNDS_TO_GIVE_UP
            else:
                is_enough = rounds >= 1 or share >= 0.5 or spent > _MOST_WORK
            if share == 1 or (is_enough and spent > _SPARE_WORK):
                return

    def try_inputs(self, inputs: Mapping[Value, Array]) -> bool:
        """Runs the tiling on the first inputs, and on later ones if they tell more."""
        (expected,) = evaluate([self._output], inputs)
        tells_more = self.evidence.add(expected)
        if tells_more or not self._differences:
            with np.errstate(all="ignore"):
                self._never_finite = self._never_finite & ~np.isfinite(expected)
            self._differences.append(self._compare_boxes(inputs, expected))
            if not self._unchecked_kernel:
                self._compare_kernel(inputs, expected)
        return tells_more

    def _next_progress(self) -> Progress | None:
        """Nobody knows how many runs there will be, so each counts as half of what is left."""
        self._share_left /= 2
        return part_of(self._progress, 1 - 2 * self._share_left, 1 - self._share_left)

    def _compare_boxes(self, inputs: Mapping[Value, Array], expected: Array) -> float:
        actual = self._kernel.run_on_boxes(inputs, self._next_progress())[self._number]
        return compare(actual, expected, self._sizes, perturbed_outputs(self._output, inputs))

    def _compare_kernel(self, inputs: Mapping[Value, Array], expected: Array) -> None:
        actual = self._kernel.run(*inputs.values(), progress=self._next_progress())[self._number]
        loops = all_of_type(ForLoop, self._kernel.body().statements)
        steps = max((math.prod(v.extent for v in loop.steps) for loop in loops), default=1)
        try:
            compare(actual, expected, self._sizes, perturbed_outputs(self._output, inputs, steps))
        except MismatchError as error:
            error.message = f"in the kernel's run, {error.message}"
            raise
        except UndecidedError as error:
            self._unchecked_kernel = error.message

    def _result(self, weakness: str = "") -> Comparison:
        return Comparison(
            math.prod(map(ceil_div, self._output.type.shape, self._sizes)),
            self._output.type.size,
            int(self._never_finite.sum()),
            max(self._differences),
            len(self._differences),
            weakness,
            self._unchecked_kernel,
        )


def _obstacle_to_running(kernel: Kernel) -> str:
    """Why the kernel's own run is left out, if it is."""
    try:
        work = interpreter_work(kernel.body())
    except (LimitError, UnsupportedError) as error:
        return error.message
    elements = sum(value.type.size for value in ancestors(kernel.outputs))
    is_slow = work > _SPARE_KERNEL_WORK + _MOST_RECOMPUTATION * elements
    return "it takes too many small steps, or recomputes too much" if is_slow else ""


def _varying_axes(output: Value, nodes: Sequence[Node]) -> list[int]:
    """The axes along which the output reads different elements of some input."""
    sources = (
        node for node in nodes if isinstance(node.value.operation, ops.Parameter | ops.Opaque)
    )
    axes = set[int]().union(*(node.access.axes for node in sources))
    return [axis for axis, extent in enumerate(output.type.shape) if extent > 1 and axis in axes]


def _reduced_lengths(nodes: Sequence[Node]) -> list[int]:
    """For each instruction that combines several elements into one, how many."""
    maps = (node.local.maps[0] for node in nodes if node.local.maps)
    return [max(1, math.prod(s.extent for s in m.ranges)) for m in maps if m.ranges]

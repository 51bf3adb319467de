"""Runs a tiling on as many inputs as it takes to tell the output's elements apart."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.analysis.nodes import Node
from symtile.arguments import Shape, as_int
from symtile.dtypes import Array
from symtile.errors import LimitError, UndecidedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors
from symtile.graph.inputs import bind
from symtile.graph.reference import evaluate, require_evaluable
from symtile.integers import ceil_div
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
_WORK_OF_AN_INSTRUCTION = 5_000


class Comparison(NamedTuple):
    """A passed check, of `runs` sets of inputs.

    `not_finite` counts the elements that were NaN or infinite in every run, which show little.
    `weakness` says why inputs that the user gave could not tell elements apart, if they could not.
    """

    tiles: int
    elements: int
    not_finite: int
    largest_difference: float
    runs: int = 1
    weakness: str = ""

    def __str__(self) -> str:
        tiles = counted(self.tiles, "tile")
        if self.weakness:
            return f"no tile of {tiles} differs, but that shows little: {self.weakness}"
        text = f"{self.elements:,} elements in {tiles} match the run on whole arrays"
        if self.runs > 1:
            text += f", on {self.runs} sets of inputs"
        return text + (f" ({self.not_finite:,} are not finite)" if self.not_finite else "")


def verify(
    inputs: Sequence[Value],
    output: Value,
    nodes: Sequence[Node],
    sizes: Shape,
    run: Callable[..., Array],
    args: Sequence[Any],
    seed: int,
) -> Comparison:
    """Compares `run` with the whole-array evaluation, on `args` or else on seeded inputs."""
    values = ancestors([output])
    require_evaluable([*values, *inputs])
    needed = sum(x.type.size for x in inputs) + max(value.type.size for value in values)
    if needed > MAX_VERIFY_ELEMENTS:
        raise LimitError(
            f"verifying {output} needs arrays of {needed:,} elements",
            cause=f"the limit is {MAX_VERIFY_ELEMENTS:,}",
            fix="verify one fusion, or the same program on smaller shapes",
        )
    rng = np.random.default_rng(as_int(seed, "seed", minimum=0))
    if not output.type.size:
        return Comparison(0, 0, 0, 0.0)
    trials = _Trials(inputs, output, nodes, sizes, run)
    if args or not any(x.type.size for x in set(inputs).intersection(values)):
        given = args or [random_array(x.type, rng) for x in inputs]
        trials.try_inputs(bind(inputs, given))
        return trials.result(trials.evidence.weakness if args else "")
    trials.search(distributions(_reduced_lengths(nodes)), rng)
    if weakness := trials.evidence.weakness:
        raise UndecidedError(
            f"no seeded inputs tell the elements of {output} apart, so a match would show nothing",
            cause=weakness,
            fix="pass arguments of your own (--inputs), or verify one fusion at a time",
        )
    return trials.result()


class _Trials:
    """The runs of one verification, and what they have shown."""

    def __init__(
        self,
        inputs: Sequence[Value],
        output: Value,
        nodes: Sequence[Node],
        sizes: Shape,
        run: Callable[..., Array],
    ) -> None:
        self._inputs, self._output, self._sizes, self._run = inputs, output, sizes, run
        self.evidence = Evidence(output.type.shape, _varying_axes(output, nodes))
        self._never_finite: Array = np.ones((), bool)
        self._differences: list[float] = []

    def search(self, choices: Sequence[Distribution], rng: np.random.Generator) -> None:
        """Draws from each distribution for as long as it tells more, and then from the next."""
        values = ancestors([self._output, *self._inputs])
        work = sum(value.type.size + _WORK_OF_AN_INSTRUCTION for value in values)
        wasted = 0
        for number, choice in enumerate([*choices] * _MOST_ROUNDS):
            while self.try_inputs({x: random_array(x.type, rng, choice) for x in self._inputs}):
                if self.evidence.share == 1:
                    return
            wasted += work
            rounds = (number + 1) // len(choices)
            # Slices may be equal whatever the inputs, as those of a padding or a repeat are.
            if self.evidence.weakness:
                is_enough = rounds >= _LEAST_ROUNDS_TO_GIVE_UP
            else:
                is_enough = rounds >= 1 or self.evidence.share >= 0.5
            if is_enough and wasted > _SPARE_WORK:
                return

    def try_inputs(self, inputs: Mapping[Value, Array]) -> bool:
        """Runs the tiling on the first inputs, and on later ones if they tell more."""
        (expected,) = evaluate([self._output], inputs)
        tells_more = self.evidence.add(expected)
        if tells_more or not self._differences:
            with np.errstate(all="ignore"):
                self._never_finite = self._never_finite & ~np.isfinite(expected)
            actual, perturbed = self._run(*inputs.values()), perturbed_outputs(self._output, inputs)
            self._differences.append(compare(actual, expected, self._sizes, perturbed))
        return tells_more

    def result(self, weakness: str = "") -> Comparison:
        shape = self._output.type.shape
        tiles = math.prod(map(ceil_div, shape, self._sizes))
        not_finite, runs = int(self._never_finite.sum()), len(self._differences)
        return Comparison(
            tiles, math.prod(shape), not_finite, max(self._differences), runs, weakness
        )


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

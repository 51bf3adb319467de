"""Compares `partition` with the best of all partitions, on small random graphs.

`python -m benchmarks.best_partition FIRST COUNT [DEVICE]` prints the ratio for each seed. The best
is found through `analyze` alone: every set of instructions is stored in turn, and those are shared
out among kernels in every way. It splits no reduction, so `partition` may come out ahead of it.
"""

import functools
import graphlib
import itertools
import math
import random
import statistics
import sys
from collections.abc import Iterator, Sequence

import symtile

_EXTENTS = (16, 64, 96, 256, 1024, 2048, 4096)
_REDUCER = "{{ a = {0}[] parameter(0) b = {0}[] parameter(1) ROOT c = {0}[] {1}(a, b) }}"


class RandomGraph:
    """Matrices that go through arithmetic, dots, reductions and movement, and are used again.

    `operands` has, for each instruction that may be stored, those among them that it reads.
    """

    def __init__(self, seed: int, steps: int) -> None:
        self._rng = rng = random.Random(seed)
        self._element = rng.choice(["bf16", "bf16", "f32"])
        self._lines = [f"zero = {self._element}[] constant(0)"]
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._parameters = 0
        self.operands: dict[str, list[str]] = {}
        first = self._parameter((rng.choice(_EXTENTS[3:]), rng.choice(_EXTENTS)))
        kinds = [self._unary, self._binary, self._binary, self._dot, self._dot, self._centred]
        kinds += [self._centred, self._transposed, self._reshaped, self._shifted]
        while len(self.operands) < steps:
            matrices = [x for x in self.operands if len(self._shapes[x]) == 2] or [first]
            rng.choice(kinds)(matrices[-1] if rng.random() < 0.7 else rng.choice(matrices))
        read = {x for operands in self.operands.values() for x in operands}
        self.outputs = [name for name in self.operands if name not in read]
        self.text = "\n".join([*self._lines, f"ROOT out = tuple({', '.join(self.outputs)})"])

    def _typed(self, shape: Sequence[int]) -> str:
        return f"{self._element}[{','.join(map(str, shape))}]"

    def _parameter(self, shape: tuple[int, ...]) -> str:
        name = f"p{self._parameters}"
        self._lines.append(f"{name} = {self._typed(shape)} parameter({self._parameters})")
        self._shapes[name], self._parameters = shape, self._parameters + 1
        return name

    def _add(self, shape: tuple[int, ...], text: str, *operands: str) -> str:
        name = f"v{len(self.operands)}"
        self._lines.append(f"{name} = {self._typed(shape)} {text}")
        self._shapes[name], self.operands[name] = shape, [x for x in operands if x in self.operands]
        return name

    def _unary(self, x: str) -> None:
        self._add(self._shapes[x], f"{self._rng.choice(['tanh', 'exponential', 'abs'])}({x})", x)

    def _binary(self, x: str) -> None:
        others = [y for y, shape in self._shapes.items() if shape == self._shapes[x] and y != x]
        y = self._rng.choice(others) if others else self._parameter(self._shapes[x])
        self._add(self._shapes[x], f"{self._rng.choice(['add', 'multiply'])}({x}, {y})", x, y)

    def _dot(self, x: str) -> None:
        (rows, depth), columns = self._shapes[x], self._rng.choice(_EXTENTS)
        axes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        self._add((rows, columns), f"dot({x}, {self._parameter((depth, columns))}), {axes}", x)

    def _centred(self, x: str) -> None:
        shape, axis = self._shapes[x], self._rng.choice([0, 1, 1])
        reducer = _REDUCER.format(self._element, self._rng.choice(["add", "maximum"]))
        text = f"reduce({x}, zero), dimensions={{{axis}}}, to_apply={reducer}"
        total = self._add((shape[1 - axis],), text, x)
        if self._rng.random() < 0.8:
            spread = f"{self._typed(shape)} broadcast({total}), dimensions={{{1 - axis}}}"
            self._lines.append(f"{total}_spread = {spread}")
            self._add(shape, f"subtract({x}, {total}_spread)", x, total)

    def _transposed(self, x: str) -> None:
        self._add(self._shapes[x][::-1], f"transpose({x}), dimensions={{1,0}}", x)

    def _reshaped(self, x: str) -> None:
        rows, columns = self._shapes[x]
        self._add((rows // 4, columns * 4), f"reshape({x})", x)

    def _shifted(self, x: str) -> None:
        self._add(self._shapes[x], f"pad({x}, zero), padding=1_-1x0_0", x)


def _groupings(names: Sequence[str]) -> Iterator[list[tuple[str, ...]]]:
    """Every way to share the names out among groups."""
    if not names:
        yield []
        return
    for rest in _groupings(names[1:]):
        yield [(names[0],), *rest]
        for n, group in enumerate(rest):
            yield [*rest[:n], (names[0], *group), *rest[n + 1 :]]


def best_seconds(graph: RandomGraph, device: str) -> float:
    program = symtile.load_hlo(graph.text)

    def reads(outputs: Sequence[str], stored: set[str]) -> frozenset[str]:
        found, pending = set(), [x for name in outputs for x in graph.operands[name]]
        while pending:
            if (name := pending.pop()) in stored and name not in outputs:
                found.add(name)
            else:
                pending += graph.operands[name]
        return frozenset(found)

    @functools.cache
    def seconds(outputs: tuple[str, ...], inputs: frozenset[str]) -> float:
        try:
            analysis = program.analyze(list(outputs), reductions=True, materialize=sorted(inputs))
        except symtile.SymtileError:  # no grid covers the outputs
            return math.inf
        return min((x.seconds for x in analysis.tilings(device).best(1)), default=math.inf)

    best, inner = math.inf, [name for name in graph.operands if name not in graph.outputs]
    for count in range(len(inner) + 1):
        for chosen in itertools.combinations(inner, count):
            stored = {*chosen, *graph.outputs}
            for groups in _groupings(sorted(stored)):
                inputs = {group: reads(group, stored) for group in groups}
                if set(chosen) <= set().union(*inputs.values()) and _has_an_order(inputs):
                    total = 0.0
                    for group in groups:
                        total += seconds(group, inputs[group]) if total < best else 0
                    best = min(best, total)
    return best


def _has_an_order(inputs: dict[tuple[str, ...], frozenset[str]]) -> bool:
    needs = {group: [x for x in inputs if not read.isdisjoint(x)] for group, read in inputs.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError:
        return False
    return True


def ratio(seed: int, device: str = "h100", steps: int = 0) -> float:
    graph = RandomGraph(seed, steps or 4 + seed % 3)
    return symtile.load_hlo(graph.text).partition(device).seconds / best_seconds(graph, device)


def main(first: str, count: str, device: str = "h100") -> None:
    ratios = []
    for seed in range(int(first), int(first) + int(count)):
        ratios.append(ratio(seed, device))
        print(f"{seed}: {ratios[-1]:.3f}", flush=True)
    within = sum(x <= 1.05 for x in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"{within} of {len(ratios)} within 5%; mean {mean:.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

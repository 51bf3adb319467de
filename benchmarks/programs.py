"""Reading HLO, analysing programs, and running them tile by tile."""

import math
import random
import time
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Row, best_time, main
from symtile import load_hlo
from symtile.kernel.verification import random_array

_SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"
_METADATA = ', metadata={op_name="jit(step)/layer/mul" source_file="model.py" source_line=41}'


class Text:
    """Writes the instructions of an entry computation."""

    def __init__(self, suffix: str = "") -> None:
        self.lines: list[str] = []
        self.suffix = suffix
        self.parameters = 0

    def add(self, shape: tuple[int, ...], call: str) -> str:
        name = f"%v.{len(self.lines)}"
        self.lines.append(f"  {name} = f32[{','.join(map(str, shape))}] {call}{self.suffix}")
        return name

    def parameter(self, *shape: int) -> str:
        self.parameters += 1
        return self.add(shape, f"parameter({self.parameters - 1})")

    def __str__(self) -> str:
        return "\n".join([f"HloModule m\n{_SUM}ENTRY main {{", *self.lines, "}"])


def attention_blocks(count: int, length: int, heads: int, depth: int, suffix: str = "") -> Text:
    """Residual attention layers, of 16 instructions each."""
    text, width = Text(suffix), heads * depth
    flat, split, scores = (length, width), (heads, length, depth), (heads, length, length)
    product = "lhs_contracting_dims={%d}, rhs_contracting_dims={%d}"
    batched = "lhs_batch_dims={0}, rhs_batch_dims={0}, " + product
    x, zero = text.parameter(*flat), text.add((), "constant(0)")
    for _ in range(count):
        y = text.add(flat, f"dot({x}, {text.parameter(width, width)}), {product % (1, 0)}")
        y = text.add((length, heads, depth), f"reshape({text.add(flat, f'tanh({y})')})")
        y = text.add(split, f"transpose({y}), dimensions={{1,0,2}}")
        s = text.add(scores, f"dot({y}, {y}), {batched % (2, 2)}")
        e = text.add(scores, f"exponential({text.add(scores, f'tanh({s})')})")
        total = text.add(scores[:2], f"reduce({e}, {zero}), dimensions={{2}}, to_apply=sum")
        total = text.add(scores, f"broadcast({total}), dimensions={{0,1}}")
        y = text.add(
            split, f"dot({text.add(scores, f'divide({e}, {total})')}, {y}), {batched % (2, 1)}"
        )
        y = text.add((length, heads, depth), f"transpose({y}), dimensions={{1,0,2}}")
        x = text.add(flat, f"add({x}, {text.add(flat, f'reshape({y})')})")
    return text


def convolution_blocks(count: int, side: int, features: int) -> Text:
    """Residual 3x3 convolutions. The halo grows with each, so the pairs grow as count squared."""
    text, shape = Text(), (1, side, side, features)
    x, kernel = text.parameter(*shape), text.parameter(3, 3, features, features)
    attributes = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"
    for _ in range(count):
        y = text.add(shape, f"convolution({x}, {kernel}), {attributes}")
        x = text.add(shape, f"add({x}, {text.add(shape, f'tanh({y})')})")
    return text


def distinct_slices(count: int, rng: random.Random) -> Text:
    """Every instruction has a shape and a map of its own, so no work is shared."""
    text, rows, columns = Text(), 4 * count, rng.randint(3, 9) * count
    x = text.parameter(rows, columns)
    for _ in range(count // 2):
        start = rng.randint(1, 3)
        bounds = f"[{start}:{rows}], [0:{columns}]"
        x = text.add((rows - start, columns), f"slice({x}), slice={{{bounds}}}")
        rows, columns = columns, rows - start
        x = text.add((rows, columns), f"transpose({x}), dimensions={{1,0}}")
    return text


def small_fusions(count: int, rng: random.Random) -> str:
    """Computations of three instructions, each called once and on a shape of its own."""
    bodies, entry = [], []
    for n in range(count):
        rows, columns = rng.randint(2, 999), rng.randint(2, 999)
        x, y = f"f32[{rows},{columns}]", f"f32[{columns},{rows}]"
        bodies += [
            f"%fused.{n} (p.{n}: {x}) -> {y} {{",
            f"  %p.{n} = {x}{{1,0}} parameter(0)",
            f"  %e.{n} = {x}{{1,0}} exponential(%p.{n})",
            f"  ROOT %t.{n} = {y}{{1,0}} transpose(%e.{n}), dimensions={{1,0}}\n}}\n",
        ]
        entry += [
            f"  %x.{n} = {x}{{1,0}} parameter({n})",
            f"  %fusion.{n} = {y}{{1,0}} fusion(%x.{n}), kind=kLoop, calls=%fused.{n}",
        ]
    return "\n".join([*bodies, "ENTRY main {", *entry, "}"])


def wide_tuples(count: int, rng: random.Random) -> str:
    """A tuple of 300 arrays, taken apart and put together in another order, `count` times."""
    types = [f"f32[{rng.randint(2, 999)},{rng.randint(2, 999)}]{{1,0}}" for _ in range(300)]
    lines = [f"%t.0 = ({', '.join(types)}) parameter(0)"]
    for n in range(count):
        lines += [
            f"%g.{n}.{i} = {x} get-tuple-element(%t.{n}), index={i}" for i, x in enumerate(types)
        ]
        order = rng.sample(range(len(types)), len(types))
        types, names = [types[i] for i in order], [f"%g.{n}.{i}" for i in order]
        lines.append(f"%t.{n + 1} = ({', '.join(types)}) tuple({', '.join(names)})")
    return "\n".join(lines)


def flat_product(rows: int, columns: int) -> Text:
    text = Text()
    operands = f"{text.parameter(rows, 400)}, {text.parameter(400, columns)}"
    axes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    text.add((rows * columns,), f"reshape({text.add((rows, columns), f'dot({operands}), {axes}')})")
    return text


def once(call: Callable[[], object]) -> float:
    """A second call would find the first one's maps in the caches."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def reading(rng: random.Random, quick: bool) -> list[Row]:
    shape = rng.randint(100, 999), rng.randint(2, 20), rng.randint(16, 99)
    numbers = ", ".join(f"{rng.gauss(0, 1):.8g}" for _ in range(80_000))
    makers: dict[str, Callable[[int], object]] = {
        "layers with metadata": lambda n: attention_blocks(410 * n, *shape, _METADATA),
        "bare layers": lambda n: attention_blocks(850 * n, *shape),
        "every shape distinct": lambda n: distinct_slices(13_000 * n, rng),
        "small fusions": lambda n: small_fusions(2800 * n, rng),
        "wide tuples": lambda n: wide_tuples(35 * n, rng),
        "scalar constants": lambda n: "\n".join(
            f"  %constant.{k} = f32[] constant({rng.random():.7g})" for k in range(22_000 * n)
        ),
        "one constant": lambda n: f"c = f32[{80_000 * n}] constant({{{', '.join([numbers] * n)}}})",
    }
    rows = []
    for name, make in makers.items():
        for scale in (1,) if quick else (1, 10):
            text = str(make(scale))
            case, seconds = f"{name}, {len(text) / 1e6:.1f} MB", once(lambda: load_hlo(text))  # noqa: B023
            rows.append(Row("Read HLO", case, seconds, limit=3 * len(text) / 1e7))
    return rows


def analysis_row(name: str, text: Text, limit: float) -> Row:
    module, found = load_hlo(str(text)), []

    def analyse() -> None:
        found.append(module.analyze())
        found[0].check([1] * len(found[0].shape))

    seconds = once(analyse)
    case = f"{name}: {len(text.lines):,} instructions, {len(found[0].nodes):,} pairs"
    return Row("Analyse a program", case, seconds, limit=limit)


def analysing(rng: random.Random, quick: bool) -> list[Row]:
    rows = [
        analysis_row(
            "60 residual convolutions", convolution_blocks(60, rng.randint(130, 300), 8), 1
        )
    ]
    for scale in (1,) if quick else (1, 10):
        shape = rng.randint(100, 999), rng.randint(2, 20), rng.randint(16, 99)
        layers = attention_blocks(63 * scale, *shape)
        rows.append(analysis_row(f"{63 * scale} residual attention layers", layers, scale))
        rows.append(analysis_row("every map distinct", distinct_slices(1000 * scale, rng), scale))
    return rows


def running(rng: random.Random, quick: bool) -> list[Row]:
    """Tiles recompute what their boxes share, so the run on whole arrays is a floor, not a peer."""
    cases = []
    for scale in (1,) if quick else (1, 3):
        side = rng.randint(90, 110) * scale
        cases += [
            ("attention", attention_blocks(1, side, 8, 32), [(1, 1), (16, 32), (7, 20)]),
            (
                "two convolutions",
                convolution_blocks(2, side, 8),
                [(1,) * 4, (1, 2, 2, 8), (1, 16, 16, 8)],
            ),
            ("flat product", flat_product(2 * side, 600), [(1,), (7,), (600,)]),
        ]
    rows = []
    for name, text, tilings in cases:
        module = load_hlo(str(text))
        analysis, generator = module.analyze(), np.random.default_rng(0)
        args = [random_array(x, generator) for x in module.inputs]
        (expected,) = module.run(*args)
        whole = best_time(lambda: module.run(*args))  # noqa: B023
        for sizes in tilings:
            np.testing.assert_allclose(analysis.run(sizes, *args), expected, rtol=1e-4, atol=1e-4)
            tiles = math.prod(analysis.grid(sizes))
            seconds = once(lambda: analysis.run(sizes, *args))  # noqa: B023
            case = f"{name} {analysis.shape} by {sizes}: {tiles:,} tiles"
            rows.append(Row("Run tile by tile", case, seconds, {"whole arrays": whole}))
    return rows


def run(seed: int, quick: bool) -> list[Row]:
    rng = random.Random(seed)
    return [*reading(rng, quick), *analysing(rng, quick), *running(rng, quick)]


if __name__ == "__main__":
    main(run)

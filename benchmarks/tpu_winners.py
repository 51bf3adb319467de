"""Where the block sizes that won an autotuning on real TPUs stand in symtile's ranking.

    SYMTILE_TPU_WINNERS=folder python -m benchmarks.tpu_winners [--all]

The folder has checkouts of openxla/tokamax and vllm-project/tpu-inference, under those last names.
Each winner is stated as the nearest program that symtile has: attention with the heads first, a
grouped matmul with groups of one size, and a quantized matmul whose activations are int8 already.
Winners for other chips are left out, as are all norms, which have no Pallas kernel there.

Tokamax also records each winner's time. That is the time of its own kernel, and not of symtile's.

Three kinds of winner are estimated at over 1.3 times the first pick. Attention on 512 tokens takes
one head in each step, where symtile takes several. A grouped matmul takes 128 rows at a time, which
wastes least where ragged groups meet, or a step that does not divide its sum. And a few quantized
matmuls are so small that the start and end of the pipeline decide.
"""

import argparse
import ast
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp

import symtile
from symtile.text import columns, point_text
from symtile.tuning import DeviceTiling

FOLDERS = {"tpu_v5_lite": "tpu-v5e", "tpu_v5": "tpu-v5p", "tpu_v6_lite": "tpu-v6e"}
LISTED = 100
TOO_SLOW = 1.3


class Winner(NamedTuple):
    kind: str
    device: str
    function: Callable
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    sizes: tuple[int, ...]
    seconds: float | None = None


class Standing(NamedTuple):
    """`rank` counts the listed tilings that are estimated to be faster, up to `LISTED`."""

    winner: Winner
    tiling: DeviceTiling
    best: DeviceTiling
    rank: int

    @property
    def ratio(self) -> float:
        return self.tiling.seconds / self.best.seconds


def attention(q, k, v, mask=lambda scores: scores):
    k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(mask(scores * q.shape[-1] ** -0.5))
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


def causal_attention(q, k, v):
    return attention(q, k, v, lambda x: jnp.where(jnp.tri(*x.shape[-2:], dtype=bool), x, -1e30))


def grouped_matmul(x, w):
    return jnp.einsum("gmk,gkn->gmn", x, w)


def input_gradient(y, w):
    return jnp.einsum("gmn,gkn->gmk", y, w)


def weight_gradient(x, y):
    return jnp.einsum("gmk,gmn->gkn", x, y)


def quantized_matmul(x, w, x_scale, w_scale):
    products = jnp.einsum("mk,nk->mn", x, w, preferred_element_type=jnp.int32)
    return (products * x_scale[:, None] * w_scale).astype(jnp.bfloat16)


def tokamax_entries(root: Path, name: str) -> Iterator[tuple[str, dict, dict, float]]:
    """The device, the problem, the winning config and its seconds, for each forward pass."""
    for folder, device in FOLDERS.items():
        path = root / "tokamax/tokamax/data/autotuning" / folder / f"pallas_mosaic_tpu_{name}.json"
        for key, results in json.loads(path.read_text()).items() if path.exists() else ():
            problem = json.loads(key)
            for config, result in () if problem["return_residuals"] else results.items():
                seconds = statistics.median(result["evaluation_times_ms"]) / 1000
                yield device, problem, json.loads(config), seconds


def bf16_shape(text: object) -> tuple[int, ...] | None:
    match = isinstance(text, str) and re.fullmatch(r"bf16\[([\d,]+)\]", text)
    return tuple(map(int, match[1].split(","))) if match else None


def attention_winners(root: Path) -> Iterator[Winner | None]:
    """None stands for a winner that cannot be expressed."""
    for device, problem, config, seconds in tokamax_entries(root, "flash_attention"):
        shapes, mask = [bf16_shape(problem[name]) for name in "qkv"], problem["mask"]
        extras = [problem["bias"], problem["logits_soft_cap"]]
        extras += [x for name, x in mask.items() if name != "is_causal"]
        if any(x is not None for x in extras) or not all(x and len(x) == 4 for x in shapes):
            yield None
            continue
        q, k, v = ((b, h, t, d) for b, t, h, d in shapes)
        function = causal_attention if mask["is_causal"] else attention
        sizes = 1, 1, config["block_q"], v[-1], config["block_kv"], q[-1]
        yield Winner("attention", device, function, (q, k, v), ("bfloat16",) * 3, sizes, seconds)


def grouped_winners(root: Path) -> Iterator[Winner | None]:
    for device, problem, config, seconds in tokamax_entries(root, "ragged_dot"):
        x, w = bf16_shape(problem["lhs"]), bf16_shape(problem["rhs"])
        if not (x and w):
            yield None
            continue
        lengths = problem["group_sizes"]
        groups = lengths["num_groups"] if isinstance(lengths, dict) else len(lengths)
        groups = 1 if isinstance(lengths, list) and max(lengths) == x[0] else groups
        shapes = tuple((groups, *(y[1:] if y[2:] else (y[0] // groups, y[1]))) for y in (x, w))
        m, k, n = (config[f"tile_{name}"] for name in "mkn")
        (_, (contracted,)), _ = problem["ragged_dot_dimension_numbers"]["dot_dimension_numbers"]
        function, tile = {
            0: (weight_gradient, (1, k, n, m)),
            1: (grouped_matmul, (1, m, n, k)),
            2: (input_gradient, (1, m, k, n)),
        }[contracted]
        yield Winner("grouped matmul", device, function, shapes, ("bfloat16",) * 2, tile, seconds)


def quantized_winners(root: Path) -> Iterator[Winner | None]:
    path = root / "tpu-inference/tpu_inference/kernels/quantized_matmul/tuned_block_sizes.py"
    (table,) = (
        ast.literal_eval(x.value)
        for x in ast.parse(path.read_text()).body
        if isinstance(x, ast.Assign) and x.targets[0].id == "TUNED_BLOCK_SIZES_RAW"
    )
    for (version, m, n, k, *dtypes), sizes in table.items():
        if version == 6:
            shapes, dtypes = ((m, k), (n, k), (m,), (n,)), (*dtypes, "float32", "float32")
            yield Winner("quantized matmul", "tpu-v6e", quantized_matmul, shapes, dtypes, sizes[:3])


def standing(winner: Winner) -> Standing:
    args = map(jax.ShapeDtypeStruct, winner.shapes, winner.dtypes)
    analysis = symtile.from_jax(winner.function, *args).analyze(reductions=True)
    tilings = analysis.tilings(winner.device)
    tiling, listed = tilings.at(winner.sizes), tilings.best(LISTED)
    return Standing(winner, tiling, listed[0], 1 + sum(x.seconds < tiling.seconds for x in listed))


def summary_row(kind: str, device: str, group: list[Standing]) -> list[str]:
    ratios = [x.ratio for x in group]
    timed = sorted(x.tiling.seconds / x.winner.seconds for x in group if x.winner.seconds)
    spread = timed and f"{statistics.median(timed):.2f} ({timed[0]:.2f} to {timed[-1]:.2f})"
    counts = (
        len(group),
        sum(x.tiling.fits for x in group),
        statistics.median_low(x.rank for x in group),
        sum(x.rank <= 10 for x in group),
    )
    figures = f"{statistics.median(ratios):.2f}", f"{max(ratios):.2f}"
    return [kind, device, *map(str, counts), *figures, spread or "-"]


def detail_row(x: Standing) -> list[str]:
    shapes = " ".join(map(point_text, x.winner.shapes[:2]))
    verdict = x.tiling.problem or f"{x.ratio:.2f}x, bound by {x.tiling.bound}"
    sizes = map(point_text, (x.tiling.sizes, x.best.sizes))
    return [x.winner.function.__name__, x.winner.device, shapes, *sizes, str(x.rank), verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", action="store_true", help="list every winner")
    shows_all, root = parser.parse_args().all, Path(os.environ["SYMTILE_TPU_WINNERS"])
    winners = [*attention_winners(root), *grouped_winners(root), *quantized_winners(root)]
    groups = defaultdict(list)
    for winner in filter(None, winners):
        groups[winner.kind, winner.device].append(standing(winner))
    heading = "kernel,device,winners,fit,median rank,in top 10,median ratio,worst,estimate/measured"
    rows = [summary_row(*key, group) for key, group in groups.items()]
    print("\n".join(columns([heading.split(","), *rows])))
    print(f"\n{winners.count(None)} more winners cannot be expressed.")
    print("A ratio is the winner's estimated time over that of symtile's first pick.\n")
    every = (x for group in groups.values() for x in group)
    shown = [x for x in every if shows_all or x.ratio > TOO_SLOW or not x.tiling.fits]
    heading = ["program", "device", "shapes", "winner", "first pick", "rank", "estimate"]
    print("\n".join(columns([heading, *map(detail_row, shown)])))


if __name__ == "__main__":
    main()

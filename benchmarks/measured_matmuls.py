"""Reads measured times of Triton matmuls, and scores a ranking of their configs.

The data are `h100_mm.zip` and `a100_mm.zip` of AlnisM/autoheuristic-datasets, which PyTorch's
AutoHeuristic was trained on. `SYMTILE_MATMUL_TIMES` names the folder that has them.
"""

import csv
import io
import os
import re
import statistics
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import symtile

_ELEMENTS = {"torch.float16": "f16", "torch.bfloat16": "bf16"}
_CONFIG = re.compile(r"M=(\d+)_BLOCK-K=(\d+)_BLOCK-N=(\d+)_numstages=(\d+)_numwarps=(\d+)")


class Config(NamedTuple):
    sizes: tuple[int, int, int]
    num_warps: int
    num_stages: int


class Problem(NamedTuple):
    """`strides` are those of the left operand and then of the right one, in elements."""

    m: int
    n: int
    k: int
    element: str
    strides: tuple[int, int, int, int]

    @property
    def is_held_out(self) -> bool:
        """Half of the shapes are, whatever their types and strides, on every device."""
        return zlib.crc32(repr((self.m, self.n, self.k)).encode()) % 2 == 1

    def analysis(self) -> symtile.Analysis:
        left = _operand("x", self.element, (self.m, self.k), self.strides[:2])
        right = _operand("y", self.element, (self.k, self.n), self.strides[2:])
        dot = "dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        text = f"{left}\n{right}\nz = {self.element}[{self.m},{self.n}] {dot}"
        return symtile.load_hlo(text).analyze(reductions=True)


def _operand(name: str, element: str, shape: tuple[int, int], strides: Sequence[int]) -> str:
    """HLO for a matrix with these strides: part of a wider array, which may be transposed."""
    is_transposed = strides[0] == 1 != strides[1]
    rows, columns = shape[::-1] if is_transposed else shape
    width = max(*strides, columns)
    order = "1,0" if is_transposed else "0,1"
    return f"""{name}0 = {element}[{rows},{width}] parameter({"xy".index(name)})
        {name}1 = {element}[{rows},{columns}] slice({name}0), slice={{[0:{rows}], [0:{columns}]}}
        {name} = {element}[{shape[0]},{shape[1]}] transpose({name}1), dimensions={{{order}}}"""


def measured(device: str) -> dict[Problem, dict[Config, float]]:
    """The seconds of each config of each 16-bit problem: the median, if it was timed again."""
    times = defaultdict(lambda: defaultdict(list))
    with zipfile.ZipFile(Path(os.environ["SYMTILE_MATMUL_TIMES"], f"{device}_mm.zip")) as archive:
        for name in filter(lambda name: name.endswith(".txt"), archive.namelist()):
            lines = io.TextIOWrapper(archive.open(name))
            next(lines)  # it describes the device
            for row in csv.DictReader(lines):
                config, milliseconds = _CONFIG.search(row["choice"]), float(row["feedback"])
                if config and row["mat1_dtype"] in _ELEMENTS and 0 < milliseconds < np.inf:
                    m, k, n, stages, warps = map(int, config.groups())
                    key = Config((m, n, k), warps, stages)
                    times[_problem(row)][key].append(milliseconds / 1000)
    return {
        problem: {config: statistics.median(runs) for config, runs in configs.items()}
        for problem, configs in times.items()
        if len(configs) > 1
    }


def _problem(row: dict[str, str]) -> Problem:
    strides = tuple(int(row[f"mat{n}_stride_{axis}"]) for n in (1, 2) for axis in (0, 1))
    return Problem(*(int(row[x]) for x in "mnk"), _ELEMENTS[row["mat1_dtype"]], strides)


def share_of_best(estimated: Sequence[float], seconds: Sequence[float], picks: int) -> float:
    """The best time of all, over the best time among the first `picks` by their estimates."""
    chosen = np.argsort(estimated, kind="stable")[:picks]
    return min(seconds) / min(seconds[n] for n in chosen)

"""Tile sizes for a kernel whose user names none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtile.affine import Attempt, Expr, Kind, as_expr, safe_dtype
from symtile.analysis.nodes import Node
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.arguments import Shape
from symtile.arrays import row_major
from symtile.tuning import Tilings
from symtile.tuning.traffic import LINE_BYTES

TARGET_OF_LANGUAGE = {"triton": "triton", "pallas": "pallas-tpu"}
MEMORY_OF_LANGUAGE = {"triton": "64KiB", "pallas": "8MiB"}
"""For live tiles. It leaves room for a GPU's further stages, and for a TPU compiler's own tiles."""

_LOOP_STEP = {"triton": 32, "pallas": 128}
_GPU_ELEMENTS = 4096
_LEAST_GPU_BYTES = 8192
_TPU_VECTOR, _TPU_MATRIX = 1024, (128, 128)
_MOST_READS = 16


def ranked_sizes(tilings: Tilings, language: str) -> Shape | None:
    """The best of `tilings`, or None if `unranked_sizes` should do better.

    Only valid sizes are ranked. Under a reshape those may all be tiny or have short runs, while a
    GPU's kernel can load any tile, as it computes each element's address.
    """
    with Attempt():
        for best in tilings.best(1):
            is_scattered = best.run_bytes < LINE_BYTES and not tilings.analysis.reductions
            is_tiny = best.peak_bytes < _LEAST_GPU_BYTES and math.prod(best.grid) > 1
            return None if language == "triton" and (is_scattered or is_tiny) else best.sizes
    return None


def unranked_sizes(analysis: TileAnalysis, language: str) -> Shape:
    """Small sizes that suit a language's hardware, whether or not they are valid."""
    rank = len(analysis.shape)
    if language == "triton":
        sizes = _contiguous_sizes(analysis)
    else:
        sizes = (1,) * (rank - 2) + _TPU_MATRIX if rank > 1 else (_TPU_VECTOR,) * rank
    return analysis.clamp(sizes + (_LOOP_STEP[language],) * len(analysis.reductions))


def _contiguous_sizes(analysis: TileAnalysis) -> Shape:
    """Powers of two for the output's axes, under which loads and stores take whole cache lines.

    It doubles one size at a time: that which leaves the fewest lines for each element.
    """
    reads = [node for nodes in analysis.input_nodes for node in nodes]
    reads.sort(key=lambda node: -node.value.type.size)
    addresses = list(map(_bit_address, [*filter(None, analysis.roots), *reads[:_MOST_READS]]))
    shape = analysis.shape

    def lines_per_element(sizes: Shape) -> float:
        tile = tuple(map(min, sizes, shape))
        return _lines_touched(addresses, tile) / math.prod(tile)

    sizes = (1,) * len(shape)
    while all(shape) and math.prod(sizes) < _GPU_ELEMENTS:
        short = [axis for axis in reversed(range(len(shape))) if sizes[axis] < shape[axis]]
        if not short:
            break
        grown = [(*sizes[:axis], 2 * sizes[axis], *sizes[axis + 1 :]) for axis in short]
        sizes = min(grown, key=lines_per_element)
    return sizes


def _bit_address(node: Node) -> Expr:
    array = node.value.type
    strides = row_major(array.shape, array.bits)
    return sum((e * n for e, n in zip(node.map.results, strides, strict=True)), as_expr(0))


def _lines_touched(addresses: Sequence[Expr], tile: Shape) -> int:
    """By the first tile, in the first step of any loop, and at the least runtime offsets."""
    count = 0
    for address in addresses:
        grid = np.indices(tile, safe_dtype([address]), sparse=True)
        values: dict[Any, Any] = {
            v: grid[v.index] if v.kind is Kind.DIM and v.index < len(tile) else v.lower
            for v in address.variables
        }
        count += np.unique(address.evaluate(values) // (8 * LINE_BYTES)).size
    return count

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
from symtile.backends.refusals import operations_of
from symtile.kernel.kernel import Kernel
from symtile.program.analysis import Analysis
from symtile.tuning import Tiling, Tilings
from symtile.tuning.traffic import LINE_BYTES

TARGET_OF_LANGUAGE = {"triton": "triton", "pallas": "pallas-tpu"}
MEMORY_OF_LANGUAGE = {"triton": "64KiB", "pallas": "8MiB"}
"""For live tiles. It leaves room for a GPU's further stages, and for a TPU compiler's own tiles."""

_LOOP_STEP = {"triton": 32, "pallas": 128}
_MOST_ELEMENTS = {"triton": 1 << 15, "pallas": 1 << 21}
_GPU_ELEMENTS = (4096, 1024)  # in an output's tile; the fewer if its loops hold too much
_LEAST_GPU_BYTES = 8192
_TPU_VECTOR, _TPU_MATRIX = 1024, (128, 128)
_MOST_READS = 16
_MOST_RANKED_LOOPS = 6  # with more axes of loops than this, the search may take minutes


def ranked_sizes(tilings: Tilings, language: str) -> Shape | None:
    """The best of `tilings`, or None if `unranked_sizes` should do better."""
    if len(tilings.analysis.reductions) > _MOST_RANKED_LOOPS:
        return None
    with Attempt():
        for best in tilings.best(1):
            is_poor = language == "triton" and _is_poor_on_a_gpu(best, tilings.analysis)
            if not is_poor and _largest_tile(best.kernel()) <= _MOST_ELEMENTS[language]:
                return best.sizes
    return None


def _is_poor_on_a_gpu(best: Tiling, analysis: TileAnalysis) -> bool:
    """Under a reshape, all valid tiles may be tiny or scattered. A GPU can load invalid ones."""
    is_scattered = best.run_bytes < LINE_BYTES and not analysis.reductions
    return is_scattered or (best.peak_bytes < _LEAST_GPU_BYTES and math.prod(best.grid) > 1)


def _largest_tile(kernel: Kernel) -> int:
    """The ranking counts a box, but a kernel holds each of the windows that overlap in it."""
    tiles = (op.lanes for op in operations_of(kernel.body()))
    return max((math.prod(lane.extent for lane in lanes) for lanes in tiles), default=0)


def unranked_sizes(analysis: Analysis, language: str) -> Shape:
    """Small sizes that suit a language's hardware, whether or not they are valid."""
    rank, steps = len(analysis.shape), (_LOOP_STEP[language],) * len(analysis.reductions)
    if language == "pallas":
        # Each element of a vector may stand for a whole row, as in a loss.
        is_flat = all(node.value.type.rank <= 1 for node in analysis.nodes)
        last = (_TPU_VECTOR,) if is_flat else _TPU_MATRIX
        return analysis.clamp((*[1] * rank, *last)[len(last) :] + steps)
    for elements in _GPU_ELEMENTS:
        kernel = analysis.kernel(_contiguous_sizes(analysis, elements) + steps)
        if _largest_tile(kernel) <= _MOST_ELEMENTS[language]:
            break
    return kernel.sizes


def _contiguous_sizes(analysis: TileAnalysis, elements: int) -> Shape:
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
    while all(shape) and math.prod(sizes) < elements:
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

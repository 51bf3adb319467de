"""Reads the tile sizes, warps and stages that XLA chose for a fusion."""

import math
from typing import Any, NamedTuple

from symtile.affine import Var
from symtile.arguments import Shape
from symtile.dumps.padding import layout_tile
from symtile.graph import operations as ops
from symtile.graph.backend_config import as_count, as_counts, backend_config
from symtile.graph.graph import Instruction
from symtile.indexing.shapes import other_axes
from symtile.integers import ceil_div
from symtile.program import Analysis

_BLOCK_LEVEL = ("fusion_backend_config", "block_level_fusion_config")
_TRITON_GEMM = ("fusion_backend_config", "triton_gemm_config")


class XlaPick(NamedTuple):
    """Sizes for the output's axes, and then for the loops' if the dump states those.

    A TPU's pick has neither warps nor stages.
    """

    sizes: Shape
    num_warps: int | None = None
    num_stages: int | None = None


def xla_pick(fusion: Instruction, analysis: Analysis) -> XlaPick | None:
    """XLA's choice, as sizes of the fusion's `analysis`, which has all reductions cut.

    It is None if the fusion has none, or has one that cannot be read as such sizes.
    """
    if config := backend_config(fusion, *_BLOCK_LEVEL):
        sizes = _block_level_sizes(fusion, analysis)
    elif config := backend_config(fusion, *_TRITON_GEMM):
        sizes = _gemm_sizes(fusion, analysis)
    else:
        sizes = _window_sizes(fusion, analysis)
    if sizes is None or not all(sizes):
        return None
    options = config if isinstance(config, dict) else {}
    warps, stages = (as_count(options.get(key)) or None for key in ("num_warps", "num_stages"))
    return XlaPick(tuple(map(min, sizes, analysis.extents)), warps, stages)


def _block_level_sizes(fusion: Instruction, analysis: Analysis) -> Shape | None:
    """A dot runs in the steps that it states. Any other reduction takes its axes whole."""
    tile = _output_tile(fusion, analysis.outputs.index(analysis.output))
    if tile is None or len(tile) != len(analysis.shape):
        return None
    sizes = list(tile)
    while len(sizes) < len(analysis.extents):
        first = len(sizes) - len(tile)
        loop = analysis.reductions[first].instruction
        extents = [axis.extent for axis in analysis.reductions if axis.instruction is loop]
        steps = _dot_steps(loop) if isinstance(loop.operation, ops.Dot) else None
        sizes += steps if steps and len(steps) == len(extents) else extents
    return tuple(sizes[: len(analysis.extents)])


def _output_tile(fusion: Instruction, output: int) -> Shape | None:
    tiles: Any = backend_config(fusion, *_BLOCK_LEVEL, "output_tiles")
    if isinstance(tiles, list) and output < len(tiles) and isinstance(tiles[output], dict):
        return as_counts(tiles[output].get("sizes", []))
    return as_counts(backend_config(fusion, *_BLOCK_LEVEL, "output_tile_sizes"))


def _dot_steps(dot: Instruction) -> Shape | None:
    """They stand on the dot, or in older dumps on the nested fusion that is its left operand."""
    if steps := as_counts(backend_config(dot, "sizes")):
        return steps
    left = dot.operands[0]
    tile = _output_tile(left, 0)
    if tile is None or len(tile) != left.result.rank or not isinstance(dot.operation, ops.Dot):
        return None
    return tuple(tile[axis] for axis in dot.operation.lhs_contracting)


def _gemm_sizes(fusion: Instruction, analysis: Analysis) -> Shape | None:
    """`block_m` and `block_n` cut the output's axes that run along the dot's rows and columns."""
    keys = ("block_m", "block_n", "block_k")
    blocks = as_counts([backend_config(fusion, *_TRITON_GEMM, key) for key in keys])
    dots = [node for node in analysis.nodes if isinstance(node.value.operation, ops.Dot)]
    if blocks is None or len(dots) != 1 or len(analysis.reductions) != 1:
        return None
    (node,), sizes = dots, [1] * len(analysis.shape)
    dot, lhs = node.value.operation, node.value.operand_types[0]
    assert isinstance(dot, ops.Dot)
    row_axes = other_axes(lhs.rank, dot.lhs_batch + dot.lhs_contracting)
    free = node.map.results[len(dot.lhs_batch) :]
    for indices, block in zip((free[: len(row_axes)], free[len(row_axes) :]), blocks, strict=False):
        for index in indices[-1:]:
            if isinstance(index, Var):
                sizes[index.index] = block
            elif index.variables:  # a reshape after the dot spreads the block over several axes
                return None
    return (*sizes, blocks[2])


def _window_sizes(fusion: Instruction, analysis: Analysis) -> Shape | None:
    """On a TPU, `output_window_bounds` counts tiles of the layout, from its major axis down.

    XLA does not document this, so the sizes are taken only if they give its `iteration_bounds`.
    """
    bounds = as_counts(backend_config(fusion, "window_config", "output_window_bounds"))
    iterations = as_counts(backend_config(fusion, "window_config", "iteration_bounds"))
    array = analysis.output.type
    if not (bounds and all(bounds) and iterations) or len(bounds) != array.rank:
        return None
    sizes = list(layout_tile(array))
    for axis, bound in zip(reversed(array.physical_layout.minor_to_major), bounds, strict=True):
        sizes[axis] *= bound
    windows = max(math.prod(map(ceil_div, array.shape, sizes)), 1)
    steps, remainder = divmod(math.prod(iterations), windows)
    return tuple(sizes) if remainder == 0 and (steps == 1 or analysis.reductions) else None

"""What NVIDIA's Tensor Memory Accelerator asks of a box that it transfers."""

import math
from collections.abc import Iterator

from symtile.affine import (
    Mod,
    simplify,
    substitution,
)
from symtile.kernel.blocks import Block
from symtile.tiling import (
    NEVER,
    Condition,
    all_of,
    divides,
    equals,
    unmasked,
    within,
)
from symtile.tuning.functions import starts_aligned
from symtile.tuning.targets.target import Rule, Target, fix_if_whole

_MAX_RANK, _MAX_SPAN, _MAX_STRIDE = 5, 256, 8
_ALIGNMENT_BITS = 16 * 8


def _rules(block: Block) -> Iterator[Rule]:
    """After CUDA's cuTensorMapEncodeTiled, uninterleaved. A scalar input needs no transfer."""
    if not block.is_transferred or not (block.shape or block.is_output):
        return
    yield 1 <= len(block.shape) <= _MAX_RANK, f"an array has rank 1 to {_MAX_RANK}"
    yield block.bits in (8, 16, 32, 64), "an element takes 1, 2, 4 or 8 bytes"
    if not block.shape or not block.bits:
        return
    inner, *outer = block.minor_to_major
    row_bits = block.shape[inner] * block.bits
    longest_bits = math.prod(block.shape[axis] for axis in block.minor_to_major[:-1]) * block.bits
    is_plain = not block.node.value.type.physical_layout.tiles
    yield is_plain, "an array's layout is not tiled"
    yield (
        not outer or row_bits % _ALIGNMENT_BITS == 0,
        f"an array's outer strides are multiples of 16 bytes, but its rows take {row_bits / 8:.0f}",
    )
    yield (
        max(block.shape) <= 1 << 32 and longest_bits < 8 << 40,
        "an array's extents are at most 2^32, and its strides under 2^40 bytes",
    )
    yield equals(block.strides[inner], 1), "a box's inner axis is contiguous"
    yield (
        divides(_ALIGNMENT_BITS, block.sizes[inner] * block.bits),
        "a box's inner axis takes a multiple of 16 bytes",
    )
    if block.bits in (8, 16, 32, 64):
        yield (
            _starts_at_multiples(block, inner, _ALIGNMENT_BITS // block.bits),
            "a box's inner axis starts at a multiple of 16 bytes, in all tiles and at all offsets",
        )
    for axis, (size, stride) in enumerate(zip(block.sizes, block.strides, strict=True)):
        yield within(stride, 1, _MAX_STRIDE), f"a box's element strides are 1 to {_MAX_STRIDE}"
        yield (
            within(size * stride, upper=_MAX_SPAN),
            f"a box's axis spans at most {_MAX_SPAN} elements",
            fix_if_whole(block, axis),
        )


def _starts_at_multiples(block: Block, axis: int, multiple: int) -> Condition:
    """The sizes at which every box starts at a multiple along `axis`, at any runtime offsets."""
    tile, m = block.node.tile, unmasked(block.node.map, block.node.access.extents)
    lowest = substitution({v: v.lower for v in m.variables})
    is_first_aligned = divides(multiple, lowest(tile.offset_map.results[axis]))
    # How far another box lies from the first, as a function of its tile's corner.
    start = m.results[axis].substitute({s: s.lower for s in m.ranges})
    distance = simplify((start - lowest(start)) % multiple)
    if isinstance(distance, Mod) and distance.divisor == multiple:
        distance = distance.dividend
    sizes = {
        d: t for d, t in zip(m.dims, tile.constraints.sizes, strict=True) if d in distance.variables
    }
    if not distance.is_affine:
        aligned = starts_aligned(distance, tuple(sizes), list(sizes.values()), multiple)
        return is_first_aligned & equals(aligned, 1)
    moves = [divides(multiple, distance.coefficient(r)) for r in m.runtime if r.extent > 1]
    for d, t in sizes.items():
        step = abs(distance.coefficient(d))
        # A single tile never moves. Usually its size is among the multiples anyway.
        is_single = equals(t, t.upper) if t.upper * step % multiple else NEVER
        moves.append(divides(multiple, t * step) | is_single)
    return all_of([is_first_aligned, *moves])


TMA = Target("tma", _rules)

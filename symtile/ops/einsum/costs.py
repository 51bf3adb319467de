"""What a scheme costs in blocks of given sizes: cycles, and memory."""

import itertools
import math
from collections.abc import Mapping

from symtile.jit import cache_bytes
from symtile.ops.einsum.arithmetic import lane_bytes
from symtile.ops.einsum.kernel import ENTRY_BYTES
from symtile.ops.einsum.scheme import LONG_RUN, Scheme
from symtile.ops.einsum.tensors import Tensor

CACHED_BUFFER = 8
"""A buffer of up to this many level 2 caches is still in a cache when it is read."""

# Rough costs. Only their ratios matter.
_CYCLES_A_BLOCK = 60_000
_CYCLES_A_BYTE_STREAMED = 0.15
_CYCLES_A_BYTE_PACKED = 0.1
_CYCLES_A_BYTE_TRANSPOSED = 0.3
_CYCLES_A_BROADCAST_CONVERTED = 1


def cycles(scheme: Scheme, sizes: Mapping[str, int]) -> float:
    """An estimate for the whole product on one core."""
    product, counts = scheme.product, scheme.counts(sizes)
    chunks = -(-counts.depth // scheme.depth_chunk)
    total = _CYCLES_A_BLOCK + scheme.multiplying(scheme.tile, counts, chunks)
    if scheme.is_outer_product and product.left.dtype != scheme.dtype and not scheme.converted[0]:
        strips = -(-counts.columns // scheme.tile.columns)
        total += _CYCLES_A_BROADCAST_CONVERTED * counts.batch * counts.rows * counts.depth * strips
    passes = math.prod([product.extents[x] / sizes[x] for x in product.depth])
    for tensor, is_packed in zip(product.tensors, scheme.packed, strict=True):
        size = tensor.block_bytes(sizes)
        each = _CYCLES_A_BYTE_STREAMED * (1 + LONG_RUN / _run_bytes(tensor, sizes))
        if is_packed:
            turns = _is_transposed(scheme, tensor)
            each += _CYCLES_A_BYTE_TRANSPOSED if turns else _CYCLES_A_BYTE_PACKED
            each += _CYCLES_A_BYTE_STREAMED * (size > CACHED_BUFFER * cache_bytes(2))
        elif tensor is product.right and scheme.copies_panels:
            each += _CYCLES_A_BYTE_PACKED
        if tensor is product.out and passes > 1:
            each = each / passes + (_CYCLES_A_BYTE_PACKED if is_packed else each)
        total += each * size
    return total * math.prod([product.extents[x] / sizes[x] for x in sizes])


def buffer_bytes(scheme: Scheme, sizes: Mapping[str, int], position: int) -> int:
    """What a buffer for a block of the array at `position` takes, with its stage."""
    tensor = scheme.product.tensors[position]
    size = tensor.block_bytes(sizes)
    return size + scheme.converted[position] * size // tensor.dtype.itemsize * scheme.dtype.itemsize


def scratch_bytes(scheme: Scheme, sizes: Mapping[str, int]) -> int:
    """What one thread's buffers and panel take."""
    total = sum([buffer_bytes(scheme, sizes, n) for n in range(3) if scheme.packed[n]])
    for tensor in itertools.compress(scheme.product.tensors, scheme.packed):
        if tensor.dtype.itemsize < 4 and _is_transposed(scheme, tensor):
            total += min(tensor.block_bytes(sizes), cache_bytes(2))  # The runtime's own buffer.
    if scheme.copies_panels:
        counts = scheme.counts(sizes)
        vectors = counts.columns * min(counts.depth, scheme.depth_chunk)
        total += min(scheme.panel_bytes, vectors * scheme.lanes * lane_bytes(scheme.dtype))
    return total


def table_bytes(scheme: Scheme, sizes: Mapping[str, int]) -> int:
    """Blocks that the ends of labels cut have their own tables, and making one takes two more."""
    cut = sum([extent % sizes[x] > 0 for x, extent in scheme.product.extents.items()])
    return ENTRY_BYTES * sum(scheme.counts(sizes)) * ((1 << cut) + 2)


def _is_transposed(scheme: Scheme, tensor: Tensor) -> bool:
    """Whether a buffer for `tensor` would have another innermost label."""
    inner = scheme.run if scheme.run[0] in tensor.labels else scheme.classes[3]
    return tensor.order[-1:] != inner[-1:]


def _run_bytes(tensor: Tensor, sizes: Mapping[str, int]) -> int:
    """How many bytes of a block of `tensor` are adjacent in memory, or nearly so."""
    run = tensor.dtype.itemsize
    for label in reversed(tensor.order):
        stride = abs(tensor.stride_of[label])
        if not 0 < stride <= 2 * run + 16:
            break
        run = stride * sizes[label]
        if sizes[label] < tensor.extents[label]:
            break
    return run

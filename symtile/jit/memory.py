"""Arrays as raw memory: their bounds, aligned allocation, and the reuse of large outputs' pages."""

import contextlib
import math
import mmap
import sys
import weakref
from collections import deque
from typing import Any

import numpy as np

from symtile.arguments import Shape
from symtile.caches import on_clear
from symtile.dtypes import Array
from symtile.integers import round_up
from symtile.jit.cpython import address

LINE = 64
"""The bytes of a cache line."""
LINE_BITS = 8 * LINE

_ALIGNED_FROM = 1 << 17
_HUGE_PAGE = 1 << 21
_RECYCLED = range(32 << 20, 1 << 30)
"""Sizes whose pages are kept for the next output. Below them, malloc does so itself."""

_MADV_FREE = 8 if sys.platform == "linux" else mmap.MADV_FREE
"""A Python that was built for an old Linux, as conda-forge's is, lacks the name."""

_spare: deque[mmap.mmap] = deque(maxlen=1)
"""The pages of the last large output to be dropped. The system may take them when it needs to."""
on_clear(_spare.clear)


def bounds(array: Array) -> tuple[int, int]:
    """The half-open range of bytes that `array` spans, counted from its first element."""
    if array.flags.forc:
        return 0, array.nbytes
    low, high = 0, array.itemsize
    for extent, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but all except small arrays start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_FROM or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _recycled(size) if size in _RECYCLED else aligned_bytes(size))


def aligned_bytes(size: int) -> Array:
    """`size` bytes that start on a cache line."""
    block = np.empty(size + LINE, np.uint8)
    start = -address(block) % LINE
    return block[start : start + size]


def _recycled(size: int) -> Array:
    """Spare pages if they fit, since clearing new ones takes longer than a copy into them."""
    pages = _reuse(size) or _map(size)
    block = np.frombuffer(pages, np.uint8)
    weakref.finalize(block, _keep, pages).atexit = False
    return block


def _reuse(size: int) -> mmap.mmap | None:
    with contextlib.suppress(IndexError):
        if size <= len(pages := _spare.pop()) < size + _HUGE_PAGE:
            return pages
    return None


def _map(size: int) -> mmap.mmap:
    try:
        # Linux aligns a mapping to huge pages if it is a whole number of them.
        pages = mmap.mmap(-1, round_up(size, _HUGE_PAGE), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    with contextlib.suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE, 0, size - size % _HUGE_PAGE)
    return pages


def _keep(pages: mmap.mmap) -> None:
    # Pages that the system could not take back are not kept.
    with contextlib.suppress(OSError):
        pages.madvise(_MADV_FREE)
        _spare.append(pages)

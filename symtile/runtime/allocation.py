"""Memory for outputs: aligned, and for large ones without a page fault on every call."""

import contextlib
import math
import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.runtime.memory import LINE, address

_ALIGNED_FROM = 1 << 17
_HUGE_PAGE = 1 << 21
_RECYCLED = range(32 << 20, 1 << 30)
"""Sizes whose pages are kept for the next output. Below them, malloc does so itself."""

_spare: deque[mmap.mmap] = deque(maxlen=1)
"""The pages of the last large output to be dropped. The system may take them when it needs to."""


def allocate(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but all except small arrays start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_FROM or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _recycled(size) if size in _RECYCLED else on_a_line(size))


def on_a_line(size: int) -> Array:
    """`size` bytes that start on a cache line."""
    block = np.empty(size + LINE, np.uint8)
    start = -address(block) % LINE
    return block[start : start + size]


def _recycled(size: int) -> Array:
    """Having the system clear new pages takes longer than a copy into them."""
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
        pages = mmap.mmap(-1, size + -size % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    with contextlib.suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE, 0, size - size % _HUGE_PAGE)
    return pages


def _keep(pages: mmap.mmap) -> None:
    # Pages that the system could not take back are not kept.
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_FREE)
        _spare.append(pages)

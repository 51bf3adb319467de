"""Arrays as raw memory: their bounds, aligned allocation, and the reuse of large outputs' pages."""

import contextlib
import math
import mmap
import sys
import weakref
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

ALIGNED_FROM = 1 << 17
"""Aligning an array of fewer bytes costs more than it saves."""
_HUGE_PAGE = 1 << 21
_MOST_KEPT = 1 << 30
"""The pages of a larger output go back to the system as soon as it is dropped."""
_SPARE_BYTES = 1 << 26
"""The most that spare mappings take together, apart from the largest."""
_LENT_FROM = 1 << 25
"""The system may take back the pages of a spare mapping of this size. That costs a call."""

_MADV_FREE = 8 if sys.platform == "linux" else mmap.MADV_FREE
"""A Python that was built for an old Linux, as conda-forge's is, lacks the name."""

_spare: list[mmap.mmap] = []
"""The mappings of the large outputs that were dropped last, with the latest at the end."""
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
    """Like `np.empty`, but all except small arrays start on a cache line, or on a huge page."""
    size = math.prod(shape) * dtype.itemsize
    if size < ALIGNED_FROM or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, aligned_bytes(size) if size < _HUGE_PAGE else _mapped(size))


def aligned_bytes(size: int) -> Array:
    """`size` bytes that start on a cache line."""
    block = np.empty(size + LINE, np.uint8)
    start = -address(block) % LINE
    return block[start : start + size]


def _mapped(size: int) -> Array:
    """Spare pages if they fit, since clearing new ones takes longer than a copy into them."""
    pages = _reuse(size) or _map(size)
    block = np.frombuffer(pages, np.uint8)
    if size < _MOST_KEPT:
        weakref.finalize(block, _keep, pages).atexit = False
    return block


def _reuse(size: int) -> mmap.mmap | None:
    for pages in _spare[::-1]:
        if size <= len(pages) < size + _HUGE_PAGE:
            with contextlib.suppress(ValueError):  # Another thread may have taken it.
                _spare.remove(pages)
                return pages
    return None


def _map(size: int) -> mmap.mmap:
    """New pages. Faulting in a huge one takes a tenth of the time of its 512 small ones."""
    try:
        # Linux aligns a mapping to huge pages if it is a whole number of them.
        pages = mmap.mmap(-1, round_up(size, _HUGE_PAGE), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    with contextlib.suppress(AttributeError, OSError):  # Not every system has huge pages.
        # The end takes small pages if it would leave over half of a huge one unused.
        pages.madvise(mmap.MADV_HUGEPAGE, 0, (size + _HUGE_PAGE // 2) // _HUGE_PAGE * _HUGE_PAGE)
    return pages


def _keep(pages: mmap.mmap) -> None:
    """Adds to the spare mappings, and lets the oldest go. It may run on any thread, at any time."""
    with contextlib.suppress(OSError, IndexError):
        if len(pages) >= _LENT_FROM:
            pages.madvise(_MADV_FREE)
        _spare.append(pages)
        while sum(sorted(map(len, _spare))[:-1]) > _SPARE_BYTES:
            del _spare[0]

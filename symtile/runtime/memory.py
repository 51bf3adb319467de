"""Arrays as raw memory: addresses and bounds."""

import ctypes

from symtile.dtypes import Array

LINE = 64
"""The bytes of a cache line."""
LINE_BITS = 8 * LINE

DATA_OFFSET = object.__basicsize__
"""Where in an array object the address of its first element is: just after the header."""

_WORD = ctypes.sizeof(ctypes.c_size_t)
_after_header = ctypes.cast(DATA_OFFSET, ctypes.POINTER(ctypes.c_size_t))
"""Indexed by an object's address in words, this gives the first word after its header."""


def address(array: Array) -> int:
    """Where `array[0, ..., 0]` lies: numpy's `PyArray_DATA`, far cheaper than `.ctypes`."""
    data: int = _after_header[id(array) // _WORD]
    return data


def function_address(name: str) -> int:
    """Where a function of Python, or of the C library, lies."""
    return ctypes.c_size_t.from_buffer(ctypes.pythonapi[name]).value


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

"""Addresses, bounds and the memory of outputs."""

import weakref

import numpy as np

from symtile import clear_caches
from symtile.jit import address, allocate, bounds


def test_addresses_and_bounds_agree_with_numpy():
    x = np.zeros((6, 7, 8), np.int16)
    for view in (x, x.T, x[::-1, 1:, ::3], x[2, 3, 4, ...], np.broadcast_to(x[0, 0], (5, 8))):
        low, high = np.lib.array_utils.byte_bounds(view)
        assert address(view) == view.ctypes.data
        assert bounds(view) == (low - address(view), high - address(view))


def test_large_outputs_start_on_a_line():
    arrays = [allocate((size, 3), np.dtype("i2")) for size in range(30_000, 30_020)]
    assert all(address(array) % 64 == 0 and array.flags.c_contiguous for array in arrays)


def test_the_pages_of_a_large_output_are_reused_only_once_no_view_is_left():
    shape, dtype = (33 << 20,), np.dtype("u1")
    view = allocate(shape, dtype)[5:9].view(np.int16)
    first = address(view) - 5
    view[:] = 77
    other = allocate(shape, dtype)
    other[:64] = 1
    assert address(other) != first
    assert view.tolist() == [77, 77]
    del view
    assert address(allocate(shape, dtype)) == first


def test_clearing_the_caches_frees_the_spare_pages():
    output = allocate((33 << 20,), np.dtype("u1"))
    pages = weakref.ref(output.base.base.obj)
    del output
    assert pages() is not None
    clear_caches()
    assert pages() is None


def test_spare_pages_serve_outputs_of_several_sizes_within_a_limit():
    clear_caches()
    sizes = [size << 20 for size in (30, 26, 22, 18, 3)]
    outputs = [allocate((size,), np.dtype("u1")) for size in sizes]
    pages = [weakref.ref(output.base.base.obj) for output in outputs]
    addresses = [address(output) for output in outputs]
    while outputs:
        del outputs[0]
    assert [kept() is not None for kept in pages] == [False, True, True, True, True]
    assert [address(allocate((size,), np.dtype("u1"))) for size in sizes[1:]] == addresses[1:]

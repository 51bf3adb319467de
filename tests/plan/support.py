"""Arrays with random strides between protected pages, and a way to force an engine."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import ml_dtypes
import numpy as np

import symtile
from symtile.runtime import Schedule
from tests.runtime.support import fenced, random_layout

DTYPES = [
    *map(np.dtype, ["u1", "?", "i2", "f4", "f4", "f8", "c16", ">i4", ">f8", "M8[ns]", "S3", "U3"]),
    *map(np.dtype, ["V64", "i1,f4", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]),
    np.dtype("i1,f4", align=True),
]


@contextlib.contextmanager
def forced(forced_engine):
    """Makes every plan run on one engine, whatever its size."""

    def schedule(steps, threads, engine):
        return Schedule(steps, threads=threads, engine=forced_engine)

    symtile.clear_plan_cache()
    with mock.patch("symtile.plan.plan.Schedule", schedule):
        yield
    symtile.clear_plan_cache()


def raw(array):
    """`array` as opaque elements, which numpy copies whole, padding included."""
    return array.view(f"V{array.itemsize}")


def random_array(rng, shape, dtype):
    size = int(np.prod(shape, dtype=int)) * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(rng.bytes(size)), dtype).reshape(shape)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert raw(actual).tobytes() == raw(expected).tobytes()


@dataclass
class Placed:
    """An array, and all readable memory near it."""

    array: np.ndarray
    pages: np.ndarray

    def within(self, other_pages):
        """The same array in a copy of the pages."""
        start = self.array.ctypes.data - self.pages.ctypes.data if self.array.size else 0
        return np.ndarray(
            self.array.shape, self.array.dtype, other_pages, start, self.array.strides
        )


def place(rng, shape, dtype, *, source, contiguous=False):
    """Random elements with random strides, whose first or last byte touches a protected page."""
    dtype = np.dtype(dtype)
    if contiguous or 0 in shape or rng.random() < 0.4:
        strides, offset, size = None, 0, int(np.prod(shape, dtype=int)) * dtype.itemsize
    else:
        strides, offset, size = random_layout(rng, shape, 8 * dtype.itemsize, source=source)
        strides = [stride // 8 for stride in strides]
    memory, pages = fenced(max(1, size), rng.random() < 0.6, rng)
    array = np.ndarray(shape, dtype, memory, offset // 8, strides)
    array.flags.writeable = not source
    return Placed(array, pages)

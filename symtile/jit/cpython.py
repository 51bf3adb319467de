"""Everything that depends on the internals of CPython or numpy. Each trick saves microseconds.

1. `address` reads an array's data pointer from its struct. `array_data` does so in generated code.
2. `new_builtin` makes a kernel a Python builtin, which is far cheaper to call than ctypes.

Both are checked at import, and are used only on the versions of CPython that they were tested on.
Otherwise, or if `SYMTILE_PLAIN_CALLS=1`, addresses come from numpy and calls go through ctypes.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symtile.dtypes import Array
from symtile.jit.builder import Function, IrValue

_NEWEST_TESTED = (3, 15)
_METH_FASTCALL = 0x80
_DATA_OFFSET = object.__basicsize__
"""An array's data pointer comes just after the header that every object has."""

_after_header = ctypes.cast(_DATA_OFFSET, ctypes.POINTER(ctypes.c_size_t))
"""Indexed by an object's address in words, this gives the first word after its header."""


def _address_from_struct(array: Array) -> int:
    data: int = _after_header[id(array) // 8]
    return data


def _address_from_numpy(array: Array) -> int:
    return array.ctypes.data


def _is_known_interpreter() -> bool:
    return (
        os.environ.get("SYMTILE_PLAIN_CALLS") != "1"
        and sys.implementation.name == "cpython"
        and sys.version_info[:2] <= _NEWEST_TESTED
        and ctypes.sizeof(ctypes.c_void_p) == 8
    )


def _finds_data_pointers() -> bool:
    """Whether the struct agrees with numpy. The word that is read lies within any array object."""
    array = np.empty((3, 5))
    views = (array, array[::-1, 2:])
    return all(_address_from_struct(view) == _address_from_numpy(view) for view in views)


READS_ARRAY_STRUCTS = _is_known_interpreter() and _finds_data_pointers()

address = _address_from_struct if READS_ARRAY_STRUCTS else _address_from_numpy
"""Where `array[0, ..., 0]` lies. Pass only numpy arrays."""


def _api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def new_builtin(code: int, words: Array, keep_alive: object) -> Callable[..., Any]:
    """The `METH_FASTCALL` function at address `code` as a builtin, with `words` as its `self`."""
    # The `PyMethodDef` goes after the words, so that it lasts as long as the builtin. It has a
    # name, a function, flags and a docstring. The null docstring also serves as the empty name.
    owner = np.append(words, [0, code, _METH_FASTCALL, 0])
    definition = owner[-4:]
    definition[0] = address(definition[3:])
    new = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    builtin: Callable[..., Any] = new(address(definition), owner, keep_alive)
    return builtin


def _can_rebuild_divmod() -> bool:
    """Whether a builtin that is made from the code of `divmod`, which has the same flags, works."""
    if _api("PyCFunction_GetFlags", ctypes.c_int, ctypes.py_object)(divmod) != _METH_FASTCALL:
        return False
    code = _api("PyCFunction_GetFunction", ctypes.c_void_p, ctypes.py_object)(divmod)
    return bool(new_builtin(code, np.zeros(1, np.int64), None)(7, 2) == (3, 1))


MAKES_BUILTINS = READS_ARRAY_STRUCTS and "t" not in sys.abiflags and _can_rebuild_divmod()
"""Whether the rest of this module may be used. Builds without a GIL are untested."""


def array_data(array: IrValue) -> IrValue:
    """In generated code, the data pointer of the array object at an address."""
    return (array + _DATA_OFFSET).load()


@contextmanager
def without_gil(function: Function) -> Iterator[None]:
    """Generated code that other Python threads may run beside."""
    state = _call(function, "PyEval_SaveThread")
    yield
    _call(function, "PyEval_RestoreThread", state)


def python_bool(condition: IrValue) -> IrValue:
    """In generated code, a new reference to True or False."""
    return _call(condition.function, "PyBool_FromLong", condition)


def _call(function: Function, name: str, *arguments: IrValue) -> IrValue:
    code = ctypes.c_size_t.from_buffer(ctypes.pythonapi[name]).value
    return function.constant(code).call(*arguments)

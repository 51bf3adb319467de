"""Runs tasks again and again on arrays that are all laid out alike, with the least overhead."""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from symtile.runtime.codegen.entry import Entry
from symtile.runtime.compiler import kernel_for
from symtile.runtime.memory import Array, bounds, function_address
from symtile.runtime.tasks import Task
from symtile.runtime.team import team

_METH_FASTCALL = 0x80


class Binding:
    """Tasks that are known to stay within two arrays, and so within any others just like them."""

    def __init__(self, tasks: Sequence[Task], source: Array, target: Array) -> None:
        self._tasks = tasks
        (read_from, read_to), (written_from, written_to) = bounds(source), bounds(target)
        self._apart = (read_from - written_to, read_to - written_from)
        self._entry: Callable[[Array, Array, Array], bool] | None = None

    def run(self, source: Array, target: Array) -> bool:
        """Runs the tasks, or returns False if the arrays may overlap."""
        if (entry := self._entry) and entry(source, target, team.board):
            return True
        if np.may_share_memory(source, target):
            return False
        is_compiled = not entry
        for task in self._tasks:
            is_compiled = is_compiled and bool(task.jobs)
            task.run(source, target)
        if is_compiled:
            self._entry = self._builtin()
        return True

    def _builtin(self) -> Callable[[Array, Array, Array], bool]:
        jobs = [job for task in self._tasks for job in task.jobs]
        helpers = max((job.helpers for job in jobs), default=0)
        scratch_bytes = max((job.scratch_bytes for job in jobs), default=0)
        words = [*self._apart, helpers, scratch_bytes, len(jobs), *(job.address for job in jobs)]
        return _binder()(np.array(words, np.int64))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _binder() -> Callable[[Array], Callable[[Array, Array, Array], bool]]:
    """Makes a builtin of the entry kernel and its `self`. The cache keeps that kernel alive."""
    names = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong")
    kernel = kernel_for(Entry(*map(function_address, names)))
    definition = _MethodDef(b"entry", kernel.address, _METH_FASTCALL)
    definition.kernel = kernel
    signature = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = ctypes.PYFUNCTYPE(*signature)(function_address("PyCFunction_NewEx"))
    return lambda words: new(ctypes.byref(definition), words, None)

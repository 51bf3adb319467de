"""Runs tasks again and again on arrays that are all laid out alike, with the least overhead."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from symtile.dtypes import Array
from symtile.runtime.codegen.entry import Entry
from symtile.runtime.compiler import Kernel, kernel_for
from symtile.runtime.memory import address, bounds, function_address
from symtile.runtime.tasks import Task
from symtile.runtime.team import team

_Builtin: TypeAlias = Callable[[Array, Array, Array], bool]

_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)(
    function_address("PyCFunction_NewEx")
)


class Binding:
    """Tasks that are known to stay within two arrays, and so within any others just like them."""

    def __init__(self, tasks: Sequence[Task], source: Array, target: Array) -> None:
        self._tasks = tasks
        (read_from, read_to), (written_from, written_to) = bounds(source), bounds(target)
        self._apart = (read_from - written_to, read_to - written_from)
        self._entry: _Builtin | None = None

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

    def _builtin(self) -> _Builtin:
        jobs = [job for task in self._tasks for job in task.jobs]
        helpers = max((job.helpers for job in jobs), default=0)
        scratch_bytes = max((job.scratch_bytes for job in jobs), default=0)
        binding = [*self._apart, helpers, scratch_bytes, len(jobs), *(job.address for job in jobs)]
        # The builtin's `PyMethodDef` follows in its `self`, and so lasts as long. Its last word,
        # a null docstring, also serves as its empty name.
        words = np.array([*binding, 0, _entry_kernel().address, _METH_FASTCALL, 0], np.int64)
        words[-4] = address(words[-1:])
        builtin: _Builtin = _new_builtin(address(words[-4:]), words, None)
        return builtin


@functools.cache
def _entry_kernel() -> Kernel:
    names = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong")
    return kernel_for(Entry(*map(function_address, names)))

"""Runs tasks again and again on arrays that are all laid out alike, with the least overhead."""

from collections.abc import Callable, Sequence

import numpy as np

from symtile.dtypes import Array
from symtile.jit import bind_jobs, bounds
from symtile.jit.threads import caller
from symtile.runtime.tasks import Task


class Binding:
    """Tasks that are known to stay within two arrays, and so within any others just like them."""

    def __init__(self, tasks: Sequence[Task], source: Array, target: Array) -> None:
        self._tasks = tasks
        (read_from, read_to), (written_from, written_to) = bounds(source), bounds(target)
        self._apart = (read_from - written_to, read_to - written_from)
        self._entry: Callable[[Array, Array, Array], bool] | None = None

    def run(self, source: Array, target: Array) -> bool:
        """Runs the tasks, or returns False if the arrays may overlap."""
        if (entry := self._entry) and entry(source, target, caller.mailbox):
            return True
        if np.may_share_memory(source, target):
            return False
        is_compiled = not entry
        for task in self._tasks:
            is_compiled = is_compiled and bool(task.jobs)
            task.run(source, target)
        if is_compiled:
            self._entry = bind_jobs([job for task in self._tasks for job in task.jobs], self._apart)
        return True

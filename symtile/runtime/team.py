"""Runs a kernel on several threads, within one native call.

Python cannot interrupt that call, and it returns only when every thread has left the kernel. So
whatever the caller holds stays alive for as long as any thread uses it, even after Ctrl-C.
"""

import ctypes
import functools
import os
import threading
import time

import numpy as np

from symtile.runtime import pool
from symtile.runtime.codegen.team import SEAT_BYTES, Board, Helper, Leader
from symtile.runtime.compiler import Kernel, kernel_for
from symtile.runtime.memory import LINE, Array, address

_BURST_SECONDS = 3e-4
"""Calls that come this soon after another are likely to be followed by more."""


class Job:
    """A kernel with its parameters, ready to be run many times and by many callers at once."""

    def __init__(
        self, kernel: Kernel, parameters: Array, threads: int, scratch_bytes: int, is_brief: bool
    ) -> None:
        """`is_brief` means that the job would be over before a sleeping thread could join it."""
        self._kernel, self._parameters, self._is_brief = kernel, parameters, is_brief
        self._helpers = threads - 1
        self._is_simple = threads == 1 and not scratch_bytes
        scratch_bytes = -(-scratch_bytes // LINE) * LINE + SEAT_BYTES
        self._scratch_bytes = threads * scratch_bytes
        self._table = address(parameters)
        self._words = np.array(
            [kernel.address, self._table, self._helpers, scratch_bytes], np.int64
        )
        self._address = address(self._words)

    def run(self, source: int, target: int) -> int:
        """The kernel's result for two addresses: 0 unless it met a fault."""
        if self._is_simple:
            return self._kernel.call(self._table, source, target, None, None)
        team = _team
        if team.scratch.size < self._scratch_bytes + LINE:
            team.scratch = np.empty(self._scratch_bytes + LINE, np.uint8)
        scratch = team.scratch
        start = -(-address(scratch) // LINE) * LINE
        if not self._helpers:
            return self._kernel.call(self._table, source, target, 0, start)
        leader, helper = _kernels()
        board, asleep = team.board, self._helpers - team.board[Board.WATCHING]
        if asleep > 0 and not (self._is_brief and time.perf_counter() > team.burst_ends):
            pool.invite(functools.partial(helper.call, board, 0, 0, 0, 0), asleep, self._helpers)
        result = leader.call(board, self._address, source, target, start)
        team.burst_ends = time.perf_counter() + _BURST_SECONDS
        return result


class _Team(threading.local):
    """What each calling thread has for itself and its helpers."""

    def __init__(self) -> None:
        self.scratch = np.empty(0, np.uint8)
        self.burst_ends = 0.0
        self.dismiss()

    def dismiss(self) -> None:
        """Starts a board that nobody watches."""
        self.board = (ctypes.c_int64 * Board.SIZE)()
        self.board[Board.YIELD] = ctypes.c_int64.from_buffer(ctypes.pythonapi.sched_yield).value


@functools.cache
def _kernels() -> tuple[Kernel, Kernel]:
    return kernel_for(Leader()), kernel_for(Helper())


_team = _Team()
os.register_at_fork(after_in_child=_team.dismiss)

"""Runs a kernel on several threads, within one native call.

Python cannot interrupt that call, and it returns only when every thread has left the kernel. So
whatever the caller holds stays alive for as long as any thread uses it, even after Ctrl-C.
"""

import functools
import os
import threading
import time

import numpy as np

from symtile.dtypes import Array
from symtile.runtime import pool
from symtile.runtime.allocation import on_a_line
from symtile.runtime.codegen.team import SEAT_BYTES, Board, Helper, Leader
from symtile.runtime.compiler import Kernel, kernel_for
from symtile.runtime.memory import LINE, address, function_address

_BURST_SECONDS = 3e-4
"""Calls that come this soon after another are likely to be followed by more."""


class Job:
    """A kernel with its parameters, ready to be run many times and by many callers at once."""

    def __init__(
        self,
        kernel: Kernel,
        parameters: Array,
        threads: int,
        scratch_bytes: int,
        is_brief: bool,
        constant: Array | None = None,
    ) -> None:
        """`is_brief` means that the job would be over before a sleeping thread could join it.

        A `constant` is read in place of the source.
        """
        self._held, self._is_brief = (kernel, parameters, constant), is_brief
        spacing = -(-scratch_bytes // LINE) * LINE + SEAT_BYTES
        self.helpers, self.scratch_bytes = threads - 1, threads * spacing
        source = 0 if constant is None else address(constant)
        words = [kernel.address, address(parameters), self.helpers, spacing, source]
        self._words = np.array(words, np.int64)
        self.address = address(self._words)

    def run(self, source: int, target: int) -> int:
        """The kernel's result for two addresses: 0 unless it met a fault."""
        board = team.with_scratch(self.scratch_bytes)
        if not self.helpers:
            return _leader().call(address(board), self.address, source, target, None)
        asleep = self.helpers - board.item(Board.WATCHING)
        if asleep > 0 and not (self._is_brief and time.perf_counter() > team.burst_ends):
            pool.invite(functools.partial(_watch, _helper(), board), asleep, self.helpers)
        result = _leader().call(address(board), self.address, source, target, None)
        team.burst_ends = time.perf_counter() + _BURST_SECONDS
        return result


class _Team(threading.local):
    """What each calling thread has for itself and its helpers."""

    def __init__(self) -> None:
        self.burst_ends = 0.0
        self.dismiss()

    def dismiss(self) -> None:
        """Starts a board that nobody watches."""
        self.board: Array = on_a_line(8 * Board.SIZE).view(np.int64)
        self.board.fill(0)
        self.board[Board.YIELD] = function_address("sched_yield")

    def with_scratch(self, size: int) -> Array:
        """The board, once it has `size` bytes of scratch memory."""
        if self.board.item(Board.SCRATCH_BYTES) < size:
            self.board[Board.SCRATCH_BYTES] = 0  # Ctrl-C must not leave freed memory on the board.
            self._scratch = on_a_line(size)
            self.board[Board.SCRATCH] = address(self._scratch)
            self.board[Board.SCRATCH_BYTES] = size
        return self.board


@functools.cache
def _leader() -> Kernel:
    return kernel_for(Leader())


@functools.cache
def _helper() -> Kernel:
    return kernel_for(Helper())


def _watch(helper: Kernel, board: Array) -> None:
    helper.call(address(board), None, None, None, None)


team = _Team()
os.register_at_fork(after_in_child=team.dismiss)

"""Native code that hands a kernel to other threads, with no Python between them.

A leader posts a job on its board and offers seats. Helpers that are watching the board take a seat
each and run the same kernel, which shares out its blocks among the seats.
"""

import enum
from dataclasses import dataclass

from symtile.runtime.codegen.ir import Function, Int, Seat

SEAT_BYTES = 128
"""What a seat takes of a thread's scratch memory: lines are fetched in pairs."""

_PATIENCE = 400
"""How often a helper yields the CPU before it stops watching: about 0.1 ms."""
_EAGER_POLLS = 1 << 15
"""How often a leader looks for its helpers before it yields, which can cost it a time slice."""


class Board(enum.IntEnum):
    """The words of a board. Those that are polled have a cache line each."""

    YIELD = 0  # the address of sched_yield
    WATCHING = 1  # the helpers that are awake
    SEATS = 8
    JOB = 9
    SOURCE = 10
    TARGET = 11
    SCRATCH = 12
    FINISHED = 16
    FAULTS = 17
    SIZE = 24


class Job(enum.IntEnum):
    """The words of a job."""

    KERNEL = 0
    PARAMETERS = 1
    HELPERS = 2
    SCRATCH_BYTES = 3


@dataclass(frozen=True)
class Leader:
    """Runs a job, and returns once no helper is in it. The result is not 0 if a kernel's was."""

    def render(self) -> str:
        function = Function("board", "job", "source", "target", "scratch")
        board, job, source, target, scratch = function.arguments
        posted = {
            Board.JOB: job,
            Board.SOURCE: source,
            Board.TARGET: target,
            Board.SCRATCH: scratch,
        }
        for word, value in posted.items():
            _word(board, word).store(value)
        for word in (Board.FINISHED, Board.FAULTS):
            _word(board, word).store(0)
        offered, spacing = job.item(Job.HELPERS), job.item(Job.SCRATCH_BYTES)
        with function.loop(0, offered + 1) as number:
            seat = scratch + number * spacing
            (seat + 8 * Seat.CLAIMED).store(0)
            (seat + 8 * Seat.NUMBER).store(number)
            (seat + 8 * Seat.COUNT).store(offered + 1)
            (seat + 8 * Seat.SPACING).store(spacing)
        _word(board, Board.SEATS).update("xchg", offered)
        _take_part(board, function.constant(0))
        taken = offered - _word(board, Board.SEATS).update("xchg", 0).at_least(0)
        polls = function.variable(0)
        with function.repeat(lambda: _word(board, Board.FINISHED).peek() <= taken):
            polls.store(polls.load() + 1)
            with function.when(polls.load() > _EAGER_POLLS):
                _yield(board)
        return function.finish(board.item(Board.FAULTS))


@dataclass(frozen=True)
class Helper:
    """Takes part in the jobs on a board, until none has come for a while."""

    def render(self) -> str:
        function = Function("board", "job", "source", "target", "scratch")
        board, patience = function.arguments[0], function.variable(_PATIENCE)
        _word(board, Board.WATCHING).update("add", 1)
        with function.repeat(lambda: patience.load() > 0):
            for offered in function.either(_word(board, Board.SEATS).peek() > 0):
                if offered:
                    # Seats go below zero when several helpers reach for the last one.
                    seat = _word(board, Board.SEATS).update("sub", 1)
                    with function.when(seat > 0):
                        _take_part(board, seat)
                    patience.store(_PATIENCE)
                else:
                    patience.store(patience.load() - 1)
                    _yield(board)
        _word(board, Board.WATCHING).update("sub", 1)
        return function.finish()


def _word(board: Int, word: Board) -> Int:
    return board + 8 * word


def _take_part(board: Int, seat: Int) -> None:
    job = board.item(Board.JOB)
    memory = board.item(Board.SCRATCH) + seat * job.item(Job.SCRATCH_BYTES)
    fault = job.item(Job.KERNEL).call(
        job.item(Job.PARAMETERS),
        board.item(Board.SOURCE),
        board.item(Board.TARGET),
        memory,
        memory + SEAT_BYTES,
    )
    _word(board, Board.FAULTS).update("or", fault)
    _word(board, Board.FINISHED).update("add", 1)


def _yield(board: Int) -> None:
    board.item(Board.YIELD).call()

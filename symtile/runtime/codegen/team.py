"""Native code that hands a kernel to other threads, with no Python between them.

A leader posts a job on its board and offers seats. Helpers that are watching the board take a seat
each and run the same kernel, which shares out its blocks among the seats.
"""

import enum
from dataclasses import dataclass

from symtile.runtime.codegen.ir import Function, Int, Seat

SEAT_BYTES = 128
"""What a seat takes of a thread's scratch memory: lines are fetched in pairs."""

_POLLS_A_YIELD = 1 << 10
"""Yielding the CPU takes about as long as this many polls, and a job may come meanwhile."""
_PATIENCE = 64 * _POLLS_A_YIELD
"""How often a helper polls before it stops watching: about 0.1 ms."""
_EAGER_POLLS = 1 << 15
"""How often a leader looks for its helpers before it yields, which can cost it a time slice."""


class Board(enum.IntEnum):
    """The words of a board. Those that are polled have a cache line each."""

    YIELD = 0  # the address of sched_yield
    WATCHING = 1  # the helpers that are awake
    SCRATCH = 2
    SCRATCH_BYTES = 3
    SEATS = 8
    JOB = 9
    SOURCE = 10
    TARGET = 11
    FINISHED = 16
    FAULTS = 17
    SIZE = 24


class Job(enum.IntEnum):
    """The words of a job."""

    KERNEL = 0
    PARAMETERS = 1
    HELPERS = 2
    SPACING = 3  # the scratch bytes of each thread
    CONSTANT = 4  # if not 0, the address that stands for the source


@dataclass(frozen=True)
class Leader:
    """Runs a job, and returns once no helper is in it. The result is not 0 if a kernel's was."""

    def render(self) -> str:
        function = Function("board", "job", "source", "target")
        return function.finish(lead(*function.arguments))


def lead(board: Int, job: Int, source: Int, target: Int) -> Int:
    """Generates a leader's part in a job, and gives its result."""
    function, scratch, constant = board.function, board.item(Board.SCRATCH), job.item(Job.CONSTANT)
    offered, source = job.item(Job.HELPERS), constant.choose(constant, source)
    for has_helpers in function.either(offered):
        if has_helpers:
            _post(board, job, source, target)
            _take_part(board, function.constant(0))
            _wait(board, taken=offered - _word(board, Board.SEATS).update("xchg", 0).at_least(0))
        else:
            arguments = (job.item(Job.PARAMETERS), source, target, function.constant(0), scratch)
            _word(board, Board.FAULTS).store(job.item(Job.KERNEL).call(*arguments))
    return board.item(Board.FAULTS)


def _post(board: Int, job: Int, source: Int, target: Int) -> None:
    helpers, spacing = job.item(Job.HELPERS), job.item(Job.SPACING)
    with board.function.loop(0, helpers + 1) as number:
        seat = board.item(Board.SCRATCH) + number * spacing
        (seat + 8 * Seat.CLAIMED).store(0)
        (seat + 8 * Seat.NUMBER).store(number)
        (seat + 8 * Seat.COUNT).store(helpers + 1)
        (seat + 8 * Seat.SPACING).store(spacing)
    for word in (Board.FINISHED, Board.FAULTS):
        _word(board, word).store(0)
    for word, value in ((Board.JOB, job), (Board.SOURCE, source), (Board.TARGET, target)):
        _word(board, word).store(value)
    _word(board, Board.SEATS).update("xchg", helpers)


def _wait(board: Int, taken: Int) -> None:
    function = board.function
    polls = function.variable(0)
    with function.repeat(lambda: _word(board, Board.FINISHED).peek() <= taken):
        polls.store(polls.load() + 1)
        with function.when(polls.load() > _EAGER_POLLS):
            _yield(board)


@dataclass(frozen=True)
class Helper:
    """Takes part in the jobs on a board, until none has come for a while."""

    def render(self) -> str:
        function = Function("board")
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
                    with function.when((patience.load() % _POLLS_A_YIELD).equals(0)):
                        _yield(board)
        _word(board, Board.WATCHING).update("sub", 1)
        return function.finish()


def _word(board: Int, word: Board) -> Int:
    return board + 8 * word


def _take_part(board: Int, seat: Int) -> None:
    job = board.item(Board.JOB)
    memory = board.item(Board.SCRATCH) + seat * job.item(Job.SPACING)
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

"""A Python builtin that runs jobs on two arrays, with no Python or ctypes in between."""

import enum
from dataclasses import dataclass

from symtile.runtime.codegen.ir import Function, Int
from symtile.runtime.codegen.team import Board, lead
from symtile.runtime.memory import DATA_OFFSET


class Binding(enum.IntEnum):
    """The words of the array that is the builtin's `self`."""

    APART_BELOW = 0  # the arrays overlap if the target is between these distances from the source
    APART_ABOVE = 1
    HELPERS = 2  # the most that any of the jobs needs
    SCRATCH_BYTES = 3
    JOB_COUNT = 4
    JOBS = 5  # their addresses start here


@dataclass(frozen=True)
class Entry:
    """`entry(source, target, board)`, a `METH_FASTCALL` function of three numpy arrays.

    It returns False, having done nothing, if the arrays overlap or the board's team is not ready.
    The fields are the addresses of the functions that it needs from Python.
    """

    save_thread: int
    restore_thread: int
    bool_from_long: int

    def render(self) -> str:
        function = Function("self", "arguments", "count")
        owner, arguments, _ = function.arguments
        binding = _data(owner)
        source, target, board = (_data(arguments.item(number)) for number in range(3))
        below, above = binding.item(Binding.APART_BELOW), binding.item(Binding.APART_ABOVE)
        can_run = (
            ((target - source <= below) | (target - source >= above))
            & (board.item(Board.WATCHING) >= binding.item(Binding.HELPERS))
            & (board.item(Board.SCRATCH_BYTES) >= binding.item(Binding.SCRATCH_BYTES))
        )
        with function.when(can_run):
            state = function.constant(self.save_thread).call()
            with function.loop(0, binding.item(Binding.JOB_COUNT)) as number:
                lead(board, binding.item(number + Binding.JOBS), source, target)
            function.constant(self.restore_thread).call(state)
        return function.finish(function.constant(self.bool_from_long).call(can_run))


def _data(array: Int) -> Int:
    return (array + DATA_OFFSET).load()

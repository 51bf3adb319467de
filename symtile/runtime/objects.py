"""Steps on arrays of Python objects. Only numpy may move references, since it counts them."""

import math
from collections.abc import Sequence

from symtile.errors import ArgumentTypeError
from symtile.jit import current_machine
from symtile.runtime import fallback
from symtile.runtime.fallback import ArraySide
from symtile.runtime.gather import GatherTask
from symtile.runtime.steps import Copy, Fill, Gather, Step


def run_on_objects(
    steps: Sequence[Step], source: ArraySide, target: ArraySide, runtime: Sequence[int]
) -> None:
    """Runs normalised steps whose reach has been checked."""
    if not all(_moves_whole_elements(step, source, target) for step in steps):
        raise ArgumentTypeError(
            f"an array of {target.array.dtype} takes only whole elements of its own type"
        )
    for step in steps:
        match step:
            case Copy():
                fallback.run_copy(step, source, target)
            case Fill():
                value = ArraySide(fallback.constant(step.value, step.bits, target.array), 0)
                fallback.run_copy(Copy(step.loops, step.bits, 0, step.target_offset), value, target)
            case Gather():
                task = GatherTask(step, current_machine(), threads=1, engine="numpy")
                task.run(source.array, target.array, runtime, (source.start, target.start))


def _moves_whole_elements(step: Step, source: ArraySide, target: ArraySide) -> bool:
    dtype = target.array.dtype
    moves = [loop.target_stride for loop in step.loops if loop.extent > 1]
    if step.bits != 8 * dtype.itemsize or not _lands_on_elements(target, step.target_offset, moves):
        return False
    match step:
        case Fill():
            return True
        case Copy():
            if step.conversion:
                return False
            moves = [loop.source_stride for loop in step.loops]
        case Gather():
            axes = zip(step.index.results, step.source_strides, strict=False)
            moves = [stride for result, stride in axes if result != 0]
    return source.array.dtype == dtype and _lands_on_elements(source, step.source_offset, moves)


def _lands_on_elements(side: ArraySide, offset: int, moves: list[int]) -> bool:
    spacing = 8 * (math.gcd(*side.array.strides) or side.array.itemsize)
    return all(bits % spacing == 0 for bits in (8 * side.start + offset, *moves))

"""Finds the arrays that a step may write over, because nothing can read them afterwards."""

from collections import Counter
from collections.abc import Collection, Sequence

from symtile.partition.steps import Buffer, PartitionStep


class Ownership:
    """Follows the memory of each array through `steps`, which may write over `donated` inputs.

    An array is *owned* while no other shares its memory. A step can write in place over an operand
    that is owned, and that is dead after it. `shared` has, for each step, the numbers of the
    operands that it writes over and that are not so. It must copy those first.
    """

    def __init__(
        self,
        steps: Sequence[PartitionStep],
        outputs: Sequence[Buffer],
        donated: Collection[Buffer] = (),
    ) -> None:
        self.shared: dict[PartitionStep, tuple[int, ...]] = {}
        self.overwritten: set[Buffer] = set()
        """The arrays whose memory some step writes over."""
        self._outputs = Counter(outputs)
        self._origins = {x: x for x in donated}  # for each owned array, the first in its memory
        self._last_readers = {x: step for step in steps for x in step.operands}
        for step in steps:
            self._follow(step)

    def is_owned(self, output: Buffer) -> bool:
        return output in self._origins and self._outputs[output] == 1

    def _follow(self, step: PartitionStep) -> None:
        origins, uses = self._origins, Counter(step.operands)
        free = {
            number: origins[x]
            for number, x in enumerate(step.operands)
            if x in origins and uses[x] == 1
            if self._last_readers[x] is step and x not in self._outputs
        }
        self.shared[step] = tuple(n for n in step.overwrites if n not in free)
        self.overwritten.update(free[n] for n in step.overwrites if n in free)
        if step.is_view and free:
            origins[step.outputs[0]] = free[0]
        elif step.may_alias:
            for number, x in enumerate(step.operands):
                if number not in step.overwrites:
                    origins.pop(x, None)
        else:
            origins.update((x, x) for x in step.outputs)
        origins.update((step.outputs[n], free.get(n, step.outputs[n])) for n in step.overwrites)

"""Orders a kernel's operations, and puts them into loops.

An operation goes in the outermost scope that has all of its counters, so whatever a loop does not
change is made before it. Accumulators share a loop when they have the same steps and none waits for
another's total. An operation that two loops need is made in both.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from symtile.affine import Var, maximum, minimum, simplify
from symtile.errors import LimitError
from symtile.kernel.body.ir import (
    Accumulator,
    ForLoop,
    Inline,
    Op,
    Statement,
    StepRanges,
    Store,
    Total,
    inputs_of,
)

MAX_LOOPS = 1_000
"""A loop is written again within each loop that needs it, so nesting multiplies them."""
MAX_DEPTH = 64
"""Of loops within each other."""


def schedule(
    stores: Sequence[Store], grid: Collection[Var], looped: Sequence[Var]
) -> list[Statement]:
    """The statements of one program of the grid, which loops over the counters in `looped`."""
    scope = _Scope(frozenset(grid), set(), itertools.count())
    inner = [s for s in stores if any(v in looped for e in s.index for v in e.variables)]
    outer = [store for store in stores if store not in inner]
    scope.make_all(scope.ready([store.value for store in stores]))
    if not inner:
        return [*scope.statements, *outer]
    nested = scope.nested(looped)
    nested.make_all([store.value for store in inner])
    loop = ForLoop(tuple(looped), {}, [], [*nested.statements, *inner])
    return [*scope.statements, *outer, loop]


class _Scope:
    """The statements of a program or of a loop's body, in which `counters` have values."""

    def __init__(
        self, counters: frozenset[Var], made: set[Op], loops: Iterator[int], depth: int = 0
    ) -> None:
        self.statements: list[Statement] = []
        self._counters = counters
        self._made = made
        self._loops = loops  # counts those of the whole kernel
        self._depth = depth
        self._needs: dict[Op, list[Op]] = {}

    def nested(self, steps: Iterable[Var]) -> "_Scope":
        if next(self._loops) >= MAX_LOOPS or self._depth >= MAX_DEPTH:
            raise LimitError(
                f"the kernel has over {MAX_LOOPS:,} loops, or over {MAX_DEPTH} within each other",
                cause="each loop computes again the reductions that it reads",
                fix="materialize some instructions, or partition the program",
            )
        # An enclosing loop may have the same counters. What it made for them is then of no use.
        own = frozenset(steps)
        made = {op for op in self._made if own.isdisjoint(op.counters)}
        return _Scope(self._counters | own, made, self._loops, self._depth + 1)

    def ready(self, roots: Iterable[Op], hidden: frozenset[Var] = frozenset()) -> list[Op]:
        """The operations nearest to `roots` that can be made here, and not only in an inner loop.

        The `hidden` counters belong to inner loops, whatever this scope calls by the same name.
        """
        found, seen = [], set()
        pending = [(root, hidden) for root in list(roots)[::-1]]
        while pending:
            op, inner = pending.pop()
            inner &= op.counters
            if (op, inner) not in seen:
                seen.add((op, inner))
                if op.counters <= self._counters - inner:
                    found.append(op)
                else:
                    pending += [(x, inner | _steps_of(op)) for x in inputs_of(op)[::-1]]
        return found

    def make_all(self, roots: Sequence[Op]) -> None:
        """Makes the loops that `roots` need, and then `roots`. The rest is made on demand."""
        waiting: dict[Op, frozenset[Op]] = {}  # for each operation, the totals that it waits for
        for op in self._missing(roots):
            earlier = [waiting.get(x, frozenset()) for x in self._needed_by(op)]
            own = [x for x in self._needed_by(op) if isinstance(x, Total)]
            waiting[op] = frozenset(own).union(*earlier)
        totals = [op for op in waiting if isinstance(op, Total)]
        while totals:
            groups: dict[tuple[Var, ...], list[Total]] = {}
            for total in totals:
                groups.setdefault(total.accumulator.steps, []).append(total)
            choices = [[t for t in group if waiting[t] <= self._made] for group in groups.values()]
            # A loop that has more totals to come can wait for them, and then serve them all.
            chosen = min(
                filter(None, choices),
                key=lambda ready: len(ready) < len(groups[ready[0].accumulator.steps]),
            )
            self._make([x for total in chosen for x in self._needed_by(total)])
            self._make_loop(chosen)
            totals = [total for total in totals if total not in self._made]
        self._make(roots)

    def _needed_by(self, op: Op) -> list[Op]:
        if op not in self._needs:
            self._needs[op] = self.ready(inputs_of(op), _steps_of(op))
        return self._needs[op]

    def _missing(self, roots: Sequence[Op]) -> Iterator[Op]:
        """What `roots` need that this scope has yet to make, each after its own needs."""
        seen: set[Op] = set()
        pending = [(root, False) for root in roots[::-1]]
        while pending:
            op, is_expanded = pending.pop()
            if is_expanded:
                yield op
            elif op not in seen and op not in self._made:
                seen.add(op)
                pending += [(op, True), *((x, False) for x in self._needed_by(op)[::-1])]

    def _make(self, roots: Sequence[Op]) -> None:
        for op in list(self._missing(roots)):
            self._made.add(op)
            if not isinstance(op, Inline):
                self.statements.append(op)

    def _make_loop(self, totals: Sequence[Total]) -> None:
        wanted = [total.accumulator for total in totals]
        accumulators = list(dict.fromkeys(x for own in wanted for x in (*own.companions, own)))
        steps = accumulators[0].steps
        body = self.nested(steps)
        body._made.update(accumulators)
        body.make_all([accumulator.update for accumulator in accumulators])
        loop = ForLoop(steps, _widest_ranges(accumulators), accumulators, body.statements)
        self.statements += [loop, *totals]
        self._made.update(totals)


def _steps_of(op: Op) -> frozenset[Var]:
    return frozenset(op.accumulator.steps if isinstance(op, Total) else ())


def _widest_ranges(accumulators: Sequence[Accumulator]) -> StepRanges:
    """The steps that matter to any of the accumulators."""
    ranges: StepRanges = {}
    for step in accumulators[0].steps:
        if all(step in accumulator.ranges for accumulator in accumulators):
            starts, stops = zip(*(x.ranges[step] for x in accumulators), strict=True)
            start, stop = functools.reduce(minimum, starts), functools.reduce(maximum, stops)
            ranges[step] = simplify(start), simplify(stop)
    return ranges

"""Limits on work, counted in steps so that every machine gives up at the same place.

Each case that is split, point that is listed and operation of isl is charged a fixed number of
steps. The charges are weighted so that a step is roughly a microsecond on a desktop CPU.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar, Token
from typing import Any, Concatenate, ParamSpec, TypeVar

from symtile.affine.expr import Atom, Expr
from symtile.affine.solver.deadline import check_time
from symtile.caches import bounded_cache
from symtile.errors import UndecidedError

DEFAULT_STEPS = 2_000_000

_STEPS_PER_ARRAY = 8
_POINTS_PER_STEP = 400
_BIG_POINTS_PER_STEP = 15  # where the arrays hold Python integers

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Effort:
    """A number of steps for exact questions. Share one to limit several of them together.

    Conditions on sizes ask questions too, but take no effort as an argument. Inside
    `with effort:`, their work is charged to it.

    >>> from symtile.affine import Bound, Interval, dims_of, find_point
    >>> x, y = dims_of((2**60, 2**60))
    >>> find_point([Bound((x + 2) * (y + 2), Interval(2**89 - 1, 2**89 - 1))], Effort(1000))
    Traceback (most recent call last):
    symtile.errors.UndecidedError: the answer is unknown
      cause: the question was not decided within 1,000 steps
      fix:   narrow the variables' bounds, or pass `seconds` to a map's question
    """

    def __init__(self, steps: float = DEFAULT_STEPS, whole: Effort | None = None) -> None:
        self.steps = steps
        self.spent = 0
        self.notes: dict[Any, Any] = {}  # what has been learned, which saves later steps
        self._whole = whole
        self._tokens: list[Token[Effort | None]] = []

    @staticmethod
    def current() -> Effort:
        """That of the innermost `with`, or else a new one."""
        return _current.get() or Effort()

    def share(self, steps: float = DEFAULT_STEPS) -> Effort:
        """An effort for a bounded attempt. This one is charged for it, but does not stop it."""
        return Effort(steps, self)

    def charge(self, steps: int) -> None:
        self.spent += steps
        if self._whole:
            self._whole.charge(steps)

    def charge_listing(self, exprs: Iterable[Expr], points: int) -> None:
        """Charges for evaluating the expressions on arrays of that many points."""
        atoms = distinct_atoms(exprs)
        is_big = any(max(-atom.lower, atom.upper) >> 62 for atom in atoms)
        rate = _BIG_POINTS_PER_STEP if is_big else _POINTS_PER_STEP
        self.charge((len(atoms) + 2) * (_STEPS_PER_ARRAY + points // rate))

    def check(self) -> None:
        """Raises `UndecidedError` if the steps are spent. With no limit, it checks the time."""
        if self.steps == math.inf and not self._whole:
            check_time()
        if self.spent >= self.steps:
            raise UndecidedError(
                "the answer is unknown",
                cause=f"the question was not decided within {self.steps:,} steps",
                fix="narrow the variables' bounds, or pass `seconds` to a map's question",
            )

    def spend(self, steps: int) -> None:
        """Checks that some steps are left, and then charges these."""
        if self.spent >= self.steps or self.steps == math.inf:  # else `check` has nothing to do
            self.check()
        self.charge(steps)

    def __enter__(self) -> None:
        self._tokens.append(_current.set(self))

    def __exit__(self, *error: object) -> None:
        _current.reset(self._tokens.pop())


_current: ContextVar[Effort | None] = ContextVar("effort", default=None)


class Attempt:
    """`with Attempt():` gives up on its block if that is too much work, and keeps the `error`.

    A time limit is never given up on, as what followed would depend on the clock.
    """

    error: UndecidedError | None = None

    def __enter__(self) -> Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, UndecidedError) and not isinstance(error.__cause__, TimeoutError):
            self.error = copy.copy(error)  # the copy has no traceback to keep alive
        return self.error is not None


def distinct_atoms(exprs: Iterable[Expr]) -> set[Atom]:
    """The atoms at every depth. Most work on expressions is in proportion to their number."""
    atoms: set[Atom] = set()
    pending = list(exprs)
    while pending:
        for atom, _ in pending.pop().terms:
            if atom not in atoms:
                atoms.add(atom)
                pending += atom.operands
    return atoms


def cached_question(
    question: Callable[Concatenate[Effort, _Arguments], _Result],
) -> Callable[_Arguments, _Result]:
    """Gives a question an effort of its own as its first argument, and caches the outcome.

    Each effort that asks is charged once what the question took, even if the outcome was cached.
    So a search gives up at the same place whatever the cache holds.
    """

    @bounded_cache(1 << 14)
    def outcome(*arguments: Any) -> tuple[Any, int]:
        effort = Effort()
        with Attempt() as attempt, effort:
            return question(effort, *arguments), effort.spent  # type: ignore[call-arg]
        return attempt.error, effort.spent

    @functools.wraps(question)
    def ask(*arguments: Any) -> Any:
        answer, steps = outcome(*arguments)
        if (payer := _current.get()) and (question, arguments) not in payer.notes:
            payer.notes[question, arguments] = answer
            payer.charge(steps)
        if isinstance(answer, UndecidedError):
            raise copy.copy(answer)
        return answer

    return ask  # type: ignore[return-value]

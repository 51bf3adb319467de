"""The only clock in the algebra: a time limit that can end a question, but not change its answer.

Its `UndecidedError` has a `TimeoutError` as its cause, so that no `Attempt` swallows it.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from symtile.errors import ArgumentError, UndecidedError

MAX_SECONDS = 30

_SMALLER_SEARCH = (
    "analyse one fusion, cut fewer reductions, ask for fewer tilings, "
    "or add requirements such as powers of two"
)

_Item = TypeVar("_Item")


class _Deadline(NamedTuple):
    end: float
    seconds: float
    fix: str


_earliest: ContextVar[_Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def time_limit(seconds: float | None = None, fix: str = _SMALLER_SEARCH) -> Iterator[None]:
    """Starts the time that `check_time` watches. An enclosing limit that ends sooner stays."""
    seconds = MAX_SECONDS if seconds is None else seconds
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ArgumentError(f"a time limit must be a number of seconds, not {seconds!r:.60}")
    own, outer = _Deadline(time.monotonic() + seconds, seconds, fix), _earliest.get()
    token = _earliest.set(min(own, outer or own))
    try:
        yield
    finally:
        _earliest.reset(token)


def check_time() -> None:
    """Raises `UndecidedError` if a `time_limit` has run out."""
    if (deadline := _earliest.get()) and time.monotonic() >= deadline.end:
        cause = f"the limit is {deadline.seconds:g} s"
        error = UndecidedError("the answer is unknown", cause=cause, fix=deadline.fix)
        raise error from TimeoutError()


def timed(items: Iterable[_Item]) -> Iterator[_Item]:
    """The items, with a `check_time` before each."""
    for item in items:
        check_time()
        yield item

"""One time limit for all the stages of a question about tilings, however deep they are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from symtile.affine import Budget
from symtile.errors import UndecidedError

MAX_SECONDS = 30

_Item = TypeVar("_Item")
_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def time_limit(seconds: float | None = None) -> Iterator[None]:
    """Starts the time that `check_time` watches. An enclosing limit that ends sooner stays."""
    own, outer = Budget(MAX_SECONDS if seconds is None else seconds), _budget.get()
    token = _budget.set(outer if outer and outer.remaining < own.remaining else own)
    try:
        yield
    finally:
        _budget.reset(token)


def check_time() -> None:
    """Raises `UndecidedError` if a `time_limit` has run out."""
    if (budget := _budget.get()) and budget.remaining <= 0:
        raise UndecidedError(
            "the answer is unknown",
            cause=f"the limit is {budget.seconds:g} s",
            fix="analyse one fusion, cut fewer reductions, ask for fewer tilings, "
            "or add requirements such as powers of two",
        )


def timed(items: Iterable[_Item]) -> Iterator[_Item]:
    """The items, with a `check_time` before each."""
    for item in items:
        check_time()
        yield item

"""Bounded caches, and one call that empties them all.

Nothing here changes an answer: a cache holds only what would be computed again the same.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_clearers: list[Callable[[], object]] = []


def clear_caches() -> None:
    """Frees what symtile keeps between calls: plans, derived maps, and spare pages of memory."""
    for clear in _clearers:
        clear()


def on_clear(clear: Callable[[], object]) -> None:
    """Has `clear_caches` call `clear`, which empties something that lives as long as its module."""
    _clearers.append(clear)


def bounded_cache(size: int) -> Callable[[_Function], _Function]:
    """`functools.lru_cache` for a module's function, known to `clear_caches`."""

    def decorate(function: _Function) -> _Function:
        cached: Any = functools.lru_cache(size)(function)
        on_clear(cached.cache_clear)
        return cached  # type: ignore[no-any-return]

    return decorate


class BoundedDict(dict[_Key, _Value]):
    """A cache that is read as fast as a dict. When it is full, `store` empties it first."""

    __slots__ = ("_size",)

    def __init__(self, size: int) -> None:
        self._size = size

    def store(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= self._size:
            self.clear()
        self[key] = value
        return value

"""The one cache of plans behind all one-call functions: bounded, thread-safe and LRU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from symtile.arguments import Ints, Shape, as_int, as_ints
from symtile.caches import bounded_cache
from symtile.dtypes import as_dtype

MAX_CACHED_PLANS = 512

_Planned = TypeVar("_Planned")


def uncached(planner: Callable[..., _Planned], *arguments: Any, **options: Any) -> _Planned:
    return planner(*arguments, **options)


cached = bounded_cache(MAX_CACHED_PLANS)(uncached)
"""`planner(*arguments, **options)`, kept. Normalise the arguments first, as `1.0 == 1` in a key."""
_cache: Any = cached


def plan_cache_info() -> "functools._CacheInfo":
    """The `hits`, `misses`, `maxsize` and `currsize` of the cache behind the one-call functions.

    >>> clear_plan_cache()
    >>> plan_cache_info()
    CacheInfo(hits=0, misses=0, maxsize=512, currsize=0)
    """
    info: functools._CacheInfo = _cache.cache_info()
    return info


def clear_plan_cache() -> None:
    """Forgets the cached plans, as `clear_caches` does too. Running plans are not disturbed."""
    _cache.cache_clear()


def optional_int(value: int | None, name: str) -> int | None:
    return None if value is None else as_int(value, name)


def optional_dtype(value: npt.DTypeLike | None, name: str) -> np.dtype[Any] | None:
    return None if value is None else as_dtype(value, name)


def optional_ints(values: Ints | None, name: str) -> Shape | None:
    return None if values is None else as_ints(values, name)

"""`rearrange`: a pattern of einops, run as one plan."""

import re
from typing import Any

import numpy as np
import numpy.typing as npt

from symtile.affine.bridges.einops import map_from_einops
from symtile.arguments import Shape, as_int
from symtile.arrays import as_operand, is_torch, like_operand
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.ops.cache import cached, optional_dtype, optional_int
from symtile.plan import Plan, plan_between
from symtile.plan.storage import Storage


def rearrange(
    x: Any,
    pattern: str,
    /,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
    **sizes: int,
) -> Any:
    """A C-contiguous copy of `einops.rearrange(x, pattern, **sizes)`, or `out` with those values.

    An axis that only the result has repeats the elements, as in `einops.repeat`. A list of arrays
    is stacked first. If an axis is named `out` or `threads`, an integer for that is its length.

    >>> rearrange(np.arange(6), "(h w) -> w h", h=2).tolist()
    [[0, 3], [1, 4], [2, 5]]
    """
    if not isinstance(pattern, str):
        raise ArgumentTypeError(
            f"the pattern must be a string, not {pattern!r:.60}", fix="pass one like 'h w -> w h'"
        )
    if isinstance(out, int | np.integer) and _has_axis(pattern, "out"):
        sizes["out"], out = int(out), None
    if threads is not None and _has_axis(pattern, "threads"):
        sizes["threads"], threads = threads, None
    if isinstance(x, list | tuple) and x and is_torch(x[0]):
        array, x = as_operand([as_operand(each, "x") for each in x], "x"), x[0]
    else:
        array = as_operand(x, "x")
    lengths = tuple([(name, as_int(size, name)) for name, size in sizes.items()])
    dtype, threads = optional_dtype(out_dtype, "out_dtype"), optional_int(threads, "threads")
    plan = cached(_plan, pattern, array.shape, lengths, array.dtype, dtype, threads)
    return like_operand(plan(array, out), x, out)


def _has_axis(pattern: str, name: str) -> bool:
    return name in re.findall(r"\w+", pattern)


def _plan(
    pattern: str,
    shape: Shape,
    lengths: tuple[tuple[str, int], ...],
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any] | None,
    threads: int | None,
) -> Plan:
    m = map_from_einops(pattern, shape, dict(lengths))
    if m.ranges:
        raise ArgumentError(
            f"the pattern {pattern!r:.200} leaves out an axis of x, which would reduce it",
            fix="name each axis on both sides, or sum with einsum",
        )
    target = Storage(tuple([d.extent for d in m.dims]), dtype if out_dtype is None else out_dtype)
    return plan_between(m, Storage(shape, dtype), target, threads)

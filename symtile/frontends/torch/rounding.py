"""Replaces the decompositions that round 16-bit floats at other steps than eager torch does.

That changes only the last bit of most results, as it does between torch's own devices. But it can
flip a comparison, move a remainder by a whole divisor, or grow with an exponent.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._refs import _floor_divide_float

from symtile.dtypes import as_dtype

_aten = torch.ops.aten
_NARROW_FLOATS = (torch.bfloat16, torch.float16)


def _narrowed(x: Any, y: Any) -> list[Any]:
    """Two operands, of which one may be a number, as tensors of their common type."""
    like = x if isinstance(x, torch.Tensor) else y
    dtype = torch.result_type(x, y)
    return [
        z.to(dtype) if isinstance(z, torch.Tensor) else like.new_full((), z, dtype=dtype)
        for z in (x, y)
    ]


def _on_rounded_operands(operator: Any, x: Any, y: Any) -> Any:
    is_narrow = torch.result_type(x, y) in _NARROW_FLOATS
    return decomposition_table[operator](*(_narrowed(x, y) if is_narrow else (x, y)))


def _rounded_division(x: Any, y: Any, *, rounding_mode: str | None) -> Any:
    """Eager torch rounds after each step, unless the divisor is one number."""
    is_one_number = not isinstance(y, torch.Tensor) or y.numel() == 1
    if rounding_mode is None or is_one_number or torch.result_type(x, y) not in _NARROW_FLOATS:
        return decomposition_table[_aten.div.Tensor_mode](x, y, rounding_mode=rounding_mode)
    x, y = _narrowed(x, y)
    return torch.trunc(x / y) if rounding_mode == "trunc" else _floor_divide_float(x, y)


def _rounded_power(operator: Any, x: Any, y: Any) -> Any:
    """The number stays a number, so that a square is still a product."""
    if (dtype := torch.result_type(x, y)) in _NARROW_FLOATS:
        x, y = (
            z if isinstance(z, torch.Tensor) else float(as_dtype(dtype).type(z)) for z in (x, y)
        )
    return decomposition_table[operator](x, y)


def _soft_shrink(x: Any, lambd: float = 0.5) -> Any:
    """Eager torch rounds only the result."""
    wide = x.float() if x.dtype in _NARROW_FLOATS else x
    return decomposition_table[_aten.softshrink.default](wide, lambd).to(x.dtype)


_WITH_ROUNDED_OPERANDS = [
    getattr(getattr(_aten, name), overload)
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "fmod", "remainder")
    for overload in ("Scalar", "Tensor")
] + [_aten.remainder.Scalar_Tensor]
_POWERS_WITH_A_NUMBER = (_aten.pow.Scalar, _aten.pow.Tensor_Scalar)

EAGER_ROUNDING: dict[Any, Callable[..., Any]] = {
    **{op: functools.partial(_on_rounded_operands, op) for op in _WITH_ROUNDED_OPERANDS},
    **{op: functools.partial(_rounded_power, op) for op in _POWERS_WITH_A_NUMBER},
    _aten.softshrink.default: _soft_shrink,
    _aten.div.Tensor_mode: _rounded_division,
    _aten.floor_divide.default: functools.partial(_rounded_division, rounding_mode="floor"),
}

"""`Device`: the figures that every GPU and TPU has."""

import dataclasses
import numbers
from dataclasses import dataclass
from typing import Any, Self

from symtile.errors import ArgumentError, ArgumentTypeError

_LARGEST_FIGURE = 1e24


@dataclass(frozen=True, kw_only=True)
class Device:
    """One accelerator's figures. It is a `Gpu` or a `Tpu`, which each add their own.

    `matrix_flops` is the peak for dense 16-bit products, and `memory_bandwidth` is in bytes a
    second. `source` says where the figures come from.
    """

    name: str
    source: str = "your own figures"
    cores: int
    matrix_flops: float
    memory_bandwidth: float
    launch_seconds: float

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            _check_figure(field.name, field.type, getattr(self, field.name))

    def replace(self, **figures: Any) -> Self:
        """A device of your own: this one, with other values for some figures."""
        known = [field.name for field in dataclasses.fields(self)]
        for name in figures.keys() - known:
            raise ArgumentError(
                f"{self.name} has no figure named {name!r:.60}", fix=f"use {', '.join(known)}"
            )
        if "source" not in figures:
            figures["source"] = f"those of {self.name}, with your own {', '.join(figures)}"
        return dataclasses.replace(self, **figures)

    @property
    def calibration(self) -> str:
        """Which measurements stand behind this device's estimates of time."""
        return "no timings stand behind the estimates"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def _check_figure(name: str, kind: Any, value: Any) -> None:
    """A number is positive and finite, and so is each of a record of constants."""
    accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or isinstance(value, bool):
        raise ArgumentTypeError(f"a device's {name} must be {kind.__name__}, not {value!r:.60}")
    if kind in (int, float) and not 0 < value < _LARGEST_FIGURE:
        raise ArgumentError(
            f"a device's {name} must be a positive number under {_LARGEST_FIGURE}, not {value}"
        )
    if isinstance(value, tuple):
        for constant, own_kind in kind.__annotations__.items():
            _check_figure(constant, own_kind, getattr(value, constant))

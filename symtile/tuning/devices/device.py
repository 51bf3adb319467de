"""`Device`: the figures that every GPU and TPU has."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from symtile.errors import ArgumentError, ArgumentTypeError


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
            _check_figure(field, getattr(self, field.name))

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


def _check_figure(field: dataclasses.Field[Any], value: object) -> None:
    """A number is positive and finite. One whose default is 0 may also be 0."""
    kinds: Any = (int, float) if field.type is float else field.type
    if not isinstance(value, kinds) or isinstance(value, bool) != (field.type is bool):
        wanted = getattr(field.type, "__name__", field.type)
        raise ArgumentTypeError(f"a device's {field.name} must be {wanted}, not {value!r:.60}")
    if field.type in (int, float) and not (0 < value < math.inf or value == field.default):
        raise ArgumentError(f"a device's {field.name} must be a positive number, not {value}")

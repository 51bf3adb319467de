"""The built-in targets, and how users name them."""

from collections.abc import Sequence
from typing import TypeAlias

from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.tuning.targets.pallas_tpu import PALLAS_TPU
from symtile.tuning.targets.target import CUT_REDUCTIONS, Target
from symtile.tuning.targets.tma import TMA
from symtile.tuning.targets.triton import TRITON

__all__ = [
    "CUT_REDUCTIONS",
    "GPU_TARGETS",
    "TARGETS",
    "Target",
    "TargetLike",
    "as_targets",
    "normal_name",
]

TARGETS = {target.name: target for target in (TRITON, PALLAS_TPU, TMA)}
GPU_TARGETS = (TRITON, TMA)

TargetLike: TypeAlias = Target | str | Sequence[Target | str] | None


def as_targets(target: TargetLike) -> tuple[Target, ...]:
    """The distinct targets, all of which a tiling must suit."""
    if target is None:
        return ()
    found = map(_as_target, target if isinstance(target, list | tuple) else [target])
    return tuple({id(one): one for one in found}.values())


def normal_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _as_target(target: object) -> Target:
    if isinstance(target, Target):
        return target
    fix = f"use {', '.join(TARGETS)}, a Target of your own, or a list of those"
    if not isinstance(target, str):
        raise ArgumentTypeError(f"target must be a name or a Target, not {target!r:.60}", fix=fix)
    name = normal_name(target)
    if name not in TARGETS:
        raise ArgumentError(f"there is no target named {target!r:.60}", fix=fix)
    return TARGETS[name]

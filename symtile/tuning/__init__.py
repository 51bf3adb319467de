"""Hardware targets and memory limits, a cost model, and the search for the best tilings."""

from symtile.tuning.limits import Limits
from symtile.tuning.memory import Memory
from symtile.tuning.targets import TARGETS, Target, TargetLike
from symtile.tuning.tilings import Tiling, Tilings

__all__ = ["TARGETS", "Limits", "Memory", "Target", "TargetLike", "Tiling", "Tilings"]

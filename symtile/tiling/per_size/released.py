"""The classes that release 0.1.0 named in the pickle of a size map with no closed form.

Importing this makes their modules known. Such a pickle also holds the working of a derivation,
which is dropped and done again.
"""

import sys
from types import ModuleType

from symtile.tiling.per_size.decide import Pattern
from symtile.tiling.per_size.stand_ins import PerSizeQuery, PerSizeValue

RENAMED = {"_Answer": PerSizeValue, "_Query": PerSizeQuery}


class _Dropped:
    """Takes any arguments and any state, and has any method."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        return _Dropped


_MODULES: dict[str, dict[str, type]] = {
    "pattern": {"Pattern": Pattern},
    "axes": dict.fromkeys(("Axis", "Merge", "Scatter", "Split"), _Dropped),
    "digits": {"Digits": _Dropped},
    "formulas": dict.fromkeys(("Formulas", "Requirement", "Span", "_Deriver"), _Dropped),
    "progressions": {"Term": _Dropped},
}
for _name, _classes in _MODULES.items():
    _module = sys.modules[f"symtile.tiling.{_name}"] = ModuleType(f"symtile.tiling.{_name}")
    vars(_module).update(_classes)

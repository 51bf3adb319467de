"""Lowers a tile to a `Plan`: strided copies, fills and gathers that the runtime executes."""

from symtile.plan.lowering import lower
from symtile.plan.plan import Plan, plan_between
from symtile.plan.storage import Elements, Packed
from symtile.plan.verification import Verification

__all__ = [
    "Elements",
    "Packed",
    "Plan",
    "Verification",
    "lower",
    "plan_between",
]

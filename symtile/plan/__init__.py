"""Lowers a map to a `Plan`: strided copies, fills and gathers that the runtime executes.

A `plan` checks each call's arrays against its `storage`. For each pair of strides, `lowering` turns
the map into steps, one for each of its affine `pieces`. `verification` is the numpy oracle.
"""

from symtile.plan.plan import Plan, lower, plan_between
from symtile.plan.storage import Elements, Packed

__all__ = ["Elements", "Packed", "Plan", "lower", "plan_between"]

"""Refuses what no Pallas kernel for a TPU can do, whatever its sizes."""

from symtile.backends.pallas.functions import holds
from symtile.backends.pallas.rounding import LARGEST_INDEX
from symtile.backends.refusals import refusal, require_expressible
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body


def require_pallas(body: Body) -> None:
    """Raises `UnsupportedError` for an instruction, an element or an index that a TPU lacks."""
    require_expressible(body, "Pallas", holds)
    for access in ir.all_statements(body.statements):
        if isinstance(access, ir.Load | ir.Store):
            atoms = [x for e in access.index for atom in e.atoms() for x in atom.operands]
            if any(max(-e.lower, e.upper) > LARGEST_INDEX for e in (*access.index, *atoms)):
                raise refusal(
                    "Pallas",
                    access.array,
                    "a TPU computes indices in 32 bits, and one here passes 2^31",
                    "reshape the long axis into two",
                )

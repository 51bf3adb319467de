"""Einsum, as a plan that explains itself.

`equation` and `signature` read the call, and `plan` keeps a `pipeline` for each set of strides.
`lowering` orders the products and picks the `steps` of that pipeline. `symtile.gemm` runs them.
"""

from symtile.ops.einsum.pipeline import EinsumStep
from symtile.ops.einsum.plan import EinsumPlan, einsum, plan_einsum
from symtile.ops.einsum.signature import einsum_program

__all__ = ["EinsumPlan", "EinsumStep", "einsum", "einsum_program", "plan_einsum"]

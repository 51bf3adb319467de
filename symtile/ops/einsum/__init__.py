"""Einsum, as a plan that explains itself.

`equation` and `signature` read the call, and `lowering` turns it into the `steps` of a `pipeline`.
A product is either one `matmul` on views, or `blocked`: `scheme` and `blocking` choose how, by
their `costs`, and each `block` runs a generated `kernel` on the arrays or on their `buffers`.
"""

from symtile.ops.einsum.pipeline import EinsumStep
from symtile.ops.einsum.plan import EinsumPlan, einsum, plan_einsum
from symtile.ops.einsum.signature import einsum_program

__all__ = ["EinsumPlan", "EinsumStep", "einsum", "einsum_program", "plan_einsum"]

"""The operations that users call on arrays.

Each layout operation builds an indexing map and makes a plan of it. `einsum` is different: it
lowers labelled strides to numpy calls, layout plans and the kernels of `symtile.gemm`.
"""

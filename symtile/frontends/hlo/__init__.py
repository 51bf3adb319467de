"""Reads XLA's HLO text into a program. Only `from_jax` needs JAX."""

from symtile.frontends.hlo.loading import from_jax, load_hlo, read_hlo

__all__ = ["from_jax", "load_hlo", "read_hlo"]

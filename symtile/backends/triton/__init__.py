"""Writes a kernel as a Triton module."""

from symtile.backends.triton.module import triton_source

__all__ = ["triton_source"]

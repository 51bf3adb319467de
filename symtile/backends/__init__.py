"""Writes kernels in the languages of other compilers."""

"""Lowers a graph to the statements of a kernel, in which data movement is folded into loads."""

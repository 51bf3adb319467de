"""A program as a graph of operations on arrays, and its evaluation on numpy."""

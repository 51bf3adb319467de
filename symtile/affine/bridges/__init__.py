"""Maps to and from sympy, isl and Python functions. Each is imported on first use."""

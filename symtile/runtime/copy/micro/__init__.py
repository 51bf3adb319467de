"""Micro-kernels: the code that moves one tile. `base.py` has their interface."""

"""Derives conditions on the sizes, and formulas for the box, by removing divisions."""

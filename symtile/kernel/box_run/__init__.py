"""Runs a kernel on numpy with each value computed only on its box, which checks the boxes."""

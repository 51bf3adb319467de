"""Reads programs from other systems into a graph."""

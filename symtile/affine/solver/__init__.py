"""Exact answers about expressions and maps, within a counted `Effort`."""

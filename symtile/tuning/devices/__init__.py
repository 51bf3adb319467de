"""Devices as targets: their figures, models of their memory and time, and rankings."""

"""Compiles a copy: select a view and a micro-kernel, choose stores and blocks, and emit loops."""

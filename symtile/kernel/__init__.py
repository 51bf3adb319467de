"""A program cut into tiles: its grid, loops, loads, operations and stores."""

"""What a module that XLA compiled runs, how often, with which tile sizes, and at what cost."""

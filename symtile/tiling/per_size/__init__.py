"""Decides sizes one by one, for the groups of results that have no closed form."""


def __getattr__(name: str) -> type:
    """Pickles from release 0.1.0 ask for these names before any other that has moved."""
    if name not in ("_Answer", "_Query"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from symtile.tiling.per_size.released import RENAMED

    return RENAMED[name]

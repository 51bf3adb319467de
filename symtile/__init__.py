"""Exact symbolic tiles from indexing maps and HLO, lowered to fast layout kernels.

Names are imported on first use, so that a command loads only the stages that it needs.
`__init__.pyi` lists them, for this module and for type checkers alike.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

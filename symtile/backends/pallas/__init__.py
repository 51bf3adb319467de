"""Pallas for TPUs: whole kernels, and block specs that are exported or else written by hand.

The names in `__init__.pyi` load on first use, as the target `pallas-tpu` needs only `rounding`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

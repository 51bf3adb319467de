"""The operators that are read directly. torch decomposes the others into these.

There is a rule for each of torch's primitives, and for an operator whose decomposition is missing,
would hide a view behind strides, or would not tile.
"""

from symtile.frontends.torch.rules import elementwise, gathers, products, reductions, views
from symtile.frontends.torch.rules.table import rule_for

__all__ = ["elementwise", "gathers", "products", "reductions", "rule_for", "views"]

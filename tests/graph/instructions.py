"""What the tests of single instructions share."""

from symtile.dtypes import element_of
from symtile.graph.types import ArrayType


def module_text(root, args, before=""):
    """A module whose parameters p0, p1, ... have the types of `args`."""
    types = (ArrayType(element_of(x.dtype), x.shape) for x in args)
    parameters = "".join(f"p{n} = {array} parameter({n})\n" for n, array in enumerate(types))
    return f"HloModule m\n{before}\nENTRY main {{\n{parameters}ROOT r = {root}\n}}"


def assert_identical(actual, expected):
    """Bit for bit, so that -0 is not 0."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes(), (actual, expected)

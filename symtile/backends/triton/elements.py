"""XLA's element types as Triton and torch name them."""

from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir

_FLOATS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "f8e4m3fn": "float8e4nv",
    "f8e5m2": "float8e5",
}


def holds(element: str) -> bool:
    return element in _FLOATS or ELEMENTS[element].kind in ("pred", "signed", "unsigned")


def container(element: str) -> str:
    """The type that holds `element`. An integer of under 8 bits has a byte to itself."""
    kind, bits, _ = ELEMENTS[element]
    return f"{element[0]}8" if kind in ("signed", "unsigned") and bits < 8 else element


def width_of(op: ir.Op) -> int:
    """The bytes that hold one element of a tile."""
    return max(ELEMENTS[op.element].bits // 8, 1)


def triton_type(element: str) -> str:
    if element == "pred":
        return "tl.int1"
    return f"tl.{_FLOATS.get(element) or ELEMENTS[container(element)].dtype_name}"


def torch_type(element: str) -> str:
    return f"torch.{ELEMENTS[container(element)].dtype_name}"

"""XLA's element types, and the names and objects that users may give for a dtype."""

import functools
import re
import sys
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from symtile.errors import ArgumentTypeError, UnsupportedError

Array: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["pred", "signed", "unsigned", "float", "complex", "token"]

SHARED_NAMES = ("u1", "u2", "u4", "u8")
"""Names in which numpy counts bytes, and XLA bits."""


class Element(NamedTuple):
    """An element type. `dtype_name` is its name in numpy or ml_dtypes."""

    kind: Kind
    bits: int
    dtype_name: str


_FLOAT8 = "e3m4 e4m3 e4m3fn e4m3fnuz e4m3b11fnuz e5m2 e5m2fnuz e8m0fnu"
ELEMENTS: dict[str, Element] = {
    "pred": Element("pred", 8, "bool"),
    **{f"s{bits}": Element("signed", bits, f"int{bits}") for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": Element("unsigned", bits, f"uint{bits}") for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": Element("float", bits, f"float{bits}") for bits in (16, 32, 64)},
    **{f"f8{name}": Element("float", 8, f"float8_{name}") for name in _FLOAT8.split()},
    **{f"f6{name}": Element("float", 6, f"float6_{name}") for name in ("e2m3fn", "e3m2fn")},
    "f4e2m1fn": Element("float", 4, "float4_e2m1fn"),
    "bf16": Element("float", 16, "bfloat16"),
    "c64": Element("complex", 64, "complex64"),
    "c128": Element("complex", 128, "complex128"),
    "token": Element("token", 0, "bool"),
    "opaque": Element("token", 0, "bool"),
    "unbounded": Element("token", 0, "bool"),
}


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    """The numpy type that holds elements such as `"bf16"`."""
    name = ELEMENTS[element].dtype_name
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"ml_dtypes has no {name} for {element}", fix="upgrade ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@functools.cache
def element_of(dtype: np.dtype[Any]) -> str:
    """XLA's name for a numpy type."""
    name = dtype.name
    for element, info in ELEMENTS.items():
        if info.dtype_name == name:
            return element
    raise UnsupportedError(f"a program cannot hold {name}", fix="use a boolean or numeric type")


def as_dtype(value: npt.DTypeLike, name: str = "dtype", *, xla: bool = False) -> np.dtype[Any]:
    """`value` as a dtype: one of numpy, ml_dtypes, JAX or torch, or its name there or in XLA.

    `SHARED_NAMES` mean what they do in numpy. With `xla` they mean what symtile prints, and
    numpy's other counts of bytes, such as "i8", are refused.

    >>> [as_dtype(x).name for x in ("bf16", "f16", "u8")], as_dtype("u8", xla=True).name
    (['bfloat16', 'float16', 'uint64'], 'uint8')
    """
    if isinstance(value, str):
        is_element = value in ELEMENTS and ELEMENTS[value].kind != "token"
        if is_element and (xla or value not in SHARED_NAMES):
            return dtype_of(value)
        if xla and re.fullmatch(r"[ifc]\d+", value):
            raise ArgumentTypeError(
                f"{name} {value!r:.60} is not one of XLA's element types",
                fix="use a name such as s8, f32, f8e4m3fn or float64",
            )
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.dtype):
        value = str(value).removeprefix("torch.")
    return _numpy_dtype(value, name)


def _numpy_dtype(value: npt.DTypeLike, name: str) -> np.dtype[Any]:
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        if isinstance(value, str) and "ml_dtypes" not in sys.modules:
            import ml_dtypes  # noqa: F401  (registers its names with numpy, but is slow to load)

            return _numpy_dtype(value, name)
        raise ArgumentTypeError(
            f"{name} {value!r:.60} is not a dtype", fix='use one such as "float32" or "bf16"'
        ) from None
    if dtype.shape:
        raise ArgumentTypeError(
            f"{name} {dtype} has a shape of its own", fix=f"use {dtype.base} and add axes"
        )
    return dtype


def without_metadata(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The plain dtype of a number in the machine's byte order; any other dtype as it is.

    Dtypes that differ only in their metadata are equal, so a cached plan serves them all.
    """
    return plain if dtype.metadata and (plain := np.dtype(dtype.type)) == dtype else dtype

"""Reads a program's arguments from an `.npz` file."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.graph.inline import Value

_HOW_TO_SAVE = "save them in order with numpy.savez(FILE, *args), or as arg0=..., arg1=..."


def read_arrays(path: Path, inputs: Sequence[Value]) -> list[Array]:
    """The arrays named `arg0`..., `arr_0`... or as the parameters are; or else all, in order."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            arrays = [saved[key] for key in _keys(saved.files, inputs)]
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ArgumentError(
            f"cannot read arrays from {path}", cause=cause, fix=_HOW_TO_SAVE
        ) from None
    return [_restored(np.asarray(x), value) for x, value in zip(arrays, inputs, strict=True)]


def _keys(saved: list[str], inputs: Sequence[Value]) -> list[str]:
    for keys in (
        [f"arg{number}" for number in range(len(inputs))],
        [f"arr_{number}" for number in range(len(inputs))],
        [value.name for value in inputs],
        [value.name.rpartition(".")[0] for value in inputs],  # JAX's parameter x is x.1
        saved,
    ):
        if len(set(keys) & set(saved)) == len(keys) == len(inputs):
            return keys
    raise ValueError(f"the program takes {len(inputs)}, and the file has {saved!s:.200}")


def _restored(x: Array, value: Value) -> Array:
    """numpy saves bfloat16 and its like as raw bytes."""
    dtype = value.type.dtype
    return x.view(dtype) if x.dtype == np.dtype(f"V{dtype.itemsize}") else x

"""Gets an `ExportedProgram` from what the user has: a module, a function or a file."""

import inspect
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from symtile.errors import ArgumentError, ArgumentTypeError, ParseError, UnsupportedError
from symtile.program.program import Module


def from_torch(module: Any, /, *args: Any, **kwargs: Any) -> Module:
    """The program of `module(*args, **kwargs)`, for a `torch.nn.Module` or a function of tensors.

    `module` may also be an `ExportedProgram`, which needs no arguments. The program's `run` takes
    `args`, and then the tensors among `kwargs`. Weights come along without a copy.
    """
    torch = _import_torch()
    from symtile.frontends.torch.signature import read_exported_program

    if isinstance(module, torch.export.ExportedProgram):
        if not (args or kwargs):
            return read_exported_program(module, "exported")
        module = module.module()
    if not callable(module):
        raise ArgumentTypeError(
            f"from_torch takes a module, a function or an ExportedProgram, not {module!r:.60}",
            fix="for a .pt2 file, use symtile.load",
        )
    name = getattr(module, "__name__", type(module).__name__)
    if not isinstance(module, torch.nn.Module):
        module = _as_module(torch, module)
    # One tensor that is passed twice must still become two parameters.
    args, kwargs = torch.utils._pytree.tree_map_only(
        (torch.Tensor, np.ndarray), lambda x: torch.as_tensor(x).detach(), (args, kwargs)
    )
    try:
        exported = torch.export.export(module, args, kwargs, strict=False)
    except Exception as error:  # tracing runs the user's code, which may raise anything
        raise ArgumentError(
            f"torch.export cannot trace {name}",
            cause=f"{error!s:.1000}",
            fix="it must take and give tensors, or tuples and dicts of them, and not branch on "
            "their values; for a model of the transformers library, pass use_cache=False",
        ) from error
    return read_exported_program(exported, name)


def read_pt2(path: Path) -> Module:
    """The program that `torch.export.save` wrote. Like a pickle, the file can run any code."""
    try:
        zipfile.ZipFile(path).close()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}", cause=error.strerror or str(error)) from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise ParseError(
            f"{path} is not a whole .pt2 archive",
            fix="is the file cut off? Write it with torch.export.save",
        ) from None
    torch = _import_torch()
    from symtile.frontends.torch.signature import read_exported_program

    try:
        # `torch.export.load` would only log the cause, and then try a format from before torch 2.8.
        from torch.export.pt2_archive._package import load_pt2

        exported = load_pt2(str(path)).exported_programs["model"]
    except Exception as error:  # a damaged archive may fail in any way
        raise ParseError(
            f"torch {torch.__version__} cannot read {path}",
            cause=f"{error!s:.1000}",
            fix="is the file cut off? Write it with torch.export.save, by this version of torch",
        ) from error
    return read_exported_program(exported, path.stem)


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise UnsupportedError(
            "reading a torch program needs torch",
            cause=str(error),
            fix="pip install 'symtile[torch]'",
        ) from None
    return torch


def _as_module(torch: Any, function: Callable[..., Any]) -> Any:
    """A module whose `forward` is `function`. torch records the lines only of code so named."""
    module = torch.nn.Module()
    if inspect.isfunction(function):
        f, code = function, function.__code__.replace(co_name="forward")
        function = types.FunctionType(code, f.__globals__, None, f.__defaults__, f.__closure__)
        function.__kwdefaults__ = f.__kwdefaults__
        module.forward = function
    else:
        module.forward = lambda *args, **kwargs: function(*args, **kwargs)
    return module

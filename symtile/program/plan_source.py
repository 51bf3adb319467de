"""Writes a plan's module: the kernel of its program, and a `run` that takes the plan's arrays."""

import math
import re
from typing import NamedTuple

from symtile.arguments import Ints, Shape, as_ints
from symtile.dtypes import ELEMENTS
from symtile.errors import UnsupportedError
from symtile.graph.types import ArrayType
from symtile.integers import ceil_div
from symtile.kernel.kernel import Kernel, require_language
from symtile.kernel.writing import Names, comment_text, wrapped
from symtile.plan import Plan
from symtile.plan.storage import Bits, Storage
from symtile.program.analysis import Analysis
from symtile.program.plan_program import plan_program
from symtile.tuning import DeviceTilings


class _ArrayLibrary(NamedTuple):
    """The arrays that a language's `run` takes. `widest` is the most bits that move at once."""

    module: str
    device: str  # what default sizes are chosen for
    widest: int
    dtypes: frozenset[str]
    flatten: str
    scalar: str
    options: tuple[str, ...] = ()  # keywords of the emitter's own `run`, which are off by default


_SHARED = "bool int8 int16 int32 uint8 uint16 uint32 float16 bfloat16 float32"
_FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
_WIDE = "int64 uint64 float64 complex64 complex128"
_LIBRARIES = {
    "triton": _ArrayLibrary(
        "torch",
        "a100",
        64,
        frozenset(f"{_SHARED} {_FLOAT8} {_WIDE}".split()),
        "{x}.contiguous().view(-1)",
        "torch.as_tensor({value}, dtype={dtype}, device=x.device)",
    ),
    "pallas": _ArrayLibrary(
        "jnp",
        "tpu-v5e",
        32,
        frozenset(f"{_SHARED} {_FLOAT8}".split()),
        "jnp.ravel({x})",
        "jnp.asarray({value}, {dtype})",
        ("interpret",),
    ),
}


def plan_source(plan: Plan, language: str, sizes: Ints | None) -> str:
    """A module whose `run(x, *runtime)` gives a tuple of what `plan(x)` gives."""
    require_language(language)
    library = _LIBRARIES[language]
    analysis = plan_program(plan, library.widest).analyze()
    try:
        if sizes is None:
            kernel = _best_kernel(analysis, library.device)
        else:
            given = as_ints(sizes, "sizes", length=len(plan.output_storage.shape), minimum=1)
            kernel = analysis.kernel(_on_buffer(given, plan.output_storage, analysis.shape))
        module = kernel.source(language)
    except UnsupportedError as error:  # its message and fix are about instructions
        smaller = "" if sizes is None else "give smaller sizes if the tiles are too large, or else "
        raise UnsupportedError(
            f"{language.title()} cannot express {plan!r}",
            cause=error.cause,
            fix=f"{smaller}run the plan on the CPU",
        ) from None
    module = re.sub(r"^def run\(", "def move_words(", module, flags=re.MULTILINE)
    return f"{module}\n\n{_run(plan, kernel, library)}\n"


def _best_kernel(analysis: Analysis, device: str) -> Kernel:
    tilings = analysis.tilings(device)
    assert isinstance(tilings, DeviceTilings)
    if best := tilings.best(1):
        return best[0].kernel()
    raise tilings.refusal or UnsupportedError("no tiling", cause=f"no tiling of it suits {device}")


def _on_buffer(sizes: Shape, target: Storage, buffer: Shape) -> Shape:
    """Sizes that count the result's elements, as sizes of the buffer that the kernel stores."""
    if not isinstance(target, Bits):
        return sizes + buffer[len(sizes) :]
    outer = len(buffer) - 1
    return (*sizes[:outer], ceil_div(math.prod(sizes[outer:]) * target.bits, 8))


def _run(plan: Plan, kernel: Kernel, library: _ArrayLibrary) -> str:
    names = Names([library.module, *library.options, "x", "y", "expected", "move_words"])
    runtime = {names.fresh(plan.map.variable_names[r]): r for r in plan.map.runtime}
    given, result = (
        _user_array(storage, library) for storage in (plan.input_storage, plan.output_storage)
    )
    words, *scalars = (_spelled(value.type, library) for value in kernel.inputs)
    moved = f"{plan.input_storage} to {plan.output_storage}"
    keywords = ["*", *(f"{name}=False" for name in library.options)] if library.options else []
    passed = ["x", *runtime, *(f"{name}={name}" for name in library.options)]
    lines = [
        f"def run({', '.join(['x', *runtime, *keywords])}):",
        f'    """Moves {comment_text(moved)}."""',
        f"    if x.shape != {given.shape} or x.dtype != {given.dtype}:",
        f'        expected = "{given.dtype} {given.shape}"',
        '        raise ValueError(f"expected {expected}, not {x.dtype} {tuple(x.shape)}")',
    ]
    for (name, r), scalar in zip(runtime.items(), scalars, strict=True):
        lines += [
            f"    if isinstance({name}, int) and not {r.lower} <= {name} <= {r.upper}:",
            f'        raise ValueError(f"{name} must be in {r.bounds}, not {{{name}}}")',
            f"    {name} = {library.scalar.format(value=name, dtype=scalar.dtype)}",
        ]
    lines += _reinterpreted("x", given, words, library)
    lines += wrapped("(y,) = ", f"move_words({', '.join(passed)})", 4)
    lines += _reinterpreted("y", _spelled(kernel.outputs[0].type, library), result, library)
    return "\n".join([*lines, "    return (y,)"])


class _Spelled(NamedTuple):
    """An array's type, as the module writes it."""

    dtype: str
    shape: Shape


def _reinterpreted(name: str, have: _Spelled, want: _Spelled, library: _ArrayLibrary) -> list[str]:
    """Any lines that give the array `name` another dtype or shape, with the same bytes."""
    if have == want:
        return []
    if have.dtype == want.dtype:
        text = f"{name}.reshape({want.shape})"
    elif have.shape == want.shape:
        text = f"{name}.view({want.dtype})"
    else:
        text = f"{library.flatten.format(x=name)}.view({want.dtype}).reshape({want.shape})"
    return wrapped(f"{name} = ", text, 4)


def _spelled(array: ArrayType, library: _ArrayLibrary) -> _Spelled:
    return _Spelled(f"{library.module}.{ELEMENTS[array.element].dtype_name}", array.shape)


def _user_array(storage: Storage, library: _ArrayLibrary) -> _Spelled:
    """A dtype that the library lacks comes as unsigned words; several make a further last axis."""
    dtype = storage.dtype
    shape = storage.shape if type(storage) is Storage else (storage.size,)
    if dtype.isnative and dtype.name in library.dtypes:
        return _Spelled(f"{library.module}.{dtype.name}", shape)
    bits = math.gcd(library.widest, 8 * dtype.itemsize)
    count = 8 * dtype.itemsize // bits
    return _Spelled(f"{library.module}.uint{bits}", (*shape, count) if count > 1 else shape)

"""`PallasSpecs`: the grid and block specs of a Pallas kernel for one valid tiling."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symtile.analysis.outputs import placed_outputs
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.arguments import Shape
from symtile.backends.pallas.rounding import LARGEST_INDEX
from symtile.backends.pallas.specs_text import SpecsText
from symtile.backends.pallas.windows import Window
from symtile.errors import ArgumentError, UnsupportedError
from symtile.graph.inline import Value
from symtile.graph.reference import as_indices, evaluate
from symtile.kernel.kernel import Kernel
from symtile.kernel.symbolic import SymbolicKernel


class PallasInput(NamedTuple):
    """One entry of `in_specs`: a block of the program's argument number `parameter`.

    `read(ref, *ids)` takes from the block a window of `block_shape`, and `window[take]` is the
    tile's box. `mask(*ids)` gives the elements of the window that lie in the array, and
    `domain(*ids)` the points of the tile that read it. `ids` are what an index map takes. The last
    two are None where they would always be true.
    """

    parameter: int
    name: str
    block_shape: Shape
    take: tuple[slice, ...]
    mask: Callable[..., Any] | None
    domain: Callable[..., Any] | None
    read: Callable[..., Any]


class PallasSpecs:
    """What `pallas_call` needs besides the kernel. Get one from `Analysis.to_pallas`.

    An argument that is read in several ways has a spec for each, and an unused one has none.
    `source` is Python that defines the same objects, and needs no JAX to be made.

    >>> from symtile import load_hlo
    >>> a = load_hlo('''x = f32[256,512] parameter(0)
    ...                 y = f32[512,256] transpose(x), dimensions={1,0}''').analyze()
    >>> print(a.to_pallas((256, 128)).source.split("\\n\\n")[1].strip())
    grid = (2, 2)
    in_specs = [
        # %x = f32[256,512] (argument 0)
        pl.BlockSpec((128, 256), lambda i, j: (j, i)),
    ]
    out_specs = pl.BlockSpec((256, 128), lambda i, j: (i, j))
    out_shape = jax.ShapeDtypeStruct((512, 256), jnp.float32)
    """

    def __init__(self, kernel: Kernel) -> None:
        analysis = kernel.analysis
        analysis.check(kernel.sizes).require()
        _require_one_grid(kernel)
        if not kernel.symbolic.stores:
            raise UnsupportedError(
                f"Pallas cannot make {analysis.output} = {analysis.output.type}",
                cause="the array is empty, and a block holds at least one element",
                fix="return jnp.zeros of that shape",
            )
        self.sizes: Shape = kernel.sizes
        self.grid: Shape = kernel.grid or (1,)  # a TPU has no windows without a grid
        self._parameters = analysis.inputs
        output = Window(kernel.symbolic.stores[0], self.sizes)
        self._windows = [Window(block, self.sizes) for block in kernel.loaded_blocks]
        if output.suits_a_tpu:  # if not, the specs can only be interpreted anyway
            for window in self._windows:
                if window.is_shifted or not window.suits_a_tpu:
                    window.fetch(is_tiled=True)
        self._source = SpecsText(self.grid, self._windows, output, self._parameters)
        self.source: str = self._source.text

    @cached_property
    def _objects(self) -> dict[str, Any]:
        """What the source defines. Running it keeps the objects and the text from differing."""
        objects: dict[str, Any] = {}
        try:
            exec(compile(self.source, "<symtile specs>", "exec"), objects)
        except ImportError as error:
            raise UnsupportedError(
                "Pallas specs as objects need JAX",
                cause=str(error),
                fix="install symtile[jax], or use `source`",
            ) from None
        return objects

    @property
    def in_specs(self) -> list[Any]:
        return list(self._objects["in_specs"])

    @property
    def out_specs(self) -> Any:
        return self._objects["out_specs"]

    @property
    def out_shape(self) -> Any:
        return self._objects["out_shape"]

    @property
    def inputs(self) -> list[PallasInput]:
        """What each of `in_specs` is a block of."""
        return [
            PallasInput(
                self._parameters.index(window.block.node.value),
                window.block.name,
                window.shape,
                tuple(axis.take for axis in window.axes),
                self._objects.get(f"mask{number}"),
                self._objects.get(f"domain{number}"),
                self._objects.get(f"read{number}", lambda ref, *ids: ref[...]),
            )
            for number, window in enumerate(self._windows)
        ]

    @property
    def offsets(self) -> list[str]:
        """The names of the arrays of runtime offsets. They come first, as prefetched scalars."""
        return [value.name for value in self._source.offsets]

    def operands(self, *args: Any) -> list[Any]:
        """The operands of `pallas_call`, from the program's arguments: offsets, then inputs."""
        shapes = [tuple(np.shape(arg)) for arg in args]
        if shapes != [value.type.shape for value in self._parameters]:
            expected = ", ".join(f"{value.name}: {value.type}" for value in self._parameters)
            raise ArgumentError(
                f"the arguments have the shapes {shapes}", fix=f"pass ({expected:.400})"
            )
        jnp = self._objects["jnp"]
        arrays = dict(zip(self._parameters, args, strict=True))
        offsets = [self._offset_array(value, arrays) for value in self._source.offsets]
        values = (window.block.node.value for window in self._windows)
        return [*offsets, *(jnp.asarray(arrays[value], value.type.dtype) for value in values)]

    def _offset_array(self, value: Value, arrays: dict[Value, Any]) -> Any:
        """An array of offsets as flat int32. One that the program computes has a small kernel."""
        jax, jnp = self._objects["jax"], self._objects["jnp"]
        if value in arrays:
            offsets = jnp.asarray(arrays[value])
        elif not any(isinstance(x, jax.core.Tracer) for x in arrays.values()):
            given = {x: np.asarray(array, x.type.dtype) for x, array in arrays.items()}
            offsets = as_indices(evaluate([value], given)[0])
        else:
            analysis = TileAnalysis(self._parameters, placed_outputs([value]), [])
            module: dict[str, Any] = {}
            kernel = Kernel(SymbolicKernel(analysis), [max(n, 1) for n in analysis.shape])
            exec(kernel.source("pallas"), module)
            (offsets,) = module["run"](*arrays.values(), interpret=True)  # as plain JAX
        if not np.can_cast(offsets.dtype, np.int32):
            offsets = offsets.clip(0, LARGEST_INDEX)  # the kernel clamps every offset anyway
        return jnp.asarray(offsets.astype(np.int32)).reshape(-1)

    def pallas_call(self, kernel: Callable[..., None], **options: Any) -> Callable[..., Any]:
        """`pl.pallas_call` with these specs, as a function of the program's own arguments."""
        objects = self._objects
        specs = {name: objects[name] for name in ("grid", "in_specs", "out_specs")}
        if self.offsets:  # Pallas then takes scratch buffers only as part of the grid's spec
            specs["scratch_shapes"] = options.pop("scratch_shapes", ())
            grid_spec = objects["pltpu"].PrefetchScalarGridSpec(len(self.offsets), **specs)
            specs = {"grid_spec": grid_spec}
        call = objects["pl"].pallas_call(kernel, self.out_shape, **specs, **options)
        return lambda *args: call(*self.operands(*args))

    def __str__(self) -> str:
        return self.source

    def __repr__(self) -> str:
        return f"<PallasSpecs: grid {self.grid}, {len(self._windows)} in_specs>"


def _require_one_grid(kernel: Kernel) -> None:
    """Specs have one block for each box, on one grid. So each loop must lie within another."""
    fix = 'write the whole kernel with kernel.source("pallas"), or with symtile emit'
    if len(kernel.outputs) > 1:
        raise UnsupportedError("Pallas specs are for one output", fix=fix)
    values = kernel.analysis.constraints.bind(kernel.sizes)
    if any(block.copies.evaluate(values) > 1 for block in kernel.symbolic.blocks):
        raise UnsupportedError("Pallas specs are for one runtime offset in each tile", fix=fix)
    rank = kernel.symbolic.rank
    stepped = {axis for axis, count in enumerate(kernel.grid) if axis >= rank and count > 1}
    nests = [nest for load in kernel.symbolic.loads for nest in load.nests]
    if nests and not any(stepped <= nest.all_axes for nest in nests):
        raise UnsupportedError(
            "Pallas specs cannot describe loops that follow each other",
            cause="on one grid, each loop would add its steps again for every step of the other",
            fix=f"cut only one of them, or {fix}",
        )

"""`einsum`, and the plan behind it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from symtile.affine import IndexingMap, Kind
from symtile.arguments import Ints, Shape, as_int, as_shape
from symtile.arrays import as_operand, as_output, is_torch, like_operand, mark_written, row_major
from symtile.caches import BoundedDict
from symtile.dtypes import Array, as_dtype, without_metadata
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError
from symtile.gemm import DType, Tensor
from symtile.jit import current_machine
from symtile.ops.cache import cached
from symtile.ops.einsum.equation import MAX_OPERANDS, split_arguments
from symtile.ops.einsum.lowering import result_dtype
from symtile.ops.einsum.pipeline import EinsumPipeline, EinsumStep
from symtile.ops.einsum.signature import LabelClass, Signature, bind
from symtile.plan.storage import Storage
from symtile.text import columns

if TYPE_CHECKING:
    from symtile.program import Program
    from symtile.tiling import SymbolicTile

MAX_PIPELINES = 16
"""How many lowerings, for different strides, one plan keeps."""

_OPERAND_NAMES = [f"operand {n}" for n in range(MAX_OPERANDS)]


class EinsumPlan:
    """An einsum on operands of fixed shapes and dtypes, and any strides. See `plan_einsum`.

    It may be called from many threads, and pickles.
    """

    def __init__(
        self, signature: Signature, dtypes: Sequence[DType], dtype: DType, threads: int | None
    ) -> None:
        self.equation, self.shapes = str(signature.equation), signature.shapes
        self.out_shape, self.dtype, self.threads = signature.out_shape, dtype, threads
        self._signature, self._dtypes = signature, tuple(dtypes)
        self._inputs = tuple(map(Storage, self.shapes, dtypes))
        self._output = Storage(self.out_shape, dtype)
        # A mere copy keeps the metadata of its operand's dtype. Strings have a dtype of their own.
        self._keeps_dtype = self._dtypes == (dtype,) and not signature.summed and dtype.kind != "T"
        self._pipelines: BoundedDict[tuple[Shape, ...], EinsumPipeline] = BoundedDict(MAX_PIPELINES)

    def __reduce__(self) -> tuple[Any, ...]:
        return EinsumPlan, (self._signature, self._dtypes, self.dtype, self.threads)

    @property
    def labels(self) -> dict[str, LabelClass]:
        """Each label's class. The axes that `...` stands for are named e0, e1 and so on."""
        return self._signature.classes()

    @property
    def extents(self) -> dict[str, int]:
        """Each label's size."""
        return dict(self._signature.extents)

    @cached_property
    def maps(self) -> tuple[IndexingMap, ...]:
        """Each operand's map from the output, with a range variable for each summed label."""
        return self._signature.maps()

    @cached_property
    def tiles(self) -> tuple["SymbolicTile", ...]:
        """Each operand's symbolic tile, whose sizes cut the output's axes and the summed ones."""
        from symtile.tiling import SymbolicTile

        return tuple(map(SymbolicTile.from_indexing_map, self._signature.maps(Kind.DIM)))

    def program(self) -> "Program":
        """The einsum as a program, for the same analysis as HLO."""
        return self._signature.program(self.dtype)

    @cached_property
    def steps(self) -> tuple[EinsumStep, ...]:
        """What a call on C-contiguous operands does."""
        strides = tuple([row_major(x.shape, x.dtype.itemsize) for x in self._inputs])
        return tuple(self._lower(strides).describe())

    @property
    def bytes_moved(self) -> int:
        """The bytes that `steps` read and write."""
        return sum(step.bytes_moved for step in self.steps)

    @property
    def flops(self) -> int:
        """The multiplications and additions of `steps`."""
        return sum(step.flops for step in self.steps)

    def __call__(self, *operands: Any, out: Any = None) -> Any:
        """The result for `operands`, written to `out` if one is given."""
        if len(operands) != len(self._inputs):
            raise ArgumentError(
                f"the plan of {self.equation:.200} takes {len(self._inputs)} operands, "
                f"not {len(operands)}",
                fix="pass an output as out=",
            )
        arrays = list(map(as_operand, operands, _OPERAND_NAMES))
        arrays = list(map(Storage.accept, self._inputs, arrays, _OPERAND_NAMES))
        if out is None:
            return like_operand(
                self._run(arrays, None), next(filter(is_torch, operands), None), out
            )
        target = self._output.accept(as_output(out), "out")
        mark_written(out)
        self._run(arrays, target)
        return out

    @np.errstate(all="ignore")  # As numpy's einsum, which warns of no overflow.
    def _run(self, arrays: Sequence[Array], out: Array | None) -> Any:
        strides = tuple([x.strides for x in arrays])
        if out is not None:
            if out.shape != self.out_shape or any(np.may_share_memory(x, out) for x in arrays):
                result = np.empty(self.out_shape, self.dtype)
                out[...] = self._run(arrays, result)
                return out
            strides += (out.strides,)
        pipeline = self._pipelines.get(strides) or self._lower(strides)
        try:
            result = pipeline.run(*arrays, out=out)
        except MemoryError as error:
            raise LimitError(f"{self!r:.300} does not fit in memory", cause=str(error)) from None
        except TypeError as error:
            if not self.dtype.hasobject:
                raise
            raise ArgumentTypeError(
                "the operands hold objects that cannot be multiplied or added", cause=str(error)
            ) from error
        if self._keeps_dtype and out is None and result.dtype is not arrays[0].dtype:
            result = result.view(arrays[0].dtype)
        return result if self.out_shape or out is not None else result[()]

    def _lower(self, strides: tuple[Shape, ...]) -> EinsumPipeline:
        """The pipeline for the strides of the operands, and then those of `out` if there is one."""
        signature = self._signature
        operands = list(map(Tensor, signature.inputs, self.shapes, strides, self._dtypes))
        output = Tensor.dense(signature.output, signature.extents, self.dtype)
        if len(strides) > len(operands):
            output = Tensor(output.labels, output.shape, strides[-1], self.dtype)
        machine = current_machine()
        pipeline = EinsumPipeline(operands, output, machine.usable_threads(self.threads), machine)
        return self._pipelines.store(strides, pipeline)

    def __repr__(self) -> str:
        return f"<EinsumPlan {self._heading}>"

    def __str__(self) -> str:
        labels = (f"{x}={self.extents[x]} {kind}" for x, kind in self.labels.items())
        total = EinsumStep("total", "", self.bytes_moved, self.flops, "")
        rows = [("step", "", "bytes", "FLOPs", "by")]
        for step in (*self.steps, total) if len(self.steps) > 1 else self.steps:
            numbers = f"{step.bytes_moved:,}", f"{step.flops:,}"
            rows.append((step.kind, step.formula, *numbers, step.method))
        table = columns(rows, right=(2, 3))
        return "\n".join([self._heading, f"labels: {', '.join(labels) or 'none'}", *table])

    @property
    def _heading(self) -> str:
        return f"{self.equation}: {', '.join(map(str, self._inputs))} -> {self._output}"


def einsum(
    equation: Any,
    *operands: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    optimize: object = False,
    threads: int | None = None,
) -> Any:
    """`numpy.einsum`, with a C-contiguous result. An output label may repeat, for a diagonal.

    `optimize` changes nothing, since the order of the products is always optimized.

    >>> einsum("ij,jk->ik", [[1, 2], [3, 4]], [[1], [10]]).tolist()
    [[21], [43]]
    >>> einsum("i->ii", [1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    given: Sequence[Any] = operands
    if type(equation) is not str:
        equation, given = split_arguments((equation, *operands))
    key: list[Any] = []
    arrays: list[Array] = []
    tensor = None
    for x in given:
        if type(x) is not np.ndarray:
            tensor = x if is_torch(x) else tensor
            x = as_operand(x, f"operand {len(arrays)}")
        arrays.append(x)
        key += x.shape, x.dtype
    if threads is not None:
        threads = as_int(threads, "threads", minimum=1)
    if dtype is not None:
        dtype = _safe_dtype(as_dtype(dtype), key[1::2], "dtype")
    if out is None:
        result = cached(_plan, equation, dtype, threads, *key)._run(arrays, None)
        return result if tensor is None else like_operand(result, tensor, out)
    target = as_output(out)
    plan = cached(_plan, equation, target.dtype if dtype is None else dtype, threads, *key)
    if target.shape != plan.out_shape:
        _check_broadcast(plan.out_shape, target.shape)
    if dtype is None or dtype == _safe_dtype(target.dtype, [dtype], "out"):
        mark_written(out)
        plan._run(arrays, target)
    else:
        target[...] = plan._run(arrays, None)
        mark_written(out)
    return out


def plan_einsum(
    equation: str, *shapes: Ints, dtype: DTypeLike | list[DTypeLike], threads: int | None = None
) -> EinsumPlan:
    """A reusable einsum on operands of `shapes`, with one `dtype` or a list of one for each.

    >>> print(plan_einsum("iij,jk->ki", (4, 4, 5), (5, 6), dtype=np.float32))
    iij,jk->ki: float32[4, 4, 5], float32[5, 6] -> float32[6, 4]
    labels: i=4 free, j=5 contract, k=6 free
    step                                          bytes  FLOPs  by
    diagonal        t0[j,i] = x0[i,i,j]               0      0  a view
    matrix product  out[k,i] = t0[j,i] * x1[j,k]    296    240  np.matmul, 4 x 6 x 5
    total                                           296    240
    """
    if not isinstance(equation, str):
        raise ArgumentTypeError(
            f"the equation must be a string, not {equation!r:.60}", fix="pass one like 'ij,jk->ik'"
        )
    dtypes = dtype if isinstance(dtype, list) else [dtype] * len(shapes)
    if len(dtypes) != len(shapes):
        raise ArgumentError(
            f"{len(dtypes)} dtypes do not pair with {len(shapes)} shapes",
            fix="pass one dtype, or a list with one for each operand",
        )
    key: list[Any] = []
    for n, (shape, element) in enumerate(zip(shapes, dtypes, strict=True)):
        key += as_shape(shape, f"the shape of operand {n}"), as_dtype(element)
    if threads is not None:
        threads = as_int(threads, "threads", minimum=1)
    return cached(_plan, equation, None, threads, *key)


def _plan(equation: str, out: DType | None, threads: int | None, *key: Any) -> EinsumPlan:
    """The plan for operands whose shapes and dtypes alternate in `key`."""
    signature, dtypes = bind(equation, key[::2]), list(map(without_metadata, key[1::2]))
    computes = len(dtypes) > 1 or bool(signature.summed)
    dtype = without_metadata(result_dtype(dtypes, out, computes=computes))
    return EinsumPlan(signature, dtypes, dtype, threads)


def _safe_dtype(dtype: DType, given: Sequence[DType], name: str) -> DType:
    """`dtype`, if it holds every value of those `given`: numpy's rule "safe"."""
    for other in given:
        if not np.can_cast(other, dtype):
            raise ArgumentTypeError(
                f"{name} asks for {dtype}, which does not hold every value of {other}",
                fix="ask for a wider dtype, or cast the operands first",
            )
    return dtype


def _check_broadcast(result: Shape, out: Shape) -> None:
    """As in numpy, `out` may be longer along an axis of size 1."""
    if len(out) != len(result) or any(n not in (1, m) for n, m in zip(result, out, strict=True)):
        raise ArgumentError(
            f"out has shape {out}, but the result has shape {result}",
            fix="pass an array of the result's shape",
        )

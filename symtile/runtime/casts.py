"""Generates casts of vectors: between floats, rounded as ml_dtypes does, and of packed integers.

Every float goes through float32, which holds each of the others exactly, so it is rounded once.
The arithmetic is on integers, as few processors have instructions for these formats.
"""

from typing import NamedTuple

import numpy as np

from symtile.caches import bounded_cache
from symtile.dtypes import dtype_of
from symtile.jit import IntLike, IrValue
from symtile.runtime.steps import Cast

_MANTISSA, _BIAS = 23, 127
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    """A float that is narrower than float32. The codes are bit patterns."""

    bits: int
    mantissa: int
    bias: int
    overflow: int
    """The code after that of the largest number: infinity, or else NaN."""
    nan: int

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def shift(self) -> int:
        """How many more bits of mantissa float32 has."""
        return _MANTISSA - self.mantissa

    @property
    def least(self) -> float:
        """The distance between subnormal numbers."""
        return 2.0 ** (1 - self.bias - self.mantissa)


@bounded_cache(16)
def _format(element: str) -> _Format:
    import ml_dtypes

    dtype = dtype_of(element)
    limits = ml_dtypes.finfo(dtype)
    codes = np.array([np.inf, np.nan], np.float32).astype(dtype).view(f"u{dtype.itemsize}")
    return _Format(limits.bits, limits.nmant, 1 - limits.minexp, *codes.tolist())


def emit_cast(vector: IrValue, cast: Cast) -> IrValue:
    """The bytes of `vector`'s elements after `cast`. Packed integers come as a byte each."""
    if not cast.is_float:
        values = vector.view(8)
        if cast.is_signed:
            sign = 1 << (cast.source_bits - 1)
            values = (values ^ sign) - sign
        return values.cast("sext", f"i{cast.target_bits}").view(8)
    values = vector.view(cast.source_bits)
    if cast.source != "f32":
        values = _to_float32(values.resize(32), _format(cast.source))
    if cast.target != "f32":
        values = _from_float32(values, _format(cast.target)).resize(cast.target_bits)
    return values.view(8)


def _to_float32(codes: IrValue, form: _Format) -> IrValue:
    if form.bias == _BIAS:
        return codes << form.shift
    magnitude, sign = codes & (form.sign - 1), (codes & form.sign) << (32 - form.bits)
    moved = magnitude << form.shift
    normal = moved + ((_BIAS - form.bias) << _MANTISSA)
    subnormal = (magnitude.cast("sitofp", "float") * form.least).view(32)
    finite = magnitude.compare("slt", 1 << form.mantissa).choose(subnormal, normal)
    if form.nan == form.sign:  # The only NaN has the code of a negative zero.
        return codes.compare("eq", form.nan).choose(_NAN, finite) | sign
    special: IntLike = moved | _INFINITY
    if form.nan == form.overflow:
        special = _NAN
    elif form.bits == 8:  # Only numpy's own float16 keeps the payload of a NaN.
        special = magnitude.compare("sgt", form.overflow).choose(_NAN, special)
    return magnitude.compare("slt", form.overflow).choose(finite, special) | sign


def _from_float32(floats: IrValue, form: _Format) -> IrValue:
    magnitude, sign = floats & 0x7FFFFFFF, floats.lshr(32 - form.bits) & form.sign
    # Add just under a half, and one more to an odd number, so that ties go to the even one.
    offset = (1 << (form.shift - 1)) - 1 - ((_BIAS - form.bias) << _MANTISSA)
    codes = (magnitude + offset + (magnitude.lshr(form.shift) & 1)).lshr(form.shift)
    if form.bias != _BIAS:
        # In a sum with this number, the last bit of float32 is worth the least subnormal.
        large = np.float32(form.least * 2**_MANTISSA)
        total = (magnitude.cast("bitcast", "float") + float(large)).view(32)
        is_subnormal = magnitude.compare("slt", (_BIAS + 1 - form.bias) << _MANTISSA)
        codes = is_subnormal.choose(total - int(large.view(np.int32)), codes)
        codes = codes.compare("slt", form.overflow).choose(codes, form.overflow)
    if form.nan != form.overflow:
        nan: IntLike = form.nan
        if form.bits == 16 and form.bias != _BIAS:
            nan = (magnitude & ~_INFINITY).lshr(form.shift).at_least(1) | form.overflow
        codes = magnitude.compare("sgt", _INFINITY).choose(nan, codes)
    if form.nan == form.sign:
        sign = codes.compare("eq", 0).choose(0, sign)
    return codes | sign

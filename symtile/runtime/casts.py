"""Generates casts of vectors: between floats, rounded as ml_dtypes does, and of packed integers.

Every float goes through float32, which holds each of the others exactly, so it is rounded once.
Where its upper half is enough, as between float8 and bfloat16, a vector holds twice as many. The
arithmetic is on integers, as few processors have instructions for any of these but float16.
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


def emit_cast(vector: IrValue, cast: Cast, has_float16: bool) -> IrValue:
    """The bytes of `vector`'s elements after `cast`. Packed integers come as a byte each.

    `has_float16` says that the processor converts between float16 and float32.
    """
    if not cast.is_float:
        values = vector.view(8)
        if cast.is_signed:
            sign = 1 << (cast.source_bits - 1)
            values = (values ^ sign) - sign
        return values.cast("sext", f"i{cast.target_bits}").view(8)
    floats = vector.view(cast.source_bits)
    if cast.source == "f16" and has_float16:
        floats = _decode_float16(floats, keeps_payload=cast.target == "f32")
    elif cast.source not in ("f32", "bf16"):
        floats = _decode(floats.resize(2 * cast.source_bits), _format(cast.source))
    if cast.target == "f16":
        codes = _encode_float16(_whole(floats), has_float16)
        is_plain = cast.source_bits == 8  # Its NaNs have no payload.
        floats = codes if is_plain else _with_payloads(_whole(floats), codes)
    elif cast.target == "f32":
        floats = _whole(floats)
    elif floats.type.bits > cast.target_bits:
        floats = _encode(floats, _format(cast.target))
    return floats.resize(cast.target_bits).view(8)


def _whole(floats: IrValue) -> IrValue:
    """The bits of float32 numbers, from those or from their upper halves."""
    return floats.resize(32) << (32 - floats.type.bits)


def _decode(codes: IrValue, form: _Format) -> IrValue:
    """As many of the upper bits of float32 as each of `codes` has room for."""
    width = codes.type.bits
    dropped = 32 - width
    infinity, nan = _INFINITY >> dropped, _NAN >> dropped
    magnitude, sign = codes & (form.sign - 1), (codes & form.sign) << (width - form.bits)
    moved = magnitude << (_MANTISSA - dropped - form.mantissa)
    normal = moved + ((_BIAS - form.bias) << (_MANTISSA - dropped))
    scaled = magnitude.resize(32).cast("sitofp", "float") * form.least
    subnormal = scaled.view(32).lshr(dropped).resize(width)
    finite = magnitude.compare("slt", 1 << form.mantissa).choose(subnormal, normal)
    if form.nan == form.sign:  # The only NaN has the code of a negative zero.
        return codes.compare("eq", form.nan).choose(nan, finite) | sign
    special: IntLike = moved | infinity
    if form.nan == form.overflow:
        special = nan
    elif form.bits == 8:  # Only numpy's own float16 keeps the payload of a NaN.
        special = magnitude.compare("sgt", form.overflow).choose(nan, special)
    return magnitude.compare("slt", form.overflow).choose(finite, special) | sign


def _decode_float16(codes: IrValue, *, keeps_payload: bool) -> IrValue:
    """By the processor, which sets the highest bit of a NaN's payload where numpy does not."""
    floats = codes.cast("bitcast", "half").cast("fpext", "float").view(32)
    if not keeps_payload:
        return floats
    quiet = _NAN ^ _INFINITY
    exact = floats & ((codes.resize(32) << (_MANTISSA - _format("f16").mantissa)) | ~quiet)
    return (floats & _NAN).compare("eq", _NAN).choose(exact, floats)


def _encode(floats: IrValue, form: _Format) -> IrValue:
    """The nearest codes to float32 numbers, or to their upper halves."""
    width = floats.type.bits
    dropped = 32 - width
    mantissa = _MANTISSA - dropped
    shift, magnitude = mantissa - form.mantissa, floats & ((1 << (width - 1)) - 1)
    sign = floats.lshr(width - form.bits) & form.sign
    # Add just under a half, and one more to an odd number, so that ties go to the even one.
    offset = (1 << (shift - 1)) - 1 - ((_BIAS - form.bias) << mantissa)
    codes = (magnitude + offset + (magnitude.lshr(shift) & 1)).lshr(shift)
    if form.bias != _BIAS:
        # In a sum with this number, the last bit of float32 is worth the least subnormal.
        large = np.float32(form.least * 2**_MANTISSA)
        total = (_whole(magnitude).cast("bitcast", "float") + float(large)).view(32)
        subnormal = (total - int(large.view(np.int32))).resize(width)
        is_subnormal = magnitude.compare("slt", (_BIAS + 1 - form.bias) << mantissa)
        codes = is_subnormal.choose(subnormal, codes)
        codes = codes.compare("slt", form.overflow).choose(codes, form.overflow)
    if form.nan != form.overflow:
        codes = magnitude.compare("sgt", _INFINITY >> dropped).choose(form.nan, codes)
    if form.nan == form.sign:
        sign = codes.compare("eq", 0).choose(0, sign)
    return codes | sign


def _encode_float16(floats: IrValue, has_float16: bool) -> IrValue:
    if has_float16:
        return floats.cast("bitcast", "float").cast("fptrunc", "half").view(16)
    return _encode(floats, _format("f16"))


def _with_payloads(floats: IrValue, codes: IrValue) -> IrValue:
    """The float16 `codes` of `floats`, with the upper bits of each NaN's payload, as in numpy."""
    form, numbers = _format("f16"), floats.cast("bitcast", "float")
    payload = (floats & ((1 << _MANTISSA) - 1)).lshr(_MANTISSA - form.mantissa).at_least(1)
    nan = payload | form.overflow | (floats.lshr(16) & form.sign)
    return numbers.compare("uno", numbers).choose(nan, codes.resize(32))

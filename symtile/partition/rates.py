"""The few figures of a device that the rough model needs."""

from typing import NamedTuple

from symtile.graph import operations as ops
from symtile.partition.forms import Form
from symtile.tuning import Device, Gpu, Tpu

_QUICK = {
    *("abs", "add", "and", "clamp", "convert", "fma", "is-finite", "maximum", "minimum"),
    *("multiply", "negate", "not", "or", "select", "sign", "subtract", "xor"),
    *("ceil", "floor", "round-nearest-even"),
    *("shift-left", "shift-right-arithmetic", "shift-right-logical"),
}
_IN_HARDWARE = {"divide", "exp2", "exponential", "log", "log2", "logistic", "rsqrt", "sqrt", "tanh"}
_HARDWARE_FUNCTION, _OTHER_FUNCTION = 6, 24
"""How many additions those functions take, and those that are polynomials, such as a sine."""
_SHARE_OF_PEAK = 0.8
_FIRST_LOAD_SECONDS = 1.5e-6
_L2_SPEEDUP = 3
_GPU_TILE, _TPU_TILE = 128 * 256, 1024 * 2048
_TPU_VECTOR_ELEMENTS = 8 * 128
_SHARE_OF_VECTOR_SLOTS = 0.4
"""What arithmetic gets of them, beside the moves, casts and masks that are not counted."""


class Rates(NamedTuple):
    """Rates are for the whole device, by the second. A program holds `tile_elements` results.

    `cache_bandwidth` is that of loads which several programs repeat. `wide_products` is the rate
    of multiply-adds on 32-bit operands, and `narrow_products` that on narrower ones.
    """

    cores: int
    launch: float
    bandwidth: float
    cache_bandwidth: float
    additions: float
    narrow_products: float
    wide_products: float
    tile_elements: int

    @classmethod
    def of(cls, device: Device) -> "Rates":
        bandwidth = device.memory_bandwidth * _SHARE_OF_PEAK
        products = device.matrix_flops / 2 * _SHARE_OF_PEAK
        shared = device.cores, device.launch_seconds + _FIRST_LOAD_SECONDS, bandwidth
        if isinstance(device, Gpu):
            lanes = device.cores * device.vector_lanes * device.clock_hertz
            wide = lanes * _SHARE_OF_PEAK
            return cls(*shared, bandwidth * _L2_SPEEDUP, lanes, products, wide, _GPU_TILE)
        assert isinstance(device, Tpu)
        slots = device.cores * device.clock_hertz * device.constants.vector_slots
        lanes = slots * _SHARE_OF_VECTOR_SLOTS * _TPU_VECTOR_ELEMENTS
        return cls(*shared, bandwidth, lanes, products, products / 6, _TPU_TILE)

    def seconds_of(self, form: Form) -> float:
        """The arithmetic of one element of a value."""
        value = form.value
        match value.operation:
            case ops.Reduction():
                rate = self.additions
                if form.flops:
                    is_wide = any(x.bits >= 32 for x in value.operand_types[:2])
                    rate = self.wide_products if is_wide else self.narrow_products
                return form.terms / rate
            case ops.Elementwise(function) if function not in _QUICK:
                steps = _HARDWARE_FUNCTION if function in _IN_HARDWARE else _OTHER_FUNCTION
                return steps / self.additions
            case ops.Convert():  # narrow floats stay in float32 within a kernel
                return 0.5 / self.additions
            case ops.Pointwise() | ops.Concatenate() | ops.Pad():
                return 1 / self.additions
        return 0

"""Targets and devices, models of cost and time, and the searches for the best tilings."""

from symtile.tuning.devices.catalog import DEVICES, DeviceOrTargets, as_device, split_targets
from symtile.tuning.devices.device import Device
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.ranking import DeviceTiling, DeviceTilings
from symtile.tuning.devices.tpus import Tpu
from symtile.tuning.limits import Limits
from symtile.tuning.memory import Memory
from symtile.tuning.targets import TARGETS, Target, TargetLike
from symtile.tuning.tilings import Tiling, Tilings

__all__ = [
    "DEVICES",
    "TARGETS",
    "Device",
    "DeviceOrTargets",
    "DeviceTiling",
    "DeviceTilings",
    "Gpu",
    "Limits",
    "Memory",
    "Target",
    "TargetLike",
    "Tiling",
    "Tilings",
    "Tpu",
    "as_device",
    "split_targets",
]

"""The devices that users can name, and the model for each kind."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.tuning.devices.device import Device
from symtile.tuning.devices.gpus import GPUS, Gpu
from symtile.tuning.devices.model import DeviceModel
from symtile.tuning.devices.tpus import TPUS, Tpu
from symtile.tuning.memory import Memory, as_bytes
from symtile.tuning.targets import TARGETS, Target, as_targets, normal_name

DEVICES: dict[str, Device] = {device.name: device for device in (*GPUS, *TPUS)}

DeviceOrTargets: TypeAlias = Device | Target | str | Sequence[Device | Target | str] | None


def as_device(device: Device | str) -> Device:
    """The device with this name, or `device` itself."""
    fix = f"use {', '.join(DEVICES)}, or a Device of your own"
    if isinstance(device, Device):
        return device
    if not isinstance(device, str):
        raise ArgumentTypeError(f"a device is a name or a Device, not {device!r:.60}", fix=fix)
    if normal_name(device) not in DEVICES:
        raise ArgumentError(f"there is no device named {device!r:.60}", fix=fix)
    return DEVICES[normal_name(device)]


def split_targets(target: DeviceOrTargets) -> tuple[Device | None, tuple[Target, ...]]:
    """The device in `target`, if there is one, and the sets of rules that are listed with it."""
    if target is None:
        return None, ()
    devices: list[Device] = []
    others: list[Any] = []
    for one in target if isinstance(target, list | tuple) else [target]:
        if isinstance(one, Device) or (isinstance(one, str) and normal_name(one) in DEVICES):
            devices.append(as_device(one))
        elif isinstance(one, str) and normal_name(one) not in TARGETS:
            raise ArgumentError(
                f"there is no target named {one!r:.60}",
                fix=f"use {', '.join([*DEVICES, *TARGETS])}, or a Device or a Target of your own",
            )
        else:
            others.append(one)
    if len(set(devices)) > 1:
        names = " and ".join(device.name for device in devices)
        raise ArgumentError(f"tilings are ranked for one device, not {names}", fix="ask for each")
    return next(iter(devices), None), as_targets(others)


def model_of(device: Device, memory: Memory = None) -> DeviceModel:
    """`memory` limits shared memory or VMEM to less than the device has."""
    limit = None if memory is None else as_bytes(memory)
    # Each model loads its emitter, which a command that names no device should not wait for.
    if isinstance(device, Gpu):
        from symtile.tuning.devices.gpu_model import GpuModel

        return GpuModel(device, limit)
    if isinstance(device, Tpu):
        from symtile.tuning.devices.tpu_model import TpuModel

        return TpuModel(device, limit)
    raise ArgumentTypeError(
        f"the device {device.name} is neither a Gpu nor a Tpu",
        fix="start from a known one, as in symtile.DEVICES['h100'].replace(name='mine', cores=114)",
    )

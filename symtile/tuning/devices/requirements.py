"""What a user, and any other target that is listed beside a device, ask of the sizes."""

from symtile.kernel.symbolic import SymbolicKernel
from symtile.tiling import Constraint, Requirement, as_constraint
from symtile.tuning.devices.model import DeviceModel
from symtile.tuning.devices.templates import Templates
from symtile.tuning.limits import Limits
from symtile.tuning.targets import Target


def requirements_of(
    kernel: SymbolicKernel, targets: tuple[Target, ...], require: Requirement
) -> Constraint:
    """A device takes any sizes. Other targets are about boxes, and so need valid ones."""
    if targets:
        return Limits(kernel, targets, None, require).constraint
    return as_constraint(require, kernel.analysis.extents)


def allowed_choices(
    templates: Templates, model: DeviceModel, constraint: Constraint
) -> list[list[int]]:
    """The model's choices, each moved to the nearest size that the clauses on its axis allow."""
    choices = model.size_choices(templates)
    for number, axis in enumerate(templates.axes):
        if axis.given is None:
            continue
        size = constraint.sizes[axis.given]
        clauses = [x for x in constraint.clauses if x.condition.variables == {size}]
        if clauses:
            own, moved = Constraint(constraint.extents, clauses), set()
            for choice in choices[number]:
                wanted = [choice if t is size else 1 for t in own.sizes]
                moved |= {sizes[axis.given] for sizes in own.nearest(wanted)}
            choices[number] = sorted(moved)
    return choices

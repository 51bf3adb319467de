"""Says when two values, or two computations, do the same thing under other names."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from symtile.analysis.local_maps import LocalMaps, local_maps_of
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Operation
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.operations.tile_rules import SumOfProducts
from symtile.graph.types import ArrayType

_LARGEST_COMPARED = 1 << 16
"""Constants of more elements are equal only to themselves."""


@dataclass(eq=False)
class Form:
    """An operation with its types, or else an array that is read. `value` is one that has it.

    An update of a slice that `is_in_place` may write over its operand.
    """

    value: Value
    is_input: bool
    is_in_place: bool = False

    @cached_property
    def local_maps(self) -> LocalMaps:
        return local_maps_of(self.value, {})

    @cached_property
    def is_reduction(self) -> bool:
        return not self.is_input and isinstance(self.value.operation, ops.Reduction)

    @cached_property
    def terms(self) -> int:
        """How many elements a reduction combines into each of its own."""
        return math.prod(s.extent for s in self.local_maps.maps[0].ranges)

    @cached_property
    def flops(self) -> int:
        """For one element of a dot or a convolution. Other arithmetic is not counted."""
        is_product = not self.is_input and isinstance(self.value.tile_rule, SumOfProducts)
        return 2 * self.terms if is_product else 0


class Forms:
    """Gives equal values one `Form`, so that kernels can be compared as tuples of forms."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, Form] = {}
        self._computations: dict[Computation, int] = {}
        self._distinct: dict[Hashable, int] = {}

    def as_input(self, value: Value) -> Form:
        return self._forms.setdefault(row_major(value.type), Form(value, is_input=True))

    def as_computed(self, value: Value, *, in_place: bool = False) -> Form:
        types = (value.type, *value.operand_types)
        if not isinstance(value.operation, ops.Bitcast):  # whose layouts decide its values
            types = tuple(map(row_major, types))
        key = self._of_operation(value.operation), value.leaf, types, in_place
        return self._forms.setdefault(key, Form(value, is_input=False, is_in_place=in_place))

    def number_of(self, computation: Computation) -> int:
        """A number that only equal computations share."""
        if computation not in self._computations:
            graph = flatten(computation)
            places = {value: n for n, value in enumerate(graph.inputs)}
            entries: list[Hashable] = [row_major(value.type) for value in graph.inputs]
            for value in ancestors(graph.outputs):
                if value not in places:
                    places[value] = len(entries)
                    entries.append((self.as_computed(value), *map(places.get, value.operands)))
            key = (*entries, tuple(map(places.get, graph.outputs)))
            self._computations[computation] = self._distinct.setdefault(key, len(self._distinct))
        return self._computations[computation]

    def _of_operation(self, operation: Operation) -> Hashable:
        if isinstance(operation, ops.Constant):
            if any(x is None or x.size > _LARGEST_COMPARED for x in operation.leaves):
                return operation
            return tuple((x.dtype, x.shape, x.tobytes()) for x in operation.leaves if x is not None)
        return type(operation), *map(self._of_attribute, vars(operation).values())

    def _of_attribute(self, attribute: Hashable) -> Hashable:
        if isinstance(attribute, Computation):
            return self.number_of(attribute)
        return attribute


def row_major(array: ArrayType) -> ArrayType:
    """The type with no layout, which is how arrays pass between kernels."""
    return array._replace(layout=None) if array.layout else array

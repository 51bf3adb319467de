"""What each distinct kernel costs: roughly at first, and by the device model once it is tuned."""

from symtile.errors import ArgumentError, UndecidedError, UnsupportedError
from symtile.graph import operations as ops
from symtile.partition.dataflow import Vertex
from symtile.partition.rates import Rates
from symtile.partition.regions import Region, Structure
from symtile.partition.rough import RoughModel, RoughTime
from symtile.program.analysis import Analysis
from symtile.tuning import Device, DeviceTiling, DeviceTilings

NO_KERNEL = 1e9
"""The seconds that stand for a region with no kernel. Each of its values makes that worse."""

_VIEW = 1e-9
"""The seconds that stand for a view, so that the search leaves none that it need not."""
_WORK_OF_ANY_SEARCH = 20


class Price:
    """The cost of all regions with one structure.

    Until it `is_tuned`, `seconds` and `flops` are rough. After that it has a `tiling`, or else a
    `failure` that says why there is none, or else the region needs no kernel.
    """

    __slots__ = ("failure", "flops", "is_tuned", "reductions", "rough", "seconds", "tiling")

    def __init__(self, region: Region, rough: RoughTime) -> None:
        self.rough = rough
        self.seconds = min(rough.seconds, _without_a_kernel(region))
        self.flops = rough.flops
        self.reductions = len(region.reductions)
        self.is_tuned = False
        self.tiling: DeviceTiling | None = None
        self.failure = ""


class Prices:
    """Keeps one `Price` for each structure. `work` grows with each search for a tiling."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.rates = Rates.of(device)
        self.work = 0
        self.rough = RoughModel(self.rates)
        self._prices: dict[Structure, Price] = {}

    def of(self, region: Region) -> Price:
        if (price := self._prices.get(region.structure)) is None:
            if is_view(region):
                price = Price(region, RoughTime(_VIEW))
                price.is_tuned = True
            else:
                price = Price(region, self.rough.time(region.structure))
                price.is_tuned = is_fill(region)
            self._prices[region.structure] = price
        return price

    def seconds_of_once(self, vertex: Vertex) -> float:
        """Roughly, the arithmetic that computing all of a value takes."""
        return self.rates.seconds_of(vertex.form) * vertex.value.type.size

    def tune(self, price: Price | None, region: Region | None) -> None:
        """Finds the best tiling, if that has not been done. It takes its names from `region`."""
        if not price or not region or price.is_tuned:
            return
        self.work += _WORK_OF_ANY_SEARCH + len(region.vertices) * (1 + price.reductions)
        price.is_tuned, graph = True, region.graph()
        try:
            tilings = Analysis(graph, graph.outputs, reductions=True).tilings(self.device)
            assert isinstance(tilings, DeviceTilings)
            price.tiling = next(iter(tilings.best(1)), None)
            price.failure = "" if price.tiling else tilings.conflict()[0].why
        except (UnsupportedError, UndecidedError, ArgumentError) as error:
            price.failure = f"{error.message}: {error.cause}" if error.cause else error.message
        price.flops = price.tiling.flops if price.tiling and price.flops else price.flops
        price.seconds = price.tiling.seconds if price.tiling else _without_a_kernel(region)


def _without_a_kernel(region: Region) -> float:
    return NO_KERNEL * len(region.vertices) ** 2


def is_view(region: Region) -> bool:
    """Whether its one output has the elements of its one input, in the same order."""
    return len(region.inputs) == len(region.outputs) == 1 and all(
        map(_keeps_order, region.computed)
    )


def _keeps_order(vertex: Vertex) -> bool:
    value = vertex.value
    if len(vertex.operands) != 1:
        return False
    given = vertex.operands[0].value.type
    if (given.element, given.size) != (value.type.element, value.type.size):
        return False
    match value.operation:
        case ops.Transpose(axes):
            long = [axis for axis in axes if given.shape[axis] > 1]
        case ops.Broadcast(_, axes):
            long = [axis for axis in axes if value.type.shape[axis] > 1]
        case other:
            return isinstance(other, ops.Reshape | ops.Copy | ops.Convert)
    return long == sorted(long)


def is_fill(region: Region) -> bool:
    """Whether its one output repeats one constant, or has no elements."""
    first, *others = region.outputs
    spreads = ops.Constant | ops.Broadcast | ops.Reshape | ops.Copy
    is_spread = first.is_uniform and all(
        isinstance(x.value.operation, spreads) for x in region.vertices
    )
    return not others and ((is_spread and not region.inputs) or not first.value.type.size)

"""What each distinct kernel costs: roughly at first, and by the device model once it is tuned."""

from symtile.errors import ArgumentError, UndecidedError, UnsupportedError
from symtile.partition.dataflow import Vertex
from symtile.partition.floors import floor_seconds, written_in_place
from symtile.partition.library import library_kind
from symtile.partition.rates import Rates
from symtile.partition.regions import Region, Structure
from symtile.partition.rough import RoughModel, RoughTime
from symtile.program.analysis import Analysis
from symtile.tuning import Device, DeviceTiling, DeviceTilings

NO_KERNEL = 1e4
"""The seconds that stand for a region with no kernel. Each of its values makes that worse."""

_VIEW = 1e-9
"""The seconds that stand for a view, so that the search leaves none that it need not."""
_SLOWER_THAN_A_CALL = 1.5
"""A call has only a floor, so it is taken where a kernel is this much slower."""
_WORK_OF_ANY_SEARCH = 20


class Price:
    """The cost of all regions with one structure.

    Until it `is_tuned`, `seconds` and `flops` are rough. After that it has a `tiling`, or else a
    `failure` that says why there is none, or else a `library_kind`. `futile_cuts` counts the
    ways of cutting such a region that were tuned, and gained nothing.
    """

    __slots__ = (
        "failure",
        "flops",
        "futile_cuts",
        "is_tuned",
        "library_kind",
        "reductions",
        "rough",
        "seconds",
        "tiling",
    )

    def __init__(self, region: Region, rough: RoughTime) -> None:
        self.rough = rough
        self.seconds = min(rough.seconds, _without_a_kernel(region))
        self.flops = rough.flops
        self.reductions = len(region.reductions)
        self.is_tuned = False
        self.futile_cuts = 0
        self.tiling: DeviceTiling | None = None
        self.failure = self.library_kind = ""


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
            price = self._prices[region.structure] = self._new_price(region)
        return price

    def _new_price(self, region: Region) -> Price:
        kind, rough = library_kind(region), self.rough.time(region.structure)
        if not kind:
            return Price(region, rough)
        written = [written_in_place(value) for value in region.graph().outputs]
        called = _VIEW if kind == "view" else floor_seconds(written, self.device)
        if kind not in ("view", "fill") and rough.seconds < _SLOWER_THAN_A_CALL * called:
            return Price(region, rough)
        price = Price(region, RoughTime(called))
        price.is_tuned, price.library_kind = True, kind
        return price

    def seconds_of_once(self, vertex: Vertex) -> float:
        """Roughly, the arithmetic that computing all of a value takes."""
        return self.rates.seconds_of(vertex.form) * vertex.value.type.size

    def tune(self, price: Price | None, region: Region | None) -> None:
        """Finds the best tiling, if that has not been done. It takes its names from `region`."""
        if not price or not region or price.is_tuned:
            return
        price.is_tuned, graph = True, region.graph()
        work = len(region.vertices) * (1 + price.reductions)
        try:
            analysis = Analysis(graph, graph.outputs, reductions=True)
            work, tilings = max(work, len(analysis.nodes)), analysis.tilings(self.device)
            assert isinstance(tilings, DeviceTilings)
            price.tiling = next(iter(tilings.best(1)), None)
            price.failure = "" if price.tiling else tilings.conflict()[0].why
        except (UnsupportedError, UndecidedError, ArgumentError) as error:
            price.failure = f"{error.message}: {error.cause}" if error.cause else error.message
        self.work += _WORK_OF_ANY_SEARCH + work
        price.flops = price.tiling.flops if price.tiling and price.flops else price.flops
        price.seconds = price.tiling.seconds if price.tiling else _without_a_kernel(region)


def _without_a_kernel(region: Region) -> float:
    return NO_KERNEL * len(region.vertices) ** 2

"""The report's views of a program: its graph, its maps, and pictures of its tiles."""

import math
from collections.abc import Collection, Sequence

from symtile.affine import IndexingMap
from symtile.affine.printing import format_domain, format_signature
from symtile.arguments import Shape
from symtile.kernel.blocks import Block
from symtile.kernel.symbolic import SymbolicKernel
from symtile.program import Access
from symtile.render.figures import boxes_figure, drawn_edges, graph_svg, map_class
from symtile.render.markup import Markup, joined, table, tag
from symtile.render.page import left_out, note
from symtile.render.picture import draw_middle_tile
from symtile.text import point_text

_MAPS_SHOWN = 300
_NAMES_SHOWN = 6
_PICTURES_SHOWN = 8
_FEW_ELEMENTS = 256


class ProgramViews:
    """Draws a kernel's blocks at valid `sizes`, or with their formulas if those are None."""

    def __init__(self, kernel: SymbolicKernel, sizes: Shape | None) -> None:
        self._analysis, self._blocks, self._sizes = kernel.analysis, kernel.blocks, sizes

    def graph(self, failing: Collection[Block]) -> Markup | None:
        """The graph with the `failing` blocks marked, and under it a table of its maps."""
        readers: dict[Access, list[Block]] = {}
        for block in self._blocks:
            readers.setdefault(block.node.access, []).append(block)
        if not readers:
            return None
        numbers = {access: number for number, access in enumerate(readers)}
        edges, omitted = drawn_edges(self._blocks, failing)
        graph = None
        if edges:
            drawing = graph_svg(
                edges, lambda b: (self._tile_text(b), numbers[b.node.access]), failing
            )
            graph = tag("div", drawing, class_="graph")
            key = "A node is a value and its tile. Nodes of one colour and label share a map."
            marks = "A red outline and a ! mark where the sizes fail." if failing else ""
            omitted = " ".join(filter(None, (key, marks, omitted)))
        rows = [
            self._map_row(n, blocks) for n, blocks in enumerate([*readers.values()][:_MAPS_SHOWN])
        ]
        maps = table(["", "values", "map from the output", "first tile"], rows, "maps")
        usual = note("Offsets that are all 0, and strides that are all 1, are not listed.")
        return joined(graph, note(omitted), maps, usual, left_out(len(readers) - len(rows), "maps"))

    def _tile_text(self, block: Block) -> str:
        """The tile's type at the sizes shown, or else its formula."""
        sizes: Sequence[object] = block.sizes
        if self._sizes is not None:
            values = self._analysis.constraints.bind(self._sizes)
            sizes = [size.evaluate(values) for size in block.sizes]
        return f"{block.node.value.type.element}[{','.join(map(str, sizes))}]"

    def _map_row(self, number: int, blocks: Sequence[Block]) -> Markup:
        ordered = sorted(blocks, key=lambda block: not block.is_input)
        names = [
            tag("code", f"{value} ", tag("span", value.type, class_="note"))
            for value in (block.node.value for block in ordered)
        ]
        if rest := names[_NAMES_SHOWN:]:
            names[_NAMES_SHOWN:] = [tag("details", tag("summary", f"{len(rest):,} more"), rest)]
        node = blocks[0].node
        formulas = {
            "sizes": (node.tile.size_map.results, None),
            "offsets": (node.tile.offset_map.results, 0),
            "strides": (node.tile.stride_map.results, 1),
        }
        lines = [
            tag("code", tag("span", f"{name} ", class_="note"), point_text(exprs))
            for name, (exprs, usual) in formulas.items()
            if any(e != usual for e in exprs)
        ]
        return tag(
            "tr",
            tag("td", tag("span", f"M{number}", class_=f"chip {map_class(number)}")),
            tag("td", names),
            tag("td", _map_lines(node.map)),
            tag("td", lines),
        )

    def pictures(self) -> Markup | None:
        """What the middle tile of the grid writes and reads."""
        sizes, blocks = self._sizes, self._blocks
        if sizes is None or not blocks:
            return None
        inputs = [block for block in blocks if block.is_input and block.shape]
        inputs.sort(key=lambda block: block.node.value.order)
        index = tuple(count // 2 for count in self._analysis.grid(sizes))
        outputs = [block for block in blocks if block.is_output]
        drawn = dict.fromkeys([*outputs[:_PICTURES_SHOWN], *inputs[:_PICTURES_SHOWN]])
        return joined(
            note(f"Tile {point_text(index)} of the grid, on the last two axes of each array."),
            boxes_figure(list(drawn), sizes, index),
            [self._elements(block, sizes) for block in inputs[:_PICTURES_SHOWN]],
            left_out(len(inputs) - _PICTURES_SHOWN, "inputs' tiles"),
        )

    def _elements(self, block: Block, sizes: Shape) -> Markup:
        """A tile in the middle of those that read the block, element by element."""
        picture = draw_middle_tile(block.node.tile, sizes)
        summary = f"{block.node.value} element by element, in tiles of {self._tile_text(block)}"
        is_open = "open" if math.prod(sizes) <= _FEW_ELEMENTS else None
        drawing = Markup(picture.svg())
        return tag("details", tag("summary", summary), drawing, class_="cells", open=is_open)


def _map_lines(m: IndexingMap) -> Markup:
    """The map, and under it, fainter, its domain."""
    names = m.variable_names
    return joined(
        tag("code", format_signature(m.variables, m.results, names)),
        tag("code", format_domain(m.domain, names), class_="note"),
    )

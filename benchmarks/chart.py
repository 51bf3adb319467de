"""Draws the manual's chart: `python -m benchmarks.chart RESULTS.json... > docs/images/speed.svg`.

A group in a later file replaces the same group in an earlier one.
"""

import json
import math
import statistics
import sys
from pathlib import Path

from benchmarks.harness import FASTEST, Row

GROUPS = {
    "Large transposes, out=": "Transposes, 32 MB and up",
    "The cases of the HPTT paper": "HPTT's 57 cases, against HPTT",
    "Medium transposes, out=": "Transposes, from 256 KB",
    "Packs and layouts, out=": "Packs and layouts",
    "Casts": "Layouts with a cast",
    "Checkpoints in a new process": "Checkpoints, in a new process",
    "Gathers, out=": "Gathers",
    "einsum: TCCG, bound by data movement": "Einsum: TCCG, data movement",
    "einsum: TCCG, bound by GEMM": "Einsum: TCCG, GEMM-bound",
    "einsum: attention": "Einsum: attention",
    "einsum: GEMM": "Einsum: plain GEMM",
}
TICKS = (0.5, 1, 2, 4, 8, 16)
LEFT, OCTAVE, ROW = 210, 90, 28


def x_of(ratio: float) -> float:
    return round(LEFT + OCTAVE * math.log2(ratio / TICKS[0]), 1)


def draw(results: dict) -> str:
    bottom = 30 + ROW * len(GROUPS)
    parts = ['<text x="10" y="18">Speed-up over the fastest peer: each case, and the mean</text>']
    for tick in TICKS:
        colour = "#1f2933" if tick == 1 else "#d5dae0"
        parts.append(f'<path d="M{x_of(tick)} 30V{bottom}" stroke="{colour}"/>')
        parts.append(
            f'<text x="{x_of(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>'
        )
    for number, (group, label) in enumerate(GROUPS.items()):
        rows = [Row(group, "", row["seconds"], row["peers"]) for row in results[group]["rows"]]
        ratios, y = [row.speedup(FASTEST) for row in rows], 44 + ROW * number
        mean = statistics.geometric_mean(ratios)
        parts.append(f'<text x="10" y="{y + 4}">{label}</text>')
        parts += [
            f'<circle cx="{x}" cy="{y}" r="4" fill="#2f74b5" opacity=".35"/>'
            for x in (x_of(min(ratio, TICKS[-1])) for ratio in ratios)
        ]
        parts.append(f'<path d="M{x_of(mean)} {y - 10}v20" stroke="#d1495b" stroke-width="3"/>')
        parts.append(f'<text x="680" y="{y + 4}" font-weight="bold">{mean:.2f}x</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>"
    )


if __name__ == "__main__":
    files = [json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:]]
    print(draw({group: rows for file in files for group, rows in file.items()}))

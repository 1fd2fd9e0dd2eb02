"""Draws the speed-ups as an SVG bar chart, on a logarithmic axis."""

import html
import math
from collections.abc import Sequence

LEFT, WIDTH, TOP, PITCH, MOST = 200, 470, 50, 22, 256
SERIES = {"complete rows": "#1b6ca8", "a fifth missing": "#e08a1e"}


def svg(rows: Sequence[tuple[str, float, float]]) -> str:
    """Each row is a model's name and its speed-up on each series."""

    def x(ratio: float) -> float:
        return round(LEFT + WIDTH * math.log(min(ratio, MOST)) / math.log(MOST), 1)

    bottom = TOP + PITCH * len(rows)
    parts = ['<rect width="100%" height="100%" fill="white"/>', '<text x="12" y="22">Speed-up over the baseline</text>']
    for at, (name, colour) in enumerate(SERIES.items()):
        parts.append(f'<text x="{LEFT + 200 + 140 * at}" y="22" fill="{colour}">&#9679; {name}</text>')
    for tick in (2**power for power in range(MOST.bit_length())):
        parts.append(f'<path d="M{x(tick)} {TOP - 14}V{bottom - 6}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 10}" text-anchor="middle">{tick}x</text>')
    for at, (name, *ratios) in enumerate(sorted(rows, key=lambda row: -row[1])):
        y = TOP + PITCH * at
        parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{html.escape(name)}</text>')
        for offset, ratio, colour in zip((-4, 4), ratios, SERIES.values(), strict=True):
            parts.append(f'<path d="M{LEFT} {y + offset}H{x(ratio)}" stroke="{colour}" stroke-width="6"/>')
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 24}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"]
    )

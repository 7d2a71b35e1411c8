"""Draws queries/s against recall as SVG, a panel for each data set."""

import math

from bench.vector_measure import Point

WIDTH, HEIGHT = 440, 350  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 70, 420, 30, 300
COLUMNS = 2  # of panels
KEY_COLUMNS, KEY_LINE = 6, 20
RECALLS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998)
COLOURS = {"balanced": "#0b62b8", "fast": "#009e73", "small": "#56b4e9", "pgvector": "#c8590a",
           "Symphony": "#8e2c9e", "RaBitQ": "#8e2c9e", "faiss": "#d9a400"}

Curves = dict[str, list[Point]]


def _text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{words}</text>'


def _style(name: str) -> tuple[str, str]:
    """A colour for each profile or peer, grey for the release, and dashes for inverted lists."""
    colour = next((colour for word, colour in COLOURS.items() if word in name), "#777")
    dashes = ' stroke-dasharray="6 4"' if "ivf" in name.lower() else ""
    return colour, f'fill="none" stroke="{colour}" stroke-width="2"{dashes}'


def _panel(title: str, curves: Curves, low: int, high: int) -> list[str]:
    """Both axes are logarithmic: the share of rows missed, and 10**low to 10**high queries/s."""
    def x(recall: float) -> float:
        first, last = 1 - RECALLS[0], 1 - RECALLS[-1]
        return LEFT + (RIGHT - LEFT) * math.log(max(1 - recall, last) / first, last / first)

    def y(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(rate) - low) / (high - low)

    middle = (LEFT + RIGHT) / 2
    parts = [_text(middle, TOP - 12, title, extra='font-weight="bold"'),
             _text(middle, BOTTOM + 38, "recall@10"),
             _text(-(TOP + BOTTOM) / 2, 16, "queries/s", extra='transform="rotate(-90)"')]
    for recall in RECALLS:
        parts += [f'<path d="M{x(recall):.1f} {TOP}V{BOTTOM}" stroke="#ddd"/>',
                  _text(x(recall), BOTTOM + 18, f"{recall:g}")]
    for rate in [step * 10 ** power for power in range(low, high + 1) for step in (1, 3)][:-1]:
        parts += [f'<path d="M{LEFT} {y(rate):.1f}H{RIGHT}" stroke="#ddd"/>',
                  _text(LEFT - 6, y(rate) + 4, f"{rate:,}", "end")]
    for name, curve in curves.items():
        colour, line = _style(name)
        spots = [(round(x(p.recall), 1), round(y(p.rate), 1))
                 for p in curve if p.recall >= RECALLS[0]]
        parts.append(f'<polyline points="{" ".join(f"{a},{b}" for a, b in spots)}" {line}/>')
        parts += [f'<circle cx="{a}" cy="{b}" r="2" fill="{colour}"/>' for a, b in spots]
    return parts


def plot(panels: dict[str, Curves]) -> str:
    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    top = KEY_LINE * (1 + math.ceil(len(names) / KEY_COLUMNS))
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * COLUMNS}" '
             f'height="{top + HEIGHT * math.ceil(len(panels) / COLUMNS)}" '
             'font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>']
    for place, name in enumerate(names):
        x, y = 30 + 140 * (place % KEY_COLUMNS), KEY_LINE * (1 + place // KEY_COLUMNS)
        parts += [f'<path d="M{x} {y - 4}h30" {_style(name)[1]}/>',
                  _text(x + 36, y, name.replace("`", ""), "start")]
    for place, (title, curves) in enumerate(panels.items()):
        powers = [math.log10(point.rate) for curve in curves.values() for point in curve
                  if point.recall >= RECALLS[0]]
        parts += [f'<g transform="translate({WIDTH * (place % COLUMNS)} '
                  f'{top + HEIGHT * (place // COLUMNS)})">',
                  *_panel(title, curves, math.floor(min(powers)), math.ceil(max(powers))), "</g>"]
    return "\n".join([*parts, "</svg>\n"])

"""Draws queries/s against recall as SVG, a panel for each data set."""

import math

from bench.vector_measure import Point

WIDTH, HEIGHT = 440, 380  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 70, 420, 60, 330
RECALLS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998)

Curves = dict[str, list[Point]]


def _text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{words}</text>'


def _style(name: str) -> tuple[str, str]:
    """A colour for each extension, and dashes for the inverted lists."""
    colour = "#0b62b8" if name.startswith("pushidx") else "#c8590a"
    dashes = ' stroke-dasharray="6 4"' if "ivf" in name else ""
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
        parts += [f'<circle cx="{a}" cy="{b}" r="3" fill="{colour}"/>' for a, b in spots]
    return parts


def plot(panels: dict[str, Curves]) -> str:
    powers = [math.log10(point.rate) for curves in panels.values() for curve in curves.values()
              for point in curve if point.recall >= RECALLS[0]]
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * max(2, len(panels))}" '
             f'height="{HEIGHT}" font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>']
    for place, name in enumerate(next(iter(panels.values()))):
        parts += [f'<path d="M{LEFT + 170 * place} 16h30" {_style(name)[1]}/>',
                  _text(LEFT + 170 * place + 36, 20, name, "start")]
    for place, (title, curves) in enumerate(panels.items()):
        parts += [f'<g transform="translate({WIDTH * place})">',
                  *_panel(title, curves, math.floor(min(powers)), math.ceil(max(powers))), "</g>"]
    return "\n".join([*parts, "</svg>\n"])

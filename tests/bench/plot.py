"""Draws each side's speed over the local disk's, as SVG."""

import math
from html import escape

from report import Row

COLOURS = {
    "StokeFS": "#d55e00",
    "MooseFS": "#0072b2",
    "GlusterFS": "#009e73",
    "squashfuse": "#888888",
}
TICKS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10]
LEFT, RIGHT, TOP, STEP = 290, 790, 64, 20


def x_of(ratio: float) -> float:
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def dot(x: float, y: float, side: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{COLOURS[side]}"/>'


def svg(rows: list[Row]) -> str:
    bottom = TOP + STEP * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {RIGHT + 20} {bottom + 20}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 18, "Speed over the local disk's (log scale)"),
    ]
    shown = [side for side in COLOURS if any(side in row["sides"] for row in rows)]
    for number, side in enumerate(shown):
        parts += [dot(LEFT + 5 + 110 * number, 36, side), text(LEFT + 15 + 110 * number, 40, side)]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#cccccc"
        parts.append(f'<path d="M{x_of(tick)} {TOP - 10}V{bottom - 6}" stroke="{colour}"/>')
        parts.append(text(x_of(tick), bottom + 10, f"{tick:g}", "middle"))
    for number, row in enumerate(rows):
        y = TOP + STEP * number
        parts.append(text(LEFT - 10, y + 4, row["workload"], "end"))
        parts.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#eeeeee"/>')
        local = row["sides"]["local"]["seconds"]
        for side in reversed(shown):
            if side in row["sides"]:
                parts.append(dot(x_of(local / row["sides"][side]["seconds"]), y, side))
    return "\n".join([*parts, "</svg>\n"])

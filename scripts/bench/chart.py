"""Draws each ratio against its target, as SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from bench.results import Ratio, Row

_WIDTH, _TOP, _STEP = 900, 76, 20
_LEFT, _RIGHT = 400, 790  # of the axis
_OCTAVES = 4  # on each side of 1
_MET, _MISSED = "#0969da", "#c2410c"


def draw(rows: Sequence[Row]) -> str:
    ratios = [(row.name, ratio) for row in rows for ratio in row.ratios]
    bottom = _TOP + _STEP * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 10}" width="{_WIDTH}"'
        f' height="{bottom + 10}" font-family="sans-serif" font-size="12">',
        f'<rect width="{_WIDTH}" height="{bottom + 10}" fill="#fff"/>',
        '<text x="10" y="22" font-size="15" font-weight="bold">Speed of tensorfs as a multiple of its baseline</text>',
        '<text x="10" y="42" fill="#555">Dot: median. Line: least to most. Black mark: target.'
        " Right of 1, tensorfs is faster. The scale is logarithmic.</text>",
        f'<text x="10" y="{_TOP - 6}" font-weight="bold">row</text>',
        f'<text x="210" y="{_TOP - 6}" font-weight="bold">baseline</text>',
    ]
    for y in range(_TOP, bottom, 2 * _STEP):
        parts.append(f'<rect y="{y}" width="{_WIDTH}" height="{_STEP}" fill="#f4f5f7"/>')
    for octave in range(-_OCTAVES, _OCTAVES + 1):
        x, label = _x(2.0**octave), f"1/{2**-octave}" if octave < 0 else 2**octave
        parts.append(f'<path d="M{x} {_TOP}V{bottom}" stroke="{"#ddd" if octave else "#888"}"/>')
        parts.append(f'<text x="{x}" y="{_TOP - 6}" text-anchor="middle">{label}</text>')
    for n, (name, ratio) in enumerate(ratios):
        parts.extend(_line(name, ratio, _TOP + _STEP * n + _STEP // 2))
    return "\n".join([*parts, "</svg>\n"])


def _line(name: str, ratio: Ratio, y: int) -> Iterator[str]:
    color, note = (_MET, "") if ratio.met else (_MISSED, " missed")
    yield f'<text x="10" y="{y + 4}">{escape(name)}</text>'
    yield f'<text x="210" y="{y + 4}" fill="#555">{escape(ratio.baseline)}</text>'
    yield f'<path d="M{_x(min(ratio.samples))} {y}H{_x(max(ratio.samples))}" stroke="{color}" stroke-width="2"/>'
    yield f'<circle cx="{_x(ratio.median)}" cy="{y}" r="4" fill="{color}"/>'
    if ratio.target:
        yield f'<path d="M{_x(ratio.target)} {y - 7}v14" stroke="#000" stroke-width="2"/>'
    yield f'<text x="{_RIGHT + 16}" y="{y + 4}" fill="{color}">{ratio.median:.2f}{note}</text>'


def _x(ratio: float) -> int:
    """A ratio beyond the axis lands at its end."""
    octaves = min(max(math.log2(ratio), -_OCTAVES), _OCTAVES)
    return round(_LEFT + (_RIGHT - _LEFT) * (octaves + _OCTAVES) / (2 * _OCTAVES))

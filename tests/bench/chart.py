"""Draws the benchmark's JSON files as one SVG: a bar for each case, from a ratio of 1 to its own."""

import argparse
import html
import json
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Json = Mapping[str, Any]

_WIDTH, _LINE, _TOP = 920, 18, 62
_AXIS_LEFT, _AXIS_RIGHT = 440, 740
_TICKS = (0.7, 0.8, 0.9, 1, 1.2, 1.5, 2)  # a bar that would leave them is cut short
_AHEAD, _BEHIND, _MUTED = "#2a78b8", "#d9822b", "#666"


def _ratio(row: Json) -> float | None:
    timed = row["peer_us"] and row["ours_us"] and not row.get("failed")
    return row["peer_us"] / row["ours_us"] if timed else None


def _by_suite(rows: Iterable[Json]) -> dict[str, list[Json]]:
    """Leaves out the cases that pass without being timed against a peer. Each tag counts as a suite."""
    suites: dict[str, list[Json]] = {}
    for row in rows:
        if _ratio(row) or row.get("failed"):
            tag = re.search(r" \[\w+\]$", row["case"])
            suites.setdefault(row["suite"] + (tag[0] if tag else ""), []).append(row)
    return suites


def _summary(suite: str, rows: Sequence[Json]) -> str:
    ratios = [ratio for row in rows if (ratio := _ratio(row))]
    parts = [f"mean {statistics.geometric_mean(ratios):.3f}", f"worst {min(ratios):.3f}"] if ratios else []
    if failures := len(rows) - len(ratios):
        parts.append(f"{failures} failed")
    return f"{suite}: {', '.join(parts)}"


def summaries(rows: Iterable[Json]) -> list[str]:
    """A line for each suite, with the geometric mean of its ratios and the worst one."""
    return [_summary(suite, own) for suite, own in _by_suite(rows).items()]


def _x(ratio: float) -> float:
    share = math.log(ratio / _TICKS[0]) / math.log(_TICKS[-1] / _TICKS[0])
    return round(_AXIS_LEFT + min(max(share, 0), 1) * (_AXIS_RIGHT - _AXIS_LEFT), 1)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{html.escape(text)}</text>'


def _case(row: Json, y: int) -> Iterator[str]:
    yield _text(24, y, row["case"])
    ratio = _ratio(row)
    if ratio is None:
        yield _text(_AXIS_RIGHT + 12, y, "failed", f'fill="{_BEHIND}"')
        return
    left, right = sorted((_x(1), _x(ratio)))
    colour = _AHEAD if ratio >= 1 else _BEHIND
    yield f'<rect x="{left}" y="{y - 10}" width="{max(right - left, 1):.1f}" height="12" fill="{colour}"/>'
    yield _text(_AXIS_RIGHT + 48, y, f"{ratio:.2f}", 'text-anchor="end"')
    yield _text(_AXIS_RIGHT + 58, y, row["peer"], f'fill="{_MUTED}"')


def draw(results: Sequence[Json]) -> str:
    body, y = [], _TOP
    for suite, rows in _by_suite(row for result in results for row in result["rows"]).items():
        y += _LINE + 6
        body.append(_text(12, y, _summary(suite, rows), 'font-weight="bold"'))
        for row in rows:
            y += _LINE
            body += _case(row, y)
    gpus = " and ".join(sorted({result["gpu"] or "no GPU" for result in results}))
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + _LINE}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 24, f"The peer's time over tilejit's, on {gpus}. Above 1, tilejit is faster.", 'font-size="15"'),
    ]
    for tick in _TICKS:
        head.append(f'<path d="M{_x(tick)} {_TOP}V{y + 6}" stroke="{_MUTED if tick == 1 else "#e4e4e4"}"/>')
        head.append(_text(_x(tick), _TOP - 6, f"{tick:g}", f'text-anchor="middle" fill="{_MUTED}"'))
    return "\n".join([*head, *body, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--svg", type=Path, required=True, help="the file to write")
    arguments = parser.parse_args()
    arguments.svg.write_text(draw([json.loads(path.read_text()) for path in arguments.results]))


if __name__ == "__main__":
    main()

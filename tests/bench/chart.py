"""Draws the benchmark's results as SVG. Each bar runs from a ratio of 1 to its own."""

import html
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Json = Mapping[str, Any]

_WIDTH, _LINE, _TOP = 920, 18, 62
_AXIS_LEFT, _AXIS_RIGHT = 440, 740
_TICKS = (0.5, 0.6, 0.8, 1, 1.2, 1.5, 2)  # a bar that would leave them is cut short
_AHEAD, _BEHIND, _MUTED = "#2a78b8", "#d9822b", "#666"


def ratio_of(row: Json) -> float | None:
    timed = row["peer_us"] and row["ours_us"] and not row.get("failed")
    return row["peer_us"] / row["ours_us"] if timed else None


def by_suite(rows: Iterable[Json]) -> dict[str, list[Json]]:
    """Leaves out the cases that pass without being timed against a peer. Each tag counts as a suite."""
    suites: dict[str, list[Json]] = {}
    for row in rows:
        if ratio_of(row) or row.get("failed"):
            tag = re.search(r" \[\w+\]$", row["case"])
            suites.setdefault(row["suite"] + (tag[0] if tag else ""), []).append(row)
    return suites


def ratios_of(rows: Iterable[Json]) -> list[float]:
    return [ratio for row in rows if (ratio := ratio_of(row))]


def usual_peer(rows: Iterable[Json]) -> str:
    return str(statistics.mode(row["peer"] for row in rows if row["peer"]))


def _summary(suite: str, rows: Sequence[Json]) -> str:
    ratios = ratios_of(rows)
    parts = [f"mean {statistics.geometric_mean(ratios):.3f}", f"worst {min(ratios):.3f}"] if ratios else []
    if failures := len(rows) - len(ratios):
        parts.append(f"{failures} failed")
    return f"{suite}: {', '.join(parts)}"


def summaries(rows: Iterable[Json]) -> list[str]:
    """A line for each suite, with the geometric mean of its ratios and the worst one."""
    return [_summary(suite, own) for suite, own in by_suite(rows).items()]


def _x(ratio: float) -> float:
    share = math.log(ratio / _TICKS[0]) / math.log(_TICKS[-1] / _TICKS[0])
    return round(_AXIS_LEFT + min(max(share, 0), 1) * (_AXIS_RIGHT - _AXIS_LEFT), 1)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{html.escape(text)}</text>'


def _bar(label: str, ratio: float | None, peer: str, y: int) -> Iterator[str]:
    yield _text(24, y, label)
    if ratio is None:
        yield _text(_AXIS_RIGHT + 12, y, "failed", f'fill="{_BEHIND}"')
        return
    left, right = sorted((_x(1), _x(ratio)))
    colour = _AHEAD if ratio >= 1 else _BEHIND
    yield f'<rect x="{left}" y="{y - 10}" width="{max(right - left, 1):.1f}" height="12" fill="{colour}"/>'
    yield _text(_AXIS_RIGHT + 48, y, f"{ratio:.2f}", 'text-anchor="end"')
    yield _text(_AXIS_RIGHT + 58, y, peer, f'fill="{_MUTED}"')


def _framed(title: str, body: Sequence[str], bottom: int) -> str:
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + _LINE}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 24, f"{title}. Above 1, tilejit is faster.", 'font-size="15"'),
    ]
    for tick in _TICKS:
        head.append(f'<path d="M{_x(tick)} {_TOP}V{bottom + 6}" stroke="{_MUTED if tick == 1 else "#e4e4e4"}"/>')
        head.append(_text(_x(tick), _TOP - 6, f"{tick:g}", f'text-anchor="middle" fill="{_MUTED}"'))
    return "\n".join([*head, *body, "</svg>\n"])


def draw(results: Json) -> str:
    """A bar for each case."""
    body, y = [], _TOP
    for suite, rows in by_suite(results["rows"]).items():
        y += _LINE + 6
        body.append(_text(12, y, _summary(suite, rows), 'font-weight="bold"'))
        for row in rows:
            y += _LINE
            body += _bar(row["case"], ratio_of(row), row["peer"], y)
    return _framed(f"The peer's time over tilejit's, on {results['gpu'] or 'no GPU'}", body, y)


def draw_means(results: Json, labels: Mapping[str, str]) -> str:
    """A bar for each suite that has a label."""
    suites, body, y = by_suite(results["rows"]), list[str](), _TOP
    for suite, label in labels.items():
        y += _LINE + 4
        body += _bar(label, statistics.geometric_mean(ratios_of(suites[suite])), usual_peer(suites[suite]), y)
    return _framed(f"The peer's time over tilejit's, as a geometric mean, on {results['gpu']}", body, y)

"""Rewrites the tables and the chart of docs/performance.md from docs/performance.json.

A table stands between `<!-- cases: SUITE, ... -->` or `<!-- means: SUITE, ... -->` and `<!-- end -->`. A suite takes in
all its tags.
"""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import chart
from chart import Json

DOCS = Path(__file__).resolve().parents[2] / "docs"
CHARTED = {
    "gemm": "GEMM, bf16",
    "fp8": "GEMM, fp8",
    "grouped": "Grouped GEMM",
    "quantized [decode]": "4-bit GEMM, up to 16 rows",
    "quantized [batch]": "4-bit GEMM, 64 and 128 rows",
    "moe [decode]": "Mixture of experts, decode",
    "moe [prefill]": "Mixture of experts, prefill",
    "attention": "Attention",
    "attention-backward [default]": "Attention backward",
    "paged": "Paged attention, decode",
    "rows": "Norms and softmax",
    "catalogue": "The catalogue's kernels",
    "generate [8b]": "Llama-3.1-8B, batch 1",
}


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _time(microseconds: float) -> str:
    return f"{microseconds:,.{0 if microseconds >= 1000 else 1 if microseconds >= 1 else 2}f}"


def _cases(rows: Iterable[Json]) -> Iterator[str]:
    yield _line("Case", "µs", "Peer", "Ratio", "Note")
    yield _line("---", "---:", "---", "---:", "---")
    for row in rows:
        ratio = chart.ratio_of(row)
        time = _time(row["ours_us"]) if row["ours_us"] and not row["failed"] else ""
        note = f"Failed: {row['note']}" if row["failed"] else row["note"]
        case = re.sub(r"^(\w+) \[\1\]$", r"\1", row["case"])  # A tag that repeats the name only serves the means.
        yield _line(f"`{case}`", time, row["peer"] or "", f"{ratio:.2f}" if ratio else "", note)


def _means(rows: Iterable[Json]) -> Iterator[str]:
    yield _line("Suite", "Cases", "Peer", "Geometric mean", "Worst case")
    yield _line("---", "---:", "---", "---:", "---:")
    for suite, own in chart.by_suite(rows).items():
        ratios = chart.ratios_of(own)
        mean = statistics.geometric_mean(ratios)
        yield _line(f"`{suite}`", len(ratios), chart.usual_peer(own), f"{mean:.2f}", f"{min(ratios):.2f}")


def _rows_of(suites: Sequence[str], results: Json) -> Iterator[Json]:
    for suite in suites:
        own = [row for row in results["rows"] if row["suite"] == suite]
        if not own:
            raise SystemExit(f"The results have no suite {suite}.")
        yield from own


def published(results: Json) -> dict[Path, str]:
    def table(found: re.Match[str]) -> str:
        lines = {"cases": _cases, "means": _means}[found[2]](_rows_of(found[3].split(", "), results))
        return "\n".join([found[1], "", *lines, "", "<!-- end -->"])

    page = DOCS / "performance.md"
    text = re.sub(r"(<!-- (cases|means): (.*?) -->).*?<!-- end -->", table, page.read_text("utf-8"), flags=re.S)
    return {page: text, DOCS / "performance.svg": chart.draw_means(results, CHARTED)}


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if they are out of date")
    only_checks = parser.parse_args().check
    for path, text in published(json.loads((DOCS / "performance.json").read_text("utf-8"))).items():
        if not only_checks:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            return f"{path} differs from performance.json. Run {__file__}."
    return 0


if __name__ == "__main__":
    sys.exit(main())

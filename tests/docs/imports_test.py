"""Checks that no #include points up architecture.md's table of folders, or into src/ from the public headers' users."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT

TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Folders")[2].split("\n\n")[2]
ROWS = [(ROOT / name, "public headers alone" in job) for name, job in re.findall(r"^\| `(\S+)/` \|(.*)", TABLE, re.M)]


def row_of(path: Path) -> int | None:
    return next((row for row, (folder, _) in enumerate(ROWS) if path.is_relative_to(folder)), None)


def faults() -> Iterator[str]:
    for source in sorted(path for top in ("src", "kernels") for path in (ROOT / top).rglob("*.?pp")):
        own = row_of(source)
        if own is None:
            yield f"{source} is in no folder of the table."
            continue
        for name in re.findall(r'^#include "(.*)"', source.read_text(encoding="utf-8"), re.M):
            places = (folder / name for folder in (source.parent, ROOT / "kernels", ROOT / "src"))
            other = next((row_of(place.resolve()) for place in places if place.exists()), None)
            if other is not None and (other < own or (other != own and ROWS[own][1])):
                yield f"{source} may not include {name}."


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)

"""Checks that each #include points down architecture.md's tables of folders."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pages import ROOT


class Folder(NamedTuple):
    path: Path
    row: int
    is_outside: bool  # it may use the public headers alone


def folders_in(table: str, parent: Path) -> list[Folder]:
    rows = re.findall(r"^\| (`[^|]*)\|(.*)", table, re.M)
    return [
        Folder(parent / name, row, "public headers alone" in job)
        for row, (names, job) in enumerate(rows)
        for name in re.findall(r"`(\S+)/`", names)
    ]


def faults(folders: list[Folder], tops: list[str]) -> Iterator[str]:
    def folder_of(path: Path) -> Folder | None:
        return next((folder for folder in folders if path.is_relative_to(folder.path)), None)

    for source in sorted(path for top in tops for path in (ROOT / top).rglob("*.?pp")):
        own = folder_of(source)
        if own is None:
            yield f"{source} is in no folder of the table."
            continue
        for name in re.findall(r'^#include "(.*)"', source.read_text(encoding="utf-8"), re.M):
            places = (folder / name for folder in (source.parent, ROOT / "kernels", ROOT / "src"))
            other = next((folder_of(place.resolve()) for place in places if place.exists()), None)
            if other and other != own and (other.row <= own.row or own.is_outside):
                yield f"{source} may not include {name}."


def main() -> int | str:
    section = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Folders")[2]
    whole, compiler, *_ = (part for part in section.split("\n\n") if part.startswith("|"))
    found = [
        *faults(folders_in(whole, ROOT), ["src", "kernels"]),
        *faults(folders_in(compiler, ROOT / "src/compiler"), ["src/compiler"]),
    ]
    return "\n".join(found) or 0


if __name__ == "__main__":
    sys.exit(main())

"""Reads the manual's Markdown."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Block:
    language: str
    anchor: str  # of the heading that it stands under
    line: int  # the first, after the fence
    code: str = ""


@dataclass
class Page:
    path: Path
    anchors: set[str] = field(default_factory=set)
    blocks: list[Block] = field(default_factory=list)
    prose: list[tuple[int, str]] = field(default_factory=list)  # the numbered lines outside blocks

    def place(self, line: int) -> str:
        return f"{self.path.relative_to(ROOT)}:{line}"


def anchor_of(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")


def read_page(path: Path) -> Page:
    page, anchor, block = Page(path), "", None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        fence = re.match(r"\s*```+\s*(\S*)", line)
        if fence and block:
            block = None
        elif fence:
            block = Block(fence[1].lower(), anchor, number + 1)
            page.blocks.append(block)
        elif block:
            block.code += line + "\n"
        else:
            page.prose.append((number, line))
            if heading := re.match(r"#+ (.*)", line):
                anchor = anchor_of(heading[1])
                page.anchors.add(anchor)
    return page


def read_manual() -> list[Page]:
    patterns = ("*.md", "docs/*.md", "samples/README.md", "samples/*/README.md")
    return [read_page(path) for pattern in patterns for path in sorted(ROOT.glob(pattern))]

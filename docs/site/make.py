"""Usage: make.py FOLDER. Builds the manual's site in FOLDER/html. A broken link or reference is an error.

Its pages are the repository's Markdown, in the order of the README's tables. A source file that they link to becomes a
page too, and the reference comes from the comments of the headers and of the Python package.
"""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

from pygments.lexers.data import JsonLexer
from sphinx.application import Sphinx

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PACKAGE = ROOT / "src/python/tilejit"
LINK = re.compile(r"(?<=\]\()([^)#\s:]+)(?=[)#])")
LANGUAGES = {".cpp": "cpp", ".hpp": "cpp", ".h": "c", ".c": "c", ".py": "python"}
UNLISTED = "---\norphan: true\nnosearch: true\n---\n"
PUBLIC_SECTIONS = (
    "briefdescription detaileddescription innernamespace innerclass innerconcept define enum typedef func var"
)
PUBLIC_SECTIONS += " public-type public-func public-static-func public-attrib public-static-attrib user-defined"
# These only include others, or aren't for programs.
WITHOUT_PAGE = {"c_bridge.hpp", "checks.hpp", "blocks.hpp", "lang.hpp", "tilejit.hpp"}


def toctree(pages: list[str], caption: str = "") -> str:
    """With a caption it is a part of the sidebar, and else a list in the page."""
    options = [f":caption: {caption}", ":hidden:"] if caption else [":maxdepth: 1"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


class Pages:
    """Sphinx's sources."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._added: set[Path] = set()

    def write(self, name: Path | str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def add(self, path: Path) -> str:
        """Adds a file or a folder of the repository, with all that it links to. Gives the name to link to."""
        name = path.relative_to(ROOT)
        page = name if path.suffix in (".md", ".svg") else name.with_name(f"{name.name}.md")
        page = Path("index.md") if name == Path("README.md") else page
        if path not in self._added:
            self._added.add(path)
            self.write(page, self._text_of(path))
        return str(page)

    def _text_of(self, path: Path) -> str:
        title = f"{UNLISTED}# `{path.relative_to(ROOT)}`\n\n"
        if path.is_dir():
            names = subprocess.check_output(["git", "ls-files"], cwd=path, text=True).splitlines()
            return title + "".join(f"- [`{name}`](/{self.add(path / name)})\n" for name in names)
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".svg":
            return text
        if path.suffix != ".md":
            return f"{title}``````{LANGUAGES.get(path.suffix, 'text')}\n{text}``````\n"
        parts = re.split(r"(```.*?```|`[^`\n]*`)", text, flags=re.DOTALL)
        parts[::2] = [LINK.sub(lambda link: "/" + self.add((path.parent / link[0]).resolve()), p) for p in parts[::2]]
        return "---\norphan: true\n---\n" + "".join(parts)


def add_manual(pages: Pages) -> None:
    index = pages.folder / pages.add(ROOT / "README.md")
    text = index.read_text(encoding="utf-8")
    for caption, rows in re.findall(r"^\| (.+) \| \|\n\| -.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        text += toctree([name for name in LINK.findall(rows) if name.endswith(".md")], caption)
    index.write_text(
        text + toctree(["reference/cpp", "reference/c", "reference/python"], "Reference"), encoding="utf-8"
    )


def header_page(header: Path, title: str) -> str:
    name = header.relative_to(ROOT / "include")
    opening = re.match(r"(//.*\n)*", header.read_text(encoding="utf-8"))
    about = re.sub(r"^// ?", "", opening[0] if opening else "", flags=re.MULTILINE)
    declarations = f"```{{doxygenfile}} {header.name}\n:sections: {PUBLIC_SECTIONS}\n```\n"
    return f"# {title}\n\n```cpp\n#include <{name}>\n```\n\n{about}\n{declarations}"


def module_section(module: str, file: str) -> str:
    """The package is read, not imported, so the site needs no build and no PyTorch."""
    tree = ast.parse((PACKAGE / file).read_text(encoding="utf-8"))
    public = next(x.value for x in tree.body if isinstance(x, ast.Assign) and ast.unparse(x.targets[0]) == "__all__")
    kinds = {
        name: "function" if name.islower() else "exception" if name == "Error" else "class"
        for name in ast.literal_eval(public)
    }
    members = "".join(f"\n.. autoapi{kind}:: {module}.{name}\n" for name, kind in kinds.items())
    return f"\n{module}\n{'-' * len(module)}\n\n.. autoapimodule:: {module}\n   :no-members:\n{members}"


def add_reference(pages: Pages) -> None:
    include = ROOT / "include/tilejit"
    folders = (include / name for name in ("lang", ".", "kernels", "blocks"))
    headers = [path for folder in folders for path in sorted(folder.glob("*.hpp")) if path.name not in WITHOUT_PAGE]
    names = [str(header.relative_to(include)) for header in headers]
    for header, name in zip(headers, names, strict=True):
        pages.write(f"reference/{name}.md", header_page(header, f"`{name}`"))
    pages.write("reference/cpp.md", "# C++\n" + toctree(names))
    pages.write("reference/c.md", header_page(include / "tilejit.h", "C"))
    modules = {
        "tilejit": "__init__.py",
        "tilejit.torch": "torch/__init__.py",
        "tilejit.transformers": "transformers.py",
    }
    pages.write("reference/python.rst", "Python\n======\n" + "".join(map(module_section, modules, modules.values())))


def main(folder: Path) -> int:
    for part in ("source", "xml", "html", "doctrees"):
        shutil.rmtree(folder / part, ignore_errors=True)
    pages = Pages(folder / "source")
    add_manual(pages)
    add_reference(pages)
    settings = f'@INCLUDE = docs/site/Doxyfile\nOUTPUT_DIRECTORY = "{folder}"\n'
    subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
    paths = {"breathe_projects": {"tilejit": str(folder / "xml")}, "autoapi_dirs": [str(PACKAGE)]}
    site = Sphinx(pages.folder, HERE, folder / "html", folder / "doctrees", "html", paths, None, warningiserror=True)
    site.add_lexer("jsonc", JsonLexer)  # which takes comments
    site.build()
    print(f"The site starts at {folder / 'html/index.html'}")
    return site.statuscode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))

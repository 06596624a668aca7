"""What the command line asks of a suite."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

Settings = dict[str, str]


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


def parse_settings(text: str) -> Iterator[Settings]:
    """'rows=1,2 dtype=f16' gives one dictionary for each combination."""
    choices = {}
    for item in text.split():
        key, equals, values = item.partition("=")
        if not equals:
            raise SystemExit(f"'{item}' is no setting. Write KEY=VALUE, or KEY=VALUE,VALUE for several.")
        choices[key] = values.split(",")
    return (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))


@dataclasses.dataclass
class Options:
    build_dir: Path
    rounds: int
    cases: list[str]  # each is a name and settings; none means every case with its defaults
    tuned: bool = False
    tilelang: Path | None = None  # a checkout of tile-ai/tilelang

    def find(self, name: str) -> Path:
        """A build product, in a build folder or in a flat copy of its binaries."""
        found = min(filter(Path.is_file, self.build_dir.rglob(name)), key=lambda path: len(path.parts), default=None)
        if found is None:
            raise SystemExit(f"There is no {name} under {self.build_dir}. Build first, or give another --build-dir.")
        return found.resolve()

    def variants(self, defaults: Mapping[str, str]) -> Iterator[tuple[str, str, Settings]]:
        """The name, label and settings of each run that is asked of a suite with these cases and default settings."""
        for case in self.cases or defaults:
            name, _, overrides = case.partition(" ")
            if name not in defaults:
                continue
            known = next(parse_settings(defaults[name]))
            changed = next(parse_settings(overrides))
            varied = [item.partition("=")[0] for item in defaults[name].split() if "," in item]
            if unknown := changed.keys() - known.keys():
                raise SystemExit(f"{name} has no setting {', '.join(unknown)}. It has: {defaults[name]}")
            for settings in parse_settings(f"{defaults[name]} {overrides}"):
                shown = [f"{key}={settings[key]}" for key in known if key in {*varied, *changed} - {"shape", "tile"}]
                extents = [settings[key] for key in ("shape", "tile") if settings.get(key, "auto") != "auto"]
                yield name, " ".join([name, *extents, *shown]), settings

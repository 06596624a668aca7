"""The table and the JSON file."""

import dataclasses
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path


@dataclasses.dataclass
class Row:
    suite: str
    case: str
    peer: str | None = None
    ours_us: float | None = None
    peer_us: float | None = None
    error: float | None = None  # the largest |ours - reference| / (1 + |reference|)
    note: str = ""
    failed: bool = False


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def as_json(commit: str, gpu: str | None, rows: Iterable[Row]) -> str:
    """With a line for each row, and five digits of each number."""

    def line(row: Row) -> str:
        fields = dataclasses.asdict(row).items()
        return json.dumps({key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in fields})

    lines = ",\n".join(map(line, rows))
    return f'{{"commit": {json.dumps(commit)}, "gpu": {json.dumps(gpu)}, "rows": [\n{lines}\n]}}\n'


class Report:
    """Prints each row and rewrites the file as it comes, so that a run that is cut short leaves its results."""

    _LINE = "{:<13} {:<56} {:>10} {:<15} {:>10} {:>6} {:>8}  {}"

    def __init__(self, path: Path) -> None:
        self.gpu: str | None = None
        self.rows: list[Row] = []
        self._path = path
        self._commit = _commit()
        print(self._LINE.format("suite", "case", "ours, us", "peer", "peer, us", "ratio", "error", "").rstrip())

    def add(self, row: Row) -> None:
        self.rows.append(row)
        ratio = row.peer_us / row.ours_us if row.peer_us and row.ours_us else None
        times = (_cell(row.ours_us, ".2f"), row.peer or "", _cell(row.peer_us, ".2f"), _cell(ratio, ".3f"))
        note = f"FAILED: {row.note}" if row.failed else row.note
        print(self._LINE.format(row.suite, row.case, *times, _cell(row.error, ".1e"), note).rstrip(), flush=True)
        self._path.write_text(as_json(self._commit, self.gpu, self.rows))

"""The GEMM's cost model, its constants and the file of timings."""

import csv
import ctypes
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

HEADER = Path(__file__).resolve().parents[3] / "kernels/gemm/host/fitted_costs.hpp"
_CONSTANT = re.compile(r"(double |\.)(\w+) =\s+([0-9.e+-]+)")


class Problem(NamedTuple):
    capability: int
    sm_count: int
    shared_bytes: int
    m: int
    n: int
    k: int
    element_bytes: int
    transpose_a: int
    transpose_b: int
    fast_sums: int
    gated: int
    block_scales: int
    packed_bits: int  # of integer weights in groups of 128, or 0
    groups: int
    constant_weights: int


class Tuning(NamedTuple):
    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    splits: int
    cluster_m: int
    cluster_n: int
    teams: int
    schedule: int


class Timing(NamedTuple):
    problem: Problem
    tuning: Tuning
    microseconds: float


def _name(constant: re.Match[str]) -> str:
    return f"{constant[2]} packed" if constant[1] == "." else constant[2]


def read_constants() -> dict[str, float]:
    """The members of `FittedCosts`, and then those that `packed_costs` sets, as "NAME packed"."""
    return {_name(constant): float(constant[3]) for constant in _CONSTANT.finditer(HEADER.read_text())}


def write_constants(constants: dict[str, float]) -> None:
    HEADER.write_text(_CONSTANT.sub(lambda old: f"{old[1]}{old[2]} = {constants[_name(old)]:.4g}", HEADER.read_text()))


def read_timings(path: Path) -> list[Timing]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            Timing(
                Problem(*(int(row[name]) for name in Problem._fields)),
                Tuning(*(int(row[name]) for name in Tuning._fields)),
                float(row["microseconds"]),
            )
            for row in csv.DictReader(file)
        ]


def write_timings(path: Path, timings: Iterable[Timing]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Problem._fields, *Tuning._fields, "microseconds"])
        writer.writerows([*problem, *tuning, f"{time:.2f}"] for problem, tuning, time in timings)


def _integers(values: Sequence[int]) -> ctypes.Array[ctypes.c_int]:
    return (ctypes.c_int * len(values))(*values)


class Model:
    """The C++ model itself. Constants are in the order of the header."""

    def __init__(self, build_dir: Path) -> None:
        self._library = ctypes.CDLL(str(build_dir.resolve() / "tests/bench/libgemm_cost_model.so"))
        places = {name: place for place, name in enumerate(read_constants())}
        names = [name for name in places if not name.endswith(" packed")]
        self._places = [[places.get(name + suffix, places[name]) for name in names] for suffix in ("", " packed")]

    def _costs(self, constants: Sequence[float]) -> ctypes.Array[ctypes.c_double]:
        """Two `FittedCosts`: for plain weights, and for packed ones."""
        values = [constants[place] for places in self._places for place in places]
        return (ctypes.c_double * len(values))(*values)

    def predictor(self, timings: Sequence[Timing]) -> Callable[[Sequence[float]], ctypes.Array[ctypes.c_double]]:
        """From the constants to the times of these cases."""
        cases = _integers([value for problem, tuning, _ in timings for value in (*problem, *tuning)])

        def predict(constants: Sequence[float]) -> ctypes.Array[ctypes.c_double]:
            times = (ctypes.c_double * len(timings))()
            self._library.predict_gemms(cases, len(timings), self._costs(constants), times)
            return times

        return predict

    def best_tunings(self, problem: Problem, constants: Sequence[float], most: int) -> list[Tuning]:
        width = len(Tuning._fields)
        values = _integers([0] * width * most)
        count = self._library.best_gemm_tunings(
            _integers([*problem, *[0] * width]), self._costs(constants), values, most
        )
        return [Tuning(*values[i * width : (i + 1) * width]) for i in range(count)]

"""What the suite's worker processes do: compile one candidate, or check and time all those of a row."""

import dataclasses
import functools
import importlib
import math
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

import torch

import tilejit
from catalogue import case as interface
from catalogue.case import Case, Run, Tensors, Tiling
from method import medians
from options import Settings
from turns import steady_medians

_SHORT_US = 100
_ROTATING_BYTES = 200 << 20  # four times an H100's L2
_MOST_SETS = 128
_LAUNCHES_A_GRAPH = 20
_HUNG_SECONDS = 20


@dataclasses.dataclass
class Candidate:
    """One tiling of one side, and what is known of it so far."""

    kind: type[Case]
    settings: Settings
    is_ours: bool
    tiling: Tiling
    fault: str = ""  # why it doesn't run
    spilled_bytes: int = 0
    fits_graph: bool = True
    error: float = math.inf
    microseconds: float = math.inf

    def is_right(self) -> bool:
        return self.error <= self.kind.tolerance

    def prepare(self, case: Case) -> Run:
        return case.ours(self.tiling) if self.is_ours else case.peer(self.tiling)


@dataclasses.dataclass
class Outcome:
    candidates: list[Candidate]
    winners: list[Candidate]  # ours and the peer's, where one is right, with the times of their own contest
    rotates: bool
    flops: int
    bytes_moved: int


def start(plugin: Path, checkout: Path | None, cache: Path) -> None:
    os.environ["TILEJIT_CACHE_DIR"] = str(cache)
    os.environ.setdefault("TILELANG_PRINT_ON_COMPILATION", "0")
    interface.checkout = checkout
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    tilejit.load_plugin(plugin)
    if checkout:
        importlib.import_module("tilelang")  # now, while the process that times has nothing to do


class _Graph:
    """A `Run` of several in a row. It keeps them, since the graph holds only their tensors' addresses."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="relaxed"):
            self._outputs = [run() for run in runs]

    def __call__(self) -> Tensors:
        self._graph.replay()
        return self._outputs[0]

    def time_each(self) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
        for event in events:  # The first replay gives Python a head start.
            self._graph.replay()
            event.record()
        torch.cuda.synchronize()
        return [1000 * events[n].elapsed_time(events[n + 1]) / len(self._runs) for n in range(3)]


def spilled_bytes(cache: Path) -> int:
    """An entry holds ptxas's report as text."""
    reports = b"".join(entry.read_bytes() for entry in cache.glob("*.tjk"))
    if b"bytes spill stores" not in reports:
        raise RuntimeError("it left no report of ptxas in the cache")
    return sum(map(int, re.findall(rb"(\d+) bytes spill stores", reports)))


def compile_candidate(candidate: Candidate) -> Candidate:
    """Also launches it, so that one that crashes or hangs does so here. The process's cache starts empty."""
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    run = candidate.prepare(candidate.kind(**candidate.settings))
    run()
    signal.alarm(_HUNG_SECONDS)
    torch.cuda.synchronize()
    if candidate.is_ours:
        candidate.spilled_bytes = spilled_bytes(Path(os.environ["TILEJIT_CACHE_DIR"]))
    try:
        _Graph([run])
    except Exception:
        candidate.fits_graph = False
    return candidate


def checked_error(case: Case, run: Run, wanted: Tensors) -> float:
    for output in run():
        output.fill_(math.nan if output.is_floating_point() else 113)
    return case.error(run(), wanted)


def _in_rotation(candidate: Candidate, sets: Sequence[Case]) -> _Graph:
    runs = [candidate.prepare(case) for case in sets]
    for run in runs:
        run()
    return _Graph(runs * math.ceil(_LAUNCHES_A_GRAPH / len(runs)))


def time_row(candidates: list[Candidate], rounds: int) -> Outcome:
    """Every candidate is timed briefly, and then the two winners again, so that more candidates bring no more luck."""
    make_case = functools.partial(candidates[0].kind, **candidates[0].settings)
    torch.manual_seed(0)
    case = make_case()
    wanted = case.reference()
    runs = []
    for candidate in candidates:
        run = candidate.prepare(case)
        run()
        # A graph hides the time that Python takes between a side's launches.
        runs.append(_Graph([run]) if candidate.fits_graph else run)
        candidate.error = checked_error(case, runs[-1], wanted)

    rotates = all(candidate.fits_graph for candidate in candidates) and min(medians(runs, 1)) < _SHORT_US
    if rotates:
        count = min(math.ceil(_ROTATING_BYTES / case.bytes_moved), _MOST_SETS)
        sets = [case, *(make_case() for _ in range(max(count, 2) - 1))]
        graphs = [_in_rotation(candidate, sets) for candidate in candidates]

    def times(chosen: Sequence[int], rounds: int) -> list[float]:
        if rotates:
            return steady_medians([graphs[n].time_each for n in chosen], rounds)
        return medians([runs[n] for n in chosen], rounds)

    for candidate, time in zip(candidates, times(range(len(candidates)), min(rounds, 2)), strict=True):
        candidate.microseconds = time
    sides = [
        [n for n, c in enumerate(candidates) if c.is_ours == is_ours and c.is_right()] for is_ours in (True, False)
    ]
    best = [min(side, key=lambda n: candidates[n].microseconds) for side in sides if side]
    final = times(best, rounds) if best else []
    winners = [dataclasses.replace(candidates[n], microseconds=time) for n, time in zip(best, final, strict=True)]
    return Outcome(candidates, winners, rotates, case.flops, case.bytes_moved)

"""The kernels of samples/catalogue/ beside TileLang's, each side with its best tiles. See catalogue/case.py.

A TileLang kernel takes 6 to 16 s to compile. So every candidate is first compiled into its side's cache, on all
processors, and then one process times the rows in turn.
"""

import concurrent.futures
import functools
import importlib
import importlib.util
import math
import os
import pkgutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

import catalogue
from catalogue import trials
from catalogue.case import Case
from catalogue.trials import Candidate, Outcome
from catalogue.workers import JobError, Worker, summary
from options import Options
from report import Report, Row

_COMPILE_SECONDS = 120
_ROW_SECONDS = 45
_MOST_WORKERS = 16  # each holds a case's inputs on the GPU


def _import_cases() -> tuple[dict[str, type[Case]], dict[str, str]]:
    """The cases by name, and why each module that can't be imported can't."""
    kinds: dict[str, type[Case]] = {}
    faults = {}
    for module in pkgutil.iter_modules(catalogue.__path__):
        try:
            values = vars(importlib.import_module(f"catalogue.{module.name}")).values()
        except Exception as error:
            faults[module.name] = summary(error)
            continue
        kinds |= {v.name: v for v in values if isinstance(v, type) and issubclass(v, Case) and hasattr(v, "name")}
    return kinds, faults


KINDS, BROKEN_MODULES = _import_cases()
CASES = {name: kind.settings for name, kind in KINDS.items()}


def _compile_all(candidates: list[Candidate], worker_with: Callable[[Path], Worker], cache: Path) -> None:
    """Fills in each one's fault or spills, and moves our code into `cache`."""
    waiting = sorted(candidates, key=lambda candidate: candidate.is_ours)  # the slow ones first
    lock = threading.Lock()

    def work(own_cache: Path) -> None:
        worker = worker_with(own_cache)
        # Spills are read from new entries, and a kernel that two tilings share makes only one in a process.
        compiled: set[type[Case]] = set()
        while True:
            with lock:
                if not waiting:
                    break
                candidate = waiting.pop(next((n for n, c in enumerate(waiting) if c.kind not in compiled), 0))
            if candidate.kind in compiled:
                worker.close()
                compiled.clear()
            if candidate.is_ours:
                compiled.add(candidate.kind)
            try:
                result = worker.call(functools.partial(trials.compile_candidate, candidate), _COMPILE_SECONDS)
                candidate.spilled_bytes, candidate.fits_graph = result.spilled_bytes, result.fits_graph
            except JobError as error:
                candidate.fault = str(error)
            if candidate.fault or not candidate.fits_graph:
                worker.close()
                compiled.clear()
            for entry in own_cache.glob("*.tjk"):
                entry.replace(cache / entry.name)
        worker.close()

    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS, len(candidates))
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor(count) as threads:
        list(threads.map(work, [Path(folder, str(n)) for n in range(count)]))


def _tiling_text(candidate: Candidate) -> str:
    return " ".join(f"{key}={value}" for key, value in candidate.tiling.items()) or "defaults"


def _print_candidate(candidate: Candidate) -> None:
    notes = [candidate.fault] if candidate.fault else []
    if math.isfinite(candidate.microseconds):
        notes.append(f"{candidate.microseconds:.2f} us, error {candidate.error:.1e}")
        notes += [] if candidate.is_right() else ["WRONG"]
    notes += [f"spills {candidate.spilled_bytes} bytes"] if candidate.spilled_bytes else []
    notes += [] if candidate.fits_graph else ["can't be captured in a graph"]
    side = "ours" if candidate.is_ours else candidate.kind.peer_name
    print(f"    {side} {_tiling_text(candidate)}: {'; '.join(notes) or 'not timed'}", flush=True)


def _judged(label: str, outcome: Outcome, has_peer: bool) -> Row:
    row = Row("catalogue", label)
    ours = next((winner for winner in outcome.winners if winner.is_ours), None)
    peer = next((winner for winner in outcome.winners if not winner.is_ours), None)
    faults, notes = [], []
    if wrong := [c for c in outcome.candidates if c.is_ours and not c.is_right()]:
        faults.append(f"the error of {_tiling_text(wrong[0])} is {wrong[0].error:.1e}, above {wrong[0].kind.tolerance}")
    if peer:
        row.peer, row.peer_us = peer.kind.peer_name, peer.microseconds
    elif has_peer:
        faults.append("no peer ran and was right")
    if ours:
        row.ours_us, row.error = ours.microseconds, ours.error
        faults += [f"it spills {ours.spilled_bytes} bytes"] if ours.spilled_bytes else []
        rate = f"{outcome.flops / ours.microseconds / 1e6:.0f} TFLOP/s" if outcome.flops else ""
        notes += [rate or f"{outcome.bytes_moved / ours.microseconds / 1e3:.0f} GB/s", _tiling_text(ours)]
    elif not wrong:
        faults.append("none of our tilings ran")
    notes += ["back to back"] if outcome.rotates else []
    notes += [] if has_peer else ["no peer without --tilelang"]
    row.failed, row.note = bool(faults), "; ".join(faults + notes)
    return row


def _report_row(label: str, candidates: list[Candidate], timer: Worker, options: Options, report: Report) -> None:
    sound = [candidate for candidate in candidates if not candidate.fault]
    try:
        if not sound:
            raise JobError(candidates[0].fault)
        outcome = timer.call(functools.partial(trials.time_row, sound, options.rounds), _ROW_SECONDS)
        sound = outcome.candidates
        report.add(_judged(label, outcome, options.tilelang is not None))
    except JobError as error:
        report.add(Row("catalogue", label, note=str(error), failed=True))
    for candidate in [*sound, *(candidate for candidate in candidates if candidate.fault)]:
        _print_candidate(candidate)


def _check_requirements(checkout: Path | None) -> None:
    if checkout is None:
        print("Without --tilelang CHECKOUT, the suite catalogue times our side alone.")
    elif not (checkout / "examples").is_dir():
        raise SystemExit(f"{checkout} has no folder examples. Give --tilelang a checkout of tile-ai/tilelang.")
    elif importlib.util.find_spec("tilelang") is None:
        raise SystemExit("--tilelang needs the Python package too: pip install tilelang==0.1.15")
    if not torch.cuda.is_available():
        raise SystemExit("The suite catalogue needs a GPU, and a PyTorch that is built for CUDA.")


def run(options: Options, report: Report) -> None:
    checkout = options.tilelang and options.tilelang.resolve()
    _check_requirements(checkout)
    report.gpu = torch.cuda.get_device_name()
    plugin = options.find("libbench_catalogue.so")
    for name, fault in BROKEN_MODULES.items():
        report.add(Row("catalogue", name, note=fault, failed=True))

    rows = []
    for name, label, settings in options.variants(CASES):
        kind = KINDS[name]
        peers = [Candidate(kind, settings, False, tiling) for tiling in kind.peer_tilings if checkout]
        rows.append((label, [Candidate(kind, settings, True, tiling) for tiling in kind.tilings] + peers))
    if not rows:
        return

    def worker_with(cache: Path) -> Worker:
        return Worker(functools.partial(trials.start, plugin, checkout, cache))

    with tempfile.TemporaryDirectory() as cache:
        timer = worker_with(Path(cache))
        timer.open()
        began = time.monotonic()
        everything = [candidate for _, candidates in rows for candidate in candidates]
        _compile_all(everything, worker_with, Path(cache))
        print(f"Compiled {len(everything)} candidates in {time.monotonic() - began:.0f} s.", flush=True)
        for label, candidates in rows:
            _report_row(label, candidates, timer, options, report)
        timer.close()

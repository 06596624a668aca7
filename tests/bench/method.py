"""How every GPU case is checked and timed.

A GPU's clock follows its power draw, so a result is a ratio from one process: both sides are warm, they take turns,
L2 is flushed before each launch, CUDA events do the timing, and the median of the steady rounds counts.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import torch

import tilejit
from options import Options, Settings
from report import Report, Row
from turns import steady_medians

Launch = Callable[[], object]

DEVICE = "cuda"
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
_LAUNCHES_A_ROUND = 10
_FLUSH_BYTES = 256 << 20
_HEAD_START_FLUSHES = 10


@dataclasses.dataclass
class Contest:
    ours: Launch
    peers: Mapping[str, Launch]  # the fastest counts
    outputs: Sequence[tuple[torch.Tensor, torch.Tensor]]  # what `ours` writes, each with its f32 reference
    flops: int = 0
    bytes_moved: int = 0
    tolerance: float = 1e-2


def normal(*shape: int, dtype: str) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE).to(DTYPES[dtype])


def worst_error(contest: Contest) -> float:
    for output, _ in contest.outputs:
        output.fill_(math.nan)
    contest.ours()
    errors = [((output.float() - want).abs() / (1 + want.abs())).max().item() for output, want in contest.outputs]
    return max(math.inf if math.isnan(error) else error for error in errors)


def _time_round(launch: Launch, flush: torch.Tensor) -> list[float]:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_LAUNCHES_A_ROUND)]
    # With work queued, the GPU never waits for Python between two events.
    for _ in range(_HEAD_START_FLUSHES):
        flush.zero_()
    for start, stop in events:
        flush.zero_()
        start.record()
        launch()
        stop.record()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(stop) for start, stop in events]


def medians(sides: Sequence[Launch], rounds: int) -> list[float]:
    flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=DEVICE)
    return steady_medians([functools.partial(_time_round, launch, flush) for launch in sides], rounds)


def measure(suite: str, case: str, contest: Contest, rounds: int) -> Row:
    error = worst_error(contest)
    ours_us, *peer_times = medians([contest.ours, *contest.peers.values()], rounds)
    return judged(suite, case, contest, error, ours_us, min(zip(peer_times, contest.peers, strict=True)))


def judged(suite: str, case: str, contest: Contest, error: float, ours_us: float, fastest: tuple[float, str]) -> Row:
    peer_us, peer = fastest
    row = Row(suite, case, peer, ours_us, peer_us, error if math.isfinite(error) else None)
    if error > contest.tolerance:
        row.failed, row.note = True, f"the error is {error:.1e}, above {contest.tolerance}"
    elif contest.flops:
        row.note = f"{contest.flops / ours_us / 1e6:.0f} TFLOP/s"
    else:
        row.note = f"{contest.bytes_moved / ours_us / 1e3:.0f} GB/s"
    return row


def prepare_gpu(suite: str, options: Options, report: Report) -> None:
    if not torch.cuda.is_available():
        raise SystemExit(f"The suite {suite} needs a GPU, and a PyTorch that is built for CUDA.")
    report.gpu = torch.cuda.get_device_name()
    for plugin in ("libbench_attention.so", "libbench_lessons.so", "libbench_plain.so"):
        tilejit.load_plugin(options.find(plugin))


def run_cases(
    suite: str, cases: Mapping[str, str], row_of: Callable[[str, str, Settings], Row], options: Options, report: Report
) -> None:
    """Reports `row_of(name, label, settings)` for each run that is asked for. One that fails doesn't stop the rest."""
    prepare_gpu(suite, options, report)
    for name, label, settings in options.variants(cases):
        try:
            torch.manual_seed(0)
            report.add(row_of(name, label, settings))
        except Exception as error:
            report.add(Row(suite, label, note=f"{type(error).__name__}: {error}", failed=True))


def run_contests(
    suite: str, cases: Mapping[str, str], makers: Sequence[Callable[..., Contest]], options: Options, report: Report
) -> None:
    """Each case is named after the function that makes its contest from its settings."""
    by_name = {maker.__name__: maker for maker in makers}

    def row_of(name: str, label: str, settings: Settings) -> Row:
        return measure(suite, label, by_name[name](**settings), options.rounds)

    run_cases(suite, cases, row_of, options, report)

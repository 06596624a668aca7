"""How every GPU case is checked and timed.

A GPU's clock follows its power draw, so a result is a ratio from one process: both sides are warm, they take turns,
L2 is flushed before each launch, CUDA events do the timing, and the median of the steady rounds counts.
A `Rotation` is timed as an engine runs short kernels instead: back to back in a CUDA graph, over operands that add up
to several times L2.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import torch

import tilejit
from options import Options, Settings
from report import Report, Row
from turns import Turn, steady_medians

Launch = Callable[[], object]

DEVICE = "cuda"
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
_LAUNCHES_A_ROUND = 10
_FLUSH_BYTES = 256 << 20
_HEAD_START_FLUSHES = 10
_ROTATED_BYTES = 256 << 20
_MOST_COPIES, _FEWEST_GRAPH_LAUNCHES = 512, 24
_SHORT_MICROSECONDS = 100
_BYTES_A_MICROSECOND = {"H100": 3.0e6, "H200": 4.3e6}
_FLOPS_A_MICROSECOND = 7e8


@dataclasses.dataclass
class Rotation:
    """The same launch on each copy of its operands. They mustn't be bound to a stream."""

    launches: Sequence[Launch]

    def __call__(self) -> object:
        return self.launches[0]()


def limit_microseconds(bytes_moved: int) -> float:
    """The time that good kernels take to move so many bytes."""
    name = torch.cuda.get_device_name()
    rate = next((rate for model, rate in _BYTES_A_MICROSECOND.items() if model in name), None)
    if rate is None:
        raise ValueError(f"the memory bandwidth of {name} isn't known")
    return bytes_moved / rate


def copies_for(flops: int, bytes_moved: int) -> int:
    """How many sets of operands a `Rotation` needs; 0 for a kernel that is long enough without one."""
    if max(flops / _FLOPS_A_MICROSECOND, bytes_moved / _BYTES_A_MICROSECOND["H100"]) > _SHORT_MICROSECONDS:
        return 0
    return min(max(-(-_ROTATED_BYTES // bytes_moved), 2), _MOST_COPIES)


def rotated(launch: Callable[..., object], operands: Sequence[torch.Tensor], copies: int) -> Launch:
    """`launch(*operands)`, and if there are to be copies, the same on those."""
    sets = [operands, *([operand.clone() for operand in operands] for _ in range(copies - 1))]
    launches = [functools.partial(launch, *own) for own in sets]
    return Rotation(launches) if copies else launches[0]


@dataclasses.dataclass
class Contest:
    ours: Launch
    peers: Mapping[str, Launch]  # the fastest counts; without any, the limit for `bytes_moved` does
    outputs: Sequence[tuple[torch.Tensor, torch.Tensor]]  # what `ours` writes, each with its f32 reference
    flops: int = 0
    bytes_moved: int = 0
    tolerance: float = 1e-2
    tag: str = ""  # cases with one tag are summed up together


def normal(*shape: int, dtype: str) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE).to(DTYPES[dtype])


def error_of(output: torch.Tensor, want: torch.Tensor) -> float:
    return float(((output.float() - want).abs() / (1 + want.abs())).max())


def worst_error(contest: Contest) -> float:
    for output, _ in contest.outputs:
        output.fill_(math.nan)
    contest.ours()
    errors = [error_of(output, want) for output, want in contest.outputs]
    return max(math.inf if math.isnan(error) else error for error in [0.0, *errors])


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


def _time_replays(graph: torch.cuda.CUDAGraph, launches: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    for event in events:  # The first replay only keeps the GPU busy.
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(stop) / launches for start, stop in itertools.pairwise(events)]


@functools.cache
def _flush_memory() -> torch.Tensor:
    return torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=DEVICE)


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def turn_of(launch: Launch) -> Turn:
    if not isinstance(launch, Rotation):
        return functools.partial(_time_round, launch, _flush_memory())
    launches = list(launch.launches) * -(-_FEWEST_GRAPH_LAUNCHES // len(launch.launches))
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        launch()
        torch.cuda.synchronize()
        graph.capture_begin()
        for each in launches:
            each()
        graph.capture_end()
    return functools.partial(_time_replays, graph, len(launches))


def medians(sides: Sequence[Launch], rounds: int) -> list[float]:
    return steady_medians([turn_of(launch) for launch in sides], rounds)


def measure(suite: str, case: str, contest: Contest, rounds: int) -> Row:
    error = worst_error(contest)
    ours_us, *peer_times = medians([contest.ours, *contest.peers.values()], rounds)
    peers = list(zip(peer_times, contest.peers, strict=True)) or [
        (limit_microseconds(contest.bytes_moved), "the limit")
    ]
    return judged(suite, f"{case} [{contest.tag}]" if contest.tag else case, contest, error, ours_us, min(peers))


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

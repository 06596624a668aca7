"""Times the cost model's best tunings of random products, with cold caches."""

import os
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from model import Model, Problem, Timing, Tuning, read_constants

import tilejit

_WIDTHS = (576, 768, 1000, 1280, 1536, 2048, 2880, 3584, 4096, 5120, 7168, 8192, 11008, 14336)
_DTYPES = {1: torch.float8_e4m3fn, 2: torch.bfloat16, 4: torch.float32}
_MOST_ELEMENTS = max(_WIDTHS) ** 2
_TUNINGS, _LAUNCHES = 12, 7


def _problems(count: int) -> Iterator[Problem]:
    """Mostly linear layers in bf16. The suite `outside` draws others, with another seed."""
    gpu, draw = torch.cuda.get_device_properties(), random.Random(7)
    traits = 10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin
    for _ in range(count):
        element_bytes = draw.choices((2, 1, 4), (7, 2, 1))[0]
        transpose_a, transpose_b = draw.choices(((0, 1), (0, 0), (1, 0)), (7, 2, 1))[0]
        m = round(2 ** draw.triangular(0, 13, 12))
        m += -m % 16 if transpose_a else 0
        fast_sums, gated = element_bytes == 1 and draw.random() < 0.5, draw.random() < 0.1
        shape = m, *draw.choices(_WIDTHS, k=2)
        yield Problem(*traits, *shape, element_bytes, transpose_a, transpose_b, int(fast_sums), int(gated))


def _launch(problem: Problem, tuning: Tuning, memory: torch.Tensor, out: torch.Tensor) -> Callable[[], None]:
    m, n, k = problem.m, problem.n, problem.k
    a = memory[0, : m * k].view((k, m) if problem.transpose_a else (m, k))
    b, up = (row[: n * k].view((n, k) if problem.transpose_b else (k, n)) for row in memory[1:])
    gate = {"up": up, "activation": "silu"} if problem.gated else {}
    flags = {name: getattr(problem, name) for name in ("transpose_a", "transpose_b", "fast_sums")}
    arguments = {"a": a, "b": b, "out": out[: m * n].view(m, n)}
    return tilejit.Operation("gemm").bind(**arguments, **gate, **flags, tf32=True, **tuning._asdict())


def _microseconds(launch: Callable[[], None], flush: torch.Tensor) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_LAUNCHES)]
    for _ in range(4):  # With work queued, the GPU never waits for Python between two events.
        flush.zero_()
    for start, stop in events:
        flush.zero_()
        start.record()
        launch()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(float(start.elapsed_time(stop)) for start, stop in events)


def measure(model: Model, count: int) -> list[Timing]:
    constants = list(read_constants().values())
    cases = [(p, tuning) for p in _problems(count) for tuning in model.best_tunings(p, constants, _TUNINGS)]
    memory = {size: torch.randn(3, _MOST_ELEMENTS, device="cuda").to(dtype) for size, dtype in _DTYPES.items()}
    out, flush = memory[2].new_empty(_MOST_ELEMENTS), memory[4].new_empty(64 << 20)
    launches = [_launch(problem, tuning, memory[problem.element_bytes], out) for problem, tuning in cases]
    print(f"Compiling {len(cases)} kernels")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda launch: launch(), launches))
    # The clock drifts, so a product's tunings are timed one after the other, in both directions.
    there = [_microseconds(launch, flush) for launch in launches]
    back = [_microseconds(launch, flush) for launch in launches[::-1]][::-1]
    return [Timing(*case, (first + second) / 2) for case, first, second in zip(cases, there, back, strict=True)]

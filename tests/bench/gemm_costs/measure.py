"""Times the cost model's best tunings of random products, by the benchmark's method."""

import collections
import functools
import os
import random
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from model import Model, Problem, Timing, Tuning, read_constants
from torch import Tensor

import checkpoints
import tilejit
from method import DEVICE, Launch, Rotation, copies_for, turn_of
from suites.grouped import uneven_sizes

_WIDTHS = (576, 768, 1000, 1280, 1536, 2048, 2880, 3584, 4096, 5120, 6144, 7168, 8192, 11008, 14336)
_DTYPES = {1: torch.float8_e4m3fn, 2: torch.bfloat16, 4: torch.float32}
_SCHEDULES = ("by_model", "tiles", "stream_k", "sliced_k")
_KINDS = {"linear": 44, "packed": 30, "grouped": 10, "fp8": 8, "transposed": 8}
_TUNINGS, _RANKED = 18, 400
_MOST_GROUPED_WEIGHTS = 1 << 29


def random_problems(count: int) -> Iterator[Problem]:
    """Mostly linear layers. The suite `layers` draws others, with another seed."""
    gpu, draw = torch.cuda.get_device_properties(), random.Random(7)
    traits = 10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin
    for kind in draw.choices(list(_KINDS), list(_KINDS.values()), k=count):
        m, (n, k) = round(2 ** draw.triangular(0, 13, 7 if kind == "packed" else 11)), draw.choices(_WIDTHS, k=2)
        problem = Problem(*traits, m, n, k, 2, 0, 1, 0, int(draw.random() < 0.1), 0, 0, 0, int(draw.random() < 0.8))
        if kind == "packed":
            problem = problem._replace(packed_bits=draw.choices((4, 8), (6, 1))[0])
        elif kind == "grouped":
            groups = min(draw.choice((8, 32, 128)), _MOST_GROUPED_WEIGHTS // (n * k))
            problem = problem._replace(m=4 * m, groups=groups, packed_bits=draw.choice((0, 0, 4)))
        elif kind == "fp8":
            fast_sums, block_scales = draw.choice(((0, 0), (1, 0), (0, 1)))
            problem = problem._replace(element_bytes=1, fast_sums=fast_sums, block_scales=block_scales)
        elif kind == "transposed":
            transpose_a, element_bytes = draw.choice((0, 0, 1)), draw.choice((2, 2, 2, 1, 4))
            problem = problem._replace(
                m=m + -m % 16, transpose_a=transpose_a, transpose_b=0, element_bytes=element_bytes
            )
        yield problem


def varied(ranked: Sequence[Tuning], count: int) -> list[Tuning]:
    """The best, but few of any one tile or any one way of sharing the work."""
    seen: collections.Counter[object] = collections.Counter()
    chosen = []
    for tuning in ranked:
        tile, sharing = tuning[:2], (min(tuning.splits, 2), *tuning[5:])
        if len(chosen) < count and seen[tile] < count // 3 and seen[sharing] < count // 2:
            seen.update((tile, sharing))
            chosen.append(tuning)
    return chosen


class Operands:
    def __init__(self, problem: Problem) -> None:
        m, n, k, dtype = problem.m, problem.n, problem.k, _DTYPES[problem.element_bytes]
        matrices = [problem.groups] if problem.groups else []
        self.options: dict[str, object] = {"constant_weights": problem.constant_weights}
        if problem.packed_bits:
            options = {"bits": problem.packed_bits, "symmetric": True, "scale_dtype": "bf16"}
            checkpoint = checkpoints.integers("pack_quantized", n, k, **options, device=DEVICE)
            b = checkpoint.pack().expand(*matrices, -1, -1).contiguous()
            self.options |= checkpoint.options
        else:
            b = torch.randn(*matrices, *((n, k) if problem.transpose_b else (k, n)), device=DEVICE).to(dtype)
            flags = {name: getattr(problem, name) for name in ("transpose_a", "transpose_b", "fast_sums")}
            self.options |= flags | {"tf32": True}
        a = torch.randn((k, m) if problem.transpose_a else (m, k), device=DEVICE).to(dtype)
        self.tensors = {"a": a, "b": b, "out": a.new_empty(m, n, dtype=torch.bfloat16)}
        if problem.gated:
            self.tensors["up"], self.options["activation"] = b.clone(), "silu"
        if problem.groups:
            self.options["group_sizes"] = uneven_sizes(problem.groups, m)
        if problem.block_scales:
            a_scale, b_scale = (torch.rand(rows, -(-k // 128), device=DEVICE) for rows in (m, -(-n // 128)))
            self.options |= {
                "scaling": "block",
                "a_scale": a_scale,
                "b_scale": b_scale,
                "up_scale": b_scale if problem.gated else None,
            }
        self.operation = tilejit.Operation("quantized_gemm" if problem.packed_bits else "gemm")
        self.copies = copies_for(m * n * k * problem.element_bytes, sum(own.nbytes for own in self.tensors.values()))

    def launch(self, tuning: Tuning, tensors: dict[str, Tensor]) -> Launch:
        settings = tuning._asdict() | {"schedule": _SCHEDULES[tuning.schedule]}
        return functools.partial(self.operation, **tensors, **self.options, **settings)

    def microseconds(self, tunings: Sequence[Tuning]) -> list[float]:
        sets = [{name: tensor.clone() for name, tensor in self.tensors.items()} for _ in range(self.copies)]
        turns = [
            turn_of(Rotation([self.launch(tuning, own) for own in sets]) if sets else self.launch(tuning, self.tensors))
            for tuning in tunings
        ]
        # The clock drifts, so the tunings are timed in both directions.
        there, back = [turn() for turn in turns], [turn() for turn in turns[::-1]][::-1]
        return [
            (statistics.median(first) + statistics.median(second)) / 2
            for first, second in zip(there, back, strict=True)
        ]


def measure(model: Model, problems: Sequence[Problem], tunings_each: int = _TUNINGS) -> Iterator[Timing]:
    constants = list(read_constants().values())
    cases = [(p, Operands(p), varied(model.best_tunings(p, constants, _RANKED), tunings_each)) for p in problems]
    launches = [operands.launch(tuning, operands.tensors) for _, operands, tunings in cases for tuning in tunings]
    print(f"Compiling {len(launches)} kernels")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda launch: launch(), launches))
    for problem, operands, tunings in cases:
        for tuning, time in zip(tunings, operands.microseconds(tunings), strict=True):
            yield Timing(problem, tuning, time)

"""What the GEMM suites share: our launches, by default and tuned."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

import tilejit
from method import Contest, Launch, run_contests
from options import Options, parse_settings, sizes
from report import Report

# Settings that leave each choice to the cost model. A tile is M x N x K, and a cluster M x N.
TUNING = "tile=auto stages=0 splits=0 cluster=0x0 teams=0 schedule=by_model"
_TUNING_NAMES = ("tile_m", "tile_n", "tile_k", "stages", "splits", "cluster_m", "cluster_n", "teams", "schedule")
Tuning = dict[str, object]


@dataclasses.dataclass
class Product:
    """The arguments and options of a plain kernels::Gemm, with scales for whole tensors."""

    a: Tensor
    b: Tensor
    out: Tensor
    bias: Tensor | None = None
    a_scale: Tensor | None = None
    b_scale: Tensor | None = None
    up: Tensor | None = None
    transpose_a: bool = False
    transpose_b: bool = True
    activation: str = "none"
    fast_sums: bool = False
    dynamic_m: bool = False

    def _values(self) -> dict[str, object]:
        return vars(self) | {"scaling": "none" if self.a_scale is None else "tensor", "tf32": True}

    def bind(self, tuning: Tuning) -> Launch:
        return tilejit.Operation("gemm").bind(**self._values(), **tuning)

    def tune(self) -> Tuning:
        result = tilejit.Operation("gemm").tune(**self._values(), again=True)
        parameters = dict(re.findall(r"(\w+)=(\w+)", result.trials[result.winner].name))
        return {name: int(text) if (text := parameters[name]).isdigit() else text for name in _TUNING_NAMES}


Bind = Callable[[Product], Launch]


def tuning_of(tile: str, stages: str, splits: str, cluster: str, teams: str, schedule: str) -> Tuning:
    tiles = (0, 0, 0) if tile == "auto" else sizes(tile)
    values = [*tiles, int(stages), int(splits), *sizes(cluster), int(teams), schedule]
    return dict(zip(_TUNING_NAMES, values, strict=True))


def run_products(
    suite: str, cases: Mapping[str, str], makers: Sequence[Callable[..., Contest]], options: Options, report: Report
) -> None:
    """A maker takes a `Bind` and its own settings. With --tuned, the cases run again as the suite "NAME tuned"."""

    def with_bind(maker: Callable[..., Contest], tuned: bool) -> Callable[..., Contest]:
        @functools.wraps(maker)
        def make(**settings: str) -> Contest:
            tuning = tuning_of(**{key: settings.pop(key) for key in next(parse_settings(TUNING))})
            return maker(lambda product: product.bind(product.tune() if tuned else tuning), **settings)

        return make

    run_contests(suite, cases, [with_bind(maker, False) for maker in makers], options, report)
    if options.tuned:
        run_contests(f"{suite} tuned", cases, [with_bind(maker, True) for maker in makers], options, report)

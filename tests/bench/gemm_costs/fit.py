"""Fits the GEMM's cost model to a file of timings, and says how well it then chooses.

examples:
  ./run fit-gemm tests/bench/gemm_costs/h100.csv
  ./run fit-gemm my_gpu.csv --measure 200 --write
"""

import argparse
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from model import HEADER, Model, Timing, read_constants, read_timings, write_constants, write_timings
from numpy.typing import NDArray
from scipy.optimize import least_squares

Reals = NDArray[np.float64]
Product = list[Timing]  # the tunings of one problem

_ABSOLUTE_WEIGHT = 0.2  # The model only has to rank a product's tunings.
_PULL_TO_START = 0.05  # keeps a constant that the timings say little about
_FOLDS = 4


def _log_errors(model: Model, products: Sequence[Product], constants: Reals) -> list[Reals]:
    timings = [timing for product in products for timing in product]
    errors = np.log(model.predict(timings, list(constants))) - np.log([timing.microseconds for timing in timings])
    return np.split(errors, list(itertools.accumulate(map(len, products)))[:-1])


def fit(model: Model, products: Sequence[Product], start: Reals) -> Reals:
    def residuals(log_factors: Reals) -> Reals:
        errors = _log_errors(model, products, start * np.exp(log_factors))
        ranking = [error - (1 - _ABSOLUTE_WEIGHT) * error.mean() for error in errors]
        return np.concatenate([*ranking, _PULL_TO_START * log_factors])

    best = least_squares(residuals, np.zeros_like(start), loss="soft_l1", f_scale=0.03, diff_step=1e-3, max_nfev=25)
    return start * np.exp(best.x)


def losses(model: Model, products: Sequence[Product], constants: Reals) -> list[float]:
    """For each product, the time of the model's choice over that of the fastest."""
    result = []
    for product in products:
        times = [timing.microseconds for timing in product]
        result.append(times[np.argmin(model.predict(product, list(constants)))] / min(times))
    return result


def _summary(ratios: Sequence[float]) -> str:
    return f"{np.exp(np.mean(np.log(ratios))) - 1:.1%} slower than the fastest, and at worst {max(ratios) - 1:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "./run fit-gemm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("timings", type=Path)
    parser.add_argument("--measure", type=int, metavar="PRODUCTS", help="first make the file, on this machine's GPU")
    parser.add_argument("--write", action="store_true", help=f"put the fitted constants in {HEADER.name}")
    parser.add_argument("--build-dir", type=Path, required=True)
    arguments = parser.parse_args()
    if arguments.timings.exists() == bool(arguments.measure):
        parser.error(f"{arguments.timings} {'exists; name a new file' if arguments.measure else 'is missing'}")
    model = Model(arguments.build_dir)
    if arguments.measure:
        sys.path[1:1] = str(arguments.build_dir.resolve() / "python"), str(Path(__file__).resolve().parents[1])
        from measure import measure, random_problems  # which need PyTorch

        write_timings(arguments.timings, measure(model, list(random_problems(arguments.measure))))

    by_problem: dict[object, Product] = {}
    for timing in read_timings(arguments.timings):
        by_problem.setdefault(timing.problem, []).append(timing)
    products, constants = list(by_problem.values()), read_constants()
    if len(products) < _FOLDS:
        parser.error(f"{arguments.timings} has {len(products)} products, and a fit needs at least {_FOLDS}")
    start = np.array(list(constants.values()))
    held_out = []
    for fold in range(_FOLDS):
        others = [product for index, product in enumerate(products) if index % _FOLDS != fold]
        held_out += losses(model, products[fold::_FOLDS], fit(model, others, start))
    print(f"On {len(products)} products, the model's choice is")
    print(f"  with today's constants: {_summary(losses(model, products, start))}")
    print(f"  fitted to the others:   {_summary(held_out)}")
    if arguments.write:
        write_constants(dict(zip(constants, fit(model, products, start), strict=True)))
        print(f"Wrote {HEADER}. Build again, and make your bundles again.")


if __name__ == "__main__":
    main()

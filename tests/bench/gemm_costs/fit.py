"""Fits the GEMM's cost model to files of timings, and says how well it then chooses.

examples:
  ./run fit-gemm tests/bench/gemm_costs/*.csv
  ./run fit-gemm my_gpu.csv --measure 200 --write
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from model import HEADER, Model, Timing, read_constants, read_timings, write_constants, write_timings
from numpy.typing import NDArray
from scipy.optimize import least_squares, minimize

Reals = NDArray[np.float64]
Product = list[Timing]  # the tunings of one problem

_ABSOLUTE_WEIGHT = 0.2  # The model only has to rank a product's tunings.
_PULL_TO_START = 0.05  # keeps a constant that the timings say little about
_NEAR_TIE = 0.02  # tunings that are predicted this close together share the choice
_SQUARED_LOSS_WEIGHT = 5  # One bad choice is worse than several fair ones.
_PULL_TO_FITTED = 0.002
_FOLDS = 4


class Products:
    """All tunings in one row, and all times as logarithms."""

    def __init__(self, model: Model, products: Sequence[Product]) -> None:
        timings = [timing for product in products for timing in product]
        self._predict = model.predictor(timings)
        self._sizes = np.array([len(product) for product in products])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._times = np.log([timing.microseconds for timing in timings])
        self._losses = self._times - self._in_product(np.minimum, self._times)

    def _in_product(self, reduction: np.ufunc, values: Reals) -> Reals:
        return np.repeat(reduction.reduceat(values, self._starts), self._sizes)

    def _predicted(self, constants: Reals) -> Reals:
        return np.log(np.ctypeslib.as_array(self._predict(list(constants))))

    def errors(self, constants: Reals) -> Reals:
        errors = self._predicted(constants) - self._times
        means = self._in_product(np.add, errors) / np.repeat(self._sizes, self._sizes)
        return errors - (1 - _ABSOLUTE_WEIGHT) * means

    def expected_loss(self, constants: Reals) -> float:
        """Of a choice that is blurred, so that it has a gradient."""
        predicted = self._predicted(constants)
        odds = np.exp((self._in_product(np.minimum, predicted) - predicted) / _NEAR_TIE)
        penalties = self._losses + _SQUARED_LOSS_WEIGHT * self._losses**2
        return float(odds / self._in_product(np.add, odds) @ penalties / len(self._sizes))

    def losses(self, constants: Reals) -> list[float]:
        """For each product, the time of the model's choice over that of the fastest."""
        by_product = np.split(self._predicted(constants), self._starts[1:])
        return list(np.exp(self._losses[self._starts + [np.argmin(own) for own in by_product]]))


def fit(products: Products, start: Reals) -> Reals:
    """First to the times, and then to the choices, which turn on the few fastest tunings alone."""

    def residuals(log_factors: Reals) -> Reals:
        return np.concatenate([products.errors(start * np.exp(log_factors)), _PULL_TO_START * log_factors])

    unchanged = np.zeros_like(start)
    nearest = least_squares(residuals, unchanged, loss="soft_l1", f_scale=0.03, diff_step=1e-3, max_nfev=25)
    fitted = start * np.exp(nearest.x)

    def loss(log_factors: Reals) -> float:
        return products.expected_loss(fitted * np.exp(log_factors)) + _PULL_TO_FITTED * float(log_factors @ log_factors)

    best: Reals = minimize(loss, unchanged, method="L-BFGS-B", options={"maxiter": 30, "eps": 1e-3}).x
    return fitted * np.exp(best)


def read_products(path: Path) -> list[Product]:
    by_problem: dict[object, Product] = {}
    for timing in read_timings(path):
        by_problem.setdefault(timing.problem, []).append(timing)
    return list(by_problem.values())


def _summary(ratios: Sequence[float]) -> str:
    return f"{np.exp(np.mean(np.log(ratios))) - 1:.1%} slower than the fastest, and at worst {max(ratios) - 1:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "./run fit-gemm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("timings", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--measure", type=int, metavar="PRODUCTS", help="make the first file, on this machine's GPU")
    parser.add_argument("--write", action="store_true", help=f"put the fitted constants in {HEADER.name}")
    parser.add_argument("--build-dir", type=Path, required=True)
    arguments = parser.parse_args()
    for index, path in enumerate(arguments.timings):
        is_new = index == 0 and bool(arguments.measure)
        if path.exists() == is_new:
            parser.error(f"{path} {'exists; name a new file' if is_new else 'is missing'}")
    model = Model(arguments.build_dir)
    if arguments.measure:
        sys.path[1:1] = str(arguments.build_dir.resolve() / "python"), str(Path(__file__).resolve().parents[1])
        from measure import measure, random_problems  # which need PyTorch

        write_timings(arguments.timings[0], measure(model, list(random_problems(arguments.measure))))

    products = [product for path in arguments.timings for product in read_products(path)]
    constants = read_constants()
    if len(products) < _FOLDS:
        parser.error(f"the timings have {len(products)} products, and a fit needs at least {_FOLDS}")
    start = np.array(list(constants.values()))
    held_out = []
    for fold in range(_FOLDS):
        others = [product for index, product in enumerate(products) if index % _FOLDS != fold]
        held_out += Products(model, products[fold::_FOLDS]).losses(fit(Products(model, others), start))
    everything = Products(model, products)
    print(f"On {len(products)} products, the model's choice is")
    print(f"  with today's constants: {_summary(everything.losses(start))}")
    print(f"  fitted to the others:   {_summary(held_out)}")
    if arguments.write:
        write_constants(dict(zip(constants, fit(everything, start), strict=True)))
        print(f"Wrote {HEADER}. Build again, and make your bundles again.")


if __name__ == "__main__":
    main()

"""The constants that `./run fit-gemm` reads from the header reach the right members of the C++ model.

Usage: model_test.py BUILD_DIR
"""

import statistics
import sys
import unittest
from pathlib import Path

from model import Model, read_constants, read_timings


class ModelTest(unittest.TestCase):
    def setUp(self) -> None:
        self.timings = read_timings(Path(__file__).with_name("h100.csv"))
        self.predict = Model(Path(sys.argv[1])).predictor(self.timings)

    def times(self, packed: bool, **changed: float) -> list[float]:
        times = self.predict(list((read_constants() | changed).values()))
        return [
            time for time, case in zip(times, self.timings, strict=True) if bool(case.problem.packed_bits) == packed
        ]

    def test_the_model_predicts_the_recorded_times(self) -> None:
        times = self.predict(list(read_constants().values()))
        errors = [abs(time / case.microseconds - 1) for time, case in zip(times, self.timings, strict=True)]
        self.assertLess(statistics.median(errors), 0.15)

    def test_packed_weights_have_their_own_constants(self) -> None:
        for name, packed in ("launch_clocks", False), ("launch_clocks packed", True):
            changed = {name: read_constants()[name] + 1755}  # a microsecond
            self.assertEqual(self.times(not packed, **changed), self.times(not packed))
            self.assertAlmostEqual(self.times(packed, **changed)[0], self.times(packed)[0] + 1)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])

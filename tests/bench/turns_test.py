"""A clock that changes during a contest doesn't change its result."""

import itertools
import unittest
from collections.abc import Callable

from turns import Turn, steady_medians


class TurnsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.launches: list[float] = []

    def side(self, work: float, slowdown: Callable[[int], float]) -> Turn:
        def launch() -> float:
            self.launches.append(work)
            return work * slowdown(len(self.launches))

        return lambda: [launch() for _ in range(10)]

    def test_the_ratio_holds_wherever_the_clock_drops(self) -> None:
        for drop in range(200):
            self.launches.clear()
            sides = [self.side(work, lambda count, drop=drop: 1.15 if count > drop else 1) for work in (100, 102)]
            ours, peer = steady_medians(sides, 7)
            self.assertAlmostEqual(peer / ours, 1.02, msg=f"after {drop} launches")

    def test_steady_sides_go_first_in_turn_and_take_no_extra_rounds(self) -> None:
        self.assertEqual(steady_medians([self.side(work, lambda _: 1) for work in (1, 2)], 3), [1, 2])
        self.assertEqual(self.launches[::10], [1, 2, 1, 2, 2, 1, 1, 2])

    def test_times_that_never_settle_still_end(self) -> None:
        times = itertools.count(1)
        self.assertEqual(steady_medians([lambda: [next(times)]], 3), [9])


if __name__ == "__main__":
    unittest.main()

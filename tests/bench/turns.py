"""How the sides of a contest take turns, and which of their times count."""

import statistics
from collections.abc import Callable, Sequence

Turn = Callable[[], list[float]]  # runs one side a few times, and gives the times

_STEADY_SPREAD = 1.03
_MOST_REPEATS = 3


def _is_steady(rounds: Sequence[Sequence[list[float]]]) -> bool:
    """Judges by the sides together, so that it can't favour one."""
    totals = [sum(map(statistics.median, sides)) for sides in rounds]
    return max(totals) <= _STEADY_SPREAD * min(totals)


def steady_medians(turns: Sequence[Turn], rounds: int) -> list[float]:
    """Each side's median over the first `rounds` rounds in a row that agree, or else over the last ones.

    After some 60 ms at full power an H100 lowers its clock by a seventh. If that happens halfway through, one side's
    median falls before the drop and the other's after it.
    """
    for turn in turns:
        turn()
    history: list[list[list[float]]] = []
    for number in range(_MOST_REPEATS * rounds):
        step = 1 if number % 2 == 0 else -1
        history.append([turn() for turn in turns[::step]][::step])
        if len(history) >= rounds and _is_steady(history[-rounds:]):
            break
    by_side = zip(*history[-rounds:], strict=True)
    return [statistics.median(time for times in side for time in times) for side in by_side]

"""Times work."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.workers import alone

_MOST_RUNS = 100


def seconds(
    work: Callable[[], Any], warm_up: Callable[[], Any] | None = None, budget: float = 1
) -> float:
    """The median of the warm runs that fit in `budget` seconds: two or more, unless one takes 5."""
    (warm_up or work)()
    times: list[float] = []
    with alone():
        while (len(times) < 2 and sum(times) < 5) or (
            sum(times) < budget and len(times) < _MOST_RUNS
        ):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def alternating_seconds(ours: Callable[[], Any], peer: Callable[[], Any]) -> tuple[float, float]:
    """For short work. Taking turns gives both sides the same share of a noisy machine."""
    with alone():
        turns = [[seconds(work, budget=0) for work in (ours, peer)] for _ in range(25)]
    first, second = map(statistics.median, zip(*turns, strict=True))
    return first, second

"""How training examples are drawn: in epochs, by odds, or from a pool of simulated scans."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.datasets.oct_simulator.eye import Eye

_POOL = 256


def shuffled(index: int, count: int, seed: int) -> int:
    """Which of `count` items comes at `index`, with a new order in each epoch."""
    epoch, place = divmod(index, count)
    return int(_order(count, seed, epoch)[place])


@functools.lru_cache(4)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


def draw(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(cumulative_odds.searchsorted(rng.random() * cumulative_odds[-1], "right"))


class SimulatedPool[T]:
    """Lets examples share simulated B-scans, since rendering costs more than augmenting.

    Each is used about `reuse` times, at random within a pool that slides along with the example's
    index. `share` is the share of examples that are simulated.
    """

    def __init__(self, simulate: Callable[[int], T], share: float, reuse: int = 4) -> None:
        self._simulate = functools.lru_cache(_POOL * 3 // 2)(simulate)
        self._share, self._reuse = share, reuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process starts its own cache."""
        return SimulatedPool, (self._simulate.__wrapped__, self._share, self._reuse)

    def draw(self, index: int, rng: np.random.Generator) -> T:
        return self._simulate(int(index * self._share) // self._reuse + int(rng.integers(_POOL)))


def training_eye(rng: np.random.Generator, diagnosis: str = "") -> Eye:
    # Seeds below 2**32 are kept for the simulated eyes that are validated and tested on.
    return random_eye(int(rng.integers(2**32, 2**62)), diagnosis)

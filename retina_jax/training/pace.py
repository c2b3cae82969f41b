"""Times a run's steps, and how long they wait for input."""

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from retina_jax.training.devices import Tree

_log = logging.getLogger(__name__)


class Pace:
    """The first lap, which compiles, is left out."""

    def __init__(self) -> None:
        self._warm, self._totals = False, np.zeros(3)
        self.restart()

    def restart(self) -> None:
        """Leaves out the time since the last lap."""
        self._began, self._waited = time.perf_counter(), 0.0

    def fetch(self, batches: Iterator[Tree], running: Any) -> Tree:
        """The next batch, or None. All its time counts as a wait if the step ends meanwhile."""
        asked = time.perf_counter()
        batch = next(batches, None)
        if running.is_ready():
            self._waited += time.perf_counter() - asked
        return batch

    def lap(self, steps: int) -> dict[str, float]:
        seconds, waited, warm = time.perf_counter() - self._began, self._waited, self._warm
        self._warm = True
        self.restart()
        if not warm:
            return {}
        self._totals += steps, seconds, waited
        return {
            "train/steps_per_second": steps / seconds,
            "train/input_wait_percent": 100 * waited / seconds,
        }

    def report(self, batch_size: int) -> None:
        steps, seconds, waited = self._totals
        if steps:
            _log.info(
                "Trained on %.1f examples a second, and waited for input %.1f%% of the time.",
                steps * batch_size / seconds,
                100 * waited / seconds,
            )

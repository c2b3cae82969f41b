"""Training examples for the classifier, each a pure function of its index."""

from collections.abc import Sequence

import cv2
import numpy as np

from retina_jax.datasets.augmentation import degrade
from retina_jax.datasets.oct_simulator.imaging import noise
from retina_jax.datasets.sources import SimulatedPool, draw, training_eye
from retina_jax.diagnosis import cases
from retina_jax.diagnosis.decision import OTHER
from retina_jax.diagnosis.preprocessing import ABOVE_UM, BELOW_UM, Preprocessing

_OTHER_WEIGHT = 0.4  # Against 1 for each class: real examples of it are few.
_DEGRADED_SHARE = 0.3


class Examples:
    """Draws the classes equally often, from real crops and from the simulator."""

    def __init__(
        self,
        crops: cases.Crops,
        preprocessing: Preprocessing,
        outputs: Sequence[str],
        *,
        seed: int,
        simulated_share: float,
        augment: bool,
    ) -> None:
        self._crops, self._preprocessing, self._outputs = crops.store, preprocessing, outputs
        self._seed, self._augment = seed, augment
        self._indices, self._truths = crops.usable(outputs)
        weights = np.where(np.array(outputs) == OTHER, _OTHER_WEIGHT, 1)
        odds = weights[self._truths] / np.bincount(self._truths)[self._truths]
        self._cumulative_odds = np.cumsum(odds)
        self._drawable = [name for name in outputs if cases.simulated_diseases(name, outputs)]
        self._simulated_share = simulated_share * bool(self._drawable) if len(odds) else 1.0
        self._pool = SimulatedPool(self._simulate, self._simulated_share)

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self._seed, 0, index])
        if rng.random() < self._simulated_share:
            image, truth = self._pool.draw(index, rng)
        else:
            place = draw(self._cumulative_odds, rng)
            image = self._preprocessing.resize(self._crops[self._indices[place]].astype(np.float32))
            truth = self._truths[place]
        if self._augment:
            image = _warp(image, rng)
            if rng.random() < _DEGRADED_SHARE:
                image = degrade(image, rng)
        image = self._preprocessing.rescale(image)
        return {"image": image.astype(np.float32), "label": np.array(truth, np.int32)}

    def _simulate(self, number: int) -> tuple[np.ndarray, int]:
        rng = np.random.default_rng([self._seed, 2, number])
        label = self._drawable[number % len(self._drawable)]
        disease = str(rng.choice(cases.simulated_diseases(label, self._outputs)))
        traced = cases.simulate_bscan(training_eye(rng, disease), rng)
        if self._preprocessing.method == "band":  # The true boundary saves segmenting.
            crop = self._preprocessing.band(
                traced.image, traced.edges[1], cases.SIMULATED_PIXEL_UM[0]
            )
        else:
            [crop] = self._preprocessing.crops(cases.as_scan(traced))
        return self._preprocessing.resize(crop), self._outputs.index(label)


def _warp(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flips, stretches and bends a crop. It keeps most columns, as a lesion may be in any."""
    rows, cols = image.shape
    kept = rng.uniform(0.7, 1)
    source_cols = np.linspace(0, kept, cols) + rng.uniform(0, 1 - kept)
    source_cols = ((cols - 1) * source_cols[:: rng.choice([-1, 1])]).astype(np.float32)
    pivot = rows * ABOVE_UM / (ABOVE_UM + BELOW_UM)
    x = np.linspace(-1, 1, cols)
    bend = rows * (np.polyval(rng.normal(0, 0.02, 3), x) + 0.004 * noise(rng, (1, cols), 30)[0])
    source_rows = (np.arange(rows)[:, None] - pivot) * np.exp(rng.uniform(-0.16, 0.16)) + pivot
    source_rows = source_rows.astype(np.float32) + bend.astype(np.float32)
    grid = np.broadcast_to(source_cols, source_rows.shape)
    return cv2.remap(image, grid, source_rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

"""Training examples for the regressor, each a pure function of its index."""

import cv2
import numpy as np

from retina_jax.biometry.cases import Crops
from retina_jax.datasets.sources import shuffled

_TURN_DEGREES, _SHIFT = 20, 0.025


class Examples:
    """Goes through the crops in a new order in each epoch."""

    def __init__(self, crops: Crops, background: int, *, seed: int, augment: bool) -> None:
        self._crops, self._values = crops.store, crops.values.astype(np.float32)
        self._background, self._seed, self._augment = background, seed, augment

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        chosen = shuffled(index, len(self._crops), self._seed)
        pixels = self._crops[chosen][0]
        if self._augment:
            pixels = augment(
                pixels, self._background, np.random.default_rng([self._seed, 0, index])
            )
        return {"pixels": pixels, "values": self._values[chosen]}


def augment(pixels: np.ndarray, background: int, rng: np.random.Generator) -> np.ndarray:
    """Mirrors, turns, shifts and tints. It never zooms: apparent size is evidence of eye length."""
    size = len(pixels)
    turn = cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, rng.uniform(-1, 1) * _TURN_DEGREES, 1)
    turn[:, 2] = turn[:, 2] + rng.uniform(-1, 1, 2) * _SHIFT * size
    moved = cv2.warpAffine(
        pixels[:, :: rng.choice([-1, 1])],
        turn,
        (size, size),
        flags=cv2.INTER_CUBIC,
        borderValue=(background,) * 3,
    )
    gains = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.05, 3))
    return cv2.transform(moved, np.column_stack([np.diag(gains), background * (1 - gains)]))

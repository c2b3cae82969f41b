"""From a photograph to the network's input, for training and prediction alike."""

import dataclasses

import cv2
import numpy as np

from retina_jax.quality.checker import NO_FIELD, QualityChecker
from retina_jax.scans.crop import FundusCrop, crop_fundus
from retina_jax.scans.fundus import FundusPhoto

_COARSE_SIDE = 40


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Checks, crops and perhaps enhances.

    Attributes:
        enhance: divide out the illumination, and raise the contrast of what is left.
        checker: None accepts every photograph with a field.
    """

    size: int
    enhance: bool
    checker: QualityChecker | None

    @property
    def background(self) -> int:
        return 128 * self.enhance

    def rejection(self, photo: FundusPhoto) -> str:
        """Why the photograph cannot be used. Empty if it can."""
        if self.checker:
            return self.checker.predict(photo).reason
        return "" if photo.field else NO_FIELD

    def __call__(self, photo: FundusPhoto) -> FundusCrop:
        """A crop whose `image` is the network's input."""
        crop = crop_fundus(photo, self.size)
        return dataclasses.replace(crop, pixels=_enhanced(crop)) if self.enhance else crop


def local_mean(pixels: np.ndarray, known: np.ndarray, sigma: float) -> np.ndarray:
    """A blur of the `known` pixels alone. `sigma` is a share of the side."""
    weighted = np.dstack([pixels * known[..., None], known]).astype(np.float32)
    coarse = cv2.resize(weighted, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA)
    coarse = cv2.GaussianBlur(coarse, (0, 0), sigma * _COARSE_SIDE)
    return cv2.resize(coarse[..., :3] / (coarse[..., 3:] + 1e-6), known.shape)


def _enhanced(crop: FundusCrop) -> np.ndarray:
    inner = cv2.erode(crop.mask.view(np.uint8), np.ones((5, 5), np.uint8), borderValue=0)
    light = local_mean(crop.pixels, inner, 0.033)
    level = np.float32(np.mean(cv2.mean(crop.pixels, inner)[:3]))
    detail = 450 * (crop.pixels - light) / (light @ np.full((3, 1), 1 / 3, np.float32) + 15)
    colour = 40 * (light / (level + 5) - 1)
    return (128.5 + inner[..., None] * (detail + colour)).clip(0, 255).astype(np.uint8)

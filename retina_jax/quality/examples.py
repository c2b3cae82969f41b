"""Training examples for the quality network, each a pure function of its index."""

from collections.abc import Sequence

import cv2
import numpy as np

from retina_jax.datasets.fundus_simulator import draw_fundus, random_biometry
from retina_jax.datasets.sources import SimulatedPool
from retina_jax.datasets.splits import simulated_patients
from retina_jax.datasets.store import Store
from retina_jax.quality.cases import REJECT, Case
from retina_jax.quality.checker import GRADABLE, NOT_FUNDUS, POOR
from retina_jax.quality.faults import add_atrophy, add_lesions, other_picture, spoil
from retina_jax.scans.crop import crop_fundus
from retina_jax.scans.field import Field
from retina_jax.training import hosts

type _Crop = tuple[np.ndarray, np.ndarray]  # Pixels, and the field's mask.

_SHARES = {"gradable": 0.48, "rejected": 0.22, "spoiled": 0.14, "other": 0.14, "grey": 0.02}
_ATROPHY_SHARE, _LESION_SHARE = 0.12, 0.3
_MAX_ZOOM = 1.6  # A 30° camera beside a 45° one.


class Examples:
    """Graded photographs as other cameras might show them, spoiled ones, and other pictures."""

    def __init__(self, cases: Sequence[Case], size: int, seed: int, simulated_share: float) -> None:
        self._size, self._seed = size, seed
        self._larger = round(size * _MAX_ZOOM)
        self._gradable, self._rejected = Store[_Crop](), Store[_Crop]()
        crops = hosts.share(self._crop, cases, "Preparing", threaded=True)
        sources = []
        for crop, case in zip(crops, cases, strict=True):
            if crop and case.grade == REJECT:
                self._rejected.append(crop)
            elif crop:
                self._gradable.append(crop)
                sources.append(case.source)
        # Each source is drawn by the square root of its size, so a large one does not dominate.
        _, source_indices, counts = np.unique(sources, return_inverse=True, return_counts=True)
        self._cumulative_weights = np.cumsum(counts[source_indices] ** -0.5)
        self._simulated_share = simulated_share if cases else 1.0
        self._pool = SimulatedPool(self._simulate, self._simulated_share / 2, reuse=8)
        self.gradable_count = len(self._gradable)

    def _crop(self, case: Case) -> _Crop | None:
        if not (photo := case.read()).field:
            return None
        crop = crop_fundus(photo, self._larger)
        return crop.pixels, crop.mask

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        rng, size = np.random.default_rng([self._seed, 0, index]), self._size
        kind = rng.choice(list(_SHARES), p=list(_SHARES.values()))
        mask = _aperture(rng, size)
        if kind == "other":
            image, label = other_picture(rng, size), NOT_FUNDUS
        elif kind == "rejected" and len(self._rejected):
            pixels, shown = self._rejected[int(rng.integers(len(self._rejected)))]
            image, label = _recolour(_view(pixels, shown, rng, size, 1.1), rng), POOR
        else:
            if rng.random() < self._simulated_share:
                pixels, shown = self._pool.draw(index, rng)
            else:
                weights = self._cumulative_weights
                pixels, shown = self._gradable[
                    int(weights.searchsorted(rng.uniform(0, weights[-1])))
                ]
            image, label = _recolour(_view(pixels, shown, rng, size, _MAX_ZOOM), rng), GRADABLE
            lit = image.any(2, keepdims=True)
            if rng.random() < _ATROPHY_SHARE:
                image = add_atrophy(image, rng) * lit
            if rng.random() < _LESION_SHARE:
                image = add_lesions(image, rng) * lit
            if kind == "grey":
                image, label = image[..., [rng.integers(3)] * 3], NOT_FUNDUS
            elif kind != "gradable":
                image, label = spoil(image, rng) * lit, POOR
        return {"image": (image * mask[..., None]).astype("f"), "label": np.array(label, np.int32)}

    def _simulate(self, number: int) -> _Crop:
        patient = simulated_patients("train", number + 1)[-1]
        rng = np.random.default_rng([self._seed, 2, number])
        pixels = draw_fundus(random_biometry(patient), rng, self._larger)
        return pixels, np.ones(pixels.shape[:2], bool)


def _aperture(rng: np.random.Generator, size: int) -> np.ndarray:
    """A circle, perhaps with straight cuts, so that the outline says nothing about the class."""
    high, wide = size * rng.uniform(0, 0.16, 2) * (rng.random() < np.array([0.35, 0.12]))
    half = size / 2, size / 2
    return Field(half, half, (high, wide, size - high, size - wide)).mask((size, size))


def _view(
    pixels: np.ndarray, mask: np.ndarray, rng: np.random.Generator, size: int, max_zoom: float
) -> np.ndarray:
    """Zooms into a part of the field, and turns and mirrors it."""
    whole = len(pixels)
    zoom = max(1, rng.uniform(2 - max_zoom, max_zoom))
    degrees = rng.normal(0, 12) * mask[0].any()  # A camera never cuts its field at a slant.
    turn = cv2.getRotationMatrix2D(((whole - 1) / 2,) * 2, degrees, zoom)
    turn[0, 2] += rng.uniform(-1, 1) * (zoom - 1) * whole / 2
    turned = cv2.warpAffine(pixels, turn, (whole, whole), flags=cv2.INTER_CUBIC)
    small = cv2.resize(turned, (size, size), interpolation=cv2.INTER_AREA)
    return small[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])] / np.float32(255)


def _recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cameras differ in exposure, tone curve and white balance."""
    gains = np.exp(rng.uniform(-0.55, 0.25) + rng.normal(0, (0.06, 0.12, 0.25)))
    level = max(float(image.mean()), 0.01)
    toned = level * (image / level) ** np.float32(np.exp(rng.uniform(-0.15, 0.2)))
    return (toned * gains.astype(np.float32)).clip(0, 1)

"""What an image's pixels show it to be, where no header says."""

from collections.abc import Sequence

import cv2
import numpy as np

from retina_jax.scans.resampling import normalize, resample

_ROWS, _COLS = 128, 32
# Real B-scans score 0.06 to 0.22, nearly all over 0.09, and localizers 0.04 to 0.07.
CLEARLY_LAYERED, BARELY_LAYERED = 0.08, 0.05
_COLOURFUL = 0.1  # Real photographs score 0.15 or more.
_SHUFFLES = 2000


def is_colour_photo(rgb: np.ndarray) -> bool:
    """Whether it is in colour, which no B-scan or localizer is."""
    small = cv2.resize(rgb, (64, 64), interpolation=cv2.INTER_AREA).astype(np.float32)
    return bool(np.ptp(small, axis=2).sum() > _COLOURFUL * small.max(2).sum())


def thumbnail(image: np.ndarray) -> np.ndarray:
    return normalize(resample(image, (_ROWS, _COLS)))


def layering(small: np.ndarray) -> float:
    """The contrast of the thin bands that run across a thumbnail."""
    profile = _levelled(small)[0].mean(1, keepdims=True)
    return float((profile - cv2.GaussianBlur(profile, (1, 0), 1, sigmaY=12)).std())


def is_sideways(image: np.ndarray) -> bool:
    across, down = (layering(thumbnail(x)) for x in (image, image.T))
    return down > max(CLEARLY_LAYERED, 2 * across)


def is_in_sequence(thumbnails: Sequence[np.ndarray]) -> bool:
    """Whether B-scans change step by step, as a volume's do and unrelated ones do not."""
    unlikeness, chance, between = _measure_order(thumbnails)
    if len(thumbnails) < 5 or unlikeness < 0.01:  # There is no order to test.
        return unlikeness < 0.07
    return chance < 0.07 if unlikeness < 0.125 else chance < 0.03 and between >= 0.6


def is_clearly_in_sequence(thumbnails: Sequence[np.ndarray]) -> bool:
    """A stricter test, which repeated scans of one line and sorted collections fail."""
    _, chance, between = _measure_order(thumbnails)
    return chance < 0.001 and between >= 0.6


def _measure_order(thumbnails: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Three statistics of the order of two or more thumbnails.

    Returns:
        One less the median correlation of neighbours; the fraction of shuffles whose neighbours
        are as alike; and the fraction of images that lie between their two neighbours.
    """
    levelled, curves = map(np.array, zip(*map(_levelled, thumbnails), strict=True))
    count = len(levelled)
    layers = levelled.reshape(count, -1) - levelled.mean((1, 2))[:, None]
    layers = _distances(layers / (np.linalg.norm(layers, axis=1, keepdims=True) + 1e-9))
    unlikeness = np.median(layers.diagonal(1)) ** 2 / 2
    shapes = _distances(curves - curves.mean(1, keepdims=True))
    pixels = _distances(np.array([cv2.GaussianBlur(t, (0, 0), 1.5).ravel() for t in thumbnails]))
    distances = np.sum([d / (d.mean() + 1e-9) for d in (layers, layers, shapes, pixels)], 0)
    steps = distances.diagonal(1)
    orders = np.random.default_rng(0).random((_SHUFFLES, count)).argsort(1)
    chance = np.mean(distances[orders[:, 1:], orders[:, :-1]].sum(1) <= steps.sum() + 1e-6)
    # B-scans sorted by patient beat a shuffle too, but do not lie between their neighbours.
    is_between = distances.diagonal(2) > np.maximum(steps[1:], steps[:-1])
    return float(unlikeness), float(chance), float(is_between.sum() / max(1, count - 2))


def _levelled(small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column moved to put its centre of brightness in the middle, and those centres."""
    small = small.clip(0, 1.5)
    weights = small**2 + 1e-6
    centres = np.arange(_ROWS) @ weights / weights.sum(0)
    cols, rows = np.meshgrid(np.arange(_COLS, dtype=np.float32), np.arange(_ROWS) - _ROWS // 2)
    rows = (rows + centres).astype(np.float32)
    return cv2.remap(small, cols, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT), centres


def _distances(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors[:, None] - vectors, axis=2)

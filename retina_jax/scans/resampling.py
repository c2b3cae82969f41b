"""Brings B-scans from any scanner to a network's resolution and grey scale.

It runs on the host, so that a new scan size costs no compilation. What takes an `Image` is also
traced by JAX, to run on an accelerator.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.volume import MIN_SIDE, OctVolume

type Image = Any  # A 2D float32 array of NumPy or JAX.

_WHITE = 0.96
_MAX_THREADS = 4  # More only queue for the lock.
_USUAL_WIDTH_UM, _USUAL_DEPTH_UM, _USUAL_AXIAL_UM = 7000.0, 2000.0, 3.9
MAX_WIDTH_UM, MAX_DEPTH_UM = 30_000.0, 15_000.0


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """OpenCV and NumPy release the interpreter's lock, so B-scans run side by side."""
    with ThreadPoolExecutor(min(cv2.getNumberOfCPUs(), _MAX_THREADS)) as pool:
        return list(pool.map(function, items))


def field_um(volume: OctVolume) -> tuple[float, float]:
    """A B-scan's assumed depth and width. Refuses a field that no scanner has."""
    if min(volume.shape[1:]) < MIN_SIDE:
        raise InputError(
            f"{volume.source}: its B-scans are {volume.shape[1]} × {volume.shape[2]} pixels; the "
            f"least is {MIN_SIDE} × {MIN_SIDE}"
        )
    _, axial, lateral = assumed_spacing_um(volume)
    depth, width = volume.shape[1] * axial, volume.shape[2] * lateral
    if depth > MAX_DEPTH_UM or width > MAX_WIDTH_UM:
        raise InputError(
            f"{volume.source}: at this spacing a B-scan is {depth / 1000:.1f} mm deep and "
            f"{width / 1000:.1f} mm wide; the limits are {MAX_DEPTH_UM / 1000:g} and "
            f"{MAX_WIDTH_UM / 1000:g} mm. Check the spacing (B-scan, axial, lateral)"
        )
    return depth, width


def assumed_spacing_um(volume: OctVolume) -> tuple[float, float, float]:
    """The spacing, with a usual macular scan's where it is unknown. Never for reporting."""
    bscans, rows, cols = volume.shape
    known = volume.spacing_um
    return (
        known.bscan or _USUAL_WIDTH_UM / bscans,
        known.axial or min(_USUAL_AXIAL_UM, _USUAL_DEPTH_UM / rows),
        known.lateral or _USUAL_WIDTH_UM / cols,
    )


def resample(bscan: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resizes a B-scan, averaging where it shrinks, and maps its range to 0 to 1."""
    image: np.ndarray = bscan.astype(np.float32)
    low, high, _, _ = cv2.minMaxLoc(image)
    if low == high:
        return np.zeros(shape, np.float32)
    return (resize(image, shape) - low) / (high - low)


def resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    # OpenCV averages only when neither axis grows.
    shrunk = min(shape[1], image.shape[1]), min(shape[0], image.shape[0])
    return cv2.resize(cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA), shape[::-1])


def rescale_position(
    position: np.ndarray | float, old_size: np.ndarray | int, new_size: np.ndarray | int
) -> np.ndarray:
    """Where a pixel position lies after resizing."""
    return (np.asarray(position) + 0.5) * new_size / old_size - 0.5


def normalize(image: Image, shape: Sequence[Any] | None = None) -> Image:
    """Puts the background near 0 and bright tissue near 1, and blanks white wedges.

    Zero padding then looks like empty vitreous, whatever the scanner's noise floor. An image that
    is padded already needs its own `shape`.
    """
    xp, scanned = image.__array_namespace__(), scanned_area(image, shape)
    mean = _mean(image, scanned)
    deviation = xp.sqrt(_mean(xp.square(image - mean), scanned))
    background = _mean(image, scanned & (image < mean))
    tissue = _mean(image, scanned & (image > mean + deviation))
    contrast = xp.maximum(tissue, mean + deviation) - background
    gain = 1 / xp.where(deviation < 1e-4, xp.inf, contrast)
    return xp.clip((image - background) * gain, -0.25, 2.5) * scanned


def _mean(image: Image, where: Image) -> Any:
    """0 if there are no such pixels."""
    if isinstance(image, np.ndarray):
        return np.float32(cv2.mean(image, where.view(np.uint8))[0])
    return (image * where).sum() / where.sum().clip(1)


def scanned_area(image: Image, shape: Sequence[Any] | None = None) -> Image:
    """True within `shape`, except in the white runs that reach in from the top or bottom border."""
    xp = image.__array_namespace__()
    if xp is np and shape is None and max(image[0].max(), image[-1].max()) < _WHITE:
        return np.ones(image.shape, bool)
    rows, cols = image.shape if shape is None else shape
    row = xp.arange(len(image), dtype=xp.int16 if len(image) < 2**14 else xp.int32)[:, None]
    dark = (image < _WHITE) & (row < rows)
    runs = rows - xp.stack([(dark * (rows - row)).max(0), (dark * (row + 1)).max(0)])
    # Resampling greys a wedge's edge, so each run grows by a pixel.
    runs = xp.pad(runs + (runs > 0), [(0, 0), (1, 1)])
    top, bottom = xp.maximum(xp.maximum(runs[:, :-2], runs[:, 2:]), runs[:, 1:-1])
    return (row >= top) & (row < (rows - bottom) * (xp.arange(len(top)) < cols))

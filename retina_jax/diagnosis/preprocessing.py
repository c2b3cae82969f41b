"""What a classifier sees of a B-scan. Training and prediction share it."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
from scipy import ndimage

from retina_jax.errors import InputError
from retina_jax.networks.convolution import Pair
from retina_jax.retina import baselines
from retina_jax.retina.flattening import flatten_and_crop
from retina_jax.retina.segmenter import Retina, Segmenter
from retina_jax.scans.resampling import (
    Image,
    assumed_spacing_um,
    field_um,
    in_threads,
    normalize,
    resample,
    rescale_position,
    scanned_area,
)
from retina_jax.scans.volume import OctVolume
from retina_jax.training import device_resampling

METHODS = "band", "none", "mask", "flatten", "morphological", "rpe"
ABOVE_UM, BELOW_UM = 800.0, 480.0  # The band, about Bruch's membrane.
_DEPTH_UM = ABOVE_UM + BELOW_UM
_SMOOTHING = 0.06  # Of the width: a band follows the eye's curve, and not a lesion's.
_LEAST_THICKNESS_UM, _LEAST_WIDTH = 100.0, 0.4  # Of a retina that can be diagnosed.
_BRIGHT_TISSUE = 0.65


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Crops B-scans by one of METHODS, and resizes the crops to `size` for a network."""

    method: str
    size: tuple[int, int]
    segmenter: Segmenter

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(
                f"preprocessing.method must be one of {', '.join(METHODS)}, not {self.method!r}"
            )

    def crops(self, volume: OctVolume, retina: Retina | None = None) -> list[np.ndarray]:
        """Each B-scan's crop, in 0 to 1. One in which no retina is found has no rows."""
        field_um(volume)
        axial_um, bscans = assumed_spacing_um(volume)[1], volume.voxels
        nothing = np.zeros((0, volume.shape[2]), np.float32)
        if self.method == "band":
            found, shape, curves = self._plan_bands(volume, retina)

            def crop(index: int) -> np.ndarray:
                if not found[index]:
                    return nothing
                return _band(self._offsets, resample(bscans[index], shape), curves[index])

            return in_threads(crop, range(len(bscans)))
        images = np.stack([resample(bscan, bscan.shape) for bscan in bscans])
        if self.method == "none":
            return list(images)
        if self.method == "rpe":
            return [_band(_offsets(axial_um), x, baselines.rpe_curve(x, axial_um)) for x in images]
        if self.method == "morphological":
            return flatten_and_crop(images, np.stack([*map(baselines.morphological_mask, images)]))
        retina = retina or self.segmenter.predict(volume)
        mask = retina.mask & _shows_retina(retina.edges, axial_um)[:, None, None]
        if self.method == "flatten":
            return flatten_and_crop(images, mask)
        return [x * one if one.any() else nothing for x, one in zip(images, mask, strict=True)]

    def band(self, bscan: np.ndarray, bruch_row: np.ndarray, axial_um: float) -> np.ndarray:
        """A band of fixed depth that follows Bruch's membrane, at `size`."""
        shape, (curve,) = self._curves(bruch_row[None], len(bscan), axial_um)
        return _band(self._offsets, resample(bscan, shape), curve)

    def bands_on_device(
        self, volume: OctVolume, retina: Retina | None
    ) -> tuple[Iterator[jax.Array], np.ndarray]:
        """The network's input in chunks, and whether each B-scan shows a retina."""
        found, shape, curves = self._plan_bands(volume, retina)
        finish = jax.tree_util.Partial(_rescaled_band, self._offsets)
        return device_resampling.batches(volume, shape, shape, finish, curves), found

    def _plan_bands(
        self, volume: OctVolume, retina: Retina | None
    ) -> tuple[np.ndarray, Pair, np.ndarray]:
        field_um(volume)
        edges = retina.edges if retina else self.segmenter.edges(volume)
        found = _shows_retina(edges, axial_um := assumed_spacing_um(volume)[1])
        bruch_rows = np.where(found[:, None], edges[:, 1], 0)
        return found, *self._curves(bruch_rows, volume.shape[1], axial_um)

    def _curves(
        self, bruch_rows: np.ndarray, rows: int, axial_um: float
    ) -> tuple[Pair, np.ndarray]:
        """The shape to resample B-scans to, and the curve that each one's band follows there."""
        shape = max(1, round(rows * axial_um * self.size[0] / _DEPTH_UM)), self.size[1]
        positions = rescale_position(np.arange(shape[1]), shape[1], bruch_rows.shape[1])
        known = (np.flatnonzero(row) for row in np.isfinite(bruch_rows))
        filled = [np.interp(positions, k, row[k]) for row, k in zip(bruch_rows, known, strict=True)]
        curves = rescale_position(np.array(filled), rows, shape[0])
        return shape, (curves @ _smoother(shape[1])).astype(np.float32)

    @property
    def _offsets(self) -> np.ndarray:
        return _offsets(_DEPTH_UM / self.size[0])

    def resize(self, crop: np.ndarray) -> np.ndarray:
        if crop.shape == self.size:
            return crop
        return resample(crop, self.size) if crop.size else np.zeros(self.size, np.float32)

    def rescale(self, image: np.ndarray) -> np.ndarray:
        """A band also loses its scanner's brightness and contrast."""
        return _rescale_band(image) if self.method == "band" else image

    def network_input(self, crop: np.ndarray) -> np.ndarray:
        return self.rescale(self.resize(crop))


def _shows_retina(edges: np.ndarray, axial_um: float) -> np.ndarray:
    thick_enough = (edges[:, 1] - edges[:, 0]) * axial_um >= _LEAST_THICKNESS_UM
    return thick_enough.mean(1) >= _LEAST_WIDTH


@functools.cache
def _smoother(cols: int) -> np.ndarray:
    """A matrix. Smoothing only what a parabola leaves keeps the ends from sagging."""
    powers = np.vander(np.linspace(-1, 1, cols), 3)
    trend = powers @ np.linalg.pinv(powers)
    return trend + ndimage.gaussian_filter1d(np.eye(cols) - trend, _SMOOTHING * cols)


def _offsets(axial_um: float) -> np.ndarray:
    """The band's rows, counted from its curve."""
    return np.arange(round(_DEPTH_UM / axial_um), dtype=np.float32) - ABOVE_UM / axial_um


def _band(offsets: np.ndarray, image: Image, curve: np.ndarray) -> Image:
    xp = image.__array_namespace__()
    background = xp.percentile(image[::4, ::4], 20)
    image = xp.where(scanned_area(image), image, background)
    image = xp.pad(image, [(1, 2), (0, 0)], constant_values=background)
    rows = xp.clip(offsets[:, None] + curve.astype(np.float32) + 1, 0, len(image) - 2)
    top, cols = xp.floor(rows), len(curve)
    index = top.astype(np.int32) * cols + xp.arange(cols)
    above, below = xp.take(image, index), xp.take(image, index + cols)
    return above + (rows - top) * (below - above)


def _rescale_band(band: Image) -> Image:
    return _BRIGHT_TISSUE * normalize(band) + 0.1


def _rescaled_band(offsets: np.ndarray, image: Image, curve: np.ndarray) -> Image:
    return _rescale_band(_band(offsets, image, curve))

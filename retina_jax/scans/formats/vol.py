"""Heidelberg's raw export, .vol."""

import functools
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.raster import not_a_raster, raster_of
from retina_jax.scans.formats.series import Series, from_header
from retina_jax.scans.volume import EYES, OctVolume, check_claimed_shape

_HEADER_BYTES = 2048
_VERSIONS = b"HSF-OCT", b"ep-v"  # The second is eyepy's writer.
_REFUSED_PATTERNS = {2: "circle", 5: "radial", 6: "radial"}


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def grey_levels(intensity: np.ndarray) -> np.ndarray:
    """Heidelberg's 8-bit scale for linear intensities. A value well over 1 marks no data."""
    valid = np.where((intensity >= 0) & (intensity < 1.99), intensity, 0).clip(0, 1)
    return (255 * np.sqrt(np.sqrt(valid)) + 0.5).astype(np.uint8)


def _read(path: Path) -> OctVolume:
    file = Binary(path)
    version, cols, count, rows, lateral_mm, step_mm, axial_mm = file.unpack("<12s3i3d", 0)
    if not version.startswith(_VERSIONS):
        raise InputError(f"{path}: is not a Heidelberg .vol file")
    localizer_cols, localizer_rows, side, pattern = file.unpack("<2i28x2s10xi", 48)
    if pattern in _REFUSED_PATTERNS:
        raise not_a_raster(path, _REFUSED_PATTERNS[pattern])
    check_claimed_shape((count, rows, cols), str(path))
    first = _HEADER_BYTES + localizer_cols * localizer_rows
    # The file's header repeats this size, but eyepy writes that copy wrongly.
    [header_bytes] = file.unpack("<I", first + 12)
    stride = header_bytes + 4 * rows * cols
    file.check(first, count * stride)
    starts = range(first, first + count * stride, stride)
    lines = np.array([file.array("<f8", (2, 2), start + 16) for start in starts])
    raster = raster_of(lines, path)
    voxels = np.empty((count, rows, cols), np.uint8)
    for index, start in enumerate(starts):
        voxels[index] = grey_levels(file.array("<f4", (rows, cols), start + header_bytes))
    eye = side.decode("latin-1")
    spacing_um = [1000 * mm for mm in (raster.step or step_mm, axial_mm, lateral_mm)]
    return from_header(voxels, path, spacing_um, eye if eye in EYES else None, raster)

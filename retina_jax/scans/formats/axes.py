"""Finds the OCT axes, and their directions, in formats that were not made for OCT."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.arrays import native
from retina_jax.scans.formats.raster import Raster, orient_axes
from retina_jax.scans.formats.series import from_header
from retina_jax.scans.geometry import Orientation, Window
from retina_jax.scans.volume import OctVolume, check_claimed_shape, is_plausible

# Ratios of the two en-face spacings. No dense raster has B-scans 2.5 times closer than its A-scans.
_EQUAL_RATIO, _DECISIVE_RATIO = 1.2, 2.5
_DEPTH_CONTRAST_RATIO = 3
_SAMPLE_SIDE = 64
_MIN_DEPTH_COSINE = 0.9
_GUESSED_AXES = (
    "The file does not show which axis counts the B-scans, so axis {} was guessed. To settle it, "
    "save the scan as a (B-scan, row, column) .npy array."
)


def check_axes(shape: Sequence[int], path: Path, bytes_per_voxel: int) -> None:
    """For axes in an unknown order."""
    if len(shape) < 2 or any(size != 1 for size in shape[3:]):
        raise InputError(f"{path}: has the shape {tuple(shape)}; expected two or three axes")
    check_claimed_shape(sorted((*shape, 1)[:3]), str(path), bytes_per_voxel)


def from_xyz(
    array: np.ndarray,
    spacing: Sequence[float],
    um_per_unit: float,
    path: Path,
    directions: np.ndarray | None = None,
    is_default: bool = False,
) -> OctVolume:
    """Builds a volume from an (x, y, z) array.

    Args:
        array: the voxels, with two or three axes.
        spacing: the voxel size along each axis.
        um_per_unit: the unit of `spacing`, or 0 if the file names none.
        path: the file.
        directions: (3, 3), with a column for each axis: where it runs, towards the patient's
            left, back and head (LPS).
        is_default: whether `directions` may be a writer's default. It then gives the order of the
            rows, but no direction on the fundus.
    """
    if array.dtype.kind not in "uif":
        raise InputError(f"{path}: holds {array.dtype.name} voxels, not plain numbers")
    array = array.reshape((*array.shape, 1)[:3])
    steps = np.abs(np.array([*spacing, np.inf][:3], float))
    steps[np.equal(array.shape, 1)] = np.inf
    # The plausible ranges in mm and in µm do not overlap.
    steps *= um_per_unit or (1 if is_plausible("axial", steps.min()) else 1000)
    finest, second, _ = np.sort(steps)
    has_spacing = finest < second and is_plausible("axial", finest)
    row = _find_depth_axis(array, int(steps.argmin()) if has_spacing else 1)
    # Without a spacing, the field is taken to be square.
    en_face_steps = steps if has_spacing else 1 / np.array(array.shape)
    bscan, col, is_guessed, is_isotropic = _find_bscan_axis(array, en_face_steps, row)

    orientation, is_flipped = Orientation(is_ambiguous=is_guessed), False
    if directions is not None and abs(directions[1, row]) > _MIN_DEPTH_COSINE:
        is_flipped = bool(directions[1, row] < 0)
        if not (is_default or is_isotropic):
            right_and_down = directions[[0, 2]].T * [1, -1]
            orientation = orient_axes(right_and_down[bscan], right_and_down[col])
    voxels = array.transpose(bscan, row, col)
    window = Window.from_shape(voxels.shape[1], voxels.shape[2], is_flipped)
    spacing_um = [float(step) if np.isfinite(step) else None for step in steps[[bscan, row, col]]]
    raster = Raster(orientation=orientation)
    volume = from_header(native(window.crop(voxels)), path, spacing_um, raster=raster)
    warnings = (_GUESSED_AXES.format(bscan),) if is_guessed else ()
    return dataclasses.replace(volume, window=window, warnings=warnings)


def _find_depth_axis(array: np.ndarray, default_axis: int) -> int:
    """The axis along which the mean brightness varies far more than along the others."""
    sample = array[tuple(slice(None, None, -(-size // _SAMPLE_SIDE)) for size in array.shape)]
    with np.errstate(all="ignore"):  # OctVolume reports voxels that are not finite.
        contrasts = [sample.mean(axes).std() for axes in itertools.combinations(range(3), 2)][::-1]
    _, second, highest = sorted(contrasts)
    return int(np.argmax(contrasts)) if highest > _DEPTH_CONTRAST_RATIO * second else default_axis


def _find_bscan_axis(array: np.ndarray, steps: np.ndarray, row: int) -> tuple[int, int, bool, bool]:
    """The B-scan and column axes, whether they are a guess, and whether their steps are equal."""
    first, last = (axis for axis in range(3) if axis != row)
    fine, coarse = sorted((first, last), key=lambda axis: (array.shape[axis] == 1, steps[axis]))
    if array.shape[coarse] == 1 or steps[coarse] >= _DECISIVE_RATIO * steps[fine]:
        return coarse, fine, False, False
    if steps[coarse] < _EQUAL_RATIO * steps[fine]:
        # The eye moves between B-scans, so neighbours differ more across them than along them.
        smooth, rough = sorted((first, last), key=lambda axis: _measure_roughness(array, axis, row))
        return rough, smooth, True, True
    if row == 2:
        return coarse, fine, True, False
    # Converters put slices along the third axis, so a finer step there is a dense raster.
    return last, first, last != coarse, False


def _measure_roughness(array: np.ndarray, axis: int, row: int) -> float:
    """The mean absolute second difference along `axis`, in a sample of cross-sections."""
    sections = array.transpose(3 - axis - row, row, axis)
    sample = sections[:: -(-len(sections) // 16)].astype(np.float32)
    return float(np.abs(np.diff(sample, 2)).mean()) if sample.shape[2] > 2 else 0.0

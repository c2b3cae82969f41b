"""NumPy's .npy."""

import functools
import math
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.series import Series, from_header
from retina_jax.scans.images import grey_of_colour
from retina_jax.scans.volume import OctVolume, check_claimed_shape


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def _read(path: Path) -> OctVolume:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise InputError(f"{path}: is truncated, or is not a .npy array of numbers") from error
    colour = array.ndim > 2 and array.shape[-1] in (1, 3, 4)
    shape = array.shape[:-1] if colour else array.shape
    if len(shape) not in (2, 3) or array.dtype.kind not in "uif":
        raise InputError(
            f"{path}: holds {array.dtype.name} {array.shape}, not numbers as (B-scan, row, column)"
        )
    check_claimed_shape((1, *shape)[-3:], str(path), array.nbytes // max(1, math.prod(shape)))
    voxels = grey_of_colour(array) if colour else array
    return from_header(native(voxels.reshape(-1, *shape[-2:])), path)


def native(array: np.ndarray) -> np.ndarray:
    """A copy in C order and this machine's byte order, as OpenCV needs."""
    return np.array(array, array.dtype.newbyteorder("="), order="C")

"""NIfTI, through nibabel."""

import functools
import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from retina_jax.errors import InputError
from retina_jax.scans.formats.axes import check_axes, from_xyz
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.series import Series
from retina_jax.scans.volume import OctVolume

MAX_HEADER_BYTES = 64 << 20
_BEST_GZIP = 1032  # The highest ratio that it can reach.
_UM_PER_UNIT = {"meter": 1e6, "micron": 1}  # "mm" is also what writers put when they know none.
_RAS_TO_LPS = np.array([[-1], [-1], [1]])
_SCANNER_CODE = 1
# It prints the fields that it repairs.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def _read(path: Path) -> OctVolume:
    try:
        with ImageOpener(str(path)) as file:
            header = _read_header(file)
            proxy = ArrayProxy(file.fobj, header, mmap=False)
            # nibabel would apply a scale in float64.
            dtype = proxy.dtype if (proxy.slope, proxy.inter) == (1, 0) else np.dtype(np.float32)
            check_axes(proxy.shape, path, max(dtype.itemsize, proxy.dtype.itemsize))
            if proxy.offset > MAX_HEADER_BYTES:
                raise InputError(
                    f"{path}: its header is over the limit of {MAX_HEADER_BYTES >> 20} MB"
                )
            size = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
            Binary(path).check(0, size // (_BEST_GZIP if path.suffix.lower() == ".gz" else 1))
            array = np.asarray(proxy.get_unscaled(), dtype)
            if (proxy.slope, proxy.inter) != (1, 0):
                array = array * np.float32(proxy.slope) + np.float32(proxy.inter)
        um_per_unit = _UM_PER_UNIT.get(header.get_xyzt_units()[0], 0)
        directions, is_default = _get_directions(header)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # nibabel, gzip and zlib share no base class.
        raise InputError(f"{path}: is truncated, or is not a NIfTI file") from error
    return from_xyz(array, header.get_zooms(), um_per_unit, path, directions, is_default)


def _read_header(file: Any) -> Any:
    """Without the extensions, which `nibabel.load` reads whatever size they claim."""
    block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    is_version_2 = nibabel.Nifti2Header.may_contain_header(block)
    header_class = nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header
    return header_class(block[: header_class.sizeof_hdr])


def _get_directions(header: Any) -> tuple[np.ndarray | None, bool]:
    """The axes' LPS unit vectors as columns, and whether they may be a writer's default."""
    affine = header.get_best_affine()[:3]
    steps = np.linalg.norm(affine[:, :3], axis=0)
    has_affine = header["sform_code"] or header["qform_code"]
    if not (has_affine and np.isfinite(affine).all() and steps.all()):
        return None, True
    directions, origin = affine[:, :3] / steps, affine[:, 3]
    if np.allclose(directions, np.eye(3)) and not origin.any():  # np.diag(zooms), in nibabel.
        return None, True
    directions, origin = directions * _RAS_TO_LPS, origin * _RAS_TO_LPS[:, 0]
    # ITK and dcm2niix label their default, an LPS identity at the origin, as the scanner's frame.
    # dcm2niix also stores the rows in reverse.
    upright = directions.copy()
    if upright[1, 1] < 0:
        origin = origin + upright[:, 1] * steps[1] * (header.get_data_shape()[1] - 1)
        upright[:, 1] *= -1
    is_identity = np.allclose(upright, np.eye(3)) and np.abs(origin).max() < steps.min() / 2
    return directions, bool(is_identity and header["qform_code"] == _SCANNER_CODE)

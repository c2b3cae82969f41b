"""What every reader returns."""

import enum
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_jax.scans.formats.raster import Raster
from retina_jax.scans.geometry import get_first_side
from retina_jax.scans.volume import FACTS, SPACINGS, OctVolume, Spacing, is_plausible

EYE_OF_SIDE = {"R": "OD", "L": "OS"}
_NO_RASTER = Raster()


class Role(enum.IntEnum):
    """What a DICOM object is to a study. Every series of another format is OCT."""

    OCT = enum.auto()
    IMAGE = enum.auto()  # A photograph, a screen capture or another modality.
    LOCALIZER = enum.auto()
    AUXILIARY = enum.auto()  # A report, raw data or a derived map.


class Series(NamedTuple):
    """One scan in a file or directory. Listing it is cheap, and `read` decodes it.

    Attributes:
        examination: equal for a localizer and the OCT series that it was taken with.
    """

    files: Sequence[Path]
    read: Callable[[], OctVolume]
    role: Role = Role.OCT
    examination: Hashable = None


def from_header(
    voxels: np.ndarray,
    path: Path,
    spacing_um: Sequence[float | None] = (None, None, None),
    eye: str | None = None,
    raster: Raster = _NO_RASTER,
) -> OctVolume:
    """A spacing that no scanner has, or that a converter made up, is left unknown."""
    values = [value or None for value in spacing_um]
    origins = {}
    for index in _placeholders(Spacing(*values)):
        if values[index]:
            values[index], origins[SPACINGS[index]] = None, "placeholder ignored"
    if len(voxels) == 1:
        values[0] = None
    first_bscan = get_first_side(raster.orientation.bscans, eye)
    facts = [*values, eye, first_bscan]
    origins |= {name: "header" for name, value in zip(FACTS, facts, strict=True) if value}
    return OctVolume(
        voxels,
        values,
        eye,
        first_bscan,
        str(path),
        True,
        origins=origins,
        orientation=raster.orientation,
    )


def _placeholders(spacing: Spacing) -> set[int]:
    bscan, axial, lateral = (value and round(value, 3) for value in spacing)
    # No scanner has square pixels of 10 µm or more. OCT-Converter writes 2, 15 and 20 µm.
    if axial and axial == lateral and (axial in (1, 2) or axial >= 10):
        return {0, 1, 2}
    # oct-converter writes these beside the true axial spacing of an .e2e file.
    made_up = {0, 2} if (bscan, lateral) == (50, 10) else set()
    if bscan == 1000:  # The default of 1 mm, beside a true pixel size.
        made_up.add(0)
    return made_up | {
        index
        for index, (axis, value) in enumerate(spacing._asdict().items())
        if value and not is_plausible(axis, value)
    }

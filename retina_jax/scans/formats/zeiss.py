"""The .img export of a Zeiss Cirrus cube: bare bytes, whose size and name give the rest."""

import functools
import math
import re
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.raster import not_a_raster
from retina_jax.scans.formats.series import Series
from retina_jax.scans.geometry import Orientation
from retina_jax.scans.volume import SPACINGS, OctVolume

_CUBES = {"512x128": (128, 1024, 512), "200x200": (200, 1024, 200)}
_FIELD_UM = 6000, 2000, 6000


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def _read(path: Path) -> OctVolume:
    file, name = Binary(path), path.stem.lower().replace("_", " ")
    if "optic disc" in name:
        raise not_a_raster(path, "optic disc")
    if other := re.search(r"hidef|raster|angiography|anterior|noise", name):
        raise UnsuitableScan(f"{path}: is a Cirrus {other[0]} file, not a macular cube")
    cubes = {cube: shape for cube, shape in _CUBES.items() if cube in name} or _CUBES
    shapes = [shape for shape in cubes.values() if math.prod(shape) == file.size]
    if not shapes:
        expected = " or ".join(f"{math.prod(s):,} for {cube}" for cube, s in cubes.items())
        raise InputError(
            f"{path}: has {file.size:,} bytes, where a Zeiss cube has {expected}; it is truncated "
            "or another kind of scan"
        )
    # Each B-scan is stored turned by 180°.
    voxels = np.ascontiguousarray(file.array("u1", shapes[0], 0)[:, ::-1, ::-1])
    spacing_um = dict(zip(SPACINGS, np.divide(_FIELD_UM, shapes[0]), strict=True))
    eyes = set(re.findall(r"\bO[DS]\b", name.upper()))
    return (
        OctVolume(
            voxels, source=str(path), from_file=True, orientation=Orientation(columns="right")
        )
        .with_facts(spacing_um, "scan protocol")
        .with_facts({"eye": eyes.pop() if len(eyes) == 1 else None}, "file name")
    )

"""Heidelberg's .e2e export: chunks of any number of series, in any order."""

import collections
import functools
import itertools
import mmap
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.raster import Raster, not_a_raster, raster_of
from retina_jax.scans.formats.series import EYE_OF_SIDE, Series, from_header
from retina_jax.scans.formats.vol import grey_levels
from retina_jax.scans.volume import ESTIMATED, OctVolume, check_claimed_shape

MAX_CHUNKS = 500_000
_CHUNK = struct.Struct("<24xI4x4i4xI4x")  # Size, three keys of the series, slice, type.
_IMAGE, _BSCAN_FACTS = 2**30, 10004
_SIDE_OFFSETS = {11: 14, 3: 4}  # By chunk type.
_OCT_PIXELS, _CIRCLE = 0x02200201, 2

_UM_PER_DEGREE = 290  # In an emmetropic eye. It changes by about 4% for each mm of axial length.


class _Chunk(NamedTuple):
    start: int
    kind: int
    slice: int


def list_series(path: Path) -> list[Series]:
    file = Binary(path)
    if not file.read(0, 4).startswith((b"CMDb", b"E2EM")):
        raise InputError(f"{path}: is not a Heidelberg .e2e file")
    return [
        Series([path], functools.partial(_read, file, chunks, images))
        for _, chunks in sorted(_chunks_by_series(file).items())
        if (images := _bscan_starts(file, chunks))
    ]


def _chunks_by_series(file: Binary) -> dict[tuple[int, ...], list[_Chunk]]:
    """Chunks are found by their mark, because tools that strip a file leave its index stale."""
    found = collections.defaultdict(list)
    with (
        file.path.open("rb") as handle,
        mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as m,
    ):
        marks = [x.start() for x in itertools.islice(re.finditer(b"MDbData\0", m), MAX_CHUNKS + 1)]
        if len(marks) > MAX_CHUNKS:
            raise InputError(f"{file.path}: is over the limit of {MAX_CHUNKS:,} chunks")
        for mark in marks:
            file.check(mark, _CHUNK.size)
            size, *series, number, kind = _CHUNK.unpack_from(m, mark)
            found[tuple(series)].append(_Chunk(mark + _CHUNK.size, kind, number))
    if marks:
        file.check(marks[-1] + _CHUNK.size, size)
    return found


def _bscan_starts(file: Binary, chunks: list[_Chunk]) -> dict[int, int]:
    """By slice number, which counts in twos. A later image of the same slice is derived data."""
    return {
        chunk.slice: chunk.start
        for chunk in reversed(chunks)
        if chunk.kind == _IMAGE and file.unpack("<I", chunk.start + 4) == (_OCT_PIXELS,)
    }


def _read(file: Binary, chunks: list[_Chunk], images: dict[int, int]) -> OctVolume:
    path, slices = file.path, sorted(images)
    shape = file.unpack("<2I", images[slices[0]] + 12)
    check_claimed_shape((len(slices), *shape), str(path))
    file.check(0, 2 * len(slices) * shape[0] * shape[1])
    facts = {chunk.slice: chunk.start for chunk in chunks if chunk.kind == _BSCAN_FACTS}
    raster, axial_um, count = Raster(), None, slices[-1] // 2 + 1
    if facts:
        axial_mm, listed, pattern = file.unpack("<36xf24xI4xI", facts[min(facts)])
        if pattern == _CIRCLE:
            raise not_a_raster(path, "circle")
        axial_um, count = 1000 * axial_mm, max(count, listed)
    if len(slices) != count or any(number not in facts for number in slices if facts):
        raise InputError(f"{path}: is incomplete: some of a series' {count} B-scans are missing")
    if facts:
        degrees = [file.unpack("<4f", facts[number] + 12) for number in slices]
        raster = raster_of(np.reshape(degrees, (-1, 2, 2)), path)
    voxels = np.empty((count, *shape), np.uint8)
    for index, number in enumerate(slices):
        if file.unpack("<2I", images[number] + 12) != shape:
            raise InputError(f"{path}: B-scan {index} differs in size from the first")
        voxels[index] = _grey_of_code()[file.array("<u2", shape, images[number] + 20)]
    sides = (
        file.read(c.start + _SIDE_OFFSETS[c.kind], 1) for c in chunks if c.kind in _SIDE_OFFSETS
    )
    eye = next(filter(None, (EYE_OF_SIDE.get(side.decode("latin-1")) for side in sides)), None)
    bscan_um = raster.step and raster.step * _UM_PER_DEGREE
    lateral_um = raster.length and raster.length * _UM_PER_DEGREE / shape[1]
    volume = from_header(voxels, path, (bscan_um, axial_um, lateral_um), eye, raster)
    estimates = {name: volume.facts[name] for name in ("bscan_spacing_um", "lateral_spacing_um")}
    return volume.with_facts(estimates, ESTIMATED)


@functools.cache
def _grey_of_code() -> np.ndarray:
    """A pixel is an unsigned float: 6 bits of exponent, less 63, and 10 of mantissa."""
    exponent, mantissa = np.divmod(np.arange(2**16), 1024)
    return grey_levels(np.ldexp(1 + mantissa / 1024, exponent - 63))

"""Topcon's .fda, with JPEG 2000 B-scans, and .fds, with raw ones."""

import functools
import io
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.raster import Raster, not_a_raster
from retina_jax.scans.formats.series import Series, from_header
from retina_jax.scans.geometry import Orientation
from retina_jax.scans.images import decode_image
from retina_jax.scans.resampling import in_threads
from retina_jax.scans.volume import OctVolume, check_claimed_shape

MAX_CHUNKS = 1000
_FIRST_CHUNK = 15
_LINE, _RASTER, _VERTICAL_RASTER = 0, 2, 6
_REFUSED_MODES = {1: "circle", 3: "radial", 4: "cross", 7: "seven-line", 11: "five-line cross"}
_FIXATION_OFFSET, _DISC_FIXATION = 3, 1  # In @PARAM_SCAN_04.
_EXTENT_OFFSETS = {b"@PARAM_SCAN_04": 12, b"@PARAM_SCAN_02": 21}


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def _read(path: Path) -> OctVolume:
    file = Binary(path)
    if file.read(0, 4) != b"FOCT":
        raise InputError(f"{path}: is not a Topcon file")
    chunks = _chunk_starts(file)
    if not (start := chunks.get(b"@IMG_JPEG") or chunks.get(b"@IMG_SCAN_03")):
        raise InputError(f"{path}: holds no B-scans")
    [mode] = file.unpack("B", start)
    if mode not in (_LINE, _RASTER, _VERTICAL_RASTER):
        raise not_a_raster(path, _REFUSED_MODES.get(mode, f"mode {mode}"))
    parameters = chunks.get(b"@PARAM_SCAN_04")
    if parameters and file.unpack("B", parameters + _FIXATION_OFFSET) == (_DISC_FIXATION,):
        raise not_a_raster(path, "optic disc")
    voxels = _compressed(file, start) if b"@IMG_JPEG" in chunks else _raw(file, start)
    eye = None
    if b"@CAPTURE_INFO_02" in chunks:
        eye = {0: "OD", 1: "OS"}.get(file.unpack("B", chunks[b"@CAPTURE_INFO_02"])[0])
    width_mm = height_mm = axial_um = 0.0
    for name in _EXTENT_OFFSETS.keys() & chunks:
        width_mm, height_mm, axial_um = file.unpack("<3d", chunks[name] + _EXTENT_OFFSETS[name])
    columns = {_RASTER: "right", _VERTICAL_RASTER: "vertical"}.get(mode)
    raster = Raster(orientation=Orientation(columns=columns))
    if mode == _VERTICAL_RASTER:
        # Which extent runs along a vertical B-scan is not documented.
        width_mm = height_mm = width_mm if width_mm == height_mm else 0.0
    spacing_um = 1000 * height_mm / len(voxels), axial_um, 1000 * width_mm / voxels.shape[2]
    return from_header(voxels, path, spacing_um, eye, raster)


def _chunk_starts(file: Binary) -> dict[bytes, int]:
    chunks: dict[bytes, int] = {}
    offset = _FIRST_CHUNK
    for _ in range(MAX_CHUNKS):
        if not (length := file.unpack("B", offset)[0]):
            return chunks
        name, size = file.unpack(f"<{length}sI", offset + 1)
        chunks.setdefault(name, start := offset + 1 + length + 4)
        offset = start + size
    raise InputError(f"{file.path}: is over the limit of {MAX_CHUNKS:,} chunks")


def _raw(file: Binary, start: int) -> np.ndarray:
    cols, rows, bits, count = file.unpack("<4I", start + 1)
    check_claimed_shape((count, rows, cols), str(file.path), 2)
    if bits != 16:
        raise InputError(f"{file.path}: its B-scans are not 16-bit")
    return file.array("<u2", (count, rows, cols), start + 22)


def _compressed(file: Binary, start: int) -> np.ndarray:
    cols, rows, count = file.unpack("<3I", start + 9)
    check_claimed_shape((count, rows, cols), str(file.path))
    streams, offset = [], start + 25
    for _ in range(count):
        [size] = file.unpack("<I", offset)
        streams.append(file.read(offset + 4, size))
        offset += 4 + size

    def decode(stream: bytes) -> np.ndarray:
        return decode_image(io.BytesIO(stream), str(file.path), shape=(1, rows, cols))

    first = decode(streams[0])
    check_claimed_shape((count, rows, cols), str(file.path), first.itemsize)
    return np.concatenate([first, *in_threads(decode, streams[1:])])

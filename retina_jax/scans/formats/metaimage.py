"""MetaImage: .mha, or .mhd with its data file."""

import functools
import math
import zlib
from pathlib import Path, PureWindowsPath

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.axes import check_axes, from_xyz
from retina_jax.scans.formats.binary import Binary
from retina_jax.scans.formats.series import Series
from retina_jax.scans.images import grey_of_colour
from retina_jax.scans.volume import OctVolume

MAX_HEADER_BYTES = 65536
_TYPES = {
    **{"MET_CHAR": "i1", "MET_SHORT": "i2", "MET_INT": "i4", "MET_LONG_LONG": "i8"},
    **{"MET_UCHAR": "u1", "MET_USHORT": "u2", "MET_UINT": "u4", "MET_ULONG_LONG": "u8"},
    **{"MET_FLOAT": "f4", "MET_DOUBLE": "f8"},
}


def list_series(path: Path) -> list[Series]:
    fields, start = _header(path)
    data = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        name = PureWindowsPath(fields["ElementDataFile"]).name.lower()
        beside = [file for file in path.parent.iterdir() if file.name.lower() == name]
        if not beside:
            raise InputError(f"{path}: the data file that it names is not beside it")
        data, start = beside[0], 0
    return [Series(sorted({path, data}), functools.partial(_read, path, fields, data, start))]


def _header(path: Path) -> tuple[dict[str, str], int]:
    fields, end = {}, 0
    with path.open("rb") as file:
        for line in file.read(MAX_HEADER_BYTES).split(b"\n"):
            name, _, value = line.decode(errors="replace").partition("=")
            fields[name.strip()], end = value.strip(), end + len(line) + 1
            if "ElementDataFile" in fields:
                return fields, end
    raise InputError(f"{path}: is truncated, or is not a MetaImage file")


def _read(path: Path, fields: dict[str, str], data: Path, start: int) -> OctVolume:
    def flag(name: str) -> bool:
        return fields.get(name, "").lower() in ("true", "1")

    try:
        shape = [int(size) for size in fields["DimSize"].split()]
        spacing = [float(step) for step in fields.get("ElementSpacing", "1 1 1").split()]
        channels, skipped = (
            int(fields.get(k, 0)) for k in ("ElementNumberOfChannels", "HeaderSize")
        )
        big_endian = flag("BinaryDataByteOrderMSB") or flag("ElementByteOrderMSB")
        dtype = np.dtype("<>"[big_endian] + _TYPES[fields["ElementType"]])
        if len(spacing) < len(shape) or channels not in (0, 1, 3, 4):
            raise ValueError
        directions, is_default = _get_directions(fields)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path}: its size, spacing, direction or type is missing or unsupported"
        ) from error
    check_axes(shape, path, dtype.itemsize * (channels or 1))
    stored, file = (*shape[::-1], channels or 1), Binary(data)
    size = math.prod(stored) * dtype.itemsize
    if flag("CompressedData"):
        try:
            # One byte more shows whether the data is longer than the header says.
            content = zlib.decompressobj().decompress(file.read(start, file.size - start), size + 1)
            array = np.frombuffer(content, dtype).reshape(stored)
        except (zlib.error, ValueError) as error:
            raise InputError(f"{data}: is damaged, or its size is not DimSize {shape}") from error
    else:
        if skipped >= 0 and file.size - start - skipped - size >= shape[0] * dtype.itemsize:
            raise InputError(f"{data}: holds more voxels than DimSize {shape}")
        array = file.array(dtype.str, stored, file.size - size if skipped < 0 else start + skipped)
    return from_xyz(grey_of_colour(array).T, spacing, 0, path, directions, is_default)


def _get_directions(fields: dict[str, str]) -> tuple[np.ndarray | None, bool]:
    """The axes' LPS unit vectors as columns, and whether they are the writer's default."""

    def parse_numbers(*synonyms: str) -> np.ndarray:
        return np.array(next((fields[n] for n in synonyms if n in fields), "").split(), float)

    matrix = parse_numbers("TransformMatrix", "Orientation", "Rotation")
    if matrix.size != 9 or not np.isfinite(matrix).all():
        return None, True
    directions = matrix.reshape(3, 3).T
    origin = parse_numbers("Offset", "Position", "Origin")
    return directions, np.allclose(directions, np.eye(3)) and not origin.any()

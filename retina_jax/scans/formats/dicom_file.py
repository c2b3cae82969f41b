"""One DICOM file's header and pixels, in bounded memory.

pydicom's messages can quote a header, so none is passed on.
"""

import contextlib
import io
import logging
import math
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, filereader, uid
from pydicom.pixels import apply_color_lut, pixel_array

from retina_jax.errors import InputError
from retina_jax.scans.volume import check_claimed_shape

MAX_DEFLATED_HEADER_BYTES = 16 << 20
_PIXEL_GROUP, _META_GROUP = 0x7FE0, 0x0002
_SYNTAX_BY_ENCODING = {  # By implicit VR and little endian.
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module="pydicom")


@contextlib.contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # pydicom and its decoders share no base class.
        raise InputError(
            f"{path}: is truncated or damaged, or is not a DICOM image ({type(error).__name__})"
        ) from None


def read_header(path: Path) -> Any:
    return _read_dataset(path, 0)


def count_frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def get_bytes_per_pixel(header: Any) -> int:
    """Once decoded. A palette expands to three 16-bit channels."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return 6
    return header.SamplesPerPixel * math.ceil(header.BitsAllocated / 8)


def read_pixels(path: Path, header: Any) -> np.ndarray:
    """(frame, row, column, channel), brighter for more signal."""
    shape = count_frames(header), header.Rows, header.Columns
    if header.SamplesPerPixel not in (1, 3) or header.BitsAllocated not in (8, 16, 32):
        raise InputError(f"{path}: its pixels are of an unsupported kind")
    check_claimed_shape(shape, str(path), get_bytes_per_pixel(header))
    row_bytes = header.Columns * header.SamplesPerPixel * header.BitsAllocated // 8
    size = shape[0] * shape[1] * row_bytes
    dataset = _read_dataset(path, size)
    try:
        if dataset.file_meta.TransferSyntaxUID.is_compressed:
            _check_frame_sizes(dataset, path)
        elif len(dataset.PixelData) >= size + max(row_bytes, 2):
            raise InputError(f"{path}: holds more pixels than the {shape} that its header says")
        pixels = pixel_array(dataset)
    except Exception:
        is_jpeg_2000 = dataset.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes
        if is_jpeg_2000 and "zeiss" in str(header.get("Manufacturer")).lower():
            raise InputError(
                f"{path}: has Zeiss's scrambled JPEG 2000 encoding, which standard decoders cannot "
                "read. Export the cube from the Cirrus as a .img file, or as uncompressed DICOM"
            ) from None
        raise
    if header.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, header)
    elif header.PhotometricInterpretation == "MONOCHROME1":
        pixels = pixels.max() - pixels
    return pixels.reshape(*shape, -1)


def _read_dataset(path: Path, pixel_bytes: int) -> Any:
    """Stops before the pixels if `pixel_bytes`, their expected size, is 0."""
    with path.open("rb") as file:
        filereader.read_preamble(file, force=True)
        meta = filereader.read_dataset(
            file, False, True, stop_when=lambda tag, *_: tag.group != _META_GROUP
        )
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            return _inflate_dataset(file, path, pixel_bytes)
        file.seek(0)
        dataset = pydicom.dcmread(file, stop_before_pixels=not pixel_bytes, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[dataset.original_encoding]  # type: ignore[index]
    return dataset


def _inflate_dataset(file: io.BufferedReader, path: Path, pixel_bytes: int) -> Any:
    """pydicom would inflate the whole stream, even for the header alone."""
    limit, stream = MAX_DEFLATED_HEADER_BYTES + pixel_bytes, zlib.decompressobj(-zlib.MAX_WBITS)
    content = io.BytesIO(stream.decompress(file.read(limit), limit))
    error = InputError(
        f"{path}: is truncated, or its deflated data is over the limit of "
        f"{MAX_DEFLATED_HEADER_BYTES >> 20} MB beyond the pixels that its header lists"
    )
    if pixel_bytes and not stream.eof:
        raise error

    def should_stop(tag: Any, *_: Any) -> bool:
        return not tag or (not pixel_bytes and tag.group == _PIXEL_GROUP)  # Tag 0 is padding.

    dataset = filereader.read_dataset(content, False, True, stop_when=should_stop)
    if not stream.eof and content.read(2) != _PIXEL_GROUP.to_bytes(2, "little"):
        raise error
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def _check_frame_sizes(dataset: Any, path: Path) -> None:
    """A decoder allocates the size in a frame's own header, whatever the DICOM header says."""
    import libjpeg
    import openjpeg

    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.RLETransferSyntaxes:
        return
    decoder = openjpeg if syntax in uid.JPEG2000TransferSyntaxes else libjpeg
    expected, count = (dataset.Rows, dataset.Columns), 0
    for frame in encaps.generate_frames(dataset.PixelData, number_of_frames=count_frames(dataset)):
        parameters, count = decoder.get_parameters(frame), count + 1
        if (actual := (parameters["rows"], parameters["columns"])) != expected:
            raise InputError(f"{path}: holds an image of {actual}, but its header says {expected}")
    if count != count_frames(dataset):
        raise InputError(
            f"{path}: holds {count} frames, but its header says {count_frames(dataset)}"
        )

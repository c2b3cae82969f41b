"""A fundus photograph, and its reader."""

import functools
import io
import os
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from retina_jax.errors import InputError
from retina_jax.scans.field import Field, find_field
from retina_jax.scans.images import DECODING_ERRORS, is_dicom
from retina_jax.scans.volume import check_eye

MAX_PIXELS = 80_000_000
MIN_SIDE = 32
# Enough for a 500-pixel crop of a field that overflows its frame a little, as many do.
_PREVIEW_SIDE = 450


class FundusPhoto:
    """An upright photograph, from (row, column) grey or (row, column, 3 or 4) RGB or RGBA pixels.

    Attributes:
        shape: rows and columns.
        eye: "OD" or "OS".
        source: names the photograph in messages.
        from_file: whether a reader made it.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        eye: str | None = None,
        source: str = "array",
        from_file: bool = False,
    ) -> None:
        check_eye(eye, source)
        self._pixels = _as_rgb(np.asarray(pixels), source)
        self.shape: tuple[int, int] = self._pixels.shape[0], self._pixels.shape[1]
        self.eye, self.source, self.from_file = eye, source, from_file

    @property
    def pixels(self) -> np.ndarray:
        """(row, column, 3) 8-bit RGB."""
        return self.reduced(min(self.shape))

    @functools.cached_property
    def field(self) -> Field | None:
        """Its circular field of view, if it has one."""
        preview = self.reduced(_PREVIEW_SIDE)
        found = find_field(preview)
        return found and found.mapped(np.divide(self.shape, preview.shape[:2]))

    def reduced(self, side: int) -> np.ndarray:
        """The cheapest copy with at least `side` pixels on its shorter side, or else the whole."""
        return self._pixels


class _Jpeg(FundusPhoto):
    """Decodes only the detail that is asked for, which for a crop is often a sixteenth."""

    def __init__(self, content: bytes, image: Image.Image, eye: str | None, source: str) -> None:
        cols, rows = image.size
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        super().__init__(_drafted(image, _PREVIEW_SIDE), eye, source, from_file=True)
        self.shape = (cols, rows) if turned else (rows, cols)
        self._content = content

    def reduced(self, side: int) -> np.ndarray:
        if min(self._pixels.shape[:2]) >= min(side, *self.shape):
            return self._pixels
        return _drafted(Image.open(io.BytesIO(self._content)), side)


def read_fundus(path: str | os.PathLike[str], eye: str | None = None) -> FundusPhoto:
    """Reads a JPEG, PNG, TIFF, BMP or DICOM file, turned upright by any EXIF tag."""
    path = Path(path).expanduser()
    try:
        if is_dicom(path):
            from retina_jax.scans.formats.dicom import read_photograph  # Slow to import.

            return read_photograph(path, eye)
        with path.open("rb") as file:
            return decode_fundus(file, eye, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decode_fundus(file: io.BufferedIOBase, eye: str | None, source: str) -> FundusPhoto:
    try:
        image = Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP"))  # type: ignore[arg-type]
        check_photo_size(image.height, image.width, source)
        file.seek(0)
        if image.format in ("JPEG", "MPO"):
            return _Jpeg(file.read(), image, eye, source)
        deep = any(";16" in str(tile.args) for tile in image.tile)
        content = np.frombuffer(file.read() if deep else b"", np.uint8)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{source}: is not a JPEG, PNG, TIFF or BMP image") from error
    except DECODING_ERRORS as error:
        raise InputError(f"{source}: cannot be read as an image: {error}") from error
    if image.mode[0] in "IF":
        return FundusPhoto(np.asarray(image), eye, source, from_file=True)
    pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    # Pillow keeps only the high byte of deep colour, which leaves a 12-bit photograph black.
    if deep and pixels[..., :3].max() < 64:
        colour = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        pixels[..., :3] = _as_rgb(np.asarray(colour)[..., ::-1], source)
    return FundusPhoto(pixels, eye, source, from_file=True)


def as_photo(photo: FundusPhoto | np.ndarray) -> FundusPhoto:
    if isinstance(photo, FundusPhoto):
        return photo
    if not hasattr(photo, "__array_interface__") and not hasattr(photo, "__array__"):
        raise InputError(f"expected a FundusPhoto or an array, not {photo!r}; see read_fundus")
    return FundusPhoto(photo)


def _drafted(image: Image.Image, side: int) -> np.ndarray:
    image.draft("RGB", (side, side))
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def check_photo_size(rows: int, cols: int, source: str) -> None:
    if min(rows, cols) < MIN_SIDE or rows * cols > MAX_PIXELS:
        raise InputError(
            f"{source}: is {cols} × {rows}; a photograph has at least {MIN_SIDE} pixels a side "
            f"and at most {MAX_PIXELS:,} in all"
        )


def _as_rgb(pixels: np.ndarray, source: str) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "uif":
        raise InputError(
            f"{source}: expected numbers shaped (row, column, 3), got {pixels.dtype} {pixels.shape}"
        )
    check_photo_size(len(pixels), pixels.shape[1], source)
    colour, alpha = _as_bytes(pixels[..., :3], source), pixels[..., 3:]
    if colour.shape[2] == 1:
        colour = colour.repeat(3, 2)
    if alpha.size:  # A transparent pixel may hold any colour.
        colour = colour * (alpha >= alpha.max() / 2)
    return np.ascontiguousarray(colour)


def _as_bytes(values: np.ndarray, source: str) -> np.ndarray:
    """White is the top of the least usual bit depth that holds the values, or 1 for floats."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high < 2**16:
        raise InputError(f"{source}: pixels must be from 0 to 65,535, not {low:g} to {high:g}")
    bits = [1] * (values.dtype.kind == "f") + [8, 10, 12, 14, 16]
    white = next(2**depth - 1 for depth in bits if high < 2**depth)
    return (values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)

"""Reads B-scans from image files."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import natsort
import numpy as np
from PIL import Image, ImageSequence, TiffImagePlugin

from retina_jax.errors import InputError
from retina_jax.scans.volume import check_claimed_shape

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
DECODING_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    Image.DecompressionBombError,
)
# A DICOM file with no preamble starts with a low element of group 2 or 8.
_FIRST_DICOM_TAG = re.compile(rb"[\x02\x08]\0[\0\x01\x05\x08\x16]\0([A-Z]{2}|[^\0]\0\0\0)")
# NumPy's floats are 64-bit. Pillow can unpack them, but its table of TIFF layouts lacks the entry.
TiffImagePlugin.OPEN_INFO.setdefault((b"II", 1, (3,), 1, (64,), ()), ("F", "F;64F"))


def files_in(folder: Path, suffixes: Sequence[str] = ()) -> list[Path]:
    """The visible entries, with one of any `suffixes`, in natural order: 1, 2, 10."""
    visible = (path for path in folder.iterdir() if path.name[0] != ".")
    files = (path for path in visible if not suffixes or path.suffix.lower() in suffixes)
    return natsort.natsorted(files, key=lambda path: path.name, alg=natsort.ns.IGNORECASE)


def is_dicomdir(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR"


def is_dicom(path: Path) -> bool:
    """By its content, as DICOM files often have no suffix. A DICOMDIR does not count."""
    if not path.is_file() or is_dicomdir(path):
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(_FIRST_DICOM_TAG.match(start))


def grey_of_colour(pixels: np.ndarray) -> np.ndarray:
    """Drops a last axis of 1, 3 or 4 channels."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    grey = np.empty(pixels.shape[:-1], pixels.dtype)
    for index, part in enumerate(pixels):
        grey[index] = part[..., :3].mean(-1)
    return grey


@contextlib.contextmanager
def _opened(file: Path | IO[bytes], source: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            bytes_per_pixel = {"I": 4, "F": 4}.get(image.mode, 2 if ";16" in image.mode else 1)
            check_claimed_shape(_shape(image), source, bytes_per_pixel)
            yield image
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{source}: cannot be read as an image") from error
    except DECODING_ERRORS as error:
        raise InputError(f"{source}: cannot be read as an image: {error}") from error


def _shape(image: Image.Image) -> tuple[int, int, int]:
    # A camera's JPEG may carry a preview as a second frame.
    pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    return pages, image.height, image.width


def image_shape(path: Path) -> tuple[int, int, int]:
    """(page, row, column), from the header."""
    with _opened(path, str(path)) as image:
        return _shape(image)


def preview(path: Path, side: int = 64) -> np.ndarray:
    """The first page in 8-bit RGB, reduced to `side` if that is quick. Deep grey is clipped."""
    with _opened(path, str(path)) as image:
        image.draft("RGB", (side, side))
        return np.asarray(image.convert("RGB"))


def _grey(image: Image.Image, palette_indices: bool) -> np.ndarray:
    deep = image.mode[0] in "IF"  # Converting these to 8 bits would clip them.
    as_stored = deep or (palette_indices and image.mode == "P")
    return np.array(image if as_stored else image.convert("L"))


def read_image(path: Path, palette_indices: bool = False) -> np.ndarray:
    return decode_image(path, str(path), palette_indices)


def decode_image(
    file: Path | IO[bytes],
    source: str,
    palette_indices: bool = False,
    shape: tuple[int, int, int] | None = None,
) -> np.ndarray:
    """(page, row, column) grey levels. Any other than a given `shape` is refused."""
    with _opened(file, source) as image:
        if shape not in (None, own := _shape(image)):
            raise InputError(f"{source}: holds an image of {own}, where its header says {shape}")
        pages: list[np.ndarray] = []
        for page in itertools.islice(ImageSequence.Iterator(image), own[0]):
            if (page.height, page.width) != own[1:]:
                raise InputError(f"{source}: page {len(pages)} differs in size from the first")
            pages.append(_grey(page, palette_indices))
        return np.stack(pages)


def read_stack(paths: Sequence[Path]) -> np.ndarray:
    """(file, row, column) grey levels from files that hold one B-scan each."""
    first = read_image(paths[0])[0]
    check_claimed_shape((len(paths), *first.shape), str(paths[0].parent), first.itemsize)
    voxels = np.empty((len(paths), *first.shape), first.dtype)

    def fill(index: int) -> None:
        pages = read_image(paths[index])
        if len(pages) > 1:
            raise InputError(f"{paths[index]}: has {len(pages)} pages; name this file alone")
        if (pages[0].shape, pages.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{paths[index]}: is {pages[0].shape} {pages.dtype} but {paths[0].name} is "
                f"{first.shape} {first.dtype}; a volume's folder holds only its B-scans"
            )
        voxels[index] = pages[0]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(len(paths))))
    return voxels

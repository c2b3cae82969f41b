"""Reads retina masks."""

from pathlib import Path

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.images import IMAGE_SUFFIXES, files_in, read_image, read_stack

BACKGROUND, RETINA, IGNORED = 0, 1, 255


def read_mask(path: Path) -> np.ndarray:
    """(B-scan, row, column) labels from an image, or a folder of them."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = files_in(path, IMAGE_SUFFIXES) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: holds no images")
    pixels = read_stack(files) if path.is_dir() else read_image(path)
    if files[0].suffix.lower() in (".jpg", ".jpeg") and pixels.max() > 200:
        return (pixels >= 128).astype(np.uint8)  # JPEG blurs black and white into greys.
    values = set(np.unique(pixels).tolist())
    if len(values) == 3 and RETINA not in values and path.is_file():
        pixels = read_image(path, palette_indices=True)
        values = set(np.unique(pixels).tolist())
    if RETINA in values and values <= {BACKGROUND, RETINA, IGNORED}:
        return pixels.astype(np.uint8)
    if BACKGROUND in values and len(values) <= 2:
        return (pixels != 0).astype(np.uint8)
    shown = ", ".join(f"{value:g}" for value in sorted(values)[:6]) + ", ..." * (len(values) > 6)
    raise InputError(
        f"{path}: holds the values {shown}; a mask has 0 for background, 1 for retina and 255 "
        "for not labelled, or 0 and one other value"
    )

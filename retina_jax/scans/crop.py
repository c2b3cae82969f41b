"""Cuts a photograph's field out as a square, and maps results back."""

import dataclasses
import math

import cv2
import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.fundus import FundusPhoto, as_photo


@dataclasses.dataclass(frozen=True, eq=False)
class FundusCrop:
    """The field as a circle that fills a square, on black.

    Attributes:
        pixels: (size, size, 3) 8-bit RGB.
        mask: boolean (size, size), true in the field.
        origin, extent: the row and column of its corner in the photograph, and its sides there.
        photo_shape: the photograph's rows and columns.
    """

    pixels: np.ndarray = dataclasses.field(repr=False)
    mask: np.ndarray = dataclasses.field(repr=False)
    origin: np.ndarray
    extent: np.ndarray
    photo_shape: tuple[int, int]

    @property
    def image(self) -> np.ndarray:
        """The pixels in 0 to 1."""
        return self.pixels / np.float32(255)

    def to_photo(self, values: np.ndarray) -> np.ndarray:
        """Lays a square map of the crop, of any size, over the photograph. 0 outside the field."""
        size = len(self.mask)
        square = cv2.resize(values.astype(np.float32), (size, size))
        square[~self.mask] = 0
        step = self.extent / size
        # OpenCV puts columns first, and counts from pixel centres.
        matrix = np.column_stack([np.diag(step[::-1]), (self.origin + (step - 1) / 2)[::-1]])
        return cv2.warpAffine(square, matrix, self.photo_shape[::-1])


def crop_fundus(photo: FundusPhoto | np.ndarray, size: int = 500) -> FundusCrop:
    """Finds the field, removes the background and resizes. Raises if there is no field."""
    photo = as_photo(photo)
    if size < 1:
        raise InputError(f"a crop's size must be above 0, not {size}")
    if not (field := photo.field):
        raise InputError(f"{photo.source}: no circular field of view was found")
    image = photo.reduced(math.ceil(min(photo.shape) * size / (2 * min(field.radii))))
    scale = np.divide(image.shape[:2], photo.shape)
    # Halving is the fastest way to average.
    while (factor := 1 + (scale * field.radii >= size)).max() > 1:
        rows, cols = image.shape[:2] // factor
        even = image[: rows * factor[0], : cols * factor[1]]
        image, scale = cv2.resize(even, (cols, rows), interpolation=cv2.INTER_AREA), scale / factor
    start = np.round(scale * np.subtract(field.centre, field.radii)).astype(int)
    stop = np.round(scale * np.add(field.centre, field.radii)).astype(int)
    origin, extent = start / scale, (stop - start) / scale
    mask = field.mapped(size / extent, origin).mask((size, size))
    pixels = cv2.copyTo(_resized(_window(image, start, stop), size), mask.view(np.uint8))
    return FundusCrop(pixels, mask, origin, extent, photo.shape)


def _window(image: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Repeats the edge where the window leaves the image."""
    (top, left), (bottom, right) = np.maximum([-start, stop - image.shape[:2]], 0).tolist()
    inside = image[start[0] + top : stop[0], start[1] + left : stop[1]]
    return cv2.copyMakeBorder(inside, top, bottom, left, right, cv2.BORDER_REPLICATE)


def _resized(image: np.ndarray, size: int) -> np.ndarray:
    """For shrinking by under 2. OpenCV's own averaging is slow, and blurs some columns more."""
    variances = (np.divide(image.shape[:2], size) ** 2 - 1).clip(0) / 12
    down, across = (np.array([v / 2, 1 - v, v / 2]) for v in variances)
    smooth = cv2.sepFilter2D(image, -1, across, down)
    return cv2.resize(smooth, (size, size), interpolation=cv2.INTER_CUBIC)

"""Draws fundus photographs whose appearance encodes axial length and choroidal thickness.

A thin choroid shows as tessellation. A long eye has an oval disc with a pale crescent, further from
the fovea, and thinner vessels in narrower arcades. Paper 3 discusses most of these signs, which
are far cleaner here than in any real eye. Lengths are in radii of the field.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from retina_jax.scans.fundus import FundusPhoto

_SUBPIXEL = 4  # Bits of OpenCV's drawing coordinates.


class Biometry(NamedTuple):
    axial_length_mm: float
    choroidal_thickness_um: float


def random_biometry(patient: int, eye: int = 0) -> Biometry:
    """Close to paper 3's population, with more long eyes. A patient's eyes are alike."""
    rng = np.random.default_rng([3, patient])
    length = rng.normal(23.1, 0.95) + (rng.random() < 0.15) * rng.uniform(1.5, 4.5)
    thickness = rng.normal(265 - 30 * (length - 23.3), 90)
    own = rng.normal(0, (0.2, 20), (2, 2))[eye]
    return Biometry(
        float(np.clip(length + own[0], 19, 31)), float(np.clip(thickness + own[1], 30, 600))
    )


def smooth_noise(rng: np.random.Generator, cells: tuple[int, int], size: int) -> np.ndarray:
    """A square of noise with that many rows and columns of independent values."""
    values = rng.standard_normal(cells, np.float32)
    return cv2.resize(values, (size, size), interpolation=cv2.INTER_CUBIC)


def simulate_photo(patient: int, eye: int = 0, size: int = 384) -> FundusPhoto:
    """A patient's right (0) or left (1) eye, in a frame that may cut the field's top and bottom."""
    biometry, rng = random_biometry(patient, eye), np.random.default_rng([4, patient, eye])
    pixels = draw_fundus(biometry, rng, size)[:, :: 1 - 2 * eye]
    x = np.linspace(-1, 1, size)
    pixels = pixels * (np.hypot(x, x[:, None]) <= 1)[..., None]
    cut = int(rng.uniform(0, 0.1) * size) * (rng.random() < 0.3)
    rows, cols = rng.integers(size // 10, size=2).tolist()
    framed = np.pad(pixels[cut : size - cut], [(rows, rows), (cols, cols), (0, 0)])
    side = ("OD", "OS")[eye]
    return FundusPhoto(framed, side, f"simulated-{patient}-{side}")


def draw_fundus(biometry: Biometry, rng: np.random.Generator, size: int) -> np.ndarray:
    """A right eye as a square of 8-bit RGB, with no aperture."""
    elongation = (biometry.axial_length_mm - 19) / 12
    x = np.linspace(-1, 1, size, dtype=np.float32)
    grid = x + 1j * x[:, None]
    fovea = complex(*rng.normal((-0.1, 0), 0.04))
    disc = fovea + (0.55 + 0.25 * elongation) * np.exp(1j * rng.normal(-0.1, 0.04))
    image = _choroid(biometry.choroidal_thickness_um, rng, size)
    _blend(image, (0.25, 0.08, 0.03), 0.5 * np.exp(-((np.abs(grid - fovea) / 0.14) ** 2)))

    def oval(centre: complex, wide: float, high: float) -> np.ndarray:
        distance = np.hypot((x - centre.real) / wide, (x[:, None] - centre.imag) / high)
        return np.clip((1 - distance) * 10 + 0.5, 0, 1)

    high = rng.normal(0.125, 0.004)
    wide, crescent = high * (1.05 - 0.5 * elongation), 0.45 * elongation
    _blend(
        image,
        (0.9, 0.88, 0.75),
        oval(disc - crescent / 2, wide + crescent / 2, high + crescent / 3),
    )
    _blend(image, (1.0, 0.62, 0.3), oval(disc, wide, high))
    _blend(image, (1.0, 0.88, 0.6), oval(disc, 0.4 * wide, 0.4 * high))
    _blend(image, (0.4, 0.06, 0.03), 0.7 * _vessels(disc, elongation, rng, size))
    light = 1 - rng.uniform(0.1, 0.45) * np.abs(grid - complex(*rng.normal(0, 0.15, 2))) ** 2
    image *= light[..., None] * (255 * rng.uniform(0.7, 1) * rng.normal(1, 0.04, 3)).astype("f")
    image += 1.5 * rng.standard_normal((size, size, 1), np.float32)
    return image.clip(0, 255).astype(np.uint8)


def _blend(image: np.ndarray, colour: tuple[float, float, float], opacity: np.ndarray) -> None:
    image += opacity[..., None].astype(np.float32) * (np.array(colour, np.float32) - image)


def _choroid(thickness_um: float, rng: np.random.Generator, size: int) -> np.ndarray:
    """The pigment between the choroid's vessels shows through a thin one."""
    pigment = np.array([rng.uniform(0.7, 0.9), rng.uniform(0.3, 0.45), rng.uniform(0.1, 0.25)], "f")
    vessels = np.maximum(
        *(np.exp(-6 * smooth_noise(rng, cells, size) ** 2) for cells in ((26, 9), (9, 26)))
    )
    contrast = 0.6 * (1 - thickness_um / 640) ** 1.5
    texture = 1 + contrast * (vessels - 0.6) + 0.03 * smooth_noise(rng, (7, 7), size)
    return texture[..., None] * pigment


def _vessels(disc: complex, elongation: float, rng: np.random.Generator, size: int) -> np.ndarray:
    """Trees that leave the disc. A long eye's are thinner, and set out closer to the fovea."""
    opening, calibre = 1.5 - 0.5 * elongation, 1.35 - 0.9 * elongation
    canvas = np.zeros((size, size), np.uint8)

    def grow(start: complex, heading: float, bend: float, length: float, width: float) -> None:
        headings = heading + bend * np.linspace(0, 1, 24) ** 0.7 + rng.normal(0, 0.13, 24)
        path = start + np.cumsum(np.exp(1j * np.append(heading, headings))) * length / 25
        points = (np.stack([path.real, path.imag], -1) + 1) * (size / 2 * 2**_SUBPIXEL)
        # Lines have whole widths, so the shade makes up the difference.
        thickness = math.ceil(pixels := width * size / 4)
        shade = 255 * pixels / thickness
        cv2.polylines(
            canvas, [points.astype(np.int32)], False, shade, thickness, cv2.LINE_AA, _SUBPIXEL
        )
        for place in rng.integers(5, 22, 3 * (length > 0.3)):
            turn = rng.choice([-1, 1]) * rng.uniform(0.5, 1.1)
            grow(
                path[place], headings[place] + turn, rng.normal(0, 0.4), 0.35 * length, 0.55 * width
            )

    for side in -1, 1:
        for spread, width in (0.0, 0.024 * calibre), (0.2, 0.016 * calibre):
            grow(disc, np.pi + side * (opening + spread), -side * 1.7, 1.5, width)
            grow(disc, side * (0.4 + 3 * spread), side * 0.2, 0.8, 0.7 * width)
    return cv2.GaussianBlur(canvas, (0, 0), size / 550) / np.float32(255)

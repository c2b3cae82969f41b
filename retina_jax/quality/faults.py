"""What a quality check must tell apart: a photographer's faults, disease, and other pictures.

Images are squares of RGB in 0 to 1.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from retina_jax.datasets.fundus_simulator import smooth_noise

_ORANGE = 1, 0.55, 0.3  # Colour alone must not pass for a retina.


class _Lesion(NamedTuple):
    """Its colour is `gain` times the local RGB, plus `offset` times the image's mean."""

    radius: float  # A fraction of the field's diameter.
    gain: tuple[float, float, float]
    offset: float
    clustered: bool


_LESIONS = (
    _Lesion(0.013, (1.1, 1.35, 1.3), 0.12, clustered=False),  # Pale laser scars.
    _Lesion(0.011, (0.45, 0.55, 0.6), 0.03, clustered=False),  # Pigmented laser scars.
    _Lesion(0.006, (1.25, 1.7, 1.1), 0.2, clustered=True),  # Exudates and drusen.
    _Lesion(0.009, (0.75, 0.45, 0.55), 0, clustered=True),  # Haemorrhages.
)


def spoil(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds one fault, severe enough that nobody would grade the result."""
    size = len(image)
    col, row = rng.uniform(-0.5, 0.5, 2)
    distance = _ragged_distance(col, row, 0.08 * smooth_noise(rng, (4, 4), size))
    patch = np.clip((rng.uniform(0.7, 1.1) - distance) / rng.uniform(0.2, 0.6) + 0.5, 0, 1)
    veil = rng.uniform(0.4, 1) * rng.uniform(0.8, 1, 3)
    match rng.integers(6):
        case 0 | 1:
            image = cv2.GaussianBlur(image, (0, 0), size * rng.uniform(0.012, 0.035))
        case 2:
            image = image * rng.uniform(0.03, 0.07) / max(image.mean(), 0.05)
        case 3:
            image = image * (1 - rng.uniform(0.88, 1) * patch)
        case 4:
            image = image + (veil - image) * patch
        case _:
            haze = cv2.GaussianBlur(image, (0, 0), size / 15) * 0.6 + veil * 0.4
            image = haze + (image - haze) * rng.uniform(0.03, 0.15)
    return (image + rng.normal(0, rng.uniform(0, 0.008), image.shape)).clip(0, 1).astype(np.float32)


def other_picture(rng: np.random.Generator, size: int) -> np.ndarray:
    """A part of an ordinary photograph, or overlapping shapes with the statistics of one."""
    if rng.random() < 0.5:
        return _part_of_photograph(rng, size)
    colours = rng.random((rng.integers(2, 12), 3))
    if rng.random() < 0.5:
        colours = (0.3 + 0.7 * colours[:, :1]) * rng.normal(_ORANGE, 0.12, colours.shape)
    canvas = np.full((2 * size, 2 * size, 3), 255 * colours[0].clip(0, 1), np.uint8)
    for _ in range(int(np.exp(rng.uniform(0, 5)))):
        colour = (255 * rng.normal(rng.choice(colours), 0.05, 3)).tolist()
        reach = size * np.exp(rng.uniform(-3.5, 0))
        points: np.ndarray = rng.uniform(0, 2 * size, 2) + rng.normal(0, reach, (4, 2))
        points = points.astype(np.int32)
        match rng.integers(4):
            case 0:
                cv2.circle(canvas, points[0].tolist(), int(reach / 2), colour, -1)
            case 1:
                cv2.rectangle(canvas, points[0].tolist(), points[1].tolist(), colour, -1)
            case 2:
                cv2.polylines(canvas, [points], False, colour, int(rng.integers(1, 6)))
            case _:
                cv2.fillPoly(canvas, [points], colour)
    image = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255)
    for cells in 4, rng.integers(6, 30), rng.integers(30, 200):
        grain = smooth_noise(rng, (int(cells), int(cells * rng.uniform(0.5, 2))), size)
        image *= 1 + rng.uniform(0, 0.5) ** 2 * grain[..., None]
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.1, 1.2)).clip(0, 1)


@functools.cache
def _photographs() -> list[np.ndarray]:
    """The three that come with scikit-learn and Matplotlib."""
    from matplotlib import cbook, image
    from sklearn.datasets import load_sample_images

    portrait = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return [*load_sample_images().images, image.imread(portrait)]


def _part_of_photograph(rng: np.random.Generator, size: int) -> np.ndarray:
    whole = _photographs()[rng.integers(3)]
    side = rng.integers(40, min(whole.shape[:2]))
    top, left = (rng.integers(length - side) for length in whole.shape[:2])
    part = cv2.resize(
        whole[top : top + side, left : left + side], (size, size), interpolation=cv2.INTER_AREA
    )
    image = np.rot90(part, rng.integers(4))[..., rng.permutation(3)] / 255
    image = 1 - image if rng.random() < 0.3 else image
    image = 0.55 + (image - image.mean()) * rng.uniform(0.25, 1.2)
    if rng.random() < 0.6:
        grey = image.mean(2, keepdims=True)
        image = (grey + (image - grey) * rng.random()) * rng.normal(_ORANGE, 0.12)
    return image.clip(0, 1)


def add_atrophy(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pale patches, as in high myopia. They are no fault: rejecting them would drop long eyes."""
    size = len(image)
    row, col = rng.uniform(-0.5, 0.5, 2)
    distance = _ragged_distance(col, row, 0.15 * smooth_noise(rng, (9, 9), size))
    patch = np.clip((rng.uniform(0.15, 0.5) - distance) * 25, 0, 1)
    green = image[..., 1] + 0.02
    detail = (green / cv2.GaussianBlur(green, (0, 0), size / 40))[..., None]
    mottling = 1 + 0.1 * smooth_noise(rng, (30, 30), size)[..., None]
    pale = rng.uniform(0.7, 1) * rng.normal((1, 0.85, 0.6), 0.07) * detail**2 * mottling
    return (image + patch * (pale - image)).clip(0, 1).astype(np.float32)


def add_lesions(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws one or two types of lesion, so that disease is not learned as a fault."""
    size = len(image)
    background = cv2.GaussianBlur(image, (0, 0), size / 30)
    for index in rng.choice(len(_LESIONS), rng.integers(1, 3), replace=False):
        lesion, count = _LESIONS[index], int(np.exp(rng.uniform(2, 5.3)))
        if lesion.clustered:
            clusters = rng.uniform(0.2, 0.8, (rng.integers(1, 6), 2))
            centres = rng.normal(rng.choice(clusters, count), rng.uniform(0.03, 0.12))
        else:  # Photocoagulation spares the centre.
            angles, distances = rng.uniform(0, 2 * np.pi, count), rng.uniform(0.15, 0.55, count)
            centres = 0.5 + (distances * [np.cos(angles), np.sin(angles)]).T
        radii = lesion.radius * np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.3, (count, 2)))
        canvas = np.zeros((2 * size, 2 * size), np.uint8)
        for centre, axes in zip(2 * size * centres, 2 * size * radii, strict=True):
            box = centre.tolist(), (2 * axes).tolist(), rng.uniform(0, 180)
            cv2.ellipse(canvas, box, [int(rng.integers(130, 256))], -1)
        opacity = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255)
        opacity *= (1 + 0.4 * smooth_noise(rng, (size // 2,) * 2, size)).clip(0, 1)
        opacity = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.3, 0.9))[..., None]
        colour = background * rng.normal(lesion.gain, 0.08) + lesion.offset * background.mean()
        image = image + opacity * (colour - image)
    return image.clip(0, 1).astype(np.float32)


def _ragged_distance(col: float, row: float, roughness: np.ndarray) -> np.ndarray:
    """(row, column, 1), from a point, in radii of the field."""
    x = np.linspace(-1, 1, len(roughness), dtype=np.float32)
    return (np.hypot(x - col, x[:, None] - row) + roughness)[..., None]

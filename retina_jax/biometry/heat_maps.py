"""Where an estimate comes from, and a test of whether that place matters."""

import functools

import cv2
import jax
import numpy as np

from retina_jax.biometry.preprocessing import local_mean
from retina_jax.networks.layers import variable_shapes
from retina_jax.networks.regressor import Regressor

HIDDEN_RADIUS = 0.16  # Of the crop's side: a tenth of the field.
_SEARCH_SIDE = 64


@functools.cache
def map_stride(network: Regressor, size: int) -> int:
    """The pixels between the places of an activation map."""
    shapes = variable_shapes(network, (1, size, size))
    maps = functools.partial(network.apply, method="activation_maps")
    small, large = (
        jax.eval_shape(maps, shapes, np.zeros((1, side, side), np.float32)).shape[1]
        for side in (size, size + 32)
    )
    return 32 // (large - small)


def heat_of(activation: np.ndarray, usual: float, stride: int, mask: np.ndarray) -> np.ndarray:
    """From 0 to 1 over the crop: how hard each place pulls the estimate away from `usual`.

    A regressor has no class to activate: the evidence for a short eye is a low activation.
    """
    pull = np.maximum((activation - usual) * np.sign(activation.mean() - usual), 0)
    # Convolutions without padding leave a margin, so the map is centred and not stretched.
    first = (len(mask) - 1 - stride * (len(pull) - 1)) / 2
    matrix = np.array([[stride, 0, first], [0, stride, first]])
    heat = mask * cv2.warpAffine(
        pull.astype(np.float32), matrix, mask.shape, borderMode=cv2.BORDER_REPLICATE
    )
    return heat / (heat.max() or 1)


def hot_and_other_region(
    heat: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the hottest disc, and of a random one in the field that it does not touch."""
    side, radius = _SEARCH_SIDE, HIDDEN_RADIUS * _SEARCH_SIDE
    reach = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)
    small_heat, field = (cv2.resize(x.astype(np.float32), (side, side)) for x in (heat, mask))
    room = cv2.filter2D(field, -1, reach, borderType=cv2.BORDER_CONSTANT)
    centres = np.argwhere(room >= 0.97 * room.max())
    hot = centres[cv2.filter2D(small_heat, -1, reach)[*centres.T].argmax()]
    distances = np.hypot(*(centres - hot).T)
    other = rng.choice(centres[distances >= min(2 * radius, distances.max())])
    x = (np.arange(len(mask)) + 0.5) * side / len(mask) - 0.5

    def disc(centre: np.ndarray) -> np.ndarray:
        return mask & (np.hypot(x[:, None] - centre[0], x - centre[1]) < radius)

    return disc(hot), disc(other)


def hide(pixels: np.ndarray, mask: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Fills a region from its surroundings: a black patch would be a feature of its own."""
    fill = local_mean(pixels, mask & ~region, HIDDEN_RADIUS / 2)
    return np.where(region[..., None], fill.round().astype(np.uint8), pixels)

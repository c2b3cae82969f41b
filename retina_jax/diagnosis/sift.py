"""Dense SIFT as ScSPM defines it: 8 orientations in 4 × 4 cells, on a regular grid."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from retina_jax.networks.convolution import taps

PATCH, STEP, LENGTH = 16, 8, 128
_CELL, _ORIENTATIONS, _SHARPNESS = 4, 8, 9
_EDGE_SIGMA, _CLIP = 0.8, 0.2
_BUCKET = 8, 32  # In patches, so that a new image size seldom needs a compilation.


def grid(length: int) -> np.ndarray:
    """The first pixel of each patch along an axis. The grid is centred."""
    return np.arange((length - PATCH) % STEP // 2, length - PATCH + 1, STEP)


def dense_sift(image: np.ndarray) -> np.ndarray:
    """(patch row, patch column, 128) descriptors of an image in 0 to 1.

    A descriptor has unit length, unless its patch has so little contrast that it is shorter.
    """
    starts = [grid(length) for length in image.shape]
    counts = [len(start) for start in starts]
    if not all(counts):
        return np.zeros((*counts, LENGTH), np.float32)
    rows, cols = ((n + -n % b + 1) * STEP + 4 for n, b in zip(counts, _BUCKET, strict=True))
    window = np.pad(image.astype(np.float32), 2)[starts[0][0] :, starts[1][0] :][:rows, :cols]
    window = np.pad(window, ((0, rows - window.shape[0]), (0, cols - window.shape[1])))
    return np.asarray(describe(window[None]))[0, : counts[0], : counts[1]]


def _edge_filters() -> np.ndarray:
    """(2, 5, 5): derivatives of a Gaussian, down and across."""
    impulse = np.pad([[1.0]], 2)
    gaussian = ndimage.gaussian_filter(impulse, _EDGE_SIGMA, mode="constant", radius=2)
    filters = np.array(np.gradient(gaussian))
    return 2 * filters / np.abs(filters).sum((1, 2), keepdims=True)


def _cell_weights() -> np.ndarray:
    """(cell, pixel): a pixel is shared between the two nearest cells."""
    centres = np.arange(PATCH // _CELL) * _CELL + (_CELL - 1) / 2
    return np.maximum(1 - np.abs(np.arange(PATCH) - centres[:, None]) / _CELL, 0)


def _weighted_sum(weights: np.ndarray, arrays: list[jax.Array]) -> jax.Array:
    """As separate terms, which XLA fuses into one pass. Its one-channel convolutions are slow."""
    return jnp.asarray(sum(w * x for w, x in zip(weights.tolist(), arrays, strict=True) if w))


def _pool(x: jax.Array, axis: int) -> jax.Array:
    """Replaces an axis of pixels by one of patches and one of cells."""
    x = jnp.moveaxis(x, axis, 0).reshape(-1, STEP, *np.delete(x.shape, axis))
    pixels = [half[:, place] for half in (x[:-1], x[1:]) for place in range(STEP)]
    cells = [_weighted_sum(weights, pixels) for weights in _cell_weights()]
    return jnp.moveaxis(jnp.stack(cells, 1), (0, 1), (axis, axis + 1))


@jax.jit
def describe(images: jax.Array) -> jax.Array:
    """Describes (batch, row, col) images whose grid starts after a border of 2 pixels."""
    seen = list(taps(images[..., None], (5, 5), (1, 1), (1, 1), ((0, 0), (0, 0))))
    down, across = (_weighted_sum(weights.ravel(), seen)[..., 0] for weights in _edge_filters())
    magnitude = jnp.sqrt(down**2 + across**2)[:, None]
    angles = np.arange(_ORIENTATIONS)[:, None, None] * 2 * np.pi / _ORIENTATIONS
    along = across[:, None] * np.cos(angles) + down[:, None] * np.sin(angles)
    votes = magnitude * (jnp.maximum(along, 0) / jnp.maximum(magnitude, 1e-12)) ** _SHARPNESS
    cells = _pool(_pool(votes, 2), 4)  # Batch, orientation, row, its cell, column, its cell.
    raw = cells.transpose(0, 2, 4, 5, 3, 1).reshape(len(images), *cells.shape[2::2], LENGTH)
    length = jnp.linalg.norm(raw, axis=-1, keepdims=True)
    clipped = jnp.minimum(raw / jnp.maximum(length, 1), _CLIP)
    return jnp.where(
        length >= 1, clipped / jnp.linalg.norm(clipped, axis=-1, keepdims=True), clipped
    )

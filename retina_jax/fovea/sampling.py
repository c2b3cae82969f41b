"""Paper 1's dynamic hard-negative sampling, as pure XLA: weights, the draw, and the patches."""

import jax
import jax.numpy as jnp

from retina_jax.networks.convolution import Pair
from retina_jax.training.devices import Replicas

EXCLUSION = 50
MAX_ROTATION_DEGREES = 10.0
_LEAST_WEIGHT = 1e-20  # Keeps the draw defined when the network is right everywhere.


def background_mask(shape: Pair, extent: jax.Array, fovea: jax.Array) -> jax.Array:
    """(batch, *shape): inside each B-scan's `extent`, and outside the 50 × 50 round its fovea."""
    inside, excluded = [], []
    for axis, size in enumerate(shape):
        position = jnp.arange(size)
        offset = position - jnp.round(fovea[:, axis, None])
        inside.append(position < extent[:, axis, None])
        excluded.append((offset >= -EXCLUSION // 2) & (offset < EXCLUSION // 2))
    return outer_and(*inside) & ~outer_and(*excluded)


def outer_and(rows: jax.Array, cols: jax.Array) -> jax.Array:
    return rows[:, :, None] & cols[:, None, :]


def background_weights(probability: jax.Array, extent: jax.Array, fovea: jax.Array) -> jax.Array:
    """w = |y - l|, which on the background (l = 0) is the fovea probability; 0 elsewhere."""
    _, rows, cols = probability.shape
    background = background_mask((rows, cols), extent, fovea)
    return jnp.where(background, jnp.maximum(probability, _LEAST_WEIGHT), 0)


def _inverse_cdf(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """An index along the last axis for each uniform number. Never one of zero weight."""
    cumulative = jnp.cumsum(weights, axis=-1)
    # A parallel cumulative sum need not be flat across zeros, hence the explicit test.
    possible = jnp.where(weights > 0, cumulative, -1)
    return jnp.argmax(possible >= uniform[:, None] * possible.max(-1, keepdims=True), axis=-1)


def draw_pixels(
    key: jax.Array, weights: jax.Array, count: int, replicas: Replicas
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Draws pixels from the global batch with p = w / Σw, with replacement.

    It picks a B-scan, then a row, then a column, so the weights are read once, and devices
    exchange one number for each B-scan.

    Args:
        key: the same on every device.
        weights: this device's (batch, row, col).
        count: the number of draws in the global batch.

    Returns:
        Whether each draw is on this device and, for those that are, the index of its B-scan here
        and its (row, column).
    """
    uniform = jax.random.uniform(key, (3, count))
    row_sums = weights.sum(2)
    bscan = _inverse_cdf(replicas.gather(row_sums.sum(1))[None], uniform[0])
    device, bscan = jnp.divmod(bscan, len(weights))
    row = _inverse_cdf(row_sums[bscan], uniform[1])
    col = _inverse_cdf(weights[bscan, row], uniform[2])
    return device == replicas.index(), bscan, jnp.stack([row, col], axis=1)


def random_transforms(key: jax.Array, count: int) -> jax.Array:
    """(count, 2, 2) matrices: a left-right flip half the time, and a small rotation."""
    flip_key, angle_key = jax.random.split(key)
    flip = jax.random.rademacher(flip_key, (count,))
    limit = jnp.deg2rad(MAX_ROTATION_DEGREES)
    angle = jax.random.uniform(angle_key, (count,), minval=-limit, maxval=limit)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos, -sin * flip, sin, cos * flip], axis=1).reshape(count, 2, 2)


def cut_patches(
    images: jax.Array, bscan: jax.Array, centre: jax.Array, transform: jax.Array, shape: Pair
) -> jax.Array:
    """Bilinear patches from `images[bscan]`, each about its centre, zero outside the image."""
    rows, cols = (jnp.arange(size) - (size - 1) // 2 for size in shape)
    row, col = (
        centre[:, axis, None, None]
        + transform[:, axis, 0, None, None] * rows[:, None]
        + transform[:, axis, 1, None, None] * cols
        for axis in (0, 1)
    )
    index = jnp.broadcast_to(bscan[:, None, None], row.shape)

    # Interpolating across B-scans at whole indices would double the reads.
    def corner(at_row: jax.Array, at_col: jax.Array) -> jax.Array:
        value = images.at[index, at_row.astype(int), at_col.astype(int)].get(
            mode="fill", fill_value=0, wrap_negative_indices=False
        )
        return value * (1 - jnp.abs(row - at_row)) * (1 - jnp.abs(col - at_col))

    top, left = jnp.floor(row), jnp.floor(col)
    return (
        corner(top, left)
        + corner(top, left + 1)
        + corner(top + 1, left)
        + corner(top + 1, left + 1)
    )

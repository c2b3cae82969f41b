"""Anisotropic 3D Gaussian smoothing, equal to `scipy.ndimage.gaussian_filter`.

Values are smoothed where they lie: by OpenCV on the host, and by XLA on a device.
"""

import functools
from collections.abc import Sequence

import cv2
import jax
import jax.numpy as jnp
import numpy as np

type _Filter = tuple[jax.Array, jax.Array]

_TRUNCATE = 4.0


def radius(sigma_voxels: float) -> int:
    """SciPy's, less any weight too small for float32 to add."""
    return min(int(_TRUNCATE * sigma_voxels + 0.5), int(6 * sigma_voxels))


def _weights(sigma_voxels: float) -> np.ndarray:
    reach = radius(sigma_voxels)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma_voxels or 1)) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def smooth(values: np.ndarray, sigma_voxels: Sequence[float]) -> np.ndarray:
    """Smooths (B-scan, row, column) values, reflecting at the borders."""
    across, axial, lateral = map(_weights, sigma_voxels)
    flat = np.asarray(values, np.float32).reshape(len(values), -1)
    mixed = cv2.sepFilter2D(flat, -1, _weights(0), across, borderType=cv2.BORDER_REFLECT)
    smoothed = mixed.reshape(values.shape)
    for bscan in smoothed:
        bscan[:] = cv2.sepFilter2D(bscan, -1, lateral, axial, borderType=cv2.BORDER_REFLECT)
    return smoothed


def highest(
    values: np.ndarray | jax.Array, shape: Sequence[int], sigma_voxels: Sequence[float]
) -> tuple[float, np.ndarray]:
    """The highest smoothed value and its voxel. On a device, `values` may extend past `shape`."""
    if isinstance(values, np.ndarray):
        smoothed = smooth(values, sigma_voxels)
        height = smoothed.flat[index := smoothed.argmax()]
    else:
        filters = _device_filters(values.shape, tuple(shape), tuple(sigma_voxels))
        height, index = jax.device_get(_highest(values, *filters))
    return float(height), np.array(np.unravel_index(index, values.shape))


@functools.lru_cache(maxsize=32)
def _device_filters(
    padded: Sequence[int], shape: Sequence[int], sigma_voxels: Sequence[float]
) -> tuple[jax.Array, list[_Filter]]:
    """Each axis's weights, and the indices that reflect it. As data, they cost no compilation."""
    filters = [
        (_weights(sigma), np.pad(range(size), np.add(radius(sigma), (0, full - size)), "symmetric"))
        for full, size, sigma in zip(padded, shape, sigma_voxels, strict=True)
    ]
    return jax.device_put((np.array(shape), filters))


@jax.jit
def _highest(
    values: jax.Array, shape: jax.Array, filters: Sequence[_Filter]
) -> tuple[jax.Array, jax.Array]:
    inside = jnp.ones((), bool)
    for axis, (weights, sources) in enumerate(filters):
        size, reflected = values.shape[axis], jnp.take(values, sources, axis, mode="clip")
        shifted = (
            jax.lax.slice_in_dim(reflected, i, i + size, 1, axis) for i in range(len(weights))
        )
        values = functools.reduce(jnp.add, map(jnp.multiply, weights, shifted))
        values = jax.lax.optimization_barrier(values)  # Fused passes would multiply their work.
        inside = inside[..., None] & (jnp.arange(size) < shape[axis])
    index = jnp.argmax(jnp.where(inside, values, -jnp.inf))
    return values.ravel()[index], index

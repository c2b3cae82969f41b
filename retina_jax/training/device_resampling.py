"""Resamples a volume on an accelerator, where the host would take ten times the network's time."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks.convolution import Pair
from retina_jax.scans.resampling import resize
from retina_jax.scans.volume import OctVolume
from retina_jax.training.devices import chunk_size, on_cpu

# Each shape costs a compilation. Volumes come in few, and single B-scans in many.
_LEAST_BSCANS = 8
_LONGEST_SIDE = 2048  # A matrix's cost grows with its square.
_SENT_AS_THEY_ARE = np.uint8, np.uint16, np.float32


def pays(volume: OctVolume) -> bool:
    count, *sides = volume.shape
    return not on_cpu() and count >= _LEAST_BSCANS and max(sides) <= _LONGEST_SIDE


def batches(
    volume: OctVolume,
    shape: Pair,
    padded: Pair,
    finish: Callable[..., jax.Array] | None,
    *values: np.ndarray,
) -> Iterator[jax.Array]:
    """`finish(resample(bscan, shape), *its values)`, in chunks that are padded with zeros.

    `finish` is a `jax.tree_util.Partial`, and gets an image of the shape `padded`.
    """
    count, *sides = volume.shape
    size, finish = chunk_size(count), jax.device_put(finish)
    down, across = map(_matrix, sides, shape, padded)
    kind = volume.voxels.dtype if volume.voxels.dtype in _SENT_AS_THEY_ARE else np.float32
    for start in range(0, count, size):
        voxels, *own = (array[start : start + size] for array in (volume.voxels, *values))
        yield _resample(size, finish, down, across, np.asarray(voxels, kind), *own)


@functools.lru_cache(maxsize=32)
def _matrix(old: int, new: int, padded: int) -> jax.Array:
    """Resizing is linear, so resizing the identity gives the host's own weights."""
    weights = resize(np.eye(old, dtype=np.float32), (new, old))
    return jax.device_put(np.pad(weights, [(0, padded - new), (0, 0)]))


@jax.jit(static_argnums=0)
def _resample(
    size: int,
    finish: Callable[..., jax.Array] | None,
    down: jax.Array,
    across: jax.Array,
    *arrays: jax.Array,
) -> jax.Array:
    bscans, *values = (jnp.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in arrays)
    low, high = (f(bscans, (1, 2), keepdims=True).astype(jnp.float32) for f in (jnp.min, jnp.max))
    images = jnp.einsum("ri,bij,cj->brc", down, bscans - low, across, precision="highest")
    images /= jnp.where(low < high, high - low, 1)
    return images if finish is None else jax.vmap(finish)(images, *values)

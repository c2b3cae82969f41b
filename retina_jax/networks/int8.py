"""8-bit inference for any network made of `Conv` layers. The variables alone select it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

SCALE = "kernel_scale"
_LARGEST = 127
_LEAST_FEATURES = 32  # A first or last layer is cheap, and the most sensitive to rounding.


def quantize_kernels(variables: Any) -> Any:
    """Rounds convolution kernels to int8, with a scale for each output feature."""
    flat = traverse_util.flatten_dict(jax.device_get(variables))
    for path, kernel in list(flat.items()):
        if path[-1] == "kernel" and kernel.ndim == 4 and min(kernel.shape[2:]) >= _LEAST_FEATURES:
            scale = np.maximum(np.abs(kernel).max((0, 1, 2)), 1e-30) / _LARGEST
            flat[path], flat[*path[:-1], SCALE] = np.round(kernel / scale).astype(np.int8), scale
    return traverse_util.unflatten_dict(flat)


def quantize_images(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each image has its own scale, so its result does not depend on the rest of the batch."""
    scale = jnp.maximum(jnp.abs(x).max((1, 2, 3), keepdims=True), 1e-30) / _LARGEST
    return jnp.round(x * (1 / scale)).astype(jnp.int8), scale

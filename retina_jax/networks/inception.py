"""What Inception V3 and Inception-ResNet-v2 are both built from."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from retina_jax.networks.convolution import Pair
from retina_jax.networks.layers import Conv, average_pool, batch_norm, max_pool

ROW, COLUMN = (1, 7), (7, 1)
_EPSILON = 1e-3


def unit(
    x: jax.Array, name: str, features: int, size: int | Pair, stride: int = 1, pad: bool = True
) -> jax.Array:
    """Convolution, BatchNorm and ReLU. One with a stride is never padded."""
    x = Conv(features, size, stride, pad and stride == 1, use_bias=False, name=f"{name}.conv")(x)
    return nn.relu(batch_norm(x, f"{name}.bn", _EPSILON))


def chain(x: jax.Array, prefix: str, *units: tuple, first: int = 1) -> jax.Array:
    """Units in a row, numbered from `first`."""
    for number, settings in enumerate(units, first):
        x = unit(x, f"{prefix}{number}", *settings)
    return x


def pooled_unit(x: jax.Array, name: str, features: int, count_padding: bool = True) -> jax.Array:
    """A 3 × 3 average, then a 1 × 1 unit."""
    # Pooling commutes with a 1 × 1 convolution, after which there are far fewer features.
    x = average_pool(Conv(features, 1, use_bias=False, name=f"{name}.conv")(x), 3)
    if not count_padding:
        x /= average_pool(jnp.ones((1, *x.shape[1:3], 1), x.dtype), 3)
    return nn.relu(batch_norm(x, f"{name}.bn", _EPSILON))


def stem(names: Sequence[str], x: jax.Array) -> jax.Array:
    x = unit(x, names[0], 32, 3, stride=2)
    x = unit(x, names[1], 32, 3, pad=False)
    x = max_pool(unit(x, names[2], 64, 3), 3, 2)
    x = unit(x, names[3], 80, 1)
    return max_pool(unit(x, names[4], 192, 3, pad=False), 3, 2)

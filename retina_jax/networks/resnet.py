"""ResNet-18 (He et al. 2016) as a list of stages."""

from functools import partial

import flax.linen as nn
import jax

from retina_jax.networks.layers import Conv, Stage, batch_norm, max_pool


def _normed(x: jax.Array, conv: str, norm: str, features: int, size: int, stride: int) -> jax.Array:
    return batch_norm(Conv(features, size, stride, use_bias=False, name=conv)(x), norm, 1e-5)


def _stem(x: jax.Array) -> jax.Array:
    return max_pool(nn.relu(_normed(x, "conv1", "bn1", 64, 7, 2)), 3, 2, pad=True)


def _block(name: str, features: int, x: jax.Array) -> jax.Array:
    stride = 1 if features == x.shape[-1] else 2
    y = nn.relu(_normed(x, f"{name}.conv1", f"{name}.bn1", features, 3, stride))
    y = _normed(y, f"{name}.conv2", f"{name}.bn2", features, 3, 1)
    if stride > 1:
        x = _normed(x, f"{name}.downsample.0", f"{name}.downsample.1", features, 1, stride)
    return nn.relu(x + y)


STAGES: tuple[Stage, ...] = (
    _stem,
    *(partial(_block, f"layer{n}.{index}", 32 << n) for n in range(1, 5) for index in range(2)),
)

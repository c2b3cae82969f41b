"""FCN-32s, FCN-16s and FCN-8s (Long et al. 2015) on VGG16."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks.layers import Conv, max_pool

REPOSITORY = "timm/vgg16.tv_in1k"
_BLOCKS = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)
_DROPOUT = 0.5


class Vgg16(nn.Module):
    """Maps RGB images to pool3, pool4 and fc7. fc6 and fc7 are convolutions."""

    width: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, dropout_keys: jax.Array | None = None) -> list[jax.Array]:
        pools, index = [], 0
        for features, count in _BLOCKS:
            for _ in range(count):
                x = nn.relu(Conv(self._scaled(features), name=f"features.{index}")(x))
                index += 2
            x, index = max_pool(x, 2, 2), index + 1
            pools.append(x)
        for number, size in (1, 7), (2, 1):
            x = nn.relu(Conv(self._scaled(4096), size, name=f"pre_logits.fc{number}")(x))
            if dropout_keys is not None:
                x = jax.vmap(_drop, (0, 0, None))(x, dropout_keys, number)
        return [pools[2], pools[3], x]

    def _scaled(self, features: int) -> int:
        return max(1, round(features * self.width))


def _drop(x: jax.Array, key: jax.Array, layer: int) -> jax.Array:
    kept = jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - _DROPOUT, x.shape)
    return jnp.where(kept, x / (1 - _DROPOUT), 0)


class Fcn(nn.Module):
    """Maps grey (batch, row, col) images, a multiple of 32 a side, to two logits a pixel.

    Attributes:
        stride: 32, 16 or 8: the pitch of the finest scores, before fixed bilinear upsampling.
    """

    stride: int = 16
    width: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, dropout_keys: jax.Array | None = None) -> jax.Array:
        """Give one key for each image to train, so that dropout is the same on any devices."""
        rgb = jnp.repeat(images[..., None], 3, -1).astype(self.dtype)
        features = Vgg16(self.width, name="backbone")(rgb, dropout_keys)
        scores = jnp.zeros((len(images), 1, 1, 2))
        for stride, x in zip((32, 16, 8), reversed(features), strict=True):
            if stride >= self.stride:
                scores = _upsample(scores, x.shape[1:3]) + Conv(2, 1, name=f"score{stride}")(x)
        return _upsample(scores, images.shape[1:])


def _upsample(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.image.resize(x, (len(x), *shape, x.shape[-1]), "bilinear")


def zero_scores(variables: Any) -> None:
    """Score layers start at zero, so that the first gradients do not wreck the backbone."""
    for name, layer in variables["params"].items():
        if name.startswith("score"):
            layer.update({leaf: np.zeros(x.shape, np.float32) for leaf, x in layer.items()})

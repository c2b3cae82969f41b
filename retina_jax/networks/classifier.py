"""An ImageNet backbone, cut after any stage, with a new output layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks import inception_resnet_v2, inception_v3, resnet
from retina_jax.networks.layers import Stage


class Recipe(NamedTuple):
    stages: Sequence[Stage]
    repository: str
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    smallest: int  # The least side of an image.


BACKBONES = {
    "inception_resnet_v2": Recipe(
        inception_resnet_v2.STAGES, "timm/inception_resnet_v2.tf_in1k", (0.5,), (0.5,), 75
    ),
    "inception_v3": Recipe(inception_v3.STAGES, "timm/inception_v3.tv_in1k", (0.5,), (0.5,), 75),
    "resnet18": Recipe(
        resnet.STAGES, "timm/resnet18.tv_in1k", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 32
    ),
}


class Backbone(nn.Module):
    """Runs stages `start` to `stop`. The first takes RGB or grey images in 0 to 1."""

    network: str
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, start: int = 0, stop: int | None = None) -> jax.Array:
        recipe = BACKBONES[self.network]
        stages = recipe.stages[start:stop]
        if stages and not start:
            x = jnp.broadcast_to(x.reshape(*x.shape[:3], -1), (*x.shape[:3], 3))
            x = (x - np.array(recipe.mean)) / np.array(recipe.sd)
        x = x.astype(self.dtype)
        for stage in stages:
            # Or XLA fuses a chain of residual sums, and works it out again for every block.
            x = jax.lax.optimization_barrier(stage(x))
        return x


class Classifier(nn.Module):
    """Maps images to logits.

    Attributes:
        stages: how many of the backbone's stages to keep.
        frozen_stages: how many of those pass no gradient.
        max_pooling: also give the output layer each feature's maximum, which a small lesion moves
            more than it moves the mean.
    """

    network: str
    outputs: int
    stages: int
    frozen_stages: int = 0
    max_pooling: bool = False
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.backbone = Backbone(self.network, self.dtype)
        self.head = nn.Dense(self.outputs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.upper(jax.lax.stop_gradient(self.lower(images)))

    def lower(self, images: jax.Array) -> jax.Array:
        return self.backbone(images, 0, self.frozen_stages) if self.frozen_stages else images

    def pooled(self, lower: jax.Array) -> jax.Array:
        x = self.backbone(lower, self.frozen_stages, self.stages).astype(jnp.float32)
        return jnp.concatenate([x.mean((1, 2)), *[x.max((1, 2))] * self.max_pooling], -1)

    def upper(self, lower: jax.Array) -> jax.Array:
        return self.head(self.pooled(lower))

"""An ImageNet backbone with a linear output layer that answers in the targets' own units."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from retina_jax.networks.classifier import Classifier


class Rescale(nn.Module):
    """A fixed scale and offset for each feature, in the collection "units"."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.variable("units", "scale", jnp.ones, x.shape[-1:])
        offset = self.variable("units", "offset", jnp.zeros, x.shape[-1:])
        return x * scale.value + offset.value


class Regressor(Classifier):
    """Maps images to (batch, target). The output layer works on standardised values."""

    def setup(self) -> None:
        super().setup()
        self.features, self.targets = Rescale(), Rescale()

    def upper(self, lower: jax.Array) -> jax.Array:
        return self._read_out(self.pooled(lower))

    def activation_maps(self, images: jax.Array) -> jax.Array:
        """(batch, row, column, target): the estimate at each place, whose mean is the output.

        These are the class activation maps of Zhou et al. (2016), with the bias left in.
        """
        return self._read_out(self.backbone(images, 0, self.stages).astype(jnp.float32))

    def _read_out(self, features: jax.Array) -> jax.Array:
        return self.targets(self.head(self.features(features)))

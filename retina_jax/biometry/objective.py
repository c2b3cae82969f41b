"""The regressor's loss."""

import jax
import jax.numpy as jnp
import optax

from retina_jax.training.devices import Tree
from retina_jax.training.transfer import FineTuning


class Huber(FineTuning):
    """The mean over targets, in units of each one's scale. A missing measurement adds nothing."""

    def images(self, examples: Tree) -> jax.Array:
        return examples["pixels"] / 255

    def compare(self, outputs: jax.Array, variables: Tree, examples: Tree) -> jax.Array:
        measured = examples["values"]
        errors = jnp.where(jnp.isnan(measured), 0, outputs - jnp.nan_to_num(measured))
        return optax.huber_loss(errors / variables["units"]["targets"]["scale"]).mean(-1)

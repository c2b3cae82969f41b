"""A classifier's loss."""

import dataclasses

import jax
import optax

from retina_jax.training.devices import Tree
from retina_jax.training.transfer import FineTuning


@dataclasses.dataclass(frozen=True)
class CrossEntropy(FineTuning):
    label_smoothing: float

    def compare(self, outputs: jax.Array, variables: Tree, examples: Tree) -> jax.Array:
        target = jax.nn.one_hot(examples["label"], outputs.shape[-1])
        return optax.softmax_cross_entropy(
            outputs, optax.smooth_labels(target, self.label_smoothing)
        )

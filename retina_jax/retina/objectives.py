"""The segmentation losses. Unlabelled pixels and columns add nothing to either."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from retina_jax.networks.boundary_net import BoundaryNet
from retina_jax.networks.fcn import Fcn
from retina_jax.scans.labels import IGNORED, RETINA
from retina_jax.training.devices import Replicas, Tree
from retina_jax.training.step import Objective

_TARGET_ROWS = 1.0  # The SD of a tracing.


def _mean_where(values: jax.Array, counted: jax.Array) -> jax.Array:
    """For each example; 0 if nothing counts."""
    axes = tuple(range(1, values.ndim))
    return values.sum(axes, where=counted) / jnp.maximum(counted.sum(axes), 1)


@dataclasses.dataclass(frozen=True)
class PixelLoss(Objective):
    """The paper's: cross-entropy at each pixel, with dropout."""

    network: Fcn

    def examples(self, variables: Tree, batch: Tree, key: jax.Array, replicas: Replicas) -> Tree:
        keys = jax.random.split(key, len(batch["image"]) * replicas.count)
        return {**batch, "key": replicas.share(keys)}

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        logits = jnp.asarray(self.network.apply(variables, examples["image"], examples["key"]))
        labels = examples["labels"]
        log_odds = logits[..., 1] - logits[..., 0]
        losses = optax.sigmoid_binary_cross_entropy(log_odds, labels == RETINA)
        return _mean_where(losses, labels != IGNORED)


@dataclasses.dataclass(frozen=True)
class BoundaryLoss(Objective):
    """Cross-entropy over each column's rows for both edges, and for whether it has retina."""

    network: BoundaryNet

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        logits, log_odds = self.network.apply(variables, examples["image"])
        edges, present = examples["edges"], examples["present"]
        row = jnp.arange(logits.shape[2])[:, None]
        inside = row < examples["rows"][:, None, None, None]
        first_and_last = jnp.nan_to_num(edges) + jnp.array([[0.5], [-0.5]])
        distance = (row - first_and_last[:, :, None]) / _TARGET_ROWS
        target = jax.nn.softmax(-0.5 * distance**2, 2, where=inside)
        rows = jax.nn.logsumexp(logits, 2, where=inside) - (target * logits).sum(2)
        columns = optax.sigmoid_binary_cross_entropy(log_odds, jnp.nan_to_num(present))
        return _mean_where(rows, jnp.isfinite(edges)) + _mean_where(columns, jnp.isfinite(present))

"""Starts a network from an ImageNet backbone, freezes its lower stages, and runs it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from retina_jax.errors import InputError
from retina_jax.networks.classifier import BACKBONES, Classifier
from retina_jax.networks.imagenet import import_weights
from retina_jax.networks.layers import variable_shapes
from retina_jax.training.devices import Tree, chunk_size, in_chunks
from retina_jax.training.step import Objective


@dataclasses.dataclass(frozen=True)
class FineTuning(Objective):
    """Trains the stages above the frozen ones, whose BatchNorm statistics never change."""

    network: Classifier
    update_batch_norm: bool = dataclasses.field(default=False, kw_only=True)

    def lower(self, variables: Tree, examples: Tree) -> jax.Array:
        """The output of the frozen stages."""
        return jnp.asarray(self.network.apply(variables, self.images(examples), method="lower"))

    def images(self, examples: Tree) -> jax.Array:
        return examples["image"]

    def compare(self, outputs: jax.Array, variables: Tree, examples: Tree) -> jax.Array:
        """One loss for each example."""
        raise NotImplementedError

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        return self.loss_and_updates(variables, examples)[0]

    def loss_and_updates(self, variables: Tree, examples: Tree) -> tuple[jax.Array, Tree]:
        lower = jax.lax.stop_gradient(self.lower(variables, examples))
        mutable = ["batch_stats"] * self.update_batch_norm
        outputs, changed = self.network.apply(variables, lower, method="upper", mutable=mutable)
        return self.compare(outputs, variables, examples), changed


def check_backbone(network: str, stages: int, frozen_stages: int) -> None:
    if network not in BACKBONES:
        raise InputError(f"model.network must be one of {', '.join(BACKBONES)}, not {network!r}")
    most = len(BACKBONES[network].stages)
    if not (0 < stages <= most and 0 <= frozen_stages <= stages):
        raise InputError(
            f"model.stages must be from 1 to {most} for {network}, and frozen_stages from 0 to that"
        )


def check_size(network: str, side: int) -> None:
    if side < (smallest := BACKBONES[network].smallest):
        raise InputError(f"preprocessing.size must be at least {smallest} for {network}")


def pretrained_variables(network: Classifier, imagenet_weights: str = "") -> Tree:
    """The ImageNet backbone. Every other variable is zero."""
    recipe = BACKBONES[network.network]
    shapes = variable_shapes(network, (1, recipe.smallest, recipe.smallest))
    like = {name: tree.pop("backbone") for name, tree in shapes.items() if "backbone" in tree}
    variables = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), shapes)
    for name, tree in import_weights(like, recipe.repository, imagenet_weights).items():
        variables[name]["backbone"] = tree
    return variables


def frozen_layers(network: Classifier) -> set[str]:
    side = BACKBONES[network.network].smallest
    init = functools.partial(network.init, method="lower")
    shapes = jax.eval_shape(init, jax.random.key(0), np.zeros((1, side, side), np.float32))
    return set(shapes.get("params", {}).get("backbone", {}))


def sparing_frozen(
    optimizer: optax.GradientTransformation, network: Classifier, variables: Tree
) -> optax.GradientTransformation:
    """Frozen layers get no gradient, but weight decay would still shrink them."""
    frozen = frozen_layers(network)
    mask = jax.tree.map_with_path(lambda path, _: path[1].key in frozen, variables["params"])
    return optax.chain(optimizer, optax.masked(optax.set_to_zero(), mask))


@functools.partial(jax.jit, static_argnums=(0, 1))
def apply_network(network: Classifier, method: str, variables: Tree, x: jax.Array) -> Any:
    return network.apply(variables, x, method=method)


def run_network(
    network: Classifier, variables: Tree, x: np.ndarray, method: str = "__call__"
) -> np.ndarray:
    function = functools.partial(apply_network, network, method, jax.device_put(variables))
    return in_chunks(function, x, chunk_size(len(x)))

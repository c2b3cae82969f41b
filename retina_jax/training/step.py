"""The training step: one pure function for every task and device count."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from retina_jax.training.devices import Replicas, Tree, on_cpu

# On the CPU a few examples at a time keep the activations in cache.
_CPU_MICROBATCH = 2


class State(NamedTuple):
    step: jax.Array | np.ndarray
    variables: Tree
    optimizer: Tree

    @classmethod
    def initial(cls, variables: Tree, optimizer: optax.GradientTransformation) -> "State":
        return cls(np.zeros((), np.int32), variables, jax.jit(optimizer.init)(variables["params"]))


class Objective:
    """What a step minimises.

    Attributes:
        update_batch_norm: whether an example's loss depends on the rest of the batch.
    """

    update_batch_norm = False

    def examples(self, variables: Tree, batch: Tree, key: jax.Array, replicas: Replicas) -> Tree:
        """Turns a device's batch into what the loss sees. `key` is the same on every device."""
        return batch

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        """One loss for each example."""
        raise NotImplementedError

    def loss_and_updates(self, variables: Tree, examples: Tree) -> tuple[jax.Array, Tree]:
        """With `update_batch_norm`: the losses, and the collections that the batch has changed."""
        raise NotImplementedError


def make_step(
    objective: Objective, optimizer: optax.GradientTransformation, replicas: Replicas, seed: int
) -> Callable[[State, Tree], tuple[State, jax.Array]]:
    """Returns `step(state, batch) -> (state, loss)`. Its randomness depends on the step alone."""

    def step(state: State, batch: Tree) -> tuple[State, jax.Array]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        examples = objective.examples(state.variables, batch, key, replicas)
        if objective.update_batch_norm:
            (loss, changed), gradients = replicas.with_axis(
                lambda: _whole_batch(objective, state.variables, examples)
            )
        else:
            (loss, gradients), changed = _in_microbatches(objective, state.variables, examples), {}
        loss, gradients = replicas.mean((loss, gradients))
        params = state.variables["params"]
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        variables = {**state.variables, **changed, "params": optax.apply_updates(params, updates)}
        return State(state.step + 1, variables, optimizer_state), loss

    return step


def _whole_batch(objective: Objective, variables: Tree, examples: Tree) -> Tree:
    def mean_loss(params: Tree) -> tuple[jax.Array, Tree]:
        losses, changed = objective.loss_and_updates({**variables, "params": params}, examples)
        return losses.mean(), changed

    return jax.value_and_grad(mean_loss, has_aux=True)(variables["params"])


def _in_microbatches(objective: Objective, variables: Tree, examples: Tree) -> Tree:
    params, count = variables["params"], len(jax.tree.leaves(examples)[0])
    size = math.gcd(count, _CPU_MICROBATCH) if on_cpu() else count

    def share_of_loss(params: Tree, some: Tree) -> jax.Array:
        return objective.loss({**variables, "params": params}, some).sum() / count

    def accumulate(total: Tree, some: Tree) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(share_of_loss)(params, some)), None

    microbatches = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), examples)
    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, params)
    return jax.lax.scan(accumulate, zeros, microbatches)[0]

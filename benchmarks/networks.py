"""The papers' large networks on both sides: inference, and a training step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from benchmarks import torch_networks
from benchmarks.table import call_cost, row, step_cost
from retina_jax.networks.classifier import Classifier
from retina_jax.networks.fcn import Fcn
from retina_jax.networks.int8 import quantize_kernels
from retina_jax.networks.layers import he_normal_variables
from retina_jax.training.devices import Tree, compute_dtype, on_cpu
from retina_jax.training.step import Objective


class Pair(NamedTuple):
    name: str
    ours: Callable[..., Any]
    peer: Callable[[], Any]
    side: int

    def build(self) -> tuple[Any, Tree]:
        network = self.ours(dtype=compute_dtype("auto"))
        return network, he_normal_variables(network, 0, (1, self.side, self.side))


PAIRS = {
    "inception_resnet": Pair(
        "Inception-ResNet-v2",
        functools.partial(Classifier, "inception_resnet_v2", 1, 44),
        torch_networks.inception_resnet_v2,
        500,
    ),
    "inception": Pair(
        "Inception V3",
        functools.partial(Classifier, "inception_v3", 3, 12),
        torch_networks.inception_v3,
        299,
    ),
    "fcn": Pair("FCN-16s", Fcn, torch_networks.Fcn16s, 256),
}


def inference(batch: int, pair: Pair) -> None:
    network, variables = pair.build()
    images = jax.random.uniform(jax.random.key(0), (batch, pair.side, pair.side))
    apply = functools.partial(_apply, network)
    sizes = {1, batch} if on_cpu() else {batch}  # Either side may go one image at a time.
    theirs = min(batch / n * torch_networks.fastest(pair.peer, n, pair.side)[1] for n in sizes)
    title = f"{pair.name}, batch of {batch}"
    row(title, call_cost(apply, jax.device_put(variables), images), theirs)
    if on_cpu():
        ours = call_cost(apply, jax.device_put(quantize_kernels(variables)), images)
        row(f"{title}, ours in int8", ours, theirs)
        if batch == 1:
            row(f"{title}, both in int8", ours, torch_networks.int8_seconds(pair.peer, pair.side))


def _apply(network: Any, variables: Tree, images: jax.Array) -> jax.Array:
    """On the CPU one image at a time stays in cache."""
    if on_cpu() and len(images) > 1:
        return jax.lax.map(functools.partial(network.apply, variables), images[:, None])
    return network.apply(variables, images)


@dataclasses.dataclass(frozen=True)
class _MeanOutput(Objective):
    network: Any

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        outputs = self.network.apply(variables, examples)
        return outputs.reshape(len(outputs), -1).mean(1)


def training(pair: Pair) -> None:
    """Every layer trains, with BatchNorm's statistics frozen."""
    network, variables = pair.build()
    batch = 4 if on_cpu() else 32
    kinds = ["float32"] * on_cpu() + ["bfloat16"] * torch_networks.HALF
    images = np.random.default_rng(0).random((batch, pair.side, pair.side), np.float32)
    peers = [torch_networks.step_seconds(pair.peer, images, kind == "bfloat16") for kind in kinds]
    # So low a rate cannot make random weights diverge, and the work is the same.
    ours = step_cost(_MeanOutput(network), optax.sgd(1e-30), variables, images)
    for kind, theirs in zip(kinds, peers, strict=True):
        row(f"{pair.name}, training step of {batch}; peer in {kind}", ours, theirs)


PARTS: dict[str, Callable[[Pair], None]] = {
    "1": functools.partial(inference, 1),
    "32": functools.partial(inference, 32),
    "training": training,
}

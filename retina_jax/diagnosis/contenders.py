"""Classifiers that are cheap to train again for each split of a comparison.

What does not depend on the split, sparse codes or the frozen stages' output, is computed once.
"""

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np

from retina_jax.diagnosis import architectures, scspm
from retina_jax.diagnosis.cases import Crops
from retina_jax.diagnosis.preprocessing import Preprocessing
from retina_jax.diagnosis.sparse_coding import Encoder
from retina_jax.training import heads, transfer
from retina_jax.training.cross_entropy import CrossEntropy
from retina_jax.training.devices import Devices, Tree, compute_dtype
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.run import updates_batch_norm
from retina_jax.training.step import State, make_step

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# Training indices, their classes, test indices, and the dictionary's indices, to test logits.
type Fit = Callable[[np.ndarray, np.ndarray, np.ndarray, tuple[int, ...]], np.ndarray]

_IMAGES_AT_ONCE = 64


class Scspm:
    def __init__(self, config: "ConfigDict") -> None:
        self._config = config

    def on(self, crops: Crops, preprocessing: Preprocessing) -> Fit:
        settings, seed = self._config.scspm, self._config.seed

        @functools.lru_cache(2)
        def features(sample: tuple[int, ...]) -> np.ndarray:
            images = (crops[index] for index in sample)
            atoms = scspm.dictionary_from(
                images, len(sample), settings.atoms, settings.penalty, seed
            )
            return scspm.features(Encoder(atoms, settings.penalty), crops)

        def fit(
            train: np.ndarray, truths: np.ndarray, test: np.ndarray, sample: tuple[int, ...]
        ) -> np.ndarray:
            x, outputs = features(sample), len(self._config.model.classes)
            head = heads.svm_head(x[train], truths, outputs, settings.svm_cost)
            return x[test] @ head["kernel"] + head["bias"]

        return fit


class _UpperStages(CrossEntropy):
    def lower(self, variables: Tree, examples: Tree) -> jax.Array:
        return examples["lower"]


class Network:
    """Transfer learning, then `comparison.epochs` of fine-tuning with no augmentation."""

    def __init__(self, config: "ConfigDict") -> None:
        self._config, self._devices = config, Devices()
        self._devices.check_batch_size(config.batch_size)
        model = {**config.model, "other_output": False}
        dtype = compute_dtype(config.dtype)
        self._network = architectures.build_network(model, config.frozen_stages, dtype)
        self._whole = transfer.pretrained_variables(self._network, config.imagenet_weights)
        frozen = transfer.frozen_layers(self._network)
        self._upper = {
            collection: {"backbone": {k: v for k, v in tree["backbone"].items() if k not in frozen}}
            for collection, tree in self._whole.items()
        }
        settings = config.optimizer
        # A constant rate lets splits of any size share one compiled step.
        rate = make_schedule("constant", settings.learning_rate, 1)
        self._optimizer = make_optimizer(settings.name, rate, settings.weight_decay)
        objective = _UpperStages(
            self._network, config.label_smoothing, update_batch_norm=updates_batch_norm(config)
        )
        step = make_step(objective, self._optimizer, self._devices.replicas, config.seed)
        self._step = self._devices.compile(step)

    def on(self, crops: Crops, preprocessing: Preprocessing) -> Fit:
        run = functools.partial(transfer.run_network, self._network)
        whole, images = jax.device_put(self._whole), map(preprocessing.network_input, crops)
        lower = np.concatenate(
            [run(whole, np.stack(x), "lower") for x in itertools.batched(images, _IMAGES_AT_ONCE)]
        )
        pooled = run(self._upper, lower, "pooled")

        def fit(
            train: np.ndarray, truths: np.ndarray, test: np.ndarray, sample: tuple[int, ...]
        ) -> np.ndarray:
            head = heads.transfer_head(pooled[train], truths, self._network.outputs)
            variables = {**self._upper, "params": {**self._upper["params"], "head": head}}
            return run(self._fine_tune(variables, lower[train], truths), lower[test], "upper")

        return fit

    def _fine_tune(self, variables: Tree, lower: np.ndarray, truths: np.ndarray) -> Tree:
        config, devices = self._config, self._devices
        steps = -(-config.comparison.epochs * len(truths) // config.batch_size)
        odds = 1 / np.bincount(truths)[truths]
        draws = np.random.default_rng(config.seed).choice(
            len(truths), (steps, config.batch_size), p=odds / odds.sum()
        )
        state = devices.replicate(State.initial(variables, self._optimizer))
        for batch in devices.prefetch({"lower": lower[i], "label": truths[i]} for i in draws):
            state, _ = self._step(state, batch)
        return devices.to_host(state.variables)


def by_name(config: "ConfigDict", name: str) -> Scspm | Network:
    return Scspm(config) if name == architectures.SCSPM else Network(config)

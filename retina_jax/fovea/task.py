"""Assembles the fovea task for the training loop from a config."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from retina_jax.errors import InputError
from retina_jax.fovea import metrics, objectives
from retina_jax.fovea.architectures import build_network, initial_variables, search_stride
from retina_jax.fovea.cases import CaseLoader, simulated_shape
from retina_jax.fovea.detector import FoveaDetector
from retina_jax.fovea.examples import Examples
from retina_jax.fovea.eyes import Eyes, resample_eye
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.networks.dilated import PixelClassifier
from retina_jax.training import hosts
from retina_jax.training.devices import Tree, compute_dtype
from retina_jax.training.loop import Task
from retina_jax.training.run import Run
from retina_jax.training.step import Objective

_CROP_UM = 1248.0, 5888.0  # Depth and width of augmented examples.


def make_task(run: Run, train: Sequence[CaseLoader], validation: Sequence[CaseLoader]) -> Task:
    """`train` holds the real eyes, if any."""
    config = run.config
    network = build_network(**config.model, dtype=compute_dtype(config.dtype))
    objective, optimizer = _objective(config, network), run.optimizer()
    # Most of a whole B-scan is background, while half of the patches are fovea.
    prior = 0.5 if isinstance(objective, objectives.SampledPatches) else 0.003
    variables = run.variables(lambda: initial_variables(network, config.seed, prior))
    batches = run.batches(_examples(config, train))
    validate = functools.partial(_validate, validation, run.info) if validation else None
    return Task(variables, objective, optimizer, batches, validate, run.info)


def _objective(config: ConfigDict, network: PixelClassifier) -> Objective:
    stride = search_stride(config.model.network)
    if config.objective == "gaussian_target":
        if any(layer.size != (1, 1) for layer in network.head):
            stride = 1, 1  # A lattice would train an estimate of this network, not the network.
        return objectives.GaussianTarget(
            network, stride, (config.preprocessing.axial_um, config.preprocessing.lateral_um)
        )
    others: dict[str, Objective] = {
        "hard_negatives": objectives.SampledPatches(
            network, (1, 1) if config.exact_mining else stride
        ),
        "random_negatives": objectives.SampledPatches(network, None),
        "fully_convolutional": objectives.FullyConvolutional(network),
    }
    if config.objective not in others:
        raise InputError(
            f"objective must be gaussian_target, {', '.join(others)}, not {config.objective!r}"
        )
    if config.data.peripheral_share or config.data.augment:
        raise InputError(
            f"objective {config.objective} needs the fovea in every B-scan: start from the "
            "paper preset, or set data.peripheral_share=0 and data.augment=False"
        )
    return others[config.objective]


def _examples(config: ConfigDict, train: Sequence[CaseLoader]) -> Examples:
    preprocessing, data = Preprocessing(**config.preprocessing), config.data
    eyes = Eyes(
        hosts.share(
            lambda load: resample_eye(load(), preprocessing, data.peripheral_share > 0),
            train,
            "Preparing",
            threaded=True,
        )
    )
    if data.augment:
        rows, cols = (
            round(_CROP_UM[0] / preprocessing.axial_um),
            round(_CROP_UM[1] / preprocessing.lateral_um),
        )
    else:
        rows, cols = eyes.largest if train else simulated_shape(preprocessing)
    return Examples(
        eyes,
        preprocessing,
        seed=config.seed,
        canvas=(rows, cols),
        simulated_share=data.simulated_share,
        peripheral_share=data.peripheral_share,
        augment=data.augment,
    )


def _validate(
    loaders: Sequence[CaseLoader], info: dict[str, Any], variables: Tree
) -> dict[str, float]:
    detector = FoveaDetector(variables, info)

    def error(load: CaseLoader) -> float:
        case = load()
        return metrics.capped_error(case, detector.predict(case.volume).position)

    return {"error": float(np.mean(list(hosts.share(error, loaders))))}

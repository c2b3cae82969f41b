"""The regressor's first variables."""

import logging

import jax
import numpy as np

from retina_jax.biometry.cases import Crops
from retina_jax.networks.regressor import Regressor
from retina_jax.training.devices import Tree
from retina_jax.training.transfer import run_network

_log = logging.getLogger(__name__)
_RIDGE_PHOTOS = 1024
_FEATURE_LENGTH = 4.0


def with_new_output_layer(
    network: Regressor, variables: Tree, crops: Crops, standardize: bool, seed: int
) -> Tree:
    """Keeps the backbone. The estimates start from the training mean.

    With `standardize`, features and targets are scaled and ridge regression sets the layer, so that
    fine-tuning does not begin by wrecking the backbone. Without it the layer is random.
    """
    rng, values = np.random.default_rng(seed), crops.values
    width = len(variables["params"]["head"]["kernel"])
    units = {
        "features": {"scale": np.ones(width), "offset": np.zeros(width)},
        "targets": {"scale": np.ones(network.outputs), "offset": np.nanmean(values, 0)},
    }
    head = {
        "kernel": rng.normal(0, 0.01, (width, network.outputs)),
        "bias": np.zeros(network.outputs),
    }
    if standardize:
        _log.info("Fitting the output layer to the frozen features.")
        some = rng.permutation(len(crops))[:_RIDGE_PHOTOS].tolist()
        whole, placed = network.clone(frozen_stages=0), jax.device_put(variables)
        features = np.concatenate(
            [
                run_network(whole, placed, crops.pixels(batch) / np.float32(255), "pooled")
                for batch in crops.batches(some)
            ]
        )
        # One scale for all, since a feature that is seldom on would otherwise get a huge weight.
        scale = _FEATURE_LENGTH / (np.linalg.norm(features.std(0)) or 1)
        units["features"] = {"scale": np.full(width, scale), "offset": -scale * features.mean(0)}
        units["targets"]["scale"] = np.nanstd(values, 0)
        standard = (values[some] - units["targets"]["offset"]) / units["targets"]["scale"]
        head["kernel"] = _ridge(scale * (features - features.mean(0)), standard)
    units, head = jax.tree.map(lambda x: x.astype(np.float32), (units, head))
    return {**variables, "units": units, "params": {**variables["params"], "head": head}}


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import RidgeCV

    kernel = np.zeros((features.shape[1], targets.shape[1]))
    for index, known in enumerate(np.isfinite(targets.T)):
        if known.sum() > 2:
            ridge = RidgeCV(np.logspace(-1, 4, 11)).fit(features[known], targets[known, index])
            kernel[:, index] = ridge.coef_
    return kernel

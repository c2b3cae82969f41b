"""Linear output layers, fitted to fixed features."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from retina_jax.networks.classifier import Classifier
from retina_jax.training.devices import Tree
from retina_jax.training.transfer import pretrained_variables, run_network

_log = logging.getLogger(__name__)
_FEATURE_LENGTH = 8.0  # The longer, the less the output layer is regularised.
_TRANSFER_EXAMPLES = 256


def transferred_classifier(
    network: Classifier, examples: Callable[[int], Tree], imagenet_weights: str
) -> Tree:
    """Fits the output layer first, so that fine-tuning does not begin by wrecking the backbone."""
    variables = pretrained_variables(network, imagenet_weights)
    _log.info("Fitting the output layer to the frozen ImageNet features.")
    drawn = [examples(index) for index in range(_TRANSFER_EXAMPLES)]
    images, truths = (np.stack([one[name] for one in drawn]) for name in ("image", "label"))
    features = run_network(network.clone(frozen_stages=0), variables, images, "pooled")
    variables["params"]["head"] = transfer_head(features, truths, network.outputs)
    return variables


def transfer_head(features: np.ndarray, truths: np.ndarray, outputs: int) -> Tree:
    """Transfer learning: logistic regression on a frozen backbone's features."""
    from sklearn.linear_model import LogisticRegression

    # One scale for all, since a feature that is seldom on would otherwise get a huge weight.
    mean, scale = features.mean(0), np.linalg.norm(features.std(0)) / _FEATURE_LENGTH + 1e-6
    estimator = LogisticRegression(class_weight="balanced", max_iter=300)
    head = _as_layer(estimator.fit((features - mean) / scale, truths), outputs)
    kernel = head["kernel"] / scale
    return {"kernel": kernel, "bias": head["bias"] - mean @ kernel}


def svm_head(features: np.ndarray, truths: np.ndarray, outputs: int, cost: float) -> Tree:
    """One linear SVM for each class against the rest."""
    from sklearn.svm import LinearSVC

    estimator = LinearSVC(C=cost, class_weight="balanced", max_iter=5000, random_state=0)
    return _as_layer(estimator.fit(features, truths), outputs)


def _as_layer(estimator: Any, outputs: int) -> Tree:
    """A fitted linear classifier as a dense layer. A class that it never saw scores low."""
    weights = np.column_stack([estimator.coef_, estimator.intercept_])
    if len(weights) == 1:
        weights = np.concatenate([-weights, weights]) / 2
    layer = np.zeros((weights.shape[1], outputs), np.float32)
    layer[-1] = -5
    layer[:, estimator.classes_] = weights.T
    return {"kernel": layer[:-1], "bias": layer[-1]}

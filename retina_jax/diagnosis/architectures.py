"""The classifiers by name."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from retina_jax.diagnosis.decision import OTHER
from retina_jax.networks.classifier import Classifier
from retina_jax.training.transfer import check_backbone

SCSPM = "scspm"


def output_names(model: Mapping[str, Any]) -> list[str]:
    return [name.upper() for name in model["classes"]] + [OTHER] * model["other_output"]


def build_network(
    model: Mapping[str, Any], frozen_stages: int = 0, dtype: Any = jnp.float32
) -> Classifier:
    """`model` is that section of a config."""
    network, stages, outputs = model["network"], model["stages"], len(output_names(model))
    check_backbone(network, stages, frozen_stages)
    return Classifier(network, outputs, stages, frozen_stages, model["max_pooling"], dtype)

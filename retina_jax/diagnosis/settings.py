"""Checks a diagnosis config before any scan is read."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from retina_jax.diagnosis.architectures import SCSPM, build_network, output_names
from retina_jax.diagnosis.decision import OTHER, UNCERTAIN
from retina_jax.diagnosis.preprocessing import METHODS
from retina_jax.errors import InputError
from retina_jax.networks.classifier import BACKBONES
from retina_jax.training.run import check_ranges

if TYPE_CHECKING:
    from ml_collections import ConfigDict

POSITIVE = "decision.temperature", "scspm.atoms", "scspm.penalty", "scspm.svm_cost"
SHARES = "data.simulated_share", "label_smoothing", "decision.normal_threshold"


def class_names(model: Mapping[str, Any]) -> list[str]:
    return output_names(model)[: len(model["classes"])]


def check_settings(config: "ConfigDict") -> None:
    classes = class_names(config.model)
    if len(set(classes) - {OTHER, UNCERTAIN}) < max(len(classes), 2):
        raise InputError(
            f"model.classes must be two or more different names other than {OTHER} and "
            f"{UNCERTAIN}, not {config.model.classes}"
        )
    smallest = 16
    if config.model.network != SCSPM:
        build_network(config.model, config.frozen_stages)
        smallest = BACKBONES[config.model.network].smallest
    size = config.preprocessing.size
    if len(size) != 2 or not all(isinstance(side, int) and side >= smallest for side in size):
        raise InputError(f"preprocessing.size must be (rows, columns), each at least {smallest}")


def check_comparison(config: "ConfigDict") -> None:
    check_settings(config)
    check_ranges(config, ("comparison.repeats", *POSITIVE), SHARES)
    choices = {
        "classifiers": (SCSPM, "network"),
        "methods": METHODS,
        "protocols": ("quarter", "half", "leave_three_out"),
    }
    for field, allowed in choices.items():
        if not set(config.comparison[field]) <= set(allowed):
            raise InputError(
                f"comparison.{field} may hold {', '.join(allowed)}, not {config.comparison[field]}"
            )
    if config.comparison.epochs < 0:
        raise InputError(f"comparison.epochs must be 0 or more, not {config.comparison.epochs}")
    if config.model.network == SCSPM and "network" in config.comparison.classifiers:
        raise InputError("the scspm preset names no network to compare; use the paper preset")

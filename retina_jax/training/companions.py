"""Models that another one preprocesses with, such as a classifier's segmenter.

A field of the config's `preprocessing` section names each. A run keeps a copy in a folder of the
field's name, so that it still opens when that model has moved or been retrained.
"""

import os
from collections.abc import Mapping
from typing import Any

from retina_jax.datasets.manifest import data_name
from retina_jax.errors import InputError
from retina_jax.training import weights
from retina_jax.training.devices import Tree
from retina_jax.training.predictor import check_simulated

type Weights = tuple[Tree, dict[str, Any]]


def named(config: Mapping[str, Any], field: str) -> Weights:
    """The model that a new run's config names."""
    source = config["preprocessing"][field]
    variables, info = weights.read_weights(source)
    if info["config"]["task"] != (task := weights.COMPANIONS[field]):
        raise InputError(f"preprocessing.{field} {source}: is not a {task} model")
    check_simulated(source, info, config, data_name(config["data"]))
    return variables, info


def kept(source: str | os.PathLike[str], info: Mapping[str, Any], field: str) -> Weights:
    """The one that a trained model was trained with. A shipped model needs no copy of another."""
    copy, task = weights.folder_of(source) / field, weights.COMPANIONS[field]
    shipped = not copy.exists() and info["config"]["preprocessing"][field] == task
    return weights.read_weights(task if shipped else copy)

"""What every trained model has."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.fundus import FundusPhoto, as_photo
from retina_jax.scans.volume import OctVolume, as_volume
from retina_jax.training.devices import Tree


class Predictor:
    """A network and its weights.

    Attributes:
        module, variables: the network, as plain Flax.
        simulated: whether the weights have seen simulated data only.
        allow_simulated: whether such a model may be given files.
    """

    def __init__(
        self,
        variables: Tree,
        info: Mapping[str, Any],
        allow_simulated: bool,
        companion: "Predictor | None" = None,
    ) -> None:
        self.variables = jax.device_put(variables)
        self.simulated: bool = info["simulated"]
        self.allow_simulated = allow_simulated
        self._config, self._companion = info["config"], companion

    @property
    def task(self) -> str:
        return self._config["task"]

    @functools.cached_property
    def sha256(self) -> str:
        """Of the weights, the config, and any model that it preprocesses with."""
        settings = [self._config, self._companion and self._companion.sha256]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.asarray(leaf).tobytes())
        return digest.hexdigest()

    def _volume(self, volume: OctVolume | np.ndarray) -> OctVolume:
        return self._admitted(as_volume(volume))

    def _photo(self, photo: FundusPhoto | np.ndarray) -> FundusPhoto:
        return self._admitted(as_photo(photo))

    def _admitted[T: (OctVolume, FundusPhoto)](self, scan: T) -> T:
        if scan.from_file and self.simulated and not self.allow_simulated:
            raise InputError(
                f"{scan.source}: this model has seen simulated data only, so its answer would mean "
                "nothing. Train on real data, or use load(..., allow_simulated=True)"
            )
        return scan


def check_simulated(
    source: str | os.PathLike[str], info: Mapping[str, Any], config: Mapping[str, Any], data: str
) -> None:
    """The same refusal for a command, before it reads any of `data`."""
    if data and info["simulated"] and not config.get("allow_simulated"):
        raise InputError(
            f"{source}: has seen simulated data only, so its answers on {data} would mean nothing. "
            "Use a model trained on real data, or pass --config.allow_simulated=True"
        )

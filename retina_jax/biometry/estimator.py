"""A trained regressor: a photograph in, estimates with intervals and heat maps out."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from retina_jax.biometry.heat_maps import heat_of, map_stride
from retina_jax.biometry.preprocessing import Preprocessing
from retina_jax.biometry.targets import targets_of
from retina_jax.errors import InputError
from retina_jax.networks.regressor import Regressor
from retina_jax.quality.checker import QualityChecker
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.training import companions
from retina_jax.training.devices import Tree
from retina_jax.training.predictor import Predictor
from retina_jax.training.transfer import check_backbone, run_network


@dataclasses.dataclass(frozen=True)
class Estimate:
    """For research use only.

    Attributes:
        values: by target, in its own unit. None if the photograph is not usable.
        intervals: the 90% interval round each. None also if the model has no calibration.
        reason: why the photograph is not usable.
    """

    values: dict[str, float | None]
    intervals: dict[str, tuple[float, float] | None]
    reason: str = ""

    @property
    def usable(self) -> bool:
        return not self.reason

    @property
    def value(self) -> float | None:
        """The first target's."""
        return next(iter(self.values.values()))

    @property
    def interval(self) -> tuple[float, float] | None:
        return next(iter(self.intervals.values()))


class Estimator(Predictor):
    """Estimates the manifest columns that it was trained on.

    Attributes:
        preprocessing: checks a photograph, and turns it into the network's input.
        targets, names: the columns, with and without their units.
        training_means: by target.
        radii: half the width of each one's interval, or None.
    """

    def __init__(
        self,
        variables: Tree,
        info: Mapping[str, Any],
        checker: QualityChecker | None,
        allow_simulated: bool = False,
    ) -> None:
        super().__init__(variables, info, allow_simulated, checker)
        config = info["config"]
        self.targets = targets_of(config["data"])
        self.names = [target.name for target in self.targets]
        self.module = build_network(config["model"], len(self.targets))
        self.preprocessing = make_preprocessing(config["preprocessing"], checker)
        self.training_means = np.asarray(variables["units"]["targets"]["offset"], float)
        calibration = config.get("calibration", {})
        # An interval holds only for the checkpoint that it was calibrated on.
        calibrated = calibration and calibration["step"] == info["step"]
        self.radii = calibration["radii"] if calibrated else [None] * len(self.targets)

    def predict(self, photo: FundusPhoto | np.ndarray) -> Estimate:
        photo = self._photo(photo)
        if reason := self.preprocessing.rejection(photo):
            return self.rejected(reason)
        return self.estimate(self.activation_maps(self.preprocessing(photo).pixels[None])[0])

    def rejected(self, reason: str) -> Estimate:
        return Estimate(dict.fromkeys(self.names), dict.fromkeys(self.names), reason)

    def estimate(self, activation: np.ndarray) -> Estimate:
        values = dict(zip(self.names, activation.mean((0, 1)).tolist(), strict=True))
        intervals = {
            name: None if radius is None else (value - radius, value + radius)
            for (name, value), radius in zip(values.items(), self.radii, strict=True)
        }
        return Estimate(values, intervals)

    def heat_map(self, photo: FundusPhoto | np.ndarray, target: str = "") -> np.ndarray:
        """From 0 to 1, in the photograph's own shape. By default for the first target."""
        if target not in ("", *self.names):
            raise InputError(f"this model estimates {', '.join(self.names)}, not {target}")
        index = self.names.index(target) if target else 0
        crop = self.preprocessing(self._photo(photo))
        return crop.to_photo(
            self.heat(self.activation_maps(crop.pixels[None])[0], index, crop.mask)
        )

    def activation_maps(self, pixels: np.ndarray) -> np.ndarray:
        """(crop, row, column, target) for preprocessed 8-bit crops."""
        images = pixels / np.float32(255)
        return run_network(self.module, self.variables, images, "activation_maps").astype(float)

    def heat(self, activation: np.ndarray, index: int, mask: np.ndarray) -> np.ndarray:
        stride = map_stride(self.module, len(mask))
        return heat_of(activation[..., index], self.training_means[index], stride, mask)


def build_network(
    model: Mapping[str, Any], outputs: int, frozen_stages: int = 0, dtype: Any = jnp.float32
) -> Regressor:
    check_backbone(model["network"], model["stages"], frozen_stages)
    return Regressor(model["network"], outputs, model["stages"], frozen_stages, dtype=dtype)


def make_preprocessing(
    settings: Mapping[str, Any], checker: QualityChecker | None
) -> Preprocessing:
    return Preprocessing(settings["size"], settings["enhance"], checker)


def own_checker(source: str | os.PathLike[str], info: Mapping[str, Any]) -> QualityChecker | None:
    if not info["config"]["preprocessing"]["quality"]:
        return None
    # The run that chose it has checked whether it may see real photographs.
    return QualityChecker(*companions.kept(source, info, "quality"), allow_simulated=True)

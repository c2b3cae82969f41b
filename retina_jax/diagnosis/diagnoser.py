"""A trained classifier: a B-scan or a volume in, a diagnosis out."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

from retina_jax.diagnosis import decision, scspm
from retina_jax.diagnosis.architectures import SCSPM, build_network, output_names
from retina_jax.diagnosis.preprocessing import Preprocessing
from retina_jax.diagnosis.sparse_coding import Encoder
from retina_jax.retina.screening import screen_volume
from retina_jax.retina.segmenter import Retina, Segmenter
from retina_jax.scans.resampling import assumed_spacing_um, in_threads
from retina_jax.scans.volume import OctVolume
from retina_jax.training import companions, device_resampling
from retina_jax.training.devices import Tree, joined
from retina_jax.training.predictor import Predictor
from retina_jax.training.transfer import apply_network, run_network

_BSCANS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """For research use only.

    Attributes:
        label: one of the model's classes, or UNCERTAIN.
        probabilities: by class. They sum to 1, and OTHER stands for none of the classes.
        bscan_labels: the answer for each B-scan on its own.
        bscan_probabilities: (B-scan, class), in the order of `probabilities`. NaN without retina.
    """

    label: str
    probabilities: dict[str, float]
    bscan_labels: list[str] = dataclasses.field(repr=False)
    bscan_probabilities: np.ndarray = dataclasses.field(repr=False)


class Diagnoser(Predictor):
    """Classifies macular B-scans and volumes.

    Attributes:
        module: None for ScSPM.
        preprocessing: crops B-scans, and turns a crop into the network's input.
        outputs: the name of each logit.
    """

    def __init__(
        self,
        variables: Tree,
        info: Mapping[str, Any],
        segmenter: Segmenter,
        allow_simulated: bool = False,
    ) -> None:
        super().__init__(variables, info, allow_simulated, segmenter)
        config = info["config"]
        self.module = (
            None if config["model"]["network"] == SCSPM else build_network(config["model"])
        )
        self.preprocessing = make_preprocessing(config["preprocessing"], segmenter)
        self.outputs = output_names(config["model"])
        self.temperature: float = config["decision"]["temperature"]
        self.normal_threshold: float = config["decision"]["normal_threshold"]
        if not self.module:
            self._encoder = Encoder(variables["params"]["dictionary"], config["scspm"]["penalty"])

    def predict(self, volume: OctVolume | np.ndarray, retina: Retina | None = None) -> Diagnosis:
        """`retina` saves time if you have `preprocessing.segmenter`'s result for this volume."""
        volume = self._volume(volume)
        # The other methods are the paper's, whose inputs may be masked or cropped already.
        if self.preprocessing.method == "band" and not screen_volume(volume).is_diagnosable:
            return self.interpret(np.full((volume.shape[0], len(self.outputs)), np.nan))
        return self.classify(volume, retina)

    def classify(self, volume: OctVolume, retina: Retina | None = None) -> Diagnosis:
        """`predict`, for a volume that has been screened."""
        volume, bscan_um = self._volume(volume), assumed_spacing_um(volume)[0]
        if self.module and self.preprocessing.method == "band" and device_resampling.pays(volume):
            batches, found = self.preprocessing.bands_on_device(volume, retina)
            run = functools.partial(apply_network, self.module, "__call__", self.variables)
            every = joined(map(run, batches), len(found))
            return self.interpret(np.where(found[:, None], every, np.nan), bscan_um)
        logits = []
        for start in range(0, volume.shape[0], _BSCANS_AT_ONCE):
            window = slice(start, start + _BSCANS_AT_ONCE)
            some = dataclasses.replace(volume, voxels=volume.voxels[window])
            crops = self.preprocessing.crops(some, retina and retina.bscans(window))
            logits.append(self.logits(crops))
        return self.interpret(np.concatenate(logits), bscan_um)

    def logits(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """(crop, output), before calibration. NaN for a crop with no retina."""
        if self.module:
            images = np.stack(in_threads(self.preprocessing.network_input, crops))
            logits = run_network(self.module, self.variables, images)
        else:
            head = jax.device_get(self.variables["params"]["head"])
            logits = scspm.features(self._encoder, crops) @ head["kernel"] + head["bias"]
        return np.where([[crop.size > 0] for crop in crops], logits, np.nan)

    def interpret(self, logits: np.ndarray, bscan_um: float = 120) -> Diagnosis:
        """The diagnosis of a volume whose B-scans have these logits and are `bscan_um` apart."""
        each = special.softmax(logits.astype(float) / self.temperature, 1)
        rule = self.outputs, self.normal_threshold
        labels = [decision.decide(one, *rule) for one in each]
        label, pooled = decision.decide_volume(each, *rule, bscan_um)
        if np.isnan(pooled).any():
            probabilities = dict.fromkeys(self.outputs, 0.0) | {decision.OTHER: 1.0}
        else:
            probabilities = dict(zip(self.outputs, pooled.tolist(), strict=True))
        return Diagnosis(label, probabilities, labels, each)


def make_preprocessing(settings: Mapping[str, Any], segmenter: Segmenter) -> Preprocessing:
    rows, cols = settings["size"]
    return Preprocessing(settings["method"], (rows, cols), segmenter)


def own_segmenter(source: str | os.PathLike[str], info: Mapping[str, Any]) -> Segmenter:
    # The run that chose it has checked whether it may see real scans.
    return Segmenter(*companions.kept(source, info, "segmenter"), allow_simulated=True)

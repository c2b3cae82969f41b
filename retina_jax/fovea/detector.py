"""A trained fovea detector: a volume in, a point out."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from retina_jax.fovea.architectures import build_network, search_stride
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.fovea.scores import Scorer
from retina_jax.fovea.search import PeakFinder, Triple
from retina_jax.scans.resampling import assumed_spacing_um, rescale_position
from retina_jax.scans.volume import OctVolume
from retina_jax.training import device_resampling
from retina_jax.training.devices import Tree
from retina_jax.training.predictor import Predictor


@dataclasses.dataclass(frozen=True)
class Fovea:
    """A position in the input's own voxels; all None if no fovea was found.

    `confidence` is the highest smoothed probability, from 0 to 1.
    """

    bscan: float | None
    row: float | None
    col: float | None
    confidence: float

    @property
    def found(self) -> bool:
        return self.bscan is not None

    @property
    def position(self) -> np.ndarray | None:
        return np.array([self.bscan, self.row, self.col]) if self.found else None


class FoveaDetector(Predictor):
    """Finds the foveal centre in OCT volumes and single B-scans.

    Attributes:
        preprocessing: turns a volume into the network's input.
        sigma_um: the smoothing, as (B-scan, axial, lateral).
        threshold: the least confidence at which a fovea counts as found.
    """

    def __init__(
        self, variables: Tree, info: Mapping[str, Any], allow_simulated: bool = False
    ) -> None:
        super().__init__(variables, info, allow_simulated)
        config = info["config"]
        self.module = build_network(**config["model"])
        self.preprocessing = Preprocessing(**config["preprocessing"])
        self.sigma_um: Triple = tuple(config["detection"]["sigma_um"])
        self.threshold: float = config["detection"]["threshold"]
        self._stride = search_stride(config["model"]["network"])

    def predict(self, volume: OctVolume | np.ndarray, dense: bool = False) -> Fovea:
        """Locates the fovea. `dense` scores every voxel, as the paper does, which is far slower."""
        volume = self._volume(volume)
        scorer = self.scorer(volume)
        finder = PeakFinder(self.sigma_um, self.working_spacing_um(volume))
        peak = (
            finder.dense(scorer.dense(), scorer.shape)
            if dense
            else finder.sparse(scorer, self._stride, self.threshold / 2)
        )
        if peak.height < self.threshold or not peak.height:
            return Fovea(None, None, None, peak.height)
        position = rescale_position(peak.position, np.array(scorer.shape), np.array(volume.shape))
        bscan, row, col = np.clip(position, 0, np.array(volume.shape) - 1).tolist()
        return Fovea(bscan, row, col, peak.height)

    def heat_map(self, volume: OctVolume | np.ndarray) -> np.ndarray:
        """Each voxel's fovea probability before smoothing, in the volume's own shape."""
        volume = self._volume(volume)
        heat = np.empty(volume.shape, np.float32)
        for index, probability in enumerate(self.scorer(volume).lattice()):
            heat[index] = cv2.resize(probability, (volume.shape[2], volume.shape[1]))
        return heat

    def scorer(self, volume: OctVolume) -> Scorer:
        prepare = self.preprocessing
        images = prepare.on_device(volume) if device_resampling.pays(volume) else prepare(volume)
        shape = volume.shape[0], *prepare.working_shape(volume)
        return Scorer(self.module, self.variables, images, shape)

    def working_spacing_um(self, volume: OctVolume) -> Triple:
        return (
            assumed_spacing_um(volume)[0],
            self.preprocessing.axial_um,
            self.preprocessing.lateral_um,
        )

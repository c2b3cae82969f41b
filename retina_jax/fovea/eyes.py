"""The real training eyes, resampled once and kept on disk."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from retina_jax.datasets.store import Store
from retina_jax.fovea.cases import Case
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.scans.resampling import assumed_spacing_um, resample, rescale_position

_MAX_OTHER_BSCANS = 48


class Slice(NamedTuple):
    """A resampled B-scan in 0 to 1."""

    image: np.ndarray
    fovea: tuple[float, float]  # Row and column of the fovea, which may be in another B-scan.
    offset_um: float  # How far away that B-scan is.


class ResampledEye(NamedTuple):
    diagnosis: str
    images: np.ndarray  # 16-bit, nearest the fovea first.
    fovea: tuple[float, float]
    offsets_um: np.ndarray


def resample_eye(case: Case, preprocessing: Preprocessing, peripheral: bool) -> ResampledEye:
    volume, fovea = case.volume, case.fovea
    offsets = np.abs(np.arange(volume.shape[0]) - fovea[0]) * assumed_spacing_um(volume)[0]
    order = np.argsort(offsets, kind="stable")
    count = min(len(order), 1 + _MAX_OTHER_BSCANS * peripheral)
    order = order[np.linspace(0, len(order) - 1, count).astype(int)]
    shape = preprocessing.working_shape(volume)
    images = np.stack([resample(volume.voxels[index], shape) for index in order])
    images = np.round(np.clip(images, 0, 1) * 65535).astype(np.uint16)
    row, col = rescale_position(np.array(fovea[1:]), np.array(volume.shape[1:]), np.array(shape))
    return ResampledEye(case.diagnosis, images, (float(row), float(col)), offsets[order])


class Eyes:
    """Any B-scan can be read on its own.

    Attributes:
        largest: the most rows and columns of any B-scan.
        bscans: how many are kept of each eye.
        peers: how many eyes share each one's diagnosis.
    """

    def __init__(self, eyes: Iterable[ResampledEye]) -> None:
        self._slices, self._offsets_um = Store[Slice](), Store[np.ndarray]()
        self.largest = [0, 0]
        firsts, diagnoses = [0], []
        for eye in eyes:
            for image, offset_um in zip(eye.images, eye.offsets_um.tolist(), strict=True):
                self._slices.append(Slice(image, eye.fovea, offset_um))
            self._offsets_um.append(eye.offsets_um)
            self.largest = np.maximum(self.largest, eye.images.shape[1:]).tolist()
            firsts.append(len(self._slices))
            diagnoses.append(eye.diagnosis)
        self._firsts, self.bscans = np.array(firsts), np.diff(firsts)
        sizes = collections.Counter(diagnoses)
        self.peers = np.array([sizes[diagnosis] for diagnosis in diagnoses], float)

    def __len__(self) -> int:
        return len(self.bscans)

    def offsets_um(self, eye: int) -> np.ndarray:
        return self._offsets_um[eye]

    def slice(self, eye: int, index: int = 0) -> Slice:
        stored = self._slices[int(self._firsts[eye]) + index]
        return stored._replace(image=stored.image / np.float32(65535))

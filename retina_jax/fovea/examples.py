"""Training examples: B-scans on a fixed canvas, each a pure function of its index."""

import numpy as np

from retina_jax.datasets.augmentation import degrade
from retina_jax.datasets.oct_simulator.anatomy import fovea_depth
from retina_jax.datasets.oct_simulator.imaging import Scanner, add_wedges, noise, render_bscan
from retina_jax.datasets.sources import SimulatedPool, draw, shuffled, training_eye
from retina_jax.fovea.augmentation import warp
from retina_jax.fovea.eyes import Eyes, Slice
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.scans.resampling import resample

_FAR_UM = 1e4
_NEAR_UM = 450.0  # Scale of the B-scans that are hard to tell from the foveal one.
_EMPTY_SHARE = 0.015


class Examples:
    """Draws examples from real eyes, from the simulator, or from both.

    Args:
        eyes: the real eyes; with none, every example is simulated. Those with a rare diagnosis
            are drawn more often.
        canvas: the examples' rows and columns. B-scans are padded with zeros to it.
        simulated_share: the share of simulated examples when there are real eyes.
        peripheral_share: the share of B-scans that are not the foveal one.
        augment: vary geometry and appearance, and crop to the canvas. Without it the eyes come in
            shuffled epochs, as in the paper.
    """

    def __init__(
        self,
        eyes: Eyes,
        preprocessing: Preprocessing,
        *,
        seed: int,
        canvas: tuple[int, int],
        simulated_share: float,
        peripheral_share: float,
        augment: bool,
    ) -> None:
        self._eyes, self._preprocessing, self._seed = eyes, preprocessing, seed
        self._canvas, self._augment = canvas, augment
        self._simulated_share = simulated_share if eyes else 1.0
        self._peripheral_share = peripheral_share
        self._foveal_odds = np.cumsum(eyes.peers**-0.5)
        self._peripheral_odds = np.cumsum(((eyes.bscans - 1) / eyes.peers) ** 0.5)
        self._simulated = SimulatedPool(self._simulate, self._simulated_share)

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self._seed, 0, index])
        if self._peripheral_share and rng.random() < _EMPTY_SHARE:
            image, fovea, offset_um = self._empty(rng)
        elif rng.random() < self._simulated_share:
            image, fovea, offset_um = self._simulated.draw(index, rng)
        else:
            image, fovea, offset_um = self._real(index, rng)
        if self._augment:
            pixel_um = self._preprocessing.axial_um, self._preprocessing.lateral_um
            image, fovea = warp(image, fovea, self._canvas, pixel_um, rng)
            image = degrade(image, rng)
            if rng.random() < 0.3:
                add_wedges(image, float(rng.choice([0, 1, 1])), rng)
        image = self._preprocessing.rescale(image)
        if self._augment:
            # The normalisation depends on how much of the field is retina, which cropping changes.
            image *= rng.uniform(0.8, 1.3)
        canvas = np.zeros(self._canvas, np.float32)
        canvas[: image.shape[0], : image.shape[1]] = image
        return {
            "image": canvas,
            "extent": np.array(image.shape, np.int32),
            "fovea": np.array(fovea, np.float32),
            "offset_um": np.array(offset_um, np.float32),
        }

    def _real(self, index: int, rng: np.random.Generator) -> Slice:
        if rng.random() < self._peripheral_share and self._peripheral_odds[-1]:
            eye = draw(self._peripheral_odds, rng)
            odds = np.exp(-self._eyes.offsets_um(eye)[1:] / (2 * _NEAR_UM)) + 0.15
            return self._eyes.slice(eye, 1 + draw(np.cumsum(odds), rng))
        if self._augment:
            return self._eyes.slice(draw(self._foveal_odds, rng))
        return self._eyes.slice(shuffled(index, len(self._eyes), self._seed))

    def _simulate(self, number: int) -> Slice:
        rng = np.random.default_rng([self._seed, 2, number])
        eye = training_eye(rng)
        y_um = 0.0
        if rng.random() < self._peripheral_share:
            y_um = rng.normal(0, _NEAR_UM) if rng.random() < 0.65 else rng.uniform(-3200, 3200)
        axial_um, lateral_um = self._preprocessing.axial_um, self._preprocessing.lateral_um
        rows, cols = self._canvas
        # Sometimes far enough off centre to bring in the optic disc.
        row, col = rows * rng.uniform(0.25, 0.45), cols * rng.uniform(0.1, 0.9)
        x_um = (np.arange(cols) - col) * lateral_um
        top_um = fovea_depth(eye) - row * axial_um
        image = render_bscan(eye, Scanner.random(rng), x_um, y_um, top_um, rows, axial_um, rng)
        return Slice(resample(np.clip(image, 0, 1), self._canvas), (row, col), abs(y_um))

    def _empty(self, rng: np.random.Generator) -> Slice:
        image = noise(rng, self._canvas, (0, 0, 0.6, 2)[rng.integers(4)])
        rows, cols = self._canvas
        return Slice(resample(image, self._canvas), (rows / 2, cols / 2), _FAR_UM)

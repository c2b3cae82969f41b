"""Finds the peak of the smoothed probability volume, densely or by computing little of it."""

import dataclasses
import heapq
from typing import NamedTuple

import jax
import numpy as np
from scipy import ndimage, special

from retina_jax.fovea import smoothing
from retina_jax.fovea.scores import Scorer
from retina_jax.networks.convolution import Pair

type Triple = tuple[float, float, float]

# Half the box for the centre of mass: B-scan, axial, lateral.
CENTRE_OF_MASS_UM = 250.0, 32.0, 140.0
# A place is scored exactly if its estimate reaches this share of the best exact score so far.
_RIVAL_SHARE = 0.7
_MAX_WINDOWS = 10


class Peak(NamedTuple):
    height: float  # The smoothed probability.
    position: np.ndarray  # The centre of mass about the highest voxel.


@dataclasses.dataclass(frozen=True)
class PeakFinder:
    """Both triples are (B-scan, axial, lateral)."""

    sigma_um: Triple
    spacing_um: Triple

    @property
    def _box(self) -> np.ndarray:
        return np.floor_divide(CENTRE_OF_MASS_UM, self.spacing_um).astype(int)

    @property
    def sigma_voxels(self) -> list[float]:
        return np.divide(self.sigma_um, self.spacing_um).tolist()

    def dense(self, probability: np.ndarray | jax.Array, shape: tuple[int, ...]) -> Peak:
        height, voxel = smoothing.highest(probability, shape, self.sigma_voxels)
        low, stop = np.maximum(voxel - self._box, 0), np.minimum(voxel + self._box + 1, shape)
        near = np.asarray(probability[tuple(map(slice, low, stop))])
        return Peak(height, low + centre_of_mass(near, voxel - low, self._box))

    def sparse(self, scorer: Scorer, stride: Pair, floor: float) -> Peak:
        """Scores a lattice, then exact windows about its best places, best first.

        In a window's core, smoothing and the centre of mass see the same numbers as `dense`, so
        the two agree whenever a core holds the dense peak. Places estimated under `floor` are
        not looked at; if all are, the peak is only the best estimate.
        """
        coarse = smoothing.smooth(scorer.lattice(stride), (self.sigma_voxels[0], 0, 0))
        queue = _candidates(coarse, stride, scorer.shape)
        best = Peak(0.0, np.zeros(3))
        if -queue[0][0] < floor:
            return Peak(-queue[0][0], np.array(queue[0][1:], float))
        margin = np.maximum([*map(smoothing.radius, self.sigma_voxels)], self._box)
        windows: list[_Window] = []
        while queue and -queue[0][0] >= max(floor, _RIVAL_SHARE * best.height):
            _, bscan, row, col = heapq.heappop(queue)
            window = next((w for w in windows if w.surrounds(row, col)), None)
            if window is None:
                if len(windows) == _MAX_WINDOWS:
                    continue
                windows.append(window := _Window(scorer, (row, col), stride, margin))
            if bscan in window.searched:
                continue
            window.searched.add(bscan)
            probability, origin = window.block(bscan)
            smoothed = smoothing.smooth(probability, self.sigma_voxels)
            low, high = (
                np.append(bscan, window.low) - origin,
                np.append(bscan, window.high) - origin,
            )
            voxel = low + argmax(smoothed[tuple(map(slice, low, high + 1))])
            height = float(smoothed[tuple(voxel)])
            if height > best.height:
                best = Peak(height, origin + centre_of_mass(probability, voxel, self._box))
            # If that voxel is on the core's rim, this opens a window that climbs further.
            _, row, col = (origin + voxel).tolist()
            heapq.heappush(queue, (-height, bscan, row, col))
        return best


class _Window:
    """Exact probabilities in a core a little wider than a lattice cell, and a margin round it."""

    def __init__(self, scorer: Scorer, centre: Pair, stride: Pair, margin: np.ndarray) -> None:
        self._scorer, self._reach = scorer, int(margin[0])
        self._plane = np.array(scorer.shape[1:])
        half = np.array(stride) * 2 // 3
        self.low, self.high = (
            np.maximum(centre - half, 0),
            np.minimum(centre + half, self._plane - 1),
        )
        self._corner, self._shape = (
            np.maximum(self.low - margin[1:], 0),
            2 * (half + margin[1:]) + 1,
        )
        self._scored: dict[int, np.ndarray] = {}
        self.searched: set[int] = set()

    def surrounds(self, row: int, col: int) -> bool:
        """Whether the core holds this pixel and all its neighbours."""
        point = np.array([row, col])
        return bool(
            (np.maximum(point - 1, 0) >= self.low).all()
            and (np.minimum(point + 1, self._plane - 1) <= self.high).all()
        )

    def block(self, bscan: int) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities that bear on `bscan`, cut at the volume's borders, and their origin."""
        bscans = range(
            max(0, bscan - self._reach), min(self._scorer.shape[0], bscan + self._reach + 1)
        )
        new = [index for index in bscans if index not in self._scored]
        scores = self._scorer.windows(
            new, tuple(self._corner.tolist()), tuple(self._shape.tolist())
        )
        self._scored.update(zip(new, scores, strict=True))
        rows, cols = self._plane - self._corner
        block = np.stack([self._scored[index][:rows, :cols] for index in bscans])
        return block, np.append(bscans[0], self._corner)


def _candidates(
    coarse: np.ndarray, stride: Pair, shape: tuple[int, ...]
) -> list[tuple[float, int, int, int]]:
    """A heap of (-estimate, B-scan, row, column): the top of a parabola within each good cell."""
    logit = special.logit(np.clip(coarse, 1e-6, 1 - 1e-6))
    cells = np.argwhere(coarse >= coarse.max() / 5)
    cells = cells[np.argsort(-coarse[tuple(cells.T)])[:1000]]
    value = logit[tuple(cells.T)]
    estimate, position = value.copy(), cells * (1, *stride)
    for axis, step in enumerate(stride, 1):
        cell, last = cells[:, axis], coarse.shape[axis] - 1
        if last < 2:
            continue
        # At a border the parabola goes through the nearest three points, and the last cell
        # reaches to the edge of the image.
        middle = np.clip(cell, 1, last - 1)
        before, at, after = (
            logit[tuple(np.where(np.arange(3)[:, None] == axis, middle + side, cells.T))]
            for side in (-1, 0, 1)
        )
        bend = np.minimum(after + before - 2 * at, -1e-6)
        slope = (after - before) / 2 + bend * (cell - middle)
        reach = np.where(cell == last, (shape[axis] - 1) / step - last, 0.5)
        shift = np.clip(-slope / bend, np.where(cell == 0, 0, -0.5), reach)
        estimate += slope * shift + bend * shift**2 / 2
        position[:, axis] = np.round((cell + shift) * step)
    return sorted(zip((-special.expit(estimate)).tolist(), *position.T.tolist(), strict=True))


def argmax(values: np.ndarray) -> np.ndarray:
    return np.array(np.unravel_index(values.argmax(), values.shape))


def centre_of_mass(probability: np.ndarray, voxel: np.ndarray, half_box: np.ndarray) -> np.ndarray:
    """The probability-weighted mean position in a box about `voxel`."""
    low = np.maximum(voxel - half_box, 0)
    box = probability[tuple(map(slice, low, voxel + half_box + 1))].astype(np.float64)
    if not box.any():
        return voxel.astype(float)
    return low + np.array(ndimage.center_of_mass(box))

"""A trained retina segmenter: a volume in, a mask and its boundaries out."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks.boundary_net import MULTIPLE, BoundaryNet
from retina_jax.networks.fcn import Fcn
from retina_jax.retina import boundaries, masks
from retina_jax.retina.architectures import build_network, compact_shape, fcn_input
from retina_jax.scans.resampling import in_threads, normalize, resample, rescale_position
from retina_jax.scans.volume import OctVolume
from retina_jax.training import device_resampling
from retina_jax.training.devices import Tree, chunk_size, chunks, in_chunks, joined
from retina_jax.training.predictor import Predictor

# Coarser than the network needs, so that a new scan size seldom costs a compilation.
_BUCKET = 2 * MULTIPLE[0], MULTIPLE[1]


@dataclasses.dataclass(frozen=True, eq=False)
class Retina:
    """The retina in the input's own voxels.

    Attributes:
        mask: boolean (B-scan, row, column).
        edges: (B-scan, 2, column) sub-pixel rows of its top and bottom; NaN without retina.
        axial_um: the scan's axial spacing, if it is known.
        inset: the rows from an edge of the mask to the boundary. Traced masks include the row on
            which each boundary lies, so it is half of a row as the network saw them.
    """

    mask: np.ndarray = dataclasses.field(repr=False)
    edges: np.ndarray = dataclasses.field(repr=False)
    axial_um: float | None
    inset: float = 0.5

    @property
    def ilm_row(self) -> np.ndarray:
        return np.minimum(self.edges[:, 0] + self.inset, self.edges.mean(1))

    @property
    def bruch_row(self) -> np.ndarray:
        return np.maximum(self.edges[:, 1] - self.inset, self.edges.mean(1))

    @property
    def thickness_px(self) -> np.ndarray:
        return self.bruch_row - self.ilm_row

    @property
    def thickness_um(self) -> np.ndarray | None:
        return None if self.axial_um is None else self.thickness_px * self.axial_um

    def bscans(self, window: slice) -> "Retina":
        return dataclasses.replace(self, mask=self.mask[window], edges=self.edges[window])


class Segmenter(Predictor):
    """Segments the retina, from the inner limiting membrane to Bruch's membrane."""

    def __init__(
        self, variables: Tree, info: Mapping[str, Any], allow_simulated: bool = False
    ) -> None:
        super().__init__(variables, info, allow_simulated)
        self.module = build_network(**info["config"]["model"])
        self._settings = info["config"]["preprocessing"]

    def preprocessing(self, volume: OctVolume) -> np.ndarray:
        """The network's input."""
        if isinstance(self.module, Fcn):
            prepare = functools.partial(fcn_input, size=self._settings["size"])
            return np.stack(in_threads(prepare, volume.voxels))
        rows, cols = shape = compact_shape(volume, self._settings["lateral_um"])
        images = np.zeros((volume.shape[0], *_padded(rows, cols)), np.float32)

        def fill(index: int) -> None:
            images[index, :rows, :cols] = normalize(resample(volume.voxels[index], shape))

        in_threads(fill, range(len(images)))
        return images

    def predict(self, volume: OctVolume | np.ndarray) -> Retina:
        volume = self._volume(volume)
        mask = np.empty(volume.shape, bool)
        if isinstance(self.module, Fcn):
            run = functools.partial(_fcn_log_odds, self.module, self.variables)
            scores = in_chunks(run, self.preprocessing(volume), chunk_size(len(mask)))
            for index, score in enumerate(scores):
                mask[index] = cv2.resize(score, volume.shape[:0:-1]) > 0
            return Retina(mask, masks.edges_of(mask), volume.spacing_um.axial)
        edges = self.edges(volume)

        def fill(index: int) -> None:
            mask[index] = masks.paint(edges[index], volume.shape[1])

        in_threads(fill, range(len(mask)))
        rows, _ = compact_shape(volume, self._settings["lateral_um"])
        return Retina(mask, edges, volume.spacing_um.axial, volume.shape[1] / rows / 2)

    def edges(self, volume: OctVolume) -> np.ndarray:
        """`predict(volume).edges`, without the cost of the mask."""
        self._admitted(volume)
        if isinstance(self.module, Fcn):
            return self.predict(volume).edges
        return self.trace_edges(volume)[0]

    def trace_edges(self, volume: OctVolume) -> tuple[np.ndarray, np.ndarray]:
        """The compact network's edges, and each B-scan's `boundaries.measure_uncertainty`."""
        count, own_rows, own_cols = volume.shape
        rows, cols = compact_shape(volume, self._settings["lateral_um"])
        run = functools.partial(_boundaries, self.module, self.variables, rows)
        if device_resampling.pays(volume):
            finish = jax.tree_util.Partial(normalize, shape=np.array([rows, cols]))
            batches = device_resampling.batches(volume, (rows, cols), _padded(rows, cols), finish)
        else:
            batches = chunks(self.preprocessing(volume), chunk_size(count))
        peaks, variances, log_odds = (x[..., :cols] for x in joined(map(run, batches), count))
        edges = boundaries.trace(peaks, variances, log_odds, own_cols)
        edges = rescale_position(edges.clip(-0.5, rows - 0.5), rows, own_rows).astype(np.float32)
        return edges, boundaries.measure_uncertainty(variances, log_odds)


def _padded(rows: int, cols: int) -> tuple[int, int]:
    return rows + -rows % _BUCKET[0], cols + -cols % _BUCKET[1]


@functools.partial(jax.jit, static_argnums=0)
def _fcn_log_odds(network: Fcn, variables: Tree, images: jax.Array) -> jax.Array:
    logits = jnp.asarray(network.apply(variables, images))
    return logits[..., 1] - logits[..., 0]


@functools.partial(jax.jit, static_argnums=0)
def _boundaries(network: BoundaryNet, variables: Tree, rows: int, images: jax.Array) -> Tree:
    logits, log_odds = network.apply(variables, images)
    return *boundaries.peaks(logits, rows), log_odds

"""Runs the network over a preprocessed volume: everywhere, on a lattice, or in small windows."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.fovea.architectures import log_odds
from retina_jax.fovea.buckets import bucket
from retina_jax.networks.convolution import Pair
from retina_jax.networks.dilated import PixelClassifier
from retina_jax.training.devices import Tree, chunk_size, fetched

_DENSE_BSCANS, _LATTICE_BSCANS, _WINDOW_BSCANS = 5, 25, 12  # At once, on an accelerator.


@jax.jit(static_argnames=("network", "pad", "stride"))
def _probability(
    network: PixelClassifier, variables: Tree, images: jax.Array, pad: bool, stride: Pair
) -> jax.Array:
    return jax.nn.sigmoid(log_odds(network, variables, images, pad, stride))


class Scorer:
    """Fovea probabilities for one volume of preprocessed B-scans.

    On a device, `images` may be padded with zeros past `shape`.
    """

    def __init__(
        self,
        network: PixelClassifier,
        variables: Tree,
        images: np.ndarray | jax.Array,
        shape: tuple[int, ...],
    ) -> None:
        self._network, self._variables, self._images = network, variables, images
        self.shape = shape

    def lattice(self, stride: Pair = (1, 1)) -> np.ndarray:
        """Every `stride`-th voxel of each B-scan."""
        bscans, rows, cols = self.shape
        out = np.empty((bscans, -(-rows // stride[0]), -(-cols // stride[1])), np.float32)
        for plane, scores in zip(out, fetched(self._whole(stride)), strict=False):
            plane[:] = scores[: out.shape[1], : out.shape[2]]
        return out

    def dense(self) -> np.ndarray | jax.Array:
        """Every voxel, left where the images are. On a device it is padded, as they are."""
        if isinstance(self._images, np.ndarray):
            return self.lattice()
        return jnp.concatenate(list(self._whole((1, 1))))

    def windows(self, bscans: Sequence[int], corner: Pair, shape: Pair) -> list[np.ndarray]:
        """The same window of each of `bscans`, equal to that part of the dense map."""
        (above, left), (rows, cols) = self._network.margin, self._network.receptive_field
        start = corner[0] - above, corner[1] - left
        size = shape[0] + rows - 1, shape[1] + cols - 1
        batches = self._run(bscans, _WINDOW_BSCANS, start, size, pad=False, stride=(1, 1))
        return list(fetched(batches))[: len(bscans)]

    def _whole(self, stride: Pair) -> Iterator[jax.Array]:
        count, rows, cols = self.shape
        most = _DENSE_BSCANS if stride == (1, 1) else _LATTICE_BSCANS
        return self._run(range(count), most, (0, 0), bucket(rows, cols), pad=True, stride=stride)

    def _run(
        self, bscans: Sequence[int], most: int, start: Pair, size: Pair, pad: bool, stride: Pair
    ) -> Iterator[jax.Array]:
        step = min(most, chunk_size(self.shape[0]))
        for first in range(0, len(bscans), step):
            some = np.resize(bscans[first : first + step], step)
            place = np.array([*start, *some], np.int32)
            if isinstance(self._images, np.ndarray):
                batch = _cut(self._images, place, size)
            else:
                batch = _cut_on_device(self._images, place, size)
            yield _probability(self._network, self._variables, batch, pad, stride)


def _cut(images: np.ndarray, place: np.ndarray, size: Pair) -> np.ndarray:
    """A rectangle, zero outside the image. `place` is its top, its left, then the B-scans."""
    top, left, *bscans = place.tolist()
    region = images[bscans, max(0, top) : top + size[0], max(0, left) : left + size[1]]
    batch = np.zeros((len(bscans), *size), np.float32)
    batch[:, max(0, -top) :, max(0, -left) :][:, : region.shape[1], : region.shape[2]] = region
    return batch


@jax.jit(static_argnums=2)
def _cut_on_device(images: jax.Array, place: jax.Array, size: Pair) -> jax.Array:
    index = jnp.ix_(place[2:], place[0] + jnp.arange(size[0]), place[1] + jnp.arange(size[1]))
    return images.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)

"""Turns a volume into the fovea network's input."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.fovea.buckets import bucket
from retina_jax.scans.resampling import field_um, in_threads, normalize, resample
from retina_jax.scans.volume import OctVolume
from retina_jax.training import device_resampling


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The settings, which a checkpoint carries."""

    axial_um: float
    lateral_um: float
    normalize: bool

    def working_shape(self, volume: OctVolume) -> tuple[int, int]:
        depth, width = field_um(volume)
        return max(1, round(depth / self.axial_um)), max(1, round(width / self.lateral_um))

    def __call__(self, volume: OctVolume) -> np.ndarray:
        """Resamples and rescales every B-scan, to float32."""
        shape = self.working_shape(volume)
        images = np.empty((volume.shape[0], *shape), np.float32)

        def fill(index: int) -> None:
            images[index] = self.rescale(resample(volume.voxels[index], shape))

        in_threads(fill, range(len(images)))
        return images

    def on_device(self, volume: OctVolume) -> jax.Array:
        """The same, padded with zeros."""
        shape = self.working_shape(volume)
        finish = jax.tree_util.Partial(normalize, shape=np.array(shape)) if self.normalize else None
        return jnp.concatenate([*device_resampling.batches(volume, shape, bucket(*shape), finish)])

    def rescale(self, image: np.ndarray) -> np.ndarray:
        """Maps a resampled B-scan to the network's grey scale."""
        return normalize(image) if self.normalize else image

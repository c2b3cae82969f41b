"""The ways to train the detector: on sampled patches, or on whole B-scans."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from retina_jax.fovea import sampling
from retina_jax.fovea.architectures import log_odds
from retina_jax.networks.convolution import Pair
from retina_jax.networks.dilated import PixelClassifier
from retina_jax.training.devices import Replicas, Tree, on_cpu
from retina_jax.training.step import Objective

OUTPUT_SIZE = 5  # Rows and columns of outputs that a patch gives.
TARGET_EN_FACE_UM, TARGET_AXIAL_UM = 140.0, 36.0


@dataclasses.dataclass(frozen=True)
class SampledPatches(Objective):
    """The paper's recipe: for each B-scan one fovea patch, and one from the pooled background.

    Attributes:
        mining_stride: the lattice on which the background is scored; each pixel takes its nearest
            score. (1, 1) is the paper's exact sampler, and None its uniform one.
    """

    network: PixelClassifier
    mining_stride: Pair | None

    def examples(self, variables: Tree, batch: Tree, key: jax.Array, replicas: Replicas) -> Tree:
        images = batch["image"]
        total = len(images) * replicas.count
        draw_key, fovea_key, background_key = jax.random.split(key, 3)
        rows, cols = (size + OUTPUT_SIZE - 1 for size in self.network.receptive_field)

        transforms = replicas.share(sampling.random_transforms(fovea_key, total))
        foveae = sampling.cut_patches(
            images, jnp.arange(len(images)), batch["fovea"], transforms, (rows, cols)
        )

        weights = sampling.background_weights(
            self._probability(variables, images), batch["extent"], batch["fovea"]
        )
        here, bscan, centre = sampling.draw_pixels(draw_key, weights, total, replicas)
        transforms = sampling.random_transforms(background_key, total)
        background = sampling.cut_patches(images, bscan, centre, transforms, (rows, cols))
        # The draws may all fall on one device; this deals them out evenly.
        background = replicas.share_of_sum(jnp.where(here[:, None, None], background, 0))
        return {
            "patch": jnp.concatenate([foveae, background]),
            "label": jnp.repeat(jnp.array([1.0, 0.0]), len(images)),
        }

    def _probability(self, variables: Tree, images: jax.Array) -> jax.Array:
        if (stride := self.mining_stride) is None:
            return jnp.ones_like(images)

        def score(some: jax.Array) -> jax.Array:
            return jax.nn.sigmoid(log_odds(self.network, variables, some, stride=stride))

        # One at a time bounds the memory, and on the CPU keeps the activations in cache.
        whole_batch = stride != (1, 1) and not on_cpu()
        scores = score(images) if whole_batch else jax.lax.map(score, images[:, None])[:, 0]
        for axis, step in enumerate(stride, 1):
            nearest = (jnp.arange(images.shape[axis]) + step // 2) // step
            scores = jnp.take(scores, nearest, axis, mode="clip")
        return scores

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        scores = log_odds(self.network, variables, examples["patch"], pad=False)
        return optax.sigmoid_binary_cross_entropy(scores, examples["label"][:, None, None]).mean(
            (1, 2)
        )


@dataclasses.dataclass(frozen=True)
class FullyConvolutional(Objective):
    """The paper's FC variant: the 5 × 5 at the fovea and all the background, equally weighted."""

    network: PixelClassifier

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        scores = log_odds(self.network, variables, examples["image"])
        _, rows, cols = scores.shape
        centre = jnp.round(examples["fovea"])
        fovea = sampling.outer_and(
            *(
                jnp.abs(jnp.arange(size) - centre[:, axis, None]) <= OUTPUT_SIZE // 2
                for axis, size in enumerate((rows, cols))
            )
        )
        counted = fovea | sampling.background_mask(
            (rows, cols), examples["extent"], examples["fovea"]
        )
        return optax.sigmoid_binary_cross_entropy(scores, fovea).mean((1, 2), where=counted)


@dataclasses.dataclass(frozen=True)
class GaussianTarget(Objective):
    """The default: on a lattice over each B-scan, predict a 3D Gaussian about the fovea.

    Every lattice point is a negative for the price of one strided pass, a peripheral B-scan needs
    no special label, and the smooth peak lets a coarse search find it.
    """

    network: PixelClassifier
    stride: Pair
    pixel_um: tuple[float, float]

    def loss(self, variables: Tree, examples: Tree) -> jax.Array:
        scores = log_odds(self.network, variables, examples["image"], stride=self.stride)
        profiles, inside = [], []
        for axis, sigma_um in enumerate((TARGET_AXIAL_UM, TARGET_EN_FACE_UM)):
            position = jnp.arange(scores.shape[1 + axis]) * self.stride[axis]
            offset_um = (position - examples["fovea"][:, axis, None]) * self.pixel_um[axis]
            profiles.append(jnp.exp(-0.5 * (offset_um / sigma_um) ** 2))
            inside.append(position < examples["extent"][:, axis, None])
        height = jnp.exp(-0.5 * (examples["offset_um"] / TARGET_EN_FACE_UM) ** 2)
        target = height[:, None, None] * profiles[0][:, :, None] * profiles[1][:, None, :]
        return optax.sigmoid_binary_cross_entropy(scores, target).sum(
            (1, 2), where=sampling.outer_and(*inside)
        )

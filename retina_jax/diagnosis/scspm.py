"""ScSPM's features: sparse codes of dense SIFT, max-pooled over a spatial pyramid."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from retina_jax.diagnosis import sift
from retina_jax.diagnosis.sparse_coding import Encoder, learn_dictionary
from retina_jax.errors import InputError

PYRAMID = 1, 2, 4
_DESCRIPTORS_PER_ATOM = 100
_IMAGES_AT_ONCE = 16


def dictionary_from(
    images: Iterable[np.ndarray], count: int, atoms: int, penalty: float, seed: int
) -> np.ndarray:
    """Learns from an equal sample of each of `count` images' patches that have contrast."""
    rng, quota = np.random.default_rng(seed), -(-_DESCRIPTORS_PER_ATOM * atoms // count)
    samples = []
    for image in images:
        descriptors = sift.dense_sift(image).reshape(-1, sift.LENGTH)
        samples.append(rng.permutation(descriptors[(descriptors**2).sum(1) > 0.25])[:quota])
    if (total := sum(map(len, samples))) < atoms:
        raise InputError(
            f"the training scans have {total} patches with contrast, too few for {atoms} atoms; "
            "add scans or lower scspm.atoms"
        )
    return learn_dictionary(np.concatenate(samples), atoms, penalty, seed)


def features(encoder: Encoder, images: Iterable[np.ndarray]) -> np.ndarray:
    """One row of unit length for each image in 0 to 1; zeros if it has no patch with contrast."""
    rows = []
    for some in itertools.batched(images, _IMAGES_AT_ONCE):
        descriptors = np.concatenate([sift.dense_sift(x).reshape(-1, sift.LENGTH) for x in some])
        codes = encoder(descriptors).tocoo()
        cells = np.concatenate([n * PYRAMID[-1] ** 2 + _cells(x.shape) for n, x in enumerate(some)])
        finest = np.zeros((len(some) * PYRAMID[-1] ** 2, codes.shape[1]), np.float32)
        np.maximum.at(finest, (cells[codes.row], codes.col), np.abs(codes.data))
        levels = [
            finest.reshape(len(some), n, PYRAMID[-1] // n, n, PYRAMID[-1] // n, -1).max((2, 4))
            for n in PYRAMID
        ]
        rows.append(np.concatenate([level.reshape(len(some), -1) for level in levels], 1))
    pooled = np.concatenate(rows)
    return pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)


def _cells(shape: Sequence[int]) -> np.ndarray:
    """The finest cell of the pyramid that holds each patch's centre."""
    rows, cols = ((sift.grid(n) + sift.PATCH // 2) * PYRAMID[-1] // max(n, 1) for n in shape)
    return (rows[:, None] * PYRAMID[-1] + cols).ravel()

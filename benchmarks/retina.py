"""Segmentation, flattening and diagnosis beside PyTorch, scikit-learn and NumPy."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from torch.nn import functional

import retina_jax
from benchmarks import numpy_peers, torch_networks
from benchmarks.table import host_cost, row
from benchmarks.timing import seconds
from retina_jax import OctVolume
from retina_jax.diagnosis import scspm, sift
from retina_jax.diagnosis.sparse_coding import Encoder
from retina_jax.retina import baselines
from retina_jax.retina.flattening import flatten_and_crop
from retina_jax.training.devices import on_cpu

_ATOMS, _PENALTY, _DESCRIPTORS = 1024, 0.15, 4096


def _peer_seconds(volume: OctVolume, build: Any, side: int, finish: Callable[[Any], Any]) -> float:
    """From the volume on the host to results on the host, at the peer's best batch size."""

    def at(batch: int) -> float:
        forward = torch_networks.fastest(build, batch, side)[0]

        def work() -> None:
            voxels = torch.as_tensor(volume.voxels).to(torch_networks.DEVICE)
            for some in voxels.split(batch):
                images = functional.interpolate(some[:, None].float(), side, mode="bilinear")[:, 0]
                images = functional.pad(images, (0, 0, 0, 0, 0, batch - len(some)))
                x = torch_networks.as_input((images - images.mean((1, 2), keepdim=True)) / 58)
                finish(forward(x)[: len(some)]).cpu()

        return seconds(work, lambda: None) if on_cpu() else seconds(work)

    return min(map(at, (1, 7) if on_cpu() else (volume.shape[0],)))


def shipped(volume: OctVolume) -> None:
    segmenter, diagnoser = retina_jax.load("retina"), retina_jax.load("diagnosis")

    def to_mask(log_odds: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(log_odds, volume.shape[1:], mode="bilinear") > 0

    fcn = _peer_seconds(volume, torch_networks.Fcn16s, 256, to_mask)
    ours = host_cost(lambda: segmenter.predict(volume))
    row("retina, shipped model, volume to mask; peer runs FCN-16s", ours, fcn)
    inception = _peer_seconds(volume, torch_networks.inception_v3, 299, lambda x: x.argmax(1))
    ours = host_cost(lambda: diagnoser.predict(volume))
    row("diagnosis, shipped model; peer runs FCN-16s and Inception V3", ours, fcn + inception)


def classical(volume: OctVolume) -> None:
    bscans, mask = volume.voxels, retina_jax.load("retina").predict(volume).mask
    row(
        "flatten and crop the volume; peer is NumPy",
        host_cost(lambda: flatten_and_crop(bscans, mask)),
        seconds(lambda: list(map(numpy_peers.flatten_and_crop, bscans, mask))),
    )
    crops = [crop / np.float32(255) for crop in flatten_and_crop(bscans, mask)]
    row(
        "dense SIFT of the flattened volume; peer is SciPy",
        host_cost(lambda: list(map(sift.dense_sift, crops))),
        seconds(lambda: list(map(numpy_peers.dense_sift, crops))),
    )
    dictionary = scspm.dictionary_from(crops[::2], len(crops[::2]), _ATOMS, _PENALTY, 0)
    encoder = Encoder(dictionary, _PENALTY)
    x = np.concatenate([sift.dense_sift(crop).reshape(-1, sift.LENGTH) for crop in crops[1::2]])
    x = np.random.default_rng(0).permutation(x)[:_DESCRIPTORS]
    peer = _fastest_sparse_encode(x, dictionary)
    ours, theirs = (
        (0.5 * ((x - codes @ dictionary) ** 2).sum() + _PENALTY * abs(codes).sum()) / len(x)
        for codes in (encoder(x), peer(x))
    )
    row(
        f"sparse codes of {len(x)} descriptors; peer is scikit-learn "
        f"(mean objective {ours:.6f} and {theirs:.6f})",
        host_cost(lambda: encoder(x)),
        seconds(lambda: peer(x), lambda: None),
    )
    row("ScSPM features of the flattened volume", host_cost(lambda: scspm.features(encoder, crops)))
    row(
        "morphological baseline, a B-scan",
        host_cost(lambda: baselines.morphological_mask(bscans[0])),
    )
    row("RPE baseline, a B-scan", host_cost(lambda: baselines.rpe_mask(bscans[0], 3.9)))


def _fastest_sparse_encode(x: np.ndarray, dictionary: np.ndarray) -> Callable[[np.ndarray], Any]:
    warnings.simplefilter("ignore", ConvergenceWarning)  # lasso_cd warns for each descriptor.
    encode = functools.partial(
        sparse_encode, dictionary=dictionary, gram=dictionary @ dictionary.T, alpha=_PENALTY
    )
    peers = [
        functools.partial(encode, algorithm=algorithm, n_jobs=jobs)
        for algorithm in ("lasso_lars", "lasso_cd")
        for jobs in (1, -1)
    ]
    return min(peers, key=lambda peer: seconds(functools.partial(peer, x[:128]), budget=0))

"""Fovea detection and training beside the paper's method in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import torch._inductor.config

import retina_jax
from benchmarks.fovea_peer import Peer
from benchmarks.table import Cost, host_cost, row, step_cost
from benchmarks.timing import seconds
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.fovea.architectures import build_network, initial_variables, search_stride
from retina_jax.fovea.detector import FoveaDetector
from retina_jax.fovea.objectives import SampledPatches
from retina_jax.training.devices import compute_dtype
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.weights import read_weights

PAPER = {
    "model": {"network": "A"},
    "preprocessing": {"axial_um": 3.9, "lateral_um": 11.5, "normalize": False},
    "detection": {"sigma_um": (100, 3.75, 15), "threshold": 0.2},
}


def fastest_peer(detector: FoveaDetector, work: Callable[[Peer], Any]) -> Peer:
    """Eager or `torch.compile`, whichever does a small piece of the work faster."""
    peers = [Peer(detector.module, detector.variables, compiled) for compiled in (False, True)]
    return min(peers, key=lambda peer: seconds(functools.partial(work, peer), budget=2))


def peer_prediction_seconds(detector: FoveaDetector, volume: retina_jax.OctVolume) -> float:
    """Preprocessing is not charged to the peer."""
    images = detector.preprocessing(volume)
    sigma_voxels = np.divide(detector.sigma_um, detector.working_spacing_um(volume)).tolist()
    # Freezing lets the compiler prepack the weights and fuse each activation into its convolution.
    with torch._inductor.config.patch(freezing=True):
        peer = fastest_peer(detector, lambda peer: peer.predict(images[:2], sigma_voxels))
    middle = len(images) // 2
    ours = detector.scorer(retina_jax.OctVolume(volume.voxels[middle], volume.spacing_um)).lattice()
    np.testing.assert_allclose(peer.probability(images[middle : middle + 1]).cpu(), ours, atol=0.05)
    return seconds(lambda: peer.predict(images, sigma_voxels), lambda: None)


def paper_detector(workdir: str | None) -> FoveaDetector:
    """Network A at full width. A narrower workdir's weights are padded with zeros."""
    variables = initial_variables(build_network("A"), 0)
    if workdir:
        trained = read_weights(workdir)[0]["params"]
        variables = jax.tree.map(np.zeros_like, variables)
        for name, layer in trained.items():
            kernel, full = layer["kernel"], variables["params"][name]
            inputs = np.arange(kernel.shape[2])
            if name == "head0":  # The shortcut's features come first.
                shortcut = len(trained["trunk1"]["bias"])
                inputs[shortcut:] += len(variables["params"]["trunk1"]["bias"]) - shortcut
            full["kernel"][:, :, inputs, : kernel.shape[3]] = kernel
            full["bias"][: kernel.shape[3]] = layer["bias"]
    return FoveaDetector(variables, {"config": PAPER, "simulated": True}, allow_simulated=True)


@functools.cache
def papers_method_seconds(volume: retina_jax.OctVolume) -> float:
    return peer_prediction_seconds(paper_detector(None), volume)


def predict(volume: retina_jax.OctVolume, paper_workdir: str | None) -> None:
    shipped, paper = retina_jax.load("fovea"), paper_detector(paper_workdir)
    papers_method = papers_method_seconds(volume)
    ours = host_cost(lambda: shipped.predict(volume))
    row("fovea, shipped model; peer runs the paper's network", ours, papers_method)
    row(
        "fovea, shipped model; peer runs the same network",
        ours,
        peer_prediction_seconds(shipped, volume),
    )
    if paper_workdir:
        row(
            "fovea, `:paper` network on both sides",
            host_cost(lambda: paper.predict(volume)),
            papers_method,
        )
    else:
        print("| fovea, `:paper` network: skipped, as the search needs trained weights | | | | | |")
    one = retina_jax.OctVolume(volume.voxels[0], volume.spacing_um)
    dense = host_cost(
        lambda: paper.predict(volume, dense=True), lambda: paper.predict(one, dense=True)
    )
    row("fovea with `dense=True`, `:paper` network on both sides", dense, papers_method)


def other_sizes() -> None:
    shipped = retina_jax.load("fovea")
    for count in 19, 200:
        volume = simulate_volume(0, (count, 496, 512), (6000 / count, 3.9, 11.5)).volume
        ours = host_cost(functools.partial(shipped.predict, volume))
        title = f"fovea, shipped model, {count} B-scans; peer runs the paper's network"
        row(title, ours, papers_method_seconds(volume))


def train() -> None:
    scans = [simulate_volume(seed, (1, 496, 512)) for seed in range(32)]
    batch = {
        "image": np.concatenate([scan.volume.voxels for scan in scans]) / np.float32(255),
        "fovea": np.array([scan.fovea[1:] for scan in scans], np.float32),
        "extent": np.tile(np.array([496, 512], np.int32), (32, 1)),
    }
    paper, few = paper_detector(None), {name: values[:2] for name, values in batch.items()}
    peer = fastest_peer(paper, lambda peer: peer.training_step(few))
    theirs = seconds(lambda: peer.training_step(batch), lambda: None)
    for name, stride in ("default, strided mining", search_stride("A")), ("exact mining", (1, 1)):
        row(
            f"fovea `:paper` training step, {name}",
            _mining_cost(paper.variables, stride, batch),
            theirs,
        )


def _mining_cost(variables: Any, stride: tuple[int, int], batch: dict[str, np.ndarray]) -> Cost:
    objective = SampledPatches(build_network("A", dtype=compute_dtype("auto")), stride)
    optimizer = make_optimizer("rmsprop", make_schedule("tenth_at_half", 1e-3, 880), 0)
    return step_cost(objective, optimizer, variables, batch)

"""Paper 1 as it is described, in PyTorch: channels-last, with every layer dense."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_networks import DEVICE, HALF
from retina_jax.fovea import sampling, smoothing
from retina_jax.networks.dilated import LEAKINESS, PixelClassifier


class Network(nn.Module):
    """One of our networks, with its weights. It gives the fovea's log odds, without padding."""

    def __init__(self, ours: PixelClassifier, variables: Any) -> None:
        super().__init__()
        self.shortcut, self.receptive_field = ours.shortcut, ours.receptive_field
        self.trunk, self.head = (
            nn.ModuleList(
                _conv(variables["params"][f"{part}{index}"], layer.dilation)
                for index, layer in enumerate(layers)
            )
            for part, layers in (("trunk", ours.trunk), ("head", ours.head))
        )
        self.to(DEVICE, memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x[:, None].contiguous(memory_format=torch.channels_last)
        for index, conv in enumerate(self.trunk, 1):
            x = functional.leaky_relu_(conv(x), LEAKINESS)
            if index == self.shortcut:
                early = x
        top, left = (early.shape[2] - x.shape[2]) // 2, (early.shape[3] - x.shape[3]) // 2
        x = torch.cat([early[..., top:-top, left:-left], x], 1)
        for conv in self.head[:-1]:
            x = functional.leaky_relu_(conv(x), LEAKINESS)
        logits = self.head[-1](x).float()
        return logits[:, 1] - logits[:, 0]


def _conv(weights: Any, dilation: tuple[int, int]) -> nn.Conv2d:
    kernel = torch.tensor(np.asarray(weights["kernel"])).permute(3, 2, 0, 1)
    conv = nn.Conv2d(kernel.shape[1], kernel.shape[0], kernel.shape[2:], dilation=dilation)
    conv.load_state_dict({"weight": kernel, "bias": torch.tensor(np.asarray(weights["bias"]))})
    return conv


def peak(volume: torch.Tensor, sigma_voxels: Sequence[float]) -> tuple[int, ...]:
    filters = tuple(map(_filter, volume.shape, sigma_voxels))
    return tuple(map(int, np.unravel_index(int(_smoothed_argmax(volume, filters)), volume.shape)))


@functools.cache
def _filter(size: int, sigma: float) -> tuple[torch.Tensor, list[float]]:
    reach = smoothing.radius(sigma)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2)
    index = torch.as_tensor(np.pad(np.arange(size), reach, "symmetric"), device=DEVICE)
    return index, (weights / weights.sum()).tolist()


@torch.compile(dynamic=False, disable=DEVICE == "cpu")  # There it is 1% of the peer's time.
def _smoothed_argmax(volume: torch.Tensor, filters: Any) -> torch.Tensor:
    for axis, (index, weights) in enumerate(filters):
        padded, volume = volume.index_select(axis, index), torch.zeros_like(volume)
        for offset, weight in enumerate(weights):
            volume.add_(padded.narrow(axis, offset, volume.shape[axis]), alpha=weight)
    return volume.argmax()


def draw(weights: torch.Tensor, count: int) -> torch.Tensor:
    cumulative = weights.flatten().cumsum(0, dtype=torch.float64)
    return torch.searchsorted(cumulative, torch.rand(count, device=DEVICE) * cumulative[-1])


class Peer:
    def __init__(self, ours: PixelClassifier, variables: Any, compiled: bool) -> None:
        network = Network(ours, variables)
        self._field = ours.receptive_field
        self._forward = torch.compile(network, dynamic=False) if compiled else network
        self._optimizer = torch.optim.RMSprop(network.parameters(), 1e-3, alpha=0.9, eps=1e-6)
        # On the CPU, small batches stay in cache and are faster.
        self._bscans, self._patches = (1, 2) if DEVICE == "cpu" else (8, 64)

    def _log_odds(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HALF):
            return self._forward(images)

    @torch.no_grad()
    def probability(self, images: Any) -> torch.Tensor:
        rows, cols = (size // 2 for size in self._field)
        chunks = torch.as_tensor(images, device=DEVICE).split(self._bscans)
        return torch.cat(
            [self._log_odds(functional.pad(x, (cols, cols, rows, rows))).sigmoid() for x in chunks]
        )

    def predict(self, images: np.ndarray, sigma_voxels: Sequence[float]) -> tuple[int, ...]:
        """From preprocessed B-scans to the highest voxel after smoothing."""
        return peak(self.probability(images), sigma_voxels)

    def training_step(self, batch: dict[str, np.ndarray]) -> float:
        images, fovea = (torch.as_tensor(batch[name], device=DEVICE) for name in ("image", "fovea"))
        count, rows, cols = images.shape
        weights, half = self.probability(images) + 1e-20, sampling.EXCLUSION // 2
        for weight, (row, col) in zip(weights, batch["fovea"].round().astype(int), strict=True):
            weight[max(0, row - half) : row + half, max(0, col - half) : col + half] = 0
        bscan, row, col = torch.unravel_index(draw(weights, count), (count, rows, cols))
        patches = torch.cat(
            [self._cut(images, fovea), self._cut(images[bscan], torch.stack([row, col], 1))]
        )
        labels = (
            (torch.arange(2 * count, device=DEVICE) < count).float()[:, None, None].expand(-1, 5, 5)
        )
        self._optimizer.zero_grad()
        for some, label in zip(
            patches.split(self._patches), labels.split(self._patches), strict=True
        ):
            loss = functional.binary_cross_entropy_with_logits(
                self._log_odds(some), label, reduction="sum"
            )
            (loss / labels.numel()).backward()
        self._optimizer.step()
        return loss.item()

    def _cut(self, images: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        uniform = torch.rand(2, len(images), 1, 1, device=DEVICE) * 2 - 1
        angle, flip = uniform[0] * np.deg2rad(sampling.MAX_ROTATION_DEGREES), uniform[1].sign()
        rows, cols = (
            torch.arange(size + 4, device=DEVICE) - (size + 3) // 2 for size in self._field
        )
        row = centre[:, 0, None, None] + angle.cos() * rows[:, None] - angle.sin() * flip * cols
        col = centre[:, 1, None, None] + angle.sin() * rows[:, None] + angle.cos() * flip * cols
        grid = torch.stack([col / (images.shape[2] - 1), row / (images.shape[1] - 1)], -1) * 2 - 1
        return functional.grid_sample(images[:, None], grid, align_corners=True)[:, 0]

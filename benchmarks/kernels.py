"""The fovea's smoothing and its draw of hard negatives, on their own."""

import jax
import numpy as np
import torch
from scipy import ndimage

from benchmarks import fovea_peer
from benchmarks.table import call_cost, host_cost, row
from benchmarks.timing import seconds
from benchmarks.torch_networks import DEVICE
from retina_jax.fovea import sampling, smoothing
from retina_jax.training.devices import Replicas, on_cpu

_SIGMA_UM, _SPACING_UM, _DRAWS = (100, 3.75, 15), (120, 3.9, 11.5), 32


def smooth() -> None:
    values = np.random.default_rng(0).random((49, 496, 512), np.float32)
    sigma = np.divide(_SIGMA_UM, _SPACING_UM).tolist()
    placed = values if on_cpu() else jax.device_put(values)
    ours = host_cost(lambda: smoothing.highest(placed, values.shape, sigma))
    if on_cpu():
        name, theirs = "SciPy", seconds(lambda: ndimage.gaussian_filter(values, sigma).argmax())
    else:
        name, tensor = "PyTorch", torch.as_tensor(values, device=DEVICE)
        theirs = seconds(lambda: fovea_peer.peak(tensor, sigma))
    row(f"3D smoothing and argmax; peer is {name}", ours, theirs)


def draw() -> None:
    weights = np.random.default_rng(0).random((_DRAWS, 496, 512), np.float32)
    ours = call_cost(
        lambda key, weights: sampling.draw_pixels(key, weights, _DRAWS, Replicas()),
        jax.random.key(0),
        jax.device_put(weights),
    )
    theirs = torch.as_tensor(weights, device=DEVICE)

    def by_rows() -> torch.Tensor:
        rows = torch.multinomial(theirs.sum(2).flatten(), _DRAWS, replacement=True)
        return torch.multinomial(theirs.flatten(0, 1)[rows], 1).cpu()

    flat = min(
        seconds(lambda: torch.multinomial(theirs.flatten(), _DRAWS, replacement=True).cpu()),
        seconds(lambda: fovea_peer.draw(theirs, _DRAWS).cpu()),
    )
    row("32 hard negatives; peer draws from all the pixels at once", ours, flat)
    row("32 hard negatives; peer draws a row first, as we do", ours, seconds(by_rows))

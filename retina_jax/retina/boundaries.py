"""Turns the compact network's scores into two smooth boundaries."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, ndimage

from retina_jax.retina.masks import sample_columns
from retina_jax.scans.resampling import rescale_position

_PEAK_ROWS = 8.0
# The usual second difference, in rows, of the ILM and of the far stiffer Bruch's membrane.
_BEND_ROWS = np.array([8.0, 1.5])
_GAP_COLUMNS = 3


def peaks(logits: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
    """Each column's edges and their variances, from (batch, 2, row, column) logits."""
    row = jnp.arange(logits.shape[2], dtype=jnp.float32)[:, None]
    logits = jnp.where(row < rows, logits, -jnp.inf)
    odds = jnp.exp(logits - logits.max(2, keepdims=True))
    offset = row - (peak := jnp.where(odds == 1, row, 0).max(2))[:, :, None]
    # The mean about the highest peak is sub-pixel, and never halfway between two rivals.
    near = odds * jnp.maximum(1 - (offset / (2 * _PEAK_ROWS)) ** 2, 0)
    edges = peak + (near * offset).sum(2) / near.sum(2) + jnp.array([[-0.5], [0.5]])
    return edges, ((odds * jnp.abs(offset)).sum(2) / odds.sum(2)) ** 2


def trace(edges: np.ndarray, variances: np.ndarray, log_odds: np.ndarray, cols: int) -> np.ndarray:
    """(B-scan, 2, `cols`) edges, NaN where there is no retina.

    A column that the network is unsure of, as under a dense lesion, follows its neighbours.
    """
    found = (log_odds > 0) & (edges[:, 1] > edges[:, 0])
    weights = np.where(found[:, None], 1 / (variances + 0.25), 1e-9) * _BEND_ROWS[:, None] ** 2
    found |= ndimage.binary_closing(found, np.ones((1, _GAP_COLUMNS + 1)))
    positions = rescale_position(np.arange(cols), cols, edges.shape[-1])
    edges = sample_columns(smooth(edges, weights), positions)
    inside = (sample_columns(found, positions) >= 0.5) & (edges[:, 1] > edges[:, 0])
    return np.where(inside[:, None], edges, np.nan)


def smooth(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimises Σ weight·(curve - value)² + Σ (second difference)² along the last axis."""
    # The curves are laid end to end, with nothing to couple them, as one banded system.
    second, length = (1, -2, 1), values.shape[-1]
    penalty = np.zeros((3, length))
    for i, j in itertools.combinations_with_replacement(range(3), 2):
        penalty[j - i, i : i + length - 2] += second[i] * second[j]
    bands = np.tile(penalty, values.size // length)
    bands[0] += weights.ravel()
    curves = linalg.solveh_banded(bands, (weights * values).ravel(), lower=True)
    return curves.reshape(values.shape)


def measure_uncertainty(variances: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Each B-scan's median log variance of its edges, in rows². Infinite if it has no retina."""
    logs = np.ma.array(np.log(variances + 0.25).mean(1), mask=log_odds <= 0)
    return np.where((log_odds > 0).mean(1) > 0.1, np.ma.median(logs, 1).data, np.inf)

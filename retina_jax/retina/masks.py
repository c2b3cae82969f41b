"""Retina masks, and the edges that describe one: a top and a bottom for each column.

Pixel centres are whole numbers, so rows 3 to 7 have the edges 2.5 and 7.5. Edges are arrays of
shape (..., 2, column), and NaN where a column has no retina.
"""

import numpy as np

from retina_jax.scans.labels import IGNORED, RETINA


def edges_of(mask: np.ndarray) -> np.ndarray:
    """The outer edges of a boolean (..., row, column) mask."""
    last = mask.shape[-2] - 1
    edges = np.stack([mask.argmax(-2) - 0.5, last + 0.5 - mask[..., ::-1, :].argmax(-2)], -2)
    return np.where(mask.any(-2, keepdims=True), edges, np.nan).astype(np.float32)


def labelled_edges(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A B-scan's edges, and whether each column has retina: 1, 0, or NaN if that is not labelled.

    An edge that touches unlabelled pixels may not be the retina's, so it is NaN.
    """
    edges, ignored = edges_of(labels == RETINA), labels == IGNORED
    present = np.where(np.isfinite(edges[0]), 1, np.where(ignored.any(0), np.nan, 0))
    beyond = np.nan_to_num(edges + np.array([[-0.5], [0.5]])).clip(0, len(labels) - 1).astype(int)
    edges[np.take_along_axis(ignored, beyond, 0)] = np.nan
    return edges, present.astype(np.float32)


def paint(edges: np.ndarray, rows: int) -> np.ndarray:
    """The boolean (..., row, column) mask between edges."""
    first, stop = np.moveaxis(np.ceil(np.nan_to_num(edges)).clip(0, rows), -2, 0)
    # One unsigned comparison tests both ends, and narrow integers are the fastest to compare.
    kind = np.uint16 if rows < 2**15 else np.uint32
    depth = np.arange(rows, dtype=kind)[:, None] - first.astype(kind)[..., None, :]
    return depth < np.maximum(stop - first, 0).astype(kind)[..., None, :]


def sample_columns(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolates the last axis linearly. A NaN neighbour gives NaN."""
    positions = np.clip(positions, 0, values.shape[-1] - 1)
    left, right = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    share = (positions - left).astype(np.float32)
    return values[..., left] * (1 - share) + values[..., right] * share

"""Flattens and crops the retina, as in section 2.2.2 of paper 2."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.errors import InputError

MARGIN = 5
_THINNEST = 1 / 5  # Of the thickest column. Thinner ones are left out of the fit.
_BUCKET, _BITS = 256, 16
_HIGHEST = jax.lax.Precision.HIGHEST


class Fit(NamedTuple):
    """How each B-scan is flattened. The first axis of every field is the B-scan."""

    shift: jax.Array  # The rows by which each column moves up.
    first_row: jax.Array  # Of the crop, in the flattened B-scan.
    height: jax.Array  # Of the crop; 0 for an empty mask.
    used_midpoints: jax.Array  # Otherwise the bottom edge.
    used_line: jax.Array  # Otherwise a parabola.


def flatten_and_crop(bscans: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """Blanks what is outside `mask`, moves each column to level the retina, and crops the rows.

    Both arrays are (B-scan, row, column). The crops keep their B-scan's columns and type, and
    differ in height. An empty mask gives a crop with no rows.
    """
    bscans, mask = np.asarray(bscans), np.asarray(mask, bool)
    if bscans.shape != mask.shape or mask.ndim != 3 or not mask.size:
        raise InputError(
            f"expected B-scans and a mask of one (B-scan, row, column) shape, "
            f"not {bscans.shape} and {mask.shape}"
        )
    count, rows, cols = mask.shape
    # Single B-scans come in every size, so they are padded to a few. Volumes are spared the copy.
    padding = [(0, 0), (0, -rows % _BUCKET), (0, -cols % _BUCKET)]
    padded, padded_mask = (
        jax.device_put(np.pad(x, padding) if count == 1 else x) for x in (bscans, mask)
    )
    fit = fit_masks(padded_mask)
    heights = np.asarray(fit.height)
    tallest = int(heights.max()) // 64 * 64 + 64
    crops = np.asarray(_crop(padded, padded_mask, fit, tallest), bscans.dtype)
    return [crops[index, :height, :cols] for index, height in enumerate(heights)]


@jax.jit
@jax.vmap
def fit_masks(mask: jax.Array) -> Fit:
    """Fits boolean (B-scan, row, column) masks."""
    top, bottom = _extents(mask)
    present, thickness = bottom >= 0, bottom - top + 1
    used = present & (thickness >= _THINNEST * thickness.max())

    # Polynomials that are orthonormal over the columns in use keep float32 accurate.
    column = jnp.arange(mask.shape[1], dtype=jnp.float32)
    left, right = column.min(where=used, initial=len(column)), column.max(where=used, initial=0)

    def project(y: jax.Array, basis: jax.Array) -> jax.Array:
        return jnp.dot(jnp.where(used, y, 0), basis, precision=_HIGHEST)

    def unit(y: jax.Array, points_needed: int) -> jax.Array:
        return jnp.where(used.sum() >= points_needed, y / jnp.sqrt(project(y, y)), 0)

    flat = unit(jnp.ones_like(column), 1)
    linear = unit(column - project(column, flat) * flat, 2)
    square = linear**2 - project(linear**2, flat) * flat
    square = unit(square - project(square, linear) * linear, 3)

    def slope_and_bend(y: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        y = y - project(y, flat) * flat
        return project(y, linear), project(y, square), jnp.sqrt(project(y, y)) + 1e-6

    # Rows count downwards, so a parabola that opens upwards has a negative coefficient.
    midpoints = (top + bottom) / 2
    used_midpoints = slope_and_bend(midpoints)[1] < -1e-3
    slope, bend, spread = slope_and_bend(jnp.where(used_midpoints, midpoints, bottom))
    # These are each fit's correlation with the points. Least squares can only tie or favour the
    # parabola, so the line wins when they agree to rounding.
    used_line = jnp.abs(slope) / spread >= jnp.hypot(slope, bend) / spread - 1e-6
    curve = slope * linear + jnp.where(used_line, 0, bend) * square

    # The vertex stays put. If it is outside the retina, the nearer end is the extreme and does.
    within = (column >= left) & (column <= right)
    lowest, highest = (f(curve, where=within, initial=0) for f in (jnp.min, jnp.max))
    shift = jnp.round(curve - jnp.where(bend > 0, lowest, highest)).astype(jnp.int32)
    first = (top - shift).min(where=present, initial=2**30) - MARGIN
    last = (bottom - shift).max(where=present, initial=-(2**30)) + MARGIN
    found = present.any()
    return Fit(shift, found * first, found * (last - first + 1), used_midpoints, used_line)


def _extents(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each column's first and last row. An empty one has the number of rows, and -1."""
    # XLA's CPU reductions down columns are slow, so rows are first packed into the bits of words.
    rows = jnp.pad(mask, [(0, -len(mask) % _BITS), (0, 0)]).reshape(-1, _BITS, mask.shape[1])
    bits = (rows[:, bit].astype(jnp.uint16) << bit for bit in range(_BITS))
    words = jax.lax.optimization_barrier(functools.reduce(jnp.bitwise_or, bits))
    start = _BITS * jnp.arange(len(words))[:, None]
    top = start + jax.lax.population_count((words - 1) & ~words)
    bottom = start + _BITS - 1 - jax.lax.clz(words)
    return top.min(0, where=words > 0, initial=len(mask)), bottom.max(
        0, where=words > 0, initial=-1
    )


@jax.jit(static_argnums=3)
def _crop(bscans: jax.Array, mask: jax.Array, fit: Fit, height: int) -> jax.Array:
    rows = jnp.arange(height)[:, None] + (fit.shift + fit.first_row[:, None])[:, None]
    inside = (rows >= 0) & (rows < mask.shape[1])
    moved = jnp.take_along_axis(jnp.where(mask, bscans, 0), rows, 1, mode="clip")
    return jnp.where(inside, moved, 0)

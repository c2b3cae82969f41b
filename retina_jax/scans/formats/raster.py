"""Where B-scans lie on the fundus. Points are (right, down), as an examiner sees the eye."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.scans.geometry import Orientation

_STRAIGHT = 4  # A line within 14° of an axis follows it, as a scan aimed at the optic disc does.
_EVEN = 0.35  # Of a step. One missing B-scan puts a neighbour half a step or more out of place.


class Raster(NamedTuple):
    """Parallel, evenly spaced lines.

    Attributes:
        step, length: between two lines, and of one, in the unit of their positions.
    """

    step: float | None = None
    length: float | None = None
    orientation: Orientation = Orientation()


def not_a_raster(path: Path, pattern: str) -> UnsuitableScan:
    article = "an" if pattern[0] in "aeiou" else "a"
    return UnsuitableScan(f"{path}: is {article} {pattern} scan, not a macular volume or line")


def raster_of(lines: np.ndarray, path: Path) -> Raster:
    """`lines` is (B-scan, start and end, right and down)."""
    if not (np.abs(lines) < 1e9).all():
        raise InputError(f"{path}: is damaged: a B-scan's position is not a number")
    spans = lines[:, 1] - lines[:, 0]
    if not spans.any():
        return Raster()
    length = float(np.linalg.norm(spans[0]))
    if np.abs(spans - spans[0]).max() > 0.02 * length:
        raise not_a_raster(path, "radial or cross")
    if len(lines) == 1:
        return Raster(None, length, Orientation(None, _direction(spans[0])))
    step = even_step(lines[:, 0], path)
    size = float(np.linalg.norm(step))
    if abs(step @ spans[0]) > 0.1 * size * length:
        raise UnsuitableScan(f"{path}: its B-scans are not side by side")
    return Raster(size, length, orient_axes(step, spans[0]))


def orient_axes(bscan_step: np.ndarray, column_step: np.ndarray) -> Orientation:
    """From the (right, down) vectors along which the B-scan and the column index run."""
    bscans, columns = _direction(bscan_step), _direction(column_step)
    return Orientation(bscans, columns) if bscans and columns else Orientation(is_ambiguous=True)


def even_step(positions: np.ndarray, path: Path) -> np.ndarray:
    """The step between two or more (B-scan, axis) positions."""
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    if not np.ptp(positions, axis=0).any():
        raise UnsuitableScan(f"{path}: its B-scans repeat one line, so they are not a volume")
    even = positions[0] + step * np.arange(len(positions))[:, None]
    if not np.abs(positions - even).max() <= _EVEN * np.linalg.norm(step):
        raise UnsuitableScan(f"{path}: its B-scans are unevenly spaced; some may be missing")
    return step


def _direction(vector: np.ndarray) -> str | None:
    right, down = vector
    if abs(right) > _STRAIGHT * abs(down):
        return "right" if right > 0 else "left"
    if abs(down) > _STRAIGHT * abs(right):
        return "down" if down > 0 else "up"
    return None

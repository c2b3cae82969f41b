"""Mean thickness and volume in the nine sectors of the 1, 3 and 6 mm ETDRS grid."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from retina_jax.errors import InputError
from retina_jax.scans.volume import OctVolume

SECTORS = "C0", "T1", "T2", "S1", "S2", "N1", "N2", "I1", "I2"
IMAGE_SIDES = "right", "last", "left", "first"  # Of the columns and the B-scans, as Grid has them.
RADII_UM = 0, 500, 1500, 3000
LEAST_COVERAGE = 0.7
_STEP_UM, _ANGLES = 20, 360
_OPPOSITE = {"T": "N", "N": "T", "S": "I", "I": "S", "": ""}


class Sector(NamedTuple):
    """`mean_um` is None if under 70% of the sector was measured."""

    mean_um: float | None
    coverage: float
    area_mm2: float

    @property
    def volume_mm3(self) -> float | None:
        """The mean over the whole sector's area, as scanners report it."""
        return None if self.mean_um is None else self.mean_um / 1000 * self.area_mm2


@dataclasses.dataclass(frozen=True)
class Grid:
    """The quadrants run towards the last column, the last B-scan, column 0 and B-scan 0.

    Attributes:
        rings: the centre, and the inner and outer ring, each as the mean of its four sectors.
        quadrants: the inner and outer sector of each.
        sides: each one's letter, or its name in IMAGE_SIDES where the eye or direction is unknown.
    """

    rings: list[Sector]
    quadrants: list[list[Sector]]
    sides: list[str]

    @property
    def sectors(self) -> dict[str, Sector]:
        """By the names of SECTORS, or by those of IMAGE_SIDES where a side is unknown."""
        return {"C0": self.rings[0]} | {
            f"{side}{ring}": sector
            for side, quadrant in zip(self.sides, self.quadrants, strict=True)
            for ring, sector in enumerate(quadrant, 1)
        }

    @property
    def volume_mm3(self) -> float | None:
        volumes = [s.volume_mm3 for sectors in ([self.rings[0]], *self.quadrants) for s in sectors]
        return None if None in volumes else sum(filter(None, volumes))


def sample_map(
    values: np.ndarray, volume: OctVolume, bscan: float, col: float, offsets_um: np.ndarray
) -> np.ndarray:
    """Interpolates a (B-scan, column) map at (2, ...) offsets from a point. NaN outside it."""
    bscan_um, _, lateral_um = volume.spacing_um
    if not (bscan_um and lateral_um):
        raise InputError(f"{volume.source}: the grid needs the B-scan and lateral spacing")
    points = [bscan + offsets_um[0] / bscan_um, col + offsets_um[1] / lateral_um]
    return ndimage.map_coordinates(values, points, order=1, cval=np.nan)


def etdrs_grid(thickness_um: np.ndarray, volume: OctVolume, bscan: float, col: float) -> Grid:
    """For a (B-scan, column) map of `volume` that is NaN where it was not measured."""
    radii = np.arange(_STEP_UM / 2, RADII_UM[-1], _STEP_UM)
    angles = (np.arange(_ANGLES).reshape(4, -1, 1) + 0.5) * 2 * np.pi / _ANGLES - np.pi / 4
    offsets_um = radii * np.stack([np.sin(angles), np.cos(angles)])
    samples = sample_map(thickness_um, volume, bscan, col, offsets_um)
    area_mm2 = radii * _STEP_UM * 2 * math.pi / _ANGLES / 1e6

    def sector(values: np.ndarray, ring: int) -> Sector:
        within = (radii > RADII_UM[ring]) & (radii < RADII_UM[ring + 1])
        areas = np.broadcast_to(area_mm2 * within, values.shape)
        covered = float(areas[np.isfinite(values)].sum())
        coverage = covered / float(areas.sum())
        mean = float(np.nansum(areas * values)) / covered if coverage >= LEAST_COVERAGE else None
        return Sector(mean, coverage, float(areas.sum()))

    first = [(side or "")[:1].upper() for side in volume.first_sides]
    letters = [*(_OPPOSITE[side] for side in first), *first]
    quadrants = [[sector(quadrant, ring) for ring in (1, 2)] for quadrant in samples]
    return Grid(
        [sector(samples, 0), *map(_join_sectors, zip(*quadrants, strict=True))],
        quadrants,
        [letter or name for letter, name in zip(letters, IMAGE_SIDES, strict=True)],
    )


def _join_sectors(sectors: Sequence[Sector]) -> Sector:
    """A ring needs all four sectors: the nasal one is up to 50 µm thicker than the temporal."""
    means = [sector.mean_um for sector in sectors if sector.mean_um is not None]
    return Sector(
        statistics.fmean(means) if len(means) == len(sectors) else None,
        statistics.fmean(sector.coverage for sector in sectors),
        sum(sector.area_mm2 for sector in sectors),
    )

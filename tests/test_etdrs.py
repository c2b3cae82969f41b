import math

import numpy as np
import pytest

from retina_jax import OctVolume
from retina_jax.retina.etdrs import SECTORS, etdrs_grid
from retina_jax.scans.geometry import Orientation


def volume_of(shape, spacing_um, *facts, **more):
    voxels = np.broadcast_to(np.uint8(0), (shape[0], 8, shape[1]))
    return OctVolume(voxels, (spacing_um[0], 3.9, spacing_um[1]), *facts, **more)


@pytest.mark.parametrize("seed", range(12))
def test_a_tilted_plane_gives_its_value_at_each_sectors_centroid(seed):
    rng = np.random.default_rng(seed)
    eye, first = rng.choice(["OD", "OS"]), rng.choice(["inferior", "superior"])
    columns, steps = rng.choice(["right", "left"]), rng.uniform([60, 15], [250, 30])
    shape, centre = (8000 / steps).astype(int), rng.uniform(3300, 4300, 2) / steps
    along_bscans, along_cols = (np.indices(shape).T - centre).T * steps[:, None, None] / 1000
    superior = along_bscans if first == "inferior" else -along_bscans
    # An examiner sees a right eye's optic disc to the right of its fovea.
    nasal = along_cols if (eye == "OD") == (columns == "right") else -along_cols
    volume = volume_of(shape, steps, eye, first, orientation=Orientation(columns=columns))
    grid = etdrs_grid(300 + 20 * superior + 7 * nasal, volume, *centre)
    for name, sector in grid.sectors.items():
        inner, outer = {"0": (0, 0.5), "1": (0.5, 1.5), "2": (1.5, 3)}[name[1]]
        centroid = 2 / 3 * (outer**3 - inner**3) / (outer**2 - inner**2) * math.sqrt(8) / math.pi
        mean = 300 + centroid * {"C": 0, "S": 20, "I": -20, "N": 7, "T": -7}[name[0]]
        area = math.pi * (outer**2 - inner**2) / (1 if name == "C0" else 4)
        assert (sector.mean_um, sector.coverage) == pytest.approx((mean, 1), abs=0.01)
        assert sector.volume_mm3 == pytest.approx(mean / 1000 * area, rel=1e-4)
    assert set(grid.sectors) == set(SECTORS)
    assert grid.volume_mm3 == pytest.approx(0.3 * math.pi * 9)


@pytest.mark.parametrize(("reach_mm", "empty"), [(2.85, False), (2.4, False), (2.3, True)])
def test_coverage_is_the_sector_less_a_circular_segment(reach_mm, empty):
    volume = volume_of((161, 801), (50, 10), "OD", "inferior")
    grid = etdrs_grid(np.full((161, 801), 250.0), volume, reach_mm / 0.05, 400)
    segment = 9 * math.acos(reach_mm / 3) - reach_mm * math.sqrt(9 - reach_mm**2)
    sector = grid.sectors["I2"]
    assert sector.coverage == pytest.approx(1 - segment / (math.pi * 6.75 / 4), abs=0.003)
    assert (sector.mean_um is None, grid.volume_mm3 is None) == (empty, empty)
    assert (grid.rings[1].mean_um is None, grid.rings[2].mean_um is None) == (False, empty)
    assert grid.rings[2].coverage == pytest.approx((3 + sector.coverage) / 4)


@pytest.mark.parametrize(
    ("eye", "first", "orientation", "expected"),
    [
        (None, None, Orientation(), "right last left first"),
        ("OS", None, Orientation(), "right last left first"),
        ("OS", None, Orientation(columns="right"), "T last N first"),
        ("OS", "superior", Orientation(), "T I N S"),
        (None, "superior", Orientation(), "right I left S"),
        ("OD", "nasal", Orientation(), "right T left N"),
        ("OD", "inferior", Orientation(columns="vertical"), "right last left first"),
        ("OD", "nasal", Orientation(columns="right"), "right last left first"),
        ("OD", "inferior", Orientation(is_ambiguous=True), "right last left first"),
    ],
)
def test_unknown_sides_have_image_relative_names(eye, first, orientation, expected):
    volume = volume_of((61, 601), (100, 10), eye, first, orientation=orientation)
    assert etdrs_grid(np.ones((61, 601)), volume, 30, 300).sides == expected.split()


def test_image_relative_names_follow_the_indices():
    bscans, cols = np.indices((61, 601))
    volume = volume_of((61, 601), (100, 10))
    along_cols, along_bscans = (
        etdrs_grid(1.0 * x, volume, 30, 300).sectors for x in (cols, bscans)
    )
    assert along_cols["left2"].mean_um < 100 < 500 < along_cols["right2"].mean_um
    assert along_bscans["first2"].mean_um < 10 < 50 < along_bscans["last2"].mean_um

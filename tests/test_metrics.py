import numpy as np
import pytest

from retina_jax import OctVolume
from retina_jax.fovea import metrics
from retina_jax.fovea.cases import Case, off_centre_crops
from retina_jax.fovea.detector import Fovea


def case(diagnosis="AMD", spacing_um=(100, 4, 10)):
    voxels = np.zeros((41, 50, 401), np.uint8)
    voxels[17, 20, 160] = 1
    return Case("eye", diagnosis, OctVolume(voxels, spacing_um), np.array([17.0, 20, 160]))


def test_figures_by_hand():
    results = [
        metrics.score(case(), Fovea(17, 45, 170, 1)),  # 100 µm: depth does not count.
        metrics.score(case(), Fovea(20, 20, 200, 1)),  # 500 µm.
        metrics.score(case("DME"), Fovea(27, 20, 160, 1)),  # 1,000 µm.
        metrics.score(case("DME"), Fovea(None, None, None, 0)),
    ]
    figures = metrics.flat_metrics(results)
    assert (figures["within_250um_percent"], figures["within_750um_percent"]) == (25, 50)
    assert figures["mean_distance_um"] == 300
    assert figures["sd_distance_um"] == pytest.approx(200 * 2**0.5)
    assert (figures["scan_centre_mean_distance_um"], figures["not_found"]) == (500, 1)
    assert (figures["AMD/within_750um_percent"], figures["DME/within_750um_percent"]) == (100, 0)
    assert "DME/mean_distance_um" not in figures


def test_no_micrometres_without_a_spacing():
    result = metrics.score(case(spacing_um=(None, 4, 10)), Fovea(17, 20, 163, 1))
    assert (result.distance_um, result.distance_voxels) == (None, 3)
    assert not [name for name in metrics.summarize([result]) if "um" in name]


def test_crops_keep_the_label_and_move_it_off_centre():
    crops = list(off_centre_crops(case(), 4))
    sides = set()
    for crop in crops:
        assert crop.volume.voxels[tuple(crop.fovea.astype(int))] == 1
        offset = crop.fovea - (np.array(crop.volume.shape) - 1) / 2
        assert np.hypot(offset[0] * 100, offset[2] * 10) > 600
        sides.add((offset[0] > 0, offset[2] > 0))
    assert len(sides) == 4

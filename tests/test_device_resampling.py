"""The accelerator's path, run on the CPU, gives the host's answers."""

import cv2
import jax
import numpy as np
import pytest
from scipy import ndimage

import retina_jax
from retina_jax import OctVolume
from retina_jax.datasets.manifest import read_manifest
from retina_jax.fovea import scores
from retina_jax.scans.resampling import normalize, resample, scanned_area
from retina_jax.training import device_resampling


@pytest.fixture
def on_both(monkeypatch):
    def results(model, volume, **options):
        on_host = model.predict(volume, **options)
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "gpu")
            assert device_resampling.pays(volume)
            return on_host, model.predict(volume, **options)

    return results


def wedged(rng, shape):
    """Noise in 0 to 200, with runs of 255 from the top and bottom of some columns."""
    *bscans, rows, cols = shape
    top, bottom = rng.integers(-rows, rows + 1, (2, *bscans, 1, cols))
    row = np.arange(rows)[:, None]
    return np.where((row < top) | (row >= rows - bottom), 255, rng.integers(0, 200, shape))


@pytest.mark.parametrize("seed", range(20))
def test_wedges_are_the_white_runs_grown_by_a_pixel(seed):
    rng = np.random.default_rng(seed)
    white = (image := wedged(rng, rng.integers(1, 30, 2)) / np.float32(255)) == 1
    runs = np.logical_and.accumulate(white) | np.logical_and.accumulate(white[::-1])[::-1]
    np.testing.assert_equal(scanned_area(image), ~ndimage.binary_dilation(runs, np.ones((3, 3))))


@pytest.mark.parametrize("kind", ["u1", ">u2", "i8", "f2", "f4", "f8"])
def test_any_size_and_type_is_resampled_as_on_the_host(kind, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    rng = np.random.default_rng(list(kind.encode()))
    voxels = wedged(rng, rng.integers(8, 60, 3)).astype(kind)
    voxels[3] = 7
    rows, cols = shape = rng.integers(8, 64, 2).tolist()
    finish = jax.tree_util.Partial(normalize, shape=np.array(shape))
    ours = np.concatenate([*device_resampling.batches(OctVolume(voxels), shape, (64, 64), finish)])
    expected = np.zeros(ours.shape)
    expected[: len(voxels), :rows, :cols] = [normalize(resample(b, (rows, cols))) for b in voxels]
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def check_models(on_both, volume, detector):
    host, device = on_both(detector, volume)
    np.testing.assert_allclose(device.position, host.position, atol=0.01)
    assert device.confidence == pytest.approx(host.confidence, abs=1e-3)
    host, device = on_both(retina_jax.load("retina"), volume)
    np.testing.assert_allclose(device.edges, host.edges, atol=0.05)
    host, device = on_both(retina_jax.load("diagnosis"), volume)
    assert device.bscan_labels == host.bscan_labels
    np.testing.assert_allclose(device.bscan_probabilities, host.bscan_probabilities, atol=1e-3)


def test_the_models_agree_on_a_scan_with_a_blank_bscan(on_both, scan, detector):
    voxels = scan.volume.voxels.copy()
    voxels[1], voxels[2, :30, :100] = 0, 255
    check_models(on_both, OctVolume(voxels, scan.volume.spacing_um), detector)


def test_the_models_agree_on_a_real_volume(on_both, real_data, detector):
    check_models(on_both, read_manifest(real_data / "fovea.csv")[0].read_oct(), detector)


def test_the_dense_search_agrees(on_both, scan, detector):
    first = round(scan.fovea[0]) - 4
    volume = OctVolume(scan.volume.voxels[first : first + 9], scan.volume.spacing_um)
    host, device = on_both(detector, volume, dense=True)
    np.testing.assert_allclose(device.position, host.position, atol=0.01)


def test_another_eye_from_the_same_scanner_needs_no_compilation(on_both, scan, detector):
    voxels = np.stack([cv2.resize(bscan, (300, 200)) for bscan in scan.volume.voxels[:8]])
    sizes = set()
    for lateral_um in 14, 15.3:
        on_both(detector, OctVolume(voxels, (200, 5, lateral_um)))
        sizes.add((device_resampling._resample._cache_size(), scores._cut_on_device._cache_size()))
    assert len(sizes) == 1

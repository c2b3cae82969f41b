"""The shipped model, through the public interface."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

import retina_jax
from retina_jax import InputError, OctVolume
from retina_jax.fovea import cases, metrics, scores
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.scans.resampling import normalize, rescale_position
from retina_jax.training.weights import SHIPPED


def test_finds_a_simulated_fovea_where_the_dense_search_does(detector, scan):
    fast, dense = detector.predict(scan.volume), detector.predict(scan.volume, dense=True)
    assert metrics.en_face_distance(fast.position, scan.fovea, scan.volume.spacing_um) < 100
    assert abs(fast.row - scan.fovea[1]) < 5
    np.testing.assert_allclose(fast.position, dense.position, atol=0.01)
    assert fast.confidence == pytest.approx(dense.confidence, abs=1e-4)


def test_answers_in_the_inputs_own_voxels_and_order(detector, scan):
    found, (bscans, rows, cols) = detector.predict(scan.volume), scan.volume.shape
    voxels = np.stack([cv2.resize(b, (2 * cols, 2 * rows)) for b in scan.volume.voxels[::-1]])
    other = detector.predict(OctVolume(voxels, (200, 1.95, 5.75)))
    assert other.bscan == pytest.approx(bscans - 1 - found.bscan, abs=0.1)
    assert (other.row, other.col) == pytest.approx(
        (2 * found.row + 0.5, 2 * found.col + 0.5), abs=2
    )


@pytest.mark.parametrize(
    "convert", [lambda v: v * np.uint16(257), lambda v: v / 255, lambda v: v - 300.0]
)
def test_bit_depth_does_not_matter(detector, scan, convert):
    other = OctVolume(convert(scan.volume.voxels), scan.volume.spacing_um)
    np.testing.assert_allclose(
        detector.predict(other).position, detector.predict(scan.volume).position, atol=0.01
    )


def test_works_on_a_bare_image(detector, scan):
    found = detector.predict(scan.volume.voxels[round(scan.fovea[0])])
    assert found.bscan == 0
    assert found.col == pytest.approx(scan.fovea[2], abs=12)


def test_heat_map_has_the_volumes_shape_and_peaks_at_the_fovea(detector, scan):
    bscan = scan.volume.voxels[round(scan.fovea[0])]
    (heat,) = detector.heat_map(OctVolume(bscan, scan.volume.spacing_um))
    assert heat.shape == bscan.shape
    assert np.unravel_index(heat.argmax(), heat.shape) == pytest.approx(scan.fovea[1:], abs=10)


@pytest.mark.parametrize(
    "kind", ["black", "white", "uniform", "gaussian", "speckle", "ramp", "tiny"]
)
def test_no_fovea_in_blank_or_noise(detector, kind):
    rng, shape = np.random.default_rng(0), (9, 496, 512)
    voxels = {
        "black": lambda: np.zeros(shape, np.uint8),
        "white": lambda: np.full(shape, 255, np.uint8),
        "uniform": lambda: rng.integers(0, 256, shape, np.uint8),
        "gaussian": lambda: rng.normal(size=shape),
        "speckle": lambda: rng.exponential(size=shape),
        "ramp": lambda: np.broadcast_to(np.arange(496)[:, None], shape),
        "tiny": lambda: rng.random((2, 8, 8)),
    }[kind]()
    found = detector.predict(OctVolume(voxels, (120, 3.9, 11.5)))
    assert (found.bscan, found.row, found.col, found.found) == (None, None, None, False)


def test_many_sizes_need_few_compilations(detector, scan):
    def compilations():
        return scores._probability._cache_size()

    before, rng = compilations(), np.random.default_rng(0)
    for _ in range(20):
        bscans, rows, cols = rng.integers((1, 150, 300), (15, 301, 401))
        spacing_um = rng.uniform(60, 250), rng.uniform(3, 5), rng.uniform(9, 22)
        detector.predict(OctVolume(scan.volume.voxels[:bscans, :rows, :cols], spacing_um))
    assert compilations() - before <= 3


def test_resampling_reaches_the_papers_resolution_and_keeps_positions():
    voxels = np.zeros((1, 600, 1000))
    voxels[0, 295:306, 395:406] = 1
    (image,) = Preprocessing(3.9, 11.5, False)(OctVolume(voxels, (None, 5.2, 5.75)))
    assert image.shape == (800, 500)
    centre = [np.average(axis, weights=image) for axis in np.indices(image.shape)]
    expected = rescale_position(np.array([300, 400]), np.array([600, 1000]), np.array([800, 500]))
    np.testing.assert_allclose(centre, expected, atol=0.05)


def test_white_wedges_are_blanked_and_do_not_shift_the_grey_scale(scan):
    image = np.minimum(scan.volume.voxels[7] / np.float32(255), 0.9)[50:250]
    wedged = normalize(np.pad(image, [(40, 20), (0, 0)], constant_values=1))
    assert not wedged[:40].any()
    np.testing.assert_allclose(wedged[41:-21], normalize(image)[1:-1], atol=0.02)


def test_bad_arguments_are_explained(detector, tmp_path):
    with pytest.raises(InputError, match=r"nor a shipped model .*fovea"):
        retina_jax.load(tmp_path)
    with pytest.raises(InputError, match="see read_oct"):
        detector.predict("scan.xml")
    with pytest.raises(InputError, match=r"40\.0 mm wide"):
        detector.predict(OctVolume(np.zeros((1, 100, 1000)), (None, 4, 40)))


def test_shipped_model_is_small_and_trained_on_real_eyes(detector):
    assert sum(path.stat().st_size for path in (SHIPPED / "fovea").iterdir()) < 5e6
    assert not detector.simulated
    assert detector.module.apply(detector.variables, np.zeros((1, 4, 6))).shape == (1, 4, 6, 2)


def test_prediction_imports_no_training_library():
    code = (
        "import sys, numpy, retina_jax; assert 'jax' not in sys.modules;"
        "retina_jax.load('fovea').predict(numpy.zeros((50, 50)));"
        "assert not {'grain', 'tensorflow_datasets', 'ml_collections', 'orbax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def real_cases(real_data):
    return [cases.load_case(row) for row in cases.read_rows(real_data / "fovea.csv")]


@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.long)])
def test_fast_search_is_within_a_voxel_of_dense_on_real_scans(detector, real_cases, step):
    for case in real_cases[::-step]:
        fast, dense = (detector.predict(case.volume, dense=dense) for dense in (False, True))
        np.testing.assert_allclose(fast.position, dense.position, atol=1, err_msg=case.name)
        # The model was trained on these eyes: this guards the code, and is no accuracy figure.
        assert metrics.score(case, fast).miss_um < 250, case.name


def test_no_fovea_in_real_peripheral_bscans(detector, real_cases):
    stacks = [stack for case in real_cases for stack in cases.peripheral_stacks(case)]
    assert len(stacks) >= 28
    assert [stack.source for stack in stacks if detector.predict(stack).found] == []

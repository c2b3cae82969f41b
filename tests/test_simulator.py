import numpy as np
import pytest
from scipy import ndimage

from retina_jax.datasets.oct_simulator.anatomy import cut
from retina_jax.datasets.oct_simulator.diseases import DISEASES, random_eye
from retina_jax.datasets.oct_simulator.eye import INDEX
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.fovea.augmentation import warp
from retina_jax.fovea.cases import Case
from retina_jax.fovea.examples import Examples
from retina_jax.fovea.eyes import Eyes, resample_eye
from retina_jax.fovea.preprocessing import Preprocessing

X_UM = np.arange(-3000.0, 3001, 20)


def thickness(eye, top="nerve_fibres", bottom="choroid"):
    boundaries = cut(eye, X_UM, 0).boundaries
    return boundaries[INDEX[bottom]] - boundaries[INDEX[top]]


@pytest.mark.parametrize("diagnosis", DISEASES)
def test_layers_never_cross(diagnosis):
    for seed in range(25):
        section = cut(random_eye(seed, diagnosis), X_UM * 2, 90.0 * seed)
        assert (np.diff(section.boundaries, axis=0) >= -1e-9).all()
        assert np.isfinite(section.brightness).all()


def test_healthy_eyes_have_a_pit_and_diseased_ones_often_none():
    def centre_and_rim(diagnosis):
        profiles = np.array([thickness(random_eye(seed, diagnosis)) for seed in range(60)])
        return profiles[:, X_UM == 0][:, 0], profiles[:, np.abs(X_UM) == 1000].mean(1)

    centre, rim = centre_and_rim("NORMAL")
    assert 180 < np.median(centre) < 260 < np.median(rim) < 380
    assert (centre < rim).all()
    for diagnosis in "DME", "ERM":
        centre, rim = centre_and_rim(diagnosis)
        assert (centre > rim).mean() > 0.3


@pytest.mark.parametrize("seed", range(4))
def test_label_lies_on_the_imaged_surface_far_from_the_scan_centre(seed):
    volume, (bscan, row, col), _ = simulate_volume(seed, (41, 200, 200), (60, 3.9, 11.5), "NORMAL")
    assert np.hypot((bscan - 20) / 40, (col - 99.5) / 199) >= 0.2
    column = ndimage.uniform_filter(volume.voxels.astype(float), (3, 1, 9))[
        round(bscan), :, round(col)
    ]
    row = round(row)
    assert column[row : row + 6].mean() > column[row - 8 : row - 2].mean() + 5


def test_a_seed_gives_the_same_volume():
    a, b, c = (simulate_volume(seed, (2, 60, 60)).volume.voxels for seed in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).any()


def test_warp_moves_the_label_with_the_image():
    image = np.zeros((248, 380), np.float32)
    image[100, 150] = 1
    image, checked = ndimage.gaussian_filter(image, 1.5), 0
    for seed in range(100):
        field, fovea = warp(image, (100, 150), (160, 256), (7.8, 23), np.random.default_rng(seed))
        if (np.array(fovea) > 7).all() and (np.subtract(field.shape, fovea) > 8).all():
            np.testing.assert_allclose(ndimage.center_of_mass(field), fovea, atol=0.2)
            checked += 1
    assert checked > 70


def examples_of(eyes, **options):
    settings = {
        "seed": 0,
        "canvas": (160, 256),
        "simulated_share": 0.5,
        "peripheral_share": 0.4,
        "augment": True,
    }
    return Examples(Eyes(eyes), Preprocessing(7.8, 23, True), **settings | options)


def test_examples_depend_on_their_index_alone_and_include_peripheral_bscans(scan):
    eye = resample_eye(Case("", "", scan.volume, scan.fovea), Preprocessing(7.8, 23, True), True)
    forwards, backwards = examples_of([eye]), examples_of([eye])
    first = [forwards(index) for index in range(80)]
    for index in reversed(range(80)):
        np.testing.assert_equal(backwards(index), first[index])
    offsets = np.array([example["offset_um"] for example in first])
    assert (offsets > 750).any()
    assert (offsets <= 100).mean() > 0.45


def test_the_papers_epochs_show_each_eye_once(scan):
    eyes = [
        resample_eye(
            Case("", "", scan.volume, (7, 100, 20 * i)), Preprocessing(7.8, 23, True), False
        )
        for i in range(5)
    ]
    examples = examples_of(eyes, simulated_share=0, peripheral_share=0, augment=False)
    for epoch in range(2):
        cols = sorted(examples(5 * epoch + place)["fovea"][1] for place in range(5))
        np.testing.assert_allclose(cols, 10 * np.arange(5) - 0.25)

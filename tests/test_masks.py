"""Masks, their edges, the segmentation metrics and losses, and the classical baselines."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import accuracy_score, jaccard_score

from retina_jax import InputError
from retina_jax.datasets.augmentation import lift_epithelium
from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.networks.boundary_net import BoundaryNet
from retina_jax.networks.fcn import Fcn
from retina_jax.networks.layers import he_normal_variables
from retina_jax.retina import baselines, boundaries, cases, examples, masks, metrics
from retina_jax.retina.objectives import BoundaryLoss, PixelLoss
from retina_jax.scans.labels import read_mask

BAND = np.zeros((32, 48), np.uint8)
BAND[8:24] = 1


def palette(indices):
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0] + [224, 224, 192] * 254)
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("ones.png", Image.fromarray(BAND)),
        ("white.png", Image.fromarray(BAND * 255)),
        ("white.JPG", Image.fromarray(BAND * 255)),
        ("bits.tif", Image.fromarray(BAND > 0)),
        ("deep.png", Image.fromarray(BAND.astype(np.uint16) * 65535)),
        ("float.tif", Image.fromarray(BAND.astype(np.float32))),
        ("blue.bmp", Image.fromarray(BAND[..., None] * np.array([0, 0, 255], np.uint8))),
        ("palette.png", palette(BAND)),
    ],
)
def test_binary_masks_read_alike_however_they_are_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name)[0], BAND)


@pytest.mark.parametrize("as_image", [Image.fromarray, palette])
def test_255_beside_1_is_not_labelled(tmp_path, as_image):
    labels = BAND.copy()
    labels[:, :5] = 255
    as_image(labels).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png")[0], labels)


@pytest.mark.parametrize("pixels", [BAND * np.arange(48, dtype=np.uint8), BAND * 0 + 255])
def test_other_values_are_refused(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "layers.png")
    with pytest.raises(InputError, match=r"layers\.png: holds the values"):
        read_mask(tmp_path / "layers.png")


@pytest.mark.parametrize("seed", range(5))
def test_paint_and_edges_are_inverses(seed):
    rng = np.random.default_rng(seed)
    edges = np.sort(rng.uniform(-10, 50, (3, 2, 30)), 1)
    edges[:, :, 7] = np.nan
    mask, row = masks.paint(edges, 40), np.arange(40)[:, None]
    np.testing.assert_array_equal(mask, (row > edges[:, :1]) & (row < edges[:, 1:]))
    np.testing.assert_array_equal(masks.paint(masks.edges_of(mask), 40), mask)


def test_edges_that_touch_unlabelled_pixels_are_unknown():
    labels = np.array([[0, 0, 0, 255], [1, 1, 0, 255], [1, 255, 0, 255], [0, 0, 0, 255]], np.uint8)
    edges, present = masks.labelled_edges(labels)
    np.testing.assert_array_equal(edges, [[0.5, 0.5, np.nan, np.nan], [2.5, *[np.nan] * 3]])
    np.testing.assert_array_equal(present, [1, 1, 0, np.nan])


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn_on_labelled_pixels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 255], (20, 30), p=[0.6, 0.3, 0.1]).astype(np.uint8)
    mask, counted = rng.random((20, 30)) < 0.4, labels != 255
    scores, pair = metrics.score(labels, mask, None), (labels[counted], mask[counted])
    assert scores["pixel_accuracy_percent"] == pytest.approx(100 * accuracy_score(*pair))
    assert scores["mean_iu_percent"] == pytest.approx(100 * jaccard_score(*pair, average="macro"))
    assert scores["ilm_error_um"] is None


def test_boundary_errors_are_in_the_scans_units():
    mask = np.zeros(BAND.shape, bool)
    mask[6:27] = True
    scores = metrics.score(BAND, mask, 4.0)
    assert (scores["ilm_error_um"], scores["bruch_error_um"]) == (8, 12)
    assert (scores["ilm_error_px"], scores["thickness_bias_um"]) == (2, 20)


def test_pixel_loss_is_the_mean_over_labelled_pixels():
    network, rng = Fcn(width=1 / 32), np.random.default_rng(0)
    variables = he_normal_variables(network, 0, (1, 32, 32))
    labels = rng.choice([0, 1, 255], (2, 32, 32)).astype(np.uint8)
    labels[1] = 255
    image, key = rng.normal(size=(2, 32, 32)), jax.random.split(jax.random.key(0))
    losses = jax.jit(PixelLoss(network).loss)(
        variables, {"image": image, "labels": labels, "key": key}
    )
    logs = np.asarray(jax.nn.log_softmax(jax.jit(network.apply)(variables, image, key)))[0]
    expected = -np.concatenate([logs[labels[0] == label, label] for label in (0, 1)]).mean()
    np.testing.assert_allclose(losses, [expected, 0], rtol=1e-5)


def test_boundary_loss_of_an_indifferent_network_is_the_entropy_of_guessing():
    network = BoundaryNet(1 / 16)
    variables = jax.tree.map(np.zeros_like, he_normal_variables(network, 0, (1, 64, 32)))
    edges, present = np.full((2, 2, 32), np.nan), np.full((2, 32), np.nan)
    edges[0, :, :9], present[0, :12] = [[10], [30]], 1
    batch = {"image": np.ones((2, 64, 32)), "rows": np.array([50, 50])}
    losses = jax.jit(BoundaryLoss(network).loss)(
        variables, batch | {"edges": edges, "present": present}
    )
    np.testing.assert_allclose(losses, [np.log(50) + np.log(2), 0], rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_warping_and_lifting_move_the_labels_with_the_image(seed):
    rng, x = np.random.default_rng(seed), np.arange(150)
    edges = np.stack([200 + 15 * np.sin(x / 20), 290 + x / 9])
    traced = cases.Traced(masks.paint(edges, 496).astype(np.float32), edges, np.ones(150))
    image, moved, _ = examples._warp(traced, (3.9, 46), rng)
    assert ((image > 0.5) != masks.paint(moved, len(image))).mean() < 0.005
    image, lifted = lift_epithelium(traced.image, edges, (3.9, 46), rng)
    assert (edges[0] - lifted[0]).max() > 1
    np.testing.assert_array_equal(lifted[1], edges[1])
    inside = lifted[0] > 1
    np.testing.assert_allclose(masks.edges_of(image > 0.5)[0, inside], lifted[0, inside], atol=1.5)


@pytest.mark.parametrize("radius", [1, 5, 12])
def test_dilation_is_by_a_disk(radius):
    mask = np.random.default_rng(radius).random((60, 70)) < 0.004
    disk = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    np.testing.assert_array_equal(
        baselines.dilate(mask, radius), ndimage.binary_dilation(mask, disk)
    )


def test_baselines_find_a_healthy_retina_and_survive_a_blank_scan():
    rng = np.random.default_rng(1)
    traced = cases.simulate(random_eye(1, "NORMAL"), (400, 256), (3.9, 11.5), 0, rng, 0)
    retina, found = traced.labels() == 1, baselines.morphological_mask(traced.image)
    assert found[retina].mean() > 0.95
    assert not found[: int(traced.edges[0].min()) - 10].any()
    assert np.abs(baselines.rpe_curve(traced.image, 3.9) - traced.edges[1]).mean() < 40 / 3.9
    assert not baselines.morphological_mask(np.zeros((40, 50))).any()
    assert np.isfinite(baselines.rpe_curve(np.zeros((40, 50)), 3.9)).all()


@pytest.mark.parametrize("length", [1, 2, 3, 40])
def test_smoothing_is_the_least_squares_curve(length):
    values, weights = np.random.default_rng(length).uniform(0.1, 9, (2, 3, 2, length))
    ours, second = boundaries.smooth(values, weights), np.diff(np.eye(length), 2, 0)
    for index in np.ndindex(3, 2):
        system = np.diag(weights[index]) + second.T @ second
        np.testing.assert_allclose(system @ ours[index], weights[index] * values[index])


def test_an_unsure_column_follows_its_neighbours_and_a_margin_stays_empty():
    edges, variances = np.tile([[20.0], [80.0]], (1, 1, 30)), np.ones((1, 2, 30))
    edges[0, 1, 12], variances[0, 1, 12] = 140, 900
    log_odds = np.ones((1, 30))
    log_odds[0, [0, 1, 2, 20]] = -1
    traced = boundaries.trace(edges, variances, log_odds, 60)[0]
    assert np.isnan(traced[:, :6]).all()
    np.testing.assert_allclose(traced[:, 6:], np.tile([[20], [80]], 54), atol=0.1)

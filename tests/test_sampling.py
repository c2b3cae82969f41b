import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, special, stats

from retina_jax.fovea import objectives, sampling
from retina_jax.fovea.architectures import build_network, initial_variables
from retina_jax.training.devices import Devices, Replicas


def batch_of(count=4, shape=(70, 90)):
    rng = np.random.default_rng(0)
    extent = rng.integers((55, 60), np.add(shape, 1), (count, 2)).astype(np.int32)
    return {
        "image": rng.random((count, *shape), np.float32),
        "extent": extent,
        "fovea": rng.uniform(0, extent - 1).astype(np.float32),
        "offset_um": rng.uniform(0, 200, count).astype(np.float32),
    }


def draw(weights, count):
    _, bscan, centre = sampling.draw_pixels(
        jax.random.key(0), jnp.array(weights), count, Replicas()
    )
    return np.asarray(bscan), *np.asarray(centre).T


def test_draws_follow_the_weights_pooled_over_the_batch():
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.2, 1, (4, 6, 7)) * np.array([1, 8, 0, 0.5])[:, None, None]
    weights[rng.random(weights.shape) < 0.3] = 0
    weights[0, 0], weights[-1, -1] = 0, 0
    counts = np.zeros(weights.shape)
    np.add.at(counts, draw(weights, 200_000), 1)
    assert not counts[weights == 0].any()
    expected = 200_000 * weights[weights > 0] / weights.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 0.001


@pytest.mark.parametrize("probability", [0.0, 1.0])
def test_draws_avoid_padding_and_the_fovea(probability):
    batch = batch_of()
    scores = np.full_like(batch["image"], probability)
    bscan, row, col = draw(
        sampling.background_weights(scores, batch["extent"], batch["fovea"]), 50_000
    )
    points = np.stack([row, col], 1)
    assert (points < batch["extent"][bscan]).all()
    assert np.abs(points - np.round(batch["fovea"][bscan])).max(1).min() == 25
    assert set(bscan) == {0, 1, 2, 3}


def test_exclusion_is_50_by_50():
    mask = sampling.background_mask((120, 120), np.array([[120, 120]]), np.array([[60.0, 55.0]]))
    rows, cols = np.nonzero(~mask[0])
    assert (len(rows), np.ptp(rows) + 1, np.ptp(cols) + 1) == (2500, 50, 50)


def test_transforms_flip_half_the_time_and_rotate_within_10_degrees():
    matrices = np.asarray(sampling.random_transforms(jax.random.key(0), 4000))
    np.testing.assert_allclose(matrices @ matrices.mT, np.tile(np.eye(2), (4000, 1, 1)), atol=1e-6)
    assert stats.binomtest((np.linalg.det(matrices) < 0).sum(), 4000).pvalue > 0.001
    degrees = np.degrees(np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0]))
    assert stats.kstest(degrees, "uniform", (-10, 20)).pvalue > 0.001


def test_patches_equal_scipys_affine_transform():
    batch, order = batch_of(), np.array([2, 0, 3, 3])
    transforms = np.asarray(sampling.random_transforms(jax.random.key(1), 4))
    patches = sampling.cut_patches(
        jnp.array(batch["image"]), order, batch["fovea"], transforms, (135, 197)
    )
    for patch, index, centre, matrix in zip(
        patches, order, batch["fovea"], transforms, strict=True
    ):
        offset = centre - matrix @ [67, 98]
        expected = ndimage.affine_transform(
            batch["image"][index], matrix, offset, (135, 197), order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(patch, expected, atol=1e-4)


@pytest.mark.parametrize("stride", [(1, 1), (8, 12), None])
def test_patches_do_not_depend_on_the_device_count(stride):
    network = build_network("A", 1 / 16)
    objective, variables = objectives.SampledPatches(network, stride), initial_variables(network, 0)

    def patches(count):
        devices = Devices(jax.devices()[:count])
        step = devices.compile(
            lambda v, b: (v, objective.examples(v, b, jax.random.key(0), devices.replicas))
        )
        _, examples = step(devices.replicate(variables), next(devices.prefetch([batch_of()])))
        label, patch = np.asarray(examples["label"]), np.asarray(examples["patch"])
        return patch[label == 1], patch[label == 0]

    one, four = patches(1), patches(4)
    assert one[0].shape == one[1].shape == (4, 135, 197)
    np.testing.assert_allclose(one, four, atol=1e-4)


@pytest.mark.parametrize("stride", [(1, 1), (8, 12)])
def test_negatives_come_from_where_the_network_errs(stride):
    network = build_network("A", 1 / 32)
    variables = jax.tree.map(np.zeros_like, initial_variables(network, 0))
    # A network whose log odds are 60 × brightness - 30, by way of the shortcut.
    for name in "trunk0", "trunk1", "head0":
        variables["params"][name]["kernel"][1, 1, 0, 0] = 1
    variables["params"]["head1"]["kernel"][0, 0, 0, 0] = 1
    variables["params"]["head2"]["kernel"][0, 0, 0, 1] = 60
    variables["params"]["head2"]["bias"][1] = -30
    images = np.zeros((4, 80, 120), np.float32)
    images[2, 44:60, 78:102] = 1
    batch = {"image": images, "extent": np.tile([80, 120], (4, 1)), "fovea": np.full((4, 2), 10.0)}
    objective = objectives.SampledPatches(network, stride)
    examples = jax.jit(lambda b: objective.examples(variables, b, jax.random.key(0), Replicas()))(
        batch
    )
    np.testing.assert_allclose(examples["patch"][4:, 67, 98], 1)


def whole_bscan_loss(objective, batch):
    variables = initial_variables(objective.network, 0)
    logits = jax.jit(objective.network.apply)(variables, batch["image"])
    return jax.jit(objective.loss)(variables, batch), special.log_softmax(logits, -1)


def test_fully_convolutional_loss_is_the_papers():
    batch = {**batch_of(1), "fovea": np.array([[30.0, 31.0]]), "extent": np.array([[66, 80]])}
    actual, log_p = whole_bscan_loss(
        objectives.FullyConvolutional(build_network("B", 1 / 8)), batch
    )
    background = np.ones((66, 80), bool)
    background[5:55, 6:56] = False
    terms = np.append(log_p[0, :66, :80, 0][background], log_p[0, 28:33, 29:34, 1])
    np.testing.assert_allclose(actual, [-terms.mean()], rtol=1e-4)


def test_gaussian_target_loss_is_the_formula():
    batch = batch_of(1)
    objective = objectives.GaussianTarget(build_network("compact", 1 / 4), (8, 12), (7.8, 23))
    actual, log_p = whole_bscan_loss(objective, batch)
    (rows, cols), (row, col), expected = batch["extent"][0], batch["fovea"][0], 0
    for r in range(0, rows, 8):
        for c in range(0, cols, 12):
            en_face = np.hypot((c - col) * 23, batch["offset_um"][0])
            target = np.exp(-0.5 * ((en_face / 140) ** 2 + ((r - row) * 7.8 / 36) ** 2))
            expected -= log_p[0, r, c] @ [1 - target, target]
    np.testing.assert_allclose(actual, [expected], rtol=1e-4)

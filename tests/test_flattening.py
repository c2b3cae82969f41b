import cv2
import numpy as np
import pytest

from benchmarks import numpy_peers
from retina_jax import InputError
from retina_jax.retina.flattening import fit_masks, flatten_and_crop
from retina_jax.retina.masks import paint

X = np.linspace(-1, 1, 200)


def band(top, bottom):
    return paint(np.stack(np.broadcast_arrays(top, bottom)), 240)[None]


@pytest.mark.parametrize("seed", range(12))
def test_matches_the_method_written_plainly(seed):
    rng = np.random.default_rng(seed)
    bottom = 150 + np.polyval(rng.normal(0, 25, 3), X) + rng.normal(0, 1, 200)
    mask = band(bottom - 50 - rng.uniform(-45, 60) * np.exp(-8 * X**2), bottom)
    mask[..., : rng.integers(40)] = False
    image = rng.integers(1, 256, mask.shape, np.uint8)
    [ours], theirs = flatten_and_crop(image, mask), numpy_peers.flatten_and_crop(image[0], mask[0])
    assert ours.dtype == np.uint8
    assert (ours == theirs).all(0).mean() >= 0.99  # A column's shift may round the other way.
    np.testing.assert_array_equal(ours.sum(0), (image * mask)[0].sum(0))


def test_a_bowl_is_fitted_at_its_midpoints_and_a_swelling_at_its_bottom():
    bowl, swelling = band(120 - 60 * X**2, 160 - 20 * X**2), band(60 + 80 * X**2, 180 + 9 * X)
    assert fit_masks(np.concatenate([bowl, swelling])).used_midpoints.tolist() == [True, False]
    [crop] = flatten_and_crop(swelling, swelling)
    assert np.ptp(crop[::-1].argmax(0)) <= 1


def test_a_straight_retina_takes_the_line_and_keeps_a_margin_of_five():
    mask = band(np.arange(200) - 0.5, np.arange(200) + 29.5)
    assert fit_masks(mask).used_line.all()
    [crop] = flatten_and_crop(mask, mask)
    np.testing.assert_array_equal(crop.mean(1), [0] * 5 + [1] * 30 + [0] * 5)


def test_with_the_vertex_outside_the_nearer_end_stays_put():
    curve = 190 - 12 * (X - 2.5) ** 2
    shift = fit_masks(band(curve - 30, curve)).shift[0]
    assert shift[-1] == 0
    np.testing.assert_allclose(shift, curve - curve[-1], atol=1)


def test_thin_columns_do_not_bend_the_fit():
    mask = band(100 + 0 * X, 150)
    mask[..., :30], mask[:, 5:12, :30] = False, True
    assert not fit_masks(mask).shift.any()


def test_empty_and_tiny_masks():
    mask = np.zeros((3, 20, 30), bool)
    mask[1, 4, 7] = mask[2, 4, 7] = mask[2, 9, 8] = True
    crops = flatten_and_crop(np.ones(mask.shape), mask)
    assert [crop.shape for crop in crops] == [(0, 30), (11, 30), (11, 30)]
    assert flatten_and_crop(mask[:1], mask[:1])[0].shape == (0, 30)
    with pytest.raises(InputError, match=r"one .* shape"):
        flatten_and_crop(mask, mask[:, 1:])


@pytest.mark.parametrize("name", ["amd", "dme", "nor"])
def test_matches_the_authors_crops(real_data, name):
    image, output, theirs = (
        cv2.imread(real_data / "reference" / "thoct" / f"{name}{part}.jpg", cv2.IMREAD_GRAYSCALE)
        for part in ("", "_fcn", "_aligned")
    )
    mask = cv2.resize(output, image.shape[::-1], interpolation=cv2.INTER_CUBIC) >= 128
    [ours] = flatten_and_crop(image[None], mask[None])
    assert ours.shape == theirs.shape
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.99

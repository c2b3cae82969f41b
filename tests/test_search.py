import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from retina_jax import OctVolume
from retina_jax.fovea import sigma_search
from retina_jax.fovea.cases import Case
from retina_jax.fovea.search import PeakFinder, centre_of_mass
from retina_jax.fovea.smoothing import highest, smooth


@pytest.mark.parametrize(
    ("shape", "sigma_um", "spacing_um"),
    [
        ((49, 60, 70), (100, 3.75, 15), (120, 3.9, 11.5)),
        ((1, 30, 300), (100, 3.75, 15), (120, 3.9, 11.5)),
        ((150, 20, 25), (100, 10, 30), (12, 7.8, 23)),
        ((3, 4, 5), (200, 10, 30), (30, 7.8, 23)),
        ((20, 30, 30), (0, 0, 20), (120, 3.9, 11.5)),
    ],
)
def test_smoothing_equals_scipys(shape, sigma_um, spacing_um):
    values = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(values, sigma := np.divide(sigma_um, spacing_um))
    np.testing.assert_allclose(smooth(values, sigma), expected, atol=1e-6)
    for placed in values, jnp.pad(values, (0, 3), constant_values=9):
        height, voxel = highest(placed, shape, sigma)
        assert [height, expected[*voxel]] == pytest.approx([expected.max()] * 2, abs=1e-6)


def test_centre_of_mass_uses_only_its_box():
    probability = np.zeros((5, 9, 9))
    probability[0, 4, 4], probability[1, 4, 5], probability[4, 4, 4] = 0.75, 0.25, 1
    position = centre_of_mass(probability, np.array([0, 4, 4]), np.array([1, 2, 2]))
    np.testing.assert_allclose(position, [0.25, 4, 4.25])


def blob(shape, centre, sigma, height):
    axes = np.ogrid[tuple(map(slice, shape))]
    distance = sum(((a - c) / s) ** 2 for a, c, s in zip(axes, centre, sigma, strict=True))
    return (height * np.exp(-distance / 2)).astype(np.float32)


class KnownMap:
    """Stands in for the network, and counts what is asked of it."""

    def __init__(self, probability):
        self.probability, self.shape, self.scored = probability, probability.shape, 0

    def lattice(self, stride):
        return self.probability[:, :: stride[0], :: stride[1]]

    def windows(self, bscans, corner, shape):
        self.scored += len(bscans) * shape[0] * shape[1]
        padded = np.pad(self.probability, [(0, 0), (0, shape[0]), (0, shape[1])], constant_values=1)
        return [padded[b, corner[0] :, corner[1] :][: shape[0], : shape[1]] for b in bscans]


@pytest.mark.parametrize("seed", range(40))
def test_sparse_search_equals_dense_with_rivals_and_at_borders(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([1, 2, 9, 30])), int(rng.integers(60, 130)), int(rng.integers(80, 200))
    finder = PeakFinder((100, 10, 30), (rng.choice([47, 120, 600]), 7.8, 23))
    sigma = np.array([140, 36, 140]) / finder.spacing_um * rng.uniform(0.9, 1.6)
    centres = np.clip(rng.uniform(-0.15, 1.15, (3, 3)), 0, 1) * (np.array(shape) - 1)
    probability = np.max([blob(shape, c, sigma, rng.uniform(0.6, 0.9)) for c in centres], axis=0)
    known = KnownMap(probability * rng.uniform(0.9, 1.1, shape).astype(np.float32))
    sparse, dense = finder.sparse(known, (8, 12), 0.001), finder.dense(known.probability, shape)
    np.testing.assert_allclose(sparse.position, dense.position, atol=1e-6)
    assert sparse.height == pytest.approx(dense.height, rel=1e-5)


def test_sparse_search_looks_at_little_and_not_at_all_below_the_floor():
    shape, finder = (49, 248, 256), PeakFinder((100, 10, 30), (120, 7.8, 23))
    known = KnownMap(blob(shape, (20.3, 100, 77), (1.2, 4.6, 6), 0.8))
    assert finder.sparse(known, (8, 12), 0.9).height < 0.9
    assert known.scored == 0
    peak = finder.sparse(known, (8, 12), 0.1)
    np.testing.assert_allclose(peak.position, (20.3, 100, 77), atol=0.1)
    assert known.scored < 0.005 * known.probability.size


def test_sigma_search_prefers_smoothing_that_removes_a_spike():
    assert len(sigma_search.GRID_UM) == 125
    assert (100, 3.75, 15) in sigma_search.GRID_UM
    shape, spacing_um = (9, 20, 40), (120, 3.9, 11.5)
    probability = blob(shape, (2, 10, 8), (1.5, 4, 5), 0.8)
    probability[8, 3, 35] = 1
    case = Case("", "", OctVolume(probability, spacing_um), np.array([2.0, 10, 8]))
    errors = dict(
        zip(
            sigma_search.GRID_UM,
            sigma_search.grid_errors(probability, spacing_um, case),
            strict=True,
        )
    )
    assert (errors[0, 0, 0], errors[100, 3.75, 15]) == (750, 0)

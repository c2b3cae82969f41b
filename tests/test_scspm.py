import cv2
import numpy as np
import pytest
import scipy.io
from sklearn.decomposition import sparse_encode

from benchmarks import numpy_peers
from retina_jax import InputError
from retina_jax.diagnosis import scspm, sift
from retina_jax.diagnosis.sparse_coding import Encoder, learn_dictionary


@pytest.fixture(scope="module")
def image(scan):
    return scan.volume.voxels[7] / 255


@pytest.fixture(scope="module")
def descriptors(image):
    return np.random.default_rng(0).permutation(sift.dense_sift(image).reshape(-1, 128))


@pytest.fixture(scope="module")
def dictionary(descriptors):
    return learn_dictionary(descriptors[200:], 100, 0.15, 0, rounds=4)


def objective(x, codes, dictionary, penalty):
    return 0.5 * ((x - codes @ dictionary) ** 2).sum(1) + penalty * np.abs(codes).sum(1)


def test_sift_matches_the_authors_values(real_data):
    folder = real_data / "reference" / "thoct"
    theirs = scipy.io.loadmat(folder / "nor_sift.mat", simplify_cells=True)["feaSet"]
    image = cv2.imread(folder / "nor_aligned.jpg", cv2.IMREAD_GRAYSCALE)
    ours = sift.dense_sift(image / 255).swapaxes(0, 1).reshape(-1, 128)
    np.testing.assert_allclose(ours, theirs["feaArr"].T, atol=1e-5)
    for axis, size in zip("yx", image.shape, strict=True):
        np.testing.assert_array_equal(sift.grid(size) + 8.5, np.unique(theirs[axis]))


@pytest.mark.parametrize("shape", [(16, 16), (23, 41), (72, 264), (61, 30)])
def test_sift_matches_scipy_at_any_size(image, shape):
    part = image[90 : 90 + shape[0], : shape[1]]
    np.testing.assert_allclose(sift.dense_sift(part), numpy_peers.dense_sift(part), atol=1e-4)


@pytest.mark.parametrize("penalty", [0.15, 0.02])
def test_codes_are_scikit_learns(descriptors, dictionary, penalty):
    x = np.concatenate([descriptors[:60], descriptors[:2] * [[0], [0.01]]]).astype(float)
    ours = Encoder(dictionary, penalty)(x).toarray()
    theirs = sparse_encode(x, dictionary.astype(float), algorithm="lasso_lars", alpha=penalty)
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    pair = (objective(x, codes, dictionary, penalty) for codes in (ours, theirs))
    np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-9)


def test_learning_improves_on_its_starting_atoms_for_unseen_descriptors(descriptors, dictionary):
    x, start = descriptors[:200], learn_dictionary(descriptors[200:], 100, 0.15, 0, rounds=0)
    before, after = (
        objective(x, Encoder(d, 0.15)(x).toarray(), d, 0.15) for d in (start, dictionary)
    )
    assert after.mean() < 0.95 * before.mean()
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=1), 1, rtol=1e-5)


def test_features_are_maxima_over_a_pyramid(image, dictionary):
    encoder, part = Encoder(dictionary, 0.15), image[60:132, :136]
    codes = np.abs(encoder(sift.dense_sift(part).reshape(-1, 128)).toarray()).reshape(8, 16, -1)
    rows, cols = (np.arange(n) * 8 + 8 for n in (8, 16))
    cells = [
        codes[rows * n // 72 == row][:, cols * n // 136 == col].max((0, 1))
        for n in (1, 2, 4)
        for row, col in np.ndindex(n, n)
    ]
    empty, ours, blank = scspm.features(encoder, [part[:0], part, part * 0])
    np.testing.assert_allclose(ours, np.ravel(cells) / np.linalg.norm(cells), atol=1e-4)
    assert not empty.any()
    assert not blank.any()


def test_too_few_patches_for_the_dictionary(image):
    with pytest.raises(InputError, match="too few for 1024 atoms"):
        scspm.dictionary_from([image[:64]], 1, 1024, 0.15, 0)

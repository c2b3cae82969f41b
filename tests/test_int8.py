import jax
import numpy as np
import pytest

import retina_jax
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.manifest import read_manifest
from retina_jax.networks.int8 import quantize_kernels
from retina_jax.networks.layers import Conv, he_normal_variables


@pytest.mark.parametrize(("size", "stride", "inputs"), [(1, 1, 32), (3, 2, 32), (7, 1, 256)])
def test_a_layer_is_within_rounding_and_ignores_the_rest_of_its_batch(size, stride, inputs):
    x = np.random.default_rng(0).normal(size=(3, 9, 9, inputs)).astype(np.float32)
    x[1], x[2] = 1000 * x[1], 0
    variables = he_normal_variables(layer := Conv(40, size, stride), 0, x.shape)
    rounded = quantize_kernels(variables)
    assert rounded["params"]["kernel"].dtype == np.int8
    exact, ours = (np.asarray(jax.jit(layer.apply)(v, x)) for v in (variables, rounded))
    for one, other in zip(exact, ours, strict=True):
        assert np.linalg.norm(other - one) <= 0.02 * np.linalg.norm(one)


def test_it_is_asked_for_by_name():
    assert retina_jax.load("quality", int8=True).predict(simulate_photo(0)).usable
    with pytest.raises(retina_jax.InputError, match="not for the fovea"):
        retina_jax.load("fovea", int8=True)


def test_real_results_stay_within_the_stated_tolerance(real_data):
    scans = [row.read_oct() for row in read_manifest(real_data / "diagnoses.csv")[::15]]

    def mean_change(name, field):
        models = retina_jax.load(name), retina_jax.load(name, int8=True)
        pairs = ([getattr(model.predict(scan), field) for model in models] for scan in scans)
        return np.nanmean([np.nanmean(np.abs(a - b)) for a, b in pairs])

    assert 0 < mean_change("diagnosis", "bscan_probabilities") < 0.01
    assert 0 < mean_change("retina", "edges") < 0.5

"""With `update_batch_norm`, statistics and gradients cover the global batch."""

import jax
import numpy as np
import optax
import pytest

from retina_jax.networks.classifier import Classifier
from retina_jax.networks.layers import he_normal_variables
from retina_jax.training.cross_entropy import CrossEntropy
from retina_jax.training.devices import Devices
from retina_jax.training.step import State, make_step

NETWORK = Classifier("resnet18", 3, 2, frozen_stages=1)
VARIABLES = he_normal_variables(NETWORK, 0, (1, 32, 32))
# Each image has its own brightness, so that no device's statistics are the batch's.
IMAGES = np.random.default_rng(0).random((4, 32, 32), "f") * np.float32([1, 2, 3, 4])[:, None, None]


def stepped(count):
    devices, optimizer = Devices(jax.devices()[:count]), optax.sgd(0.1)
    objective = CrossEntropy(NETWORK, 0, update_batch_norm=True)
    step = devices.compile(make_step(objective, optimizer, devices.replicas, 0))
    batch = next(devices.prefetch([{"image": IMAGES, "label": np.array([0, 1, 2, 0])}]))
    state, _ = step(devices.replicate(State.initial(VARIABLES, optimizer)), batch)
    return devices.to_host(state.variables)


def test_four_devices_move_the_statistics_by_the_formula_and_the_weights_as_one_does():
    one, four = stepped(1), stepped(4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), one, four)
    lower = NETWORK.apply(VARIABLES, IMAGES, method="lower")
    kernel = VARIABLES["params"]["backbone"]["layer1.0.conv1"]["kernel"]
    x = jax.lax.conv(lower.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), (1, 1), "SAME")
    x = np.asarray(x)
    statistics = four["batch_stats"]["backbone"]
    moved = statistics["layer1.0.bn1"]
    assert moved["mean"] == pytest.approx(0.1 * np.mean(x, (0, 2, 3)), rel=1e-3, abs=1e-4)
    assert moved["var"] == pytest.approx(0.9 + 0.1 * np.var(x, (0, 2, 3)), rel=1e-3)
    np.testing.assert_equal(statistics["bn1"], VARIABLES["batch_stats"]["backbone"]["bn1"])

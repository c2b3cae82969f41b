"""The network's shortcuts against each layer run plainly, everywhere."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from retina_jax.fovea.architectures import NAMES, build_network, search_stride
from retina_jax.networks.convolution import convolve

NHWC = "NHWC", "HWIO", "NHWC"


def random_variables(network):
    """With biases, so that the response to zero padding is not zero."""
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 1, 1)))
    rng = np.random.default_rng(0)

    def draw(leaf):
        scale = np.sqrt(2 / np.prod(leaf.shape[:-1])) if leaf.ndim > 1 else 0.3
        return rng.normal(0, scale, leaf.shape).astype(np.float32)

    return jax.tree.map(draw, shapes)


def plain_layer(x, weights, dilation=(1, 1)):
    x = lax.conv_general_dilated(x, weights["kernel"], (1, 1), "VALID", None, dilation, NHWC)
    return x + weights["bias"]


def leaky(x):
    return jnp.where(x > 0, x, 0.01 * x)


def plain_network(network, variables, images):
    params, x = variables["params"], images[..., None]
    for index, layer in enumerate(network.trunk):
        if layer.features is None:
            rows, cols = layer.dilation
            x = jnp.maximum(x[:, rows:], x[:, :-rows])
            x = jnp.maximum(x[:, :, cols:], x[:, :, :-cols])
        else:
            x = leaky(plain_layer(x, params[f"trunk{index}"], layer.dilation))
        if index + 1 == network.shortcut:
            early = x
    if network.shortcut:
        top, left = (early.shape[1] - x.shape[1]) // 2, (early.shape[2] - x.shape[2]) // 2
        x = jnp.concatenate([early[:, top:-top, left:-left], x], -1)
    for index in range(len(network.head)):
        x = plain_layer(leaky(x) if index else x, params[f"head{index}"])
    return x


def zero_padded(network, images):
    sides = [((size - 1) // 2, size // 2) for size in network.receptive_field]
    return np.pad(images, [(0, 0), *sides])


def noise(*shape):
    return np.random.default_rng(1).random(shape, np.float32)


def apply(network, variables, images, **options):
    return jax.jit(lambda v, x: network.apply(v, x, **options))(variables, images)


def plain(network, variables, images):
    return jax.jit(lambda v, x: plain_network(network, v, x))(variables, images)


def test_network_a_has_the_documented_layers():
    network = build_network("A")
    layers = network.trunk + network.head
    assert [layer.features for layer in layers] == [32, 32, 64, 64, 64, 64, 64, 64, 64, 2]
    lateral_axial = [layer.dilation[::-1] for layer in network.trunk[2:]]
    assert lateral_axial == [(3, 2), (6, 4), (12, 8), (24, 16), (48, 32)]
    assert random_variables(network)["params"]["head0"]["kernel"].shape == (3, 3, 96, 64)


@pytest.mark.parametrize(
    ("name", "lateral", "axial"),
    [("A", 193, 131), ("B", 17, 17), ("C", 193, 131), ("D", 131, 131), ("E", 193, 193)],
)
def test_receptive_field_by_gradient(name, lateral, axial):
    network = build_network(name, 1 / 8)
    variables = random_variables(network)
    gradient = jax.jit(jax.grad(lambda x: network.apply(variables, x)[0, 105, 110, 1]))
    rows, cols = np.nonzero(gradient(noise(1, 211, 221))[0])
    assert (cols.min(), cols.max()) == (110 - lateral // 2, 110 + lateral // 2)
    assert (rows.min(), rows.max()) == (105 - axial // 2, 105 + axial // 2)
    assert network.receptive_field == (axial, lateral)


@pytest.mark.parametrize("name", NAMES)
def test_dense_map_and_patches_equal_the_plain_network(name):
    network = build_network(name, 1 / 8)
    variables, images = random_variables(network), noise(2, 37, 52)
    padded = zero_padded(network, images)
    expected = plain(network, variables, padded)
    np.testing.assert_allclose(apply(network, variables, images), expected, atol=1e-4)
    rows, cols = network.receptive_field
    for height, width in (5, 5), (21, 25), (1, 52):
        patch = padded[:, : rows + height - 1, : cols + width - 1]
        actual = apply(network, variables, patch, pad=False)
        np.testing.assert_allclose(actual, expected[:, :height, :width], atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(41, 61), (48, 72), (5, 7)])
def test_lattice_equals_the_dense_map(name, shape):
    network, stride = build_network(name, 1 / 8), search_stride(name)
    variables, images = random_variables(network), noise(1, *shape)
    # Folding a 3 × 3 head is exact when only its centre has weight.
    kernel = variables["params"]["head0"]["kernel"]
    if len(kernel) == 3:
        kernel *= np.pad([[[[1]]]], [(1, 1), (1, 1), (0, 0), (0, 0)])
    expected = plain(network, variables, zero_padded(network, images))
    actual = apply(network, variables, images, stride=stride)
    np.testing.assert_allclose(actual, expected[:, :: stride[0], :: stride[1]], atol=1e-4)


@pytest.mark.parametrize(("name", "stride"), [("A", None), ("F", None), ("compact", (8, 12))])
def test_gradients_equal_the_plain_networks(name, stride):
    network = build_network(name, 1 / 8)
    variables = random_variables(network)
    if stride:
        images, options = noise(1, 30, 50), {"stride": stride}
        inputs = zero_padded(network, images)
    else:
        rows, cols = network.receptive_field
        images = inputs = noise(1, rows + 4, cols + 4)
        options, stride = {"pad": False}, (1, 1)

    def ours(variables):
        return jnp.sin(network.apply(variables, images, **options)).sum()

    def reference(variables):
        return jnp.sin(
            plain_network(network, variables, inputs)[:, :: stride[0], :: stride[1]]
        ).sum()

    actual, expected = (jax.tree.leaves(jax.jit(jax.grad(f))(variables)) for f in (ours, reference))
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3 * np.abs(b).max())


def test_network_f_equals_vgg_with_shift_and_stitch():
    network = build_network("F", 1 / 16)
    variables, images = random_variables(network), noise(1, 140 + 31, 140 + 31)
    params = variables["params"]

    @jax.jit
    def vgg(x):
        for block in range(5):
            if block:
                x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            for layer in 3 * block, 3 * block + 1:
                x = leaky(plain_layer(x, params[f"trunk{layer}"]))
        return plain_layer(x, params["head0"])

    stitched = np.empty((1, 32, 32, 2))
    for row, col in itertools.product(range(16), repeat=2):
        stitched[:, row::16, col::16] = vgg(images[:, row : row + 156, col : col + 156, None])
    np.testing.assert_allclose(apply(network, variables, images, pad=False), stitched, atol=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_convolution_and_its_gradients_equal_xlas(seed):
    rng = np.random.default_rng(seed)
    stride, dilation = (tuple(rng.choice([1, 1, 2, 3], 2).tolist()) for _ in range(2))
    padding = tuple(map(tuple, rng.integers(-1, 4, (2, 2)).tolist()))
    inputs = int(rng.choice([1, 3]))
    x, kernel = noise(2, 19, 22, inputs), noise(*rng.integers(1, 6, 2), inputs, 4) - 0.5

    def results(function):
        y, backward = jax.vjp(function, x, kernel)
        return y, *backward(jnp.cos(y))

    actual = jax.jit(lambda: results(lambda x, k: convolve(x, k, stride, dilation, padding)))()
    expected = results(
        lambda x, k: lax.conv_general_dilated(x, k, stride, padding, None, dilation, NHWC)
    )
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3)


def test_bfloat16_is_close_to_float32():
    exact, rounded = (build_network("A", 1 / 4, dtype) for dtype in (jnp.float32, jnp.bfloat16))
    variables, patch = random_variables(exact), noise(1, 135, 197)
    expected, actual = (apply(n, variables, patch, pad=False) for n in (exact, rounded))
    assert actual.dtype == np.float32
    assert 0 < np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()

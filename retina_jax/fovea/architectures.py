"""The paper's networks A to F, and the compact one that ships."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.errors import InputError
from retina_jax.networks.convolution import Pair
from retina_jax.networks.dilated import Layer, PixelClassifier
from retina_jax.networks.layers import he_normal_variables
from retina_jax.training.devices import Tree

_FIRST_DILATION: dict[str, Pair] = {"A": (2, 3), "B": (1, 1), "C": (2, 3), "D": (2, 2), "E": (3, 3)}
NAMES = ("compact", *_FIRST_DILATION, "F")


def build_network(network: str, width: float = 1.0, dtype: Any = jnp.float32) -> PixelClassifier:
    """Builds a network, with every layer's features multiplied by `width`."""
    if network not in NAMES:
        raise InputError(f"model.network must be one of {', '.join(NAMES)}, not {network!r}")

    def conv(features: int, size: Pair = (3, 3), dilation: Pair = (1, 1)) -> Layer:
        return Layer(max(1, round(features * width)), size, dilation)

    logits = Layer(2, (1, 1))
    if network == "F":
        # Shift-and-stitch equals doubling the dilation after each pool in place of subsampling,
        # which shares the work of its 256 passes.
        trunk: list[Layer] = []
        for block in range(5):
            dilation = 2**block, 2**block
            trunk += [conv(32 * 2**block, dilation=dilation)] * 2 + [Layer(None, (2, 2), dilation)]
        return PixelClassifier(tuple(trunk[:-1]), (logits,), dtype=dtype)

    rows, cols = _FIRST_DILATION.get(network, _FIRST_DILATION["A"])
    growth = 1 if network == "B" else 2
    dilations = [(rows * growth**level, cols * growth**level) for level in range(5)]
    if network == "compact":
        # Nothing here needs neighbouring pixels' features, so any lattice of outputs is exact.
        widths = zip((24, 48, 48, 48, 64), dilations, strict=True)
        trunk = [conv(16, (5, 7)), *(conv(features, dilation=d) for features, d in widths)]
        return PixelClassifier(tuple(trunk), (conv(64, (1, 1)), logits), shortcut=1, dtype=dtype)
    trunk = [conv(32), conv(32), *(conv(64, dilation=d) for d in dilations)]
    head = conv(64), conv(64, (1, 1)), logits
    return PixelClassifier(tuple(trunk), head, shortcut=0 if network == "C" else 2, dtype=dtype)


def search_stride(name: str) -> Pair:
    """The lattice for coarse scores: on it the deep layers cost about as much as the first."""
    if name == "F":
        return 8, 8
    rows, cols = _FIRST_DILATION.get(name, _FIRST_DILATION["A"])
    return 4 * rows, 4 * cols


def initial_variables(network: PixelClassifier, seed: int, prior: float = 0.5) -> Tree:
    """He-normal weights that start out giving every pixel about the probability `prior`."""
    variables = he_normal_variables(network, seed, (1, 1, 1))
    last = variables["params"][f"head{len(network.head) - 1}"]
    last.update(kernel=last["kernel"] / 10, bias=np.log([1 - prior, prior], dtype=np.float32))
    return variables


def log_odds(
    network: PixelClassifier,
    variables: Tree,
    images: jax.Array,
    pad: bool = True,
    stride: Pair = (1, 1),
) -> jax.Array:
    """The fovea's log odds. Its sigmoid is the softmax over background and fovea."""
    logits = jnp.asarray(network.apply(variables, images, pad=pad, stride=stride))
    return logits[..., 1] - logits[..., 0]

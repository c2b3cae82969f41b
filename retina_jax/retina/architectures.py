"""The segmentation networks by name, with the input that each takes and its first weights."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from retina_jax.errors import InputError
from retina_jax.networks import fcn
from retina_jax.networks.boundary_net import MULTIPLE, BoundaryNet
from retina_jax.networks.imagenet import import_weights
from retina_jax.networks.layers import he_normal_variables, variable_shapes
from retina_jax.scans.resampling import field_um, resample
from retina_jax.scans.volume import OctVolume
from retina_jax.training.devices import Tree

type Network = BoundaryNet | fcn.Fcn

_FCN_STRIDES = {"fcn32s": 32, "fcn16s": 16, "fcn8s": 8}
USUAL_AXIAL_UM = 3.9
_IMAGENET_SD = 0.226


def build_network(network: str, width: float = 1.0, dtype: Any = jnp.float32) -> Network:
    if network == "compact":
        return BoundaryNet(width, dtype)
    if network in _FCN_STRIDES:
        return fcn.Fcn(_FCN_STRIDES[network], width, dtype)
    raise InputError(f"model.network must be compact, {', '.join(_FCN_STRIDES)}, not {network!r}")


def initial_variables(network: Network, seed: int, imagenet_weights: str = "") -> Tree:
    """An FCN at full width starts from ImageNet. No such weights exist for any other network."""
    if isinstance(network, BoundaryNet):
        variables = he_normal_variables(network, seed, (1, *MULTIPLE))
        for head in "edges", "present":
            variables["params"][head]["kernel"] /= 10
        return variables
    if network.width == 1:
        variables = variable_shapes(network, (1, 32, 32))
        like = {"params": variables["params"]["backbone"]}
        pretrained = import_weights(like, fcn.REPOSITORY, imagenet_weights)
        variables["params"]["backbone"] = pretrained["params"]
    else:
        variables = he_normal_variables(network, seed, (1, 32, 32))
    fcn.zero_scores(variables)
    return variables


def compact_shape(volume: OctVolume, lateral_um: float) -> tuple[int, int]:
    """The scan's own rows, halved or doubled only if they are far from the usual spacing."""
    rows, (depth, width) = volume.shape[1], field_um(volume)
    octaves = round(math.log2(depth / rows / USUAL_AXIAL_UM))
    return max(1, round(rows * 2.0**octaves)), max(1, round(width / lateral_um))


def fcn_input(bscan: np.ndarray, size: int) -> np.ndarray:
    """A square with its own mean subtracted, on the scale that VGG16 was trained at."""
    image = resample(bscan, (size, size))
    return (image - image.mean()) / np.float32(_IMAGENET_SD)

"""Inception-ResNet-v2 (Szegedy et al. 2017) as a list of stages."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from retina_jax.networks.inception import COLUMN, ROW, chain, pooled_unit, stem, unit
from retina_jax.networks.layers import Conv, Stage, max_pool

# Each branch is a row of units, and each unit is (features, size) or (features, size, stride).
type Branches = Sequence[Sequence[tuple]]

_MIXED = [(96, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)]
_BLOCK_A = [(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)]
_REDUCTION_A = [(384, 3, 2)], [(256, 1), (256, 3), (384, 3, 2)]
_BLOCK_B = [(192, 1)], [(128, 1), (160, ROW), (192, COLUMN)]
_REDUCTION_B = [(256, 1), (384, 3, 2)], [(256, 1), (288, 3, 2)], [(256, 1), (288, 3), (320, 3, 2)]
_BLOCK_C = [(192, 1)], [(192, 1), (224, (1, 3)), (256, (3, 1))]


def _branches(x: jax.Array, name: str, branches: Branches) -> list[jax.Array]:
    return [
        chain(x, f"{name}.branch{index}.", *units, first=0)
        if len(units) > 1
        else unit(x, f"{name}.branch{index}", *units[0])
        for index, units in enumerate(branches)
    ]


def _mixed(name: str, x: jax.Array) -> jax.Array:
    pooled = pooled_unit(x, f"{name}.branch3.1", 64, count_padding=False)
    return jnp.concatenate([*_branches(x, name, _MIXED), pooled], -1)


def _residual(name: str, branches: Branches, x: jax.Array) -> jax.Array:
    joined = jnp.concatenate(_branches(x, name, branches), -1)
    return Conv(x.shape[-1], 1, name=f"{name}.conv2d")(joined)


def _block(name: str, branches: Branches, scale: float, x: jax.Array) -> jax.Array:
    return nn.relu(x + scale * _residual(name, branches, x))


def _reduction(name: str, branches: Branches, x: jax.Array) -> jax.Array:
    return jnp.concatenate([*_branches(x, name, branches), max_pool(x, 3, 2)], -1)


def _top(x: jax.Array) -> jax.Array:
    return unit(x + _residual("block8", _BLOCK_C, x), "conv2d_7b", 1536, 1)


STAGES: tuple[Stage, ...] = (
    partial(stem, [f"conv2d_{name}" for name in ("1a", "2a", "2b", "3b", "4a")]),
    partial(_mixed, "mixed_5b"),
    *(partial(_block, f"repeat.{index}", _BLOCK_A, 0.17) for index in range(10)),
    partial(_reduction, "mixed_6a", _REDUCTION_A),
    *(partial(_block, f"repeat_1.{index}", _BLOCK_B, 0.1) for index in range(20)),
    partial(_reduction, "mixed_7a", _REDUCTION_B),
    *(partial(_block, f"repeat_2.{index}", _BLOCK_C, 0.2) for index in range(9)),
    _top,
)

"""Inception V3 (Szegedy et al. 2016) as a list of stages, without its auxiliary head."""

from functools import partial

import jax
import jax.numpy as jnp

from retina_jax.networks.inception import COLUMN, ROW, chain, pooled_unit, stem, unit
from retina_jax.networks.layers import Stage, max_pool

_STEM = [f"Conv2d_{name}" for name in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")]


def _block_a(name: str, pooled: int, x: jax.Array) -> jax.Array:
    branches = [
        unit(x, f"{name}.branch1x1", 64, 1),
        chain(x, f"{name}.branch5x5_", (48, 1), (64, 5)),
        chain(x, f"{name}.branch3x3dbl_", (64, 1), (96, 3), (96, 3)),
        pooled_unit(x, f"{name}.branch_pool", pooled),
    ]
    return jnp.concatenate(branches, -1)


def _reduction_a(name: str, x: jax.Array) -> jax.Array:
    branches = [
        unit(x, f"{name}.branch3x3", 384, 3, stride=2),
        chain(x, f"{name}.branch3x3dbl_", (64, 1), (96, 3), (96, 3, 2)),
        max_pool(x, 3, 2),
    ]
    return jnp.concatenate(branches, -1)


def _block_b(name: str, inner: int, x: jax.Array) -> jax.Array:
    double = (inner, 1), (inner, COLUMN), (inner, ROW), (inner, COLUMN), (192, ROW)
    branches = [
        unit(x, f"{name}.branch1x1", 192, 1),
        chain(x, f"{name}.branch7x7_", (inner, 1), (inner, ROW), (192, COLUMN)),
        chain(x, f"{name}.branch7x7dbl_", *double),
        pooled_unit(x, f"{name}.branch_pool", 192),
    ]
    return jnp.concatenate(branches, -1)


def _reduction_b(name: str, x: jax.Array) -> jax.Array:
    branches = [
        chain(x, f"{name}.branch3x3_", (192, 1), (320, 3, 2)),
        chain(x, f"{name}.branch7x7x3_", (192, 1), (192, ROW), (192, COLUMN), (192, 3, 2)),
        max_pool(x, 3, 2),
    ]
    return jnp.concatenate(branches, -1)


def _block_c(name: str, x: jax.Array) -> jax.Array:
    def fork(x: jax.Array, name: str) -> list[jax.Array]:
        return [unit(x, f"{name}a", 384, (1, 3)), unit(x, f"{name}b", 384, (3, 1))]

    branches = [
        unit(x, f"{name}.branch1x1", 320, 1),
        *fork(chain(x, f"{name}.branch3x3_", (384, 1)), f"{name}.branch3x3_2"),
        *fork(chain(x, f"{name}.branch3x3dbl_", (448, 1), (384, 3)), f"{name}.branch3x3dbl_3"),
        pooled_unit(x, f"{name}.branch_pool", 192),
    ]
    return jnp.concatenate(branches, -1)


STAGES: tuple[Stage, ...] = (
    partial(stem, _STEM),
    partial(_block_a, "Mixed_5b", 32),
    partial(_block_a, "Mixed_5c", 64),
    partial(_block_a, "Mixed_5d", 64),
    partial(_reduction_a, "Mixed_6a"),
    partial(_block_b, "Mixed_6b", 128),
    partial(_block_b, "Mixed_6c", 160),
    partial(_block_b, "Mixed_6d", 160),
    partial(_block_b, "Mixed_6e", 192),
    partial(_reduction_b, "Mixed_7a"),
    partial(_block_c, "Mixed_7b"),
    partial(_block_c, "Mixed_7c"),
)

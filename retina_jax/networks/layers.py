"""The building blocks of the image networks. Arrays are (batch, row, column, feature)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks import int8
from retina_jax.networks.convolution import Padding, Pair, convolve, sum_type, taps

type Stage = Callable[[jax.Array], jax.Array]

BATCH_AXIS = "batch"  # The name of the axis along which devices share a batch.


def _pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


def _padding(size: Pair, pad: bool) -> Padding:
    rows, cols = (length // 2 * pad for length in size)
    return (rows, rows), (cols, cols)


class Conv(nn.Module):
    """A convolution in its input's type. `pad` adds half the kernel on every side."""

    features: int
    size: int | Pair = 3
    stride: int = 1
    pad: bool = True
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (*_pair(self.size), x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        if self.has_variable("params", int8.SCALE):
            rounded, scale = int8.quantize_images(x)
            scale *= self.get_variable("params", int8.SCALE)
            x = (self._product(rounded, kernel) * scale).astype(x.dtype)
        else:
            x = self._product(x, kernel.astype(x.dtype))
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return x

    def _product(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        size = _pair(self.size)
        if size == (7, 7) and x.shape[-1] >= 256 and self.stride == 1:
            # Convolution kernels are far slower than one matrix product on a layer like fc6.
            x = jax.lax.optimization_barrier(jnp.concatenate(_windows(x, 7, 1, self.pad), -1))
        elif size != (1, 1) or self.stride > 1:  # A strided 1 × 1 product crashes XLA on GPUs.
            return convolve(x, kernel, _pair(self.stride), (1, 1), _padding(size, self.pad))
        matrix = kernel.reshape(-1, self.features)
        return jnp.matmul(x, matrix, preferred_element_type=sum_type(x))


def batch_norm(x: jax.Array, name: str, epsilon: float) -> jax.Array:
    """Uses its stored statistics, or with "batch_stats" mutable, those of the global batch."""
    layer = nn.BatchNorm(
        momentum=0.9, epsilon=epsilon, dtype=x.dtype, axis_name=BATCH_AXIS, name=name
    )
    return layer(x, layer.is_initializing() or not layer.is_mutable_collection("batch_stats"))


def _windows(x: jax.Array, size: int, stride: int, pad: bool) -> list[jax.Array]:
    # The gradient of XLA's own pooling is slow on the CPU.
    return list(taps(x, _pair(size), _pair(stride), (1, 1), _padding(_pair(size), pad)))


def max_pool(x: jax.Array, size: int, stride: int, pad: bool = False) -> jax.Array:
    """Pads with zeros, so with `pad` the input must not be negative."""
    return functools.reduce(jnp.maximum, _windows(x, size, stride, pad))


def average_pool(x: jax.Array, size: int) -> jax.Array:
    """Keeps the shape, and counts the padding."""
    return functools.reduce(jnp.add, _windows(x, size, 1, True)) / size**2


def he_normal_variables(network: nn.Module, seed: int, input_shape: tuple[int, ...]) -> Any:
    """Random kernels and neutral other variables, drawn in NumPy: compiling `init` is slow."""
    rng = np.random.default_rng(seed)

    def draw(path: Any, like: jax.ShapeDtypeStruct) -> np.ndarray:
        mean = path[-1].key in ("scale", "var")
        deviation = math.sqrt(2 / math.prod(like.shape[:-1])) if like.ndim > 1 else 0
        return rng.normal(mean, deviation, like.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, variable_shapes(network, input_shape))


def variable_shapes(network: nn.Module, input_shape: tuple[int, ...]) -> Any:
    return jax.eval_shape(network.init, jax.random.key(0), np.zeros(input_shape, np.float32))

"""A fully convolutional pixel classifier that computes only what its outputs depend on.

Three things make it cheaper than running each layer everywhere. None changes the result.
- Outputs on a lattice need each layer only on a lattice, so dilated layers become strided ones.
- A small block of outputs is a batch of one-point lattices in the deep layers.
- Far enough into the zero padding a layer's response is constant, so it is not computed.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.networks.convolution import Pair, convolve, taps

LEAKINESS = 0.01


@dataclasses.dataclass(frozen=True)
class Layer:
    """A convolution, or a max pool if `features` is None. Pairs are (axial, lateral)."""

    features: int | None
    size: Pair = (3, 3)
    dilation: Pair = (1, 1)

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis]


def _span(layers: Sequence[Layer], axis: int) -> int:
    return sum(layer.span(axis) for layer in layers)


class _Step(NamedTuple):
    """How one layer runs along one axis."""

    phases: int  # Above 1: first split the axis into this many lattices, in the batch.
    stride: int
    dilation: int
    padding: Pair
    first: int  # Where the first output's receptive field starts, in the padded image.
    pitch: int  # Pixels between outputs.


def _plan(
    trunk: Sequence[Layer], axis: int, length: int, margin: int, count: int, stride: int
) -> list[_Step]:
    """Plans `count` outputs, `stride` apart, from `length` pixels after `margin` zeros."""
    steps = []
    first, last, pitch, phased = margin, margin + length - 1, 1, False
    for index, layer in enumerate(trunk):
        dilations = [later.dilation[axis] for later in trunk[index:] if later.span(axis)]
        next_lattice = math.gcd(
            *(later.dilation[axis] for later in trunk[index + 1 :] if later.span(axis))
        )
        phases = 1
        if not (phased or margin) and stride == 1 and 1 < count < next_lattice:
            phases, phased, count, pitch = count, True, 1, math.gcd(*dilations)
            last = _span(trunk[index:], axis)
        new_pitch = math.gcd(next_lattice, stride if count > 1 else 0) or pitch
        needed = (count - 1) * stride + _span(trunk[index + 1 :], axis)
        new_first = max(0, -(-(first - layer.span(axis)) // new_pitch) * new_pitch)
        new_last = min(needed, last // new_pitch * new_pitch)
        padding = (first - new_first) // pitch, (new_last + layer.span(axis) - last) // pitch
        dilation = layer.dilation[axis] // pitch if layer.span(axis) else 1
        steps.append(_Step(phases, new_pitch // pitch, dilation, padding, new_first, new_pitch))
        first, last, pitch = new_first, new_last, new_pitch
    return steps


def _split_phases(x: jax.Array, axis: int, step: _Step, pitch: int) -> jax.Array:
    """Splits `axis` into lattices. x is (batch, row phase, col phase, row, col, feature)."""
    starts = np.arange(0, x.shape[3 + axis] - step.phases + 1, pitch)
    x = jnp.take(x, np.arange(step.phases)[:, None] + starts, 3 + axis, mode="clip")
    return x.swapaxes(1 + axis, 3 + axis).squeeze(3 + axis)


class _Weights(nn.Module):
    features: int
    size: Pair

    @nn.compact
    def __call__(self, inputs: int) -> tuple[jax.Array, jax.Array]:
        shape = (*self.size, inputs, self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))


class PixelClassifier(nn.Module):
    """Dilated layers, an optional shortcut round them, and a head of plain convolutions.

    Attributes:
        trunk: the layers that build the receptive field.
        head: undilated layers; the last gives the logits.
        shortcut: the number of trunk layers whose output joins the head's input; 0 for none.
        dtype: the type to compute in. Parameters and logits are float32.
    """

    trunk: tuple[Layer, ...]
    head: tuple[Layer, ...]
    shortcut: int = 0
    dtype: Any = jnp.float32

    @property
    def receptive_field(self) -> Pair:
        """(rows, columns)."""
        layers = self.trunk + self.head
        return _span(layers, 0) + 1, _span(layers, 1) + 1

    @property
    def margin(self) -> Pair:
        """The rows above a pixel, and the columns left of it, in its receptive field."""
        rows, cols = self.receptive_field
        return (rows - 1) // 2, (cols - 1) // 2

    @nn.compact
    def __call__(self, images: jax.Array, pad: bool = True, stride: Pair = (1, 1)) -> jax.Array:
        """Maps (batch, row, col) to (batch, row, col, class) logits.

        Args:
            images: preprocessed B-scans or patches.
            pad: surround the images with zeros, to classify every pixel. Otherwise only pixels
                whose whole receptive field is inside are classified.
            stride: classify every nth pixel of the padded map, from the first. This is exact if
                the head is 1 × 1. A wider head is folded to 1 × 1, as if its input were locally
                constant, which gives an estimate.
        """
        fold = stride != (1, 1)
        if fold and not pad:
            raise ValueError("a stride needs pad=True")
        plans, counts = [], []
        for axis, length in enumerate(images.shape[1:]):
            head_span = _span(self.head, axis)
            if fold:
                count, margin = -(-length // stride[axis]), self.margin[axis] - head_span // 2
            elif pad:
                count, margin = length + head_span, self.margin[axis]
            else:
                count, margin = length - _span(self.trunk, axis), 0
            if count <= (0 if fold else head_span):
                raise ValueError(f"{images.shape} is smaller than {self.receptive_field}")
            plans.append(_plan(self.trunk, axis, length, margin, count, stride[axis]))
            counts.append(count)

        # x holds each feature less `blank`, its response to an all-zero image, so that zero
        # padding at every layer equals zero padding of the image.
        x = images[:, None, None, :, :, None].astype(self.dtype)
        blank = jnp.zeros(1)
        joined = []
        for index, (layer, *steps) in enumerate(zip(self.trunk, *plans, strict=True)):
            x, blank = self._trunk_layer(f"trunk{index}", layer, steps, x, blank)
            if index + 1 == self.shortcut:
                joined.append(self._centres(x[:, 0, 0], steps, counts, stride) + blank)
        x = x.transpose(0, 1, 3, 2, 4, 5).reshape(len(x), *counts, -1)
        x = jnp.concatenate([*joined, x + blank], axis=-1)

        for index, layer in enumerate(self.head):
            assert layer.features is not None
            kernel, bias = _Weights(layer.features, layer.size, name=f"head{index}")(x.shape[-1])
            if index:
                x = nn.leaky_relu(x, LEAKINESS)
            x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
            if fold or layer.size == (1, 1):
                x = jnp.dot(x, kernel.sum((0, 1)), preferred_element_type=jnp.float32) + bias
            else:
                x = convolve(x, kernel, (1, 1), (1, 1), ((0, 0), (0, 0))) + bias
        return x

    @nn.nowrap
    def _trunk_layer(
        self, name: str, layer: Layer, steps: Sequence[_Step], x: jax.Array, blank: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        for axis, step in enumerate(steps):
            if step.phases > 1:
                x = _split_phases(x, axis, step, step.pitch // step.stride)
        rows, cols = steps
        geometry = (
            (rows.stride, cols.stride),
            (rows.dilation, cols.dilation),
            (rows.padding, cols.padding),
        )
        flat = x.reshape(-1, *x.shape[3:])
        if layer.features is None:
            flat = functools.reduce(jnp.maximum, taps(flat, layer.size, *geometry))
        else:
            kernel, bias = _Weights(layer.features, layer.size, name=name)(x.shape[-1])
            offset = (blank[:, None] * kernel).sum((0, 1, 2)) + bias
            blank = nn.leaky_relu(offset, LEAKINESS)
            flat = convolve(flat, kernel.astype(self.dtype), *geometry) + offset
            flat = (nn.leaky_relu(flat, LEAKINESS) - blank).astype(self.dtype)
        return flat.reshape(*x.shape[:3], *flat.shape[1:]), blank

    @nn.nowrap
    def _centres(
        self, x: jax.Array, steps: Sequence[_Step], counts: Sequence[int], stride: Pair
    ) -> jax.Array:
        """Crops the shortcut's features to the centres of the trunk's outputs."""
        for axis, step in enumerate(steps):
            start = (_span(self.trunk[self.shortcut :], axis) // 2 - step.first) // step.pitch
            every = max(1, stride[axis] // step.pitch)
            stop = start + (counts[axis] - 1) * every + 1
            x = jax.lax.slice_in_dim(x, start, stop, every, 1 + axis)
        return x

"""2D convolution, with a backward pass that suits XLA's CPU backend.

On the CPU, XLA's own gradient of a strided convolution multiplies the zeros between the strides,
and inside `lax.scan` its gradients fall back to a far slower kernel. Here the gradients are
forward convolutions and matrix products. Accelerators keep XLA's own.
"""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Pair = tuple[int, int]
type Padding = tuple[Pair, Pair]


def convolve(
    x: jax.Array, kernel: jax.Array, stride: Pair, dilation: Pair, padding: Padding
) -> jax.Array:
    """Correlates (batch, row, col, in) with (row, col, in, out). Negative padding crops."""
    geometry = stride, dilation, padding
    if any(s > 1 and d > 1 for s, d in zip(stride, dilation, strict=True)):
        return _convolve(x, kernel, *geometry)
    return lax.platform_dependent(
        x,
        kernel,
        cpu=lambda x, kernel: _convolve_on_cpu(x, kernel, *geometry),
        default=lambda x, kernel: _convolve(x, kernel, *geometry),
    )


def sum_type(x: jax.Array) -> type | None:
    return np.int32 if x.dtype == jnp.int8 else None


def taps(
    x: jax.Array, size: Pair, stride: Pair, dilation: Pair, padding: Padding
) -> Iterator[jax.Array]:
    """Yields what each position of a kernel sees, in row-major order."""
    x = _pad(x, padding)
    rows, cols = (x.shape[1 + axis] - (size[axis] - 1) * dilation[axis] for axis in (0, 1))
    for i, j in itertools.product(range(size[0]), range(size[1])):
        top, left = i * dilation[0], j * dilation[1]
        yield x[:, top : top + rows : stride[0], left : left + cols : stride[1]]


def _pad(x: jax.Array, padding: Padding) -> jax.Array:
    rows, cols = padding
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (*rows, 0), (*cols, 0), (0, 0, 0)])


def _convolve(
    x: jax.Array, kernel: jax.Array, stride: Pair, dilation: Pair, padding: Padding
) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        stride,
        padding,
        rhs_dilation=dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        preferred_element_type=sum_type(x),
    )


_convolve_on_cpu = jax.custom_vjp(_convolve, nondiff_argnums=(2, 3, 4))


def _forward(
    x: jax.Array, kernel: jax.Array, stride: Pair, dilation: Pair, padding: Padding
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _convolve(x, kernel, stride, dilation, padding), (x, kernel)


def _backward(
    stride: Pair,
    dilation: Pair,
    padding: Padding,
    saved: tuple[jax.Array, jax.Array],
    dy: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    return (
        _input_gradient(dy, kernel, x.shape, stride, dilation, padding),
        _kernel_gradient(dy, x, kernel.shape, stride, dilation, padding),
    )


_convolve_on_cpu.defvjp(_forward, _backward)


def _input_gradient(
    dy: jax.Array,
    kernel: jax.Array,
    shape: tuple[int, ...],
    stride: Pair,
    dilation: Pair,
    padding: Padding,
) -> jax.Array:
    """Gives each phase of the stride its own output channels, then interleaves them."""
    *size, inputs, outputs = kernel.shape
    rows, cols = (-(-k // s) for k, s in zip(size, stride, strict=True))
    kernel = jnp.pad(kernel, [(0, -size[0] % stride[0]), (0, -size[1] % stride[1]), (0, 0), (0, 0)])
    kernel = kernel.reshape(rows, stride[0], cols, stride[1], inputs, outputs)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(rows, cols, outputs, -1)
    margins, crops = [], []
    for axis, (length, step) in enumerate(zip((rows, cols), stride, strict=True)):
        first, extra = divmod(padding[axis][0], step)
        count = -(-(extra + shape[1 + axis]) // step)
        margins.append(((length - 1) * dilation[axis] - first, first + count - dy.shape[1 + axis]))
        crops.append(slice(extra, extra + shape[1 + axis]))
    # XLA has a faster kernel for a convolution that does no padding of its own.
    dy, kernel = lax.optimization_barrier((_pad(dy, (margins[0], margins[1])), kernel))
    dx = _convolve(dy, kernel, (1, 1), dilation, ((0, 0), (0, 0)))
    batch, rows, cols, _ = dx.shape
    dx = dx.reshape(batch, rows, cols, *stride, inputs).swapaxes(2, 3)
    return dx.reshape(batch, rows * stride[0], cols * stride[1], inputs)[:, *crops]


def _kernel_gradient(
    dy: jax.Array,
    x: jax.Array,
    shape: tuple[int, ...],
    stride: Pair,
    dilation: Pair,
    padding: Padding,
) -> jax.Array:
    rows, cols, inputs, outputs = shape
    span = (cols - 1) * dilation[1]
    if stride[1] > 1 or min(rows, cols) == 1 or span > dy.shape[2] / 4:
        dy, seen = dy.reshape(-1, outputs), taps(x, (rows, cols), stride, dilation, padding)
        return jnp.stack([tap.reshape(-1, inputs).T @ dy for tap in seen]).reshape(shape)
    # Shifting x down and dy across takes fewer copies, and one larger product.
    down = list(taps(x, (rows, 1), stride, dilation, padding))
    across = list(taps(dy, (1, cols), (1, 1), dilation, ((0, 0), (span, span))))[::-1]
    x, dy = lax.optimization_barrier([jnp.concatenate(shifts, -1) for shifts in (down, across)])
    product = x.reshape(-1, rows * inputs).T @ dy.reshape(-1, cols * outputs)
    return product.reshape(rows, inputs, cols, outputs).swapaxes(1, 2)

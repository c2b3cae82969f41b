"""A small U-Net that places the retina's two boundaries in each column of a B-scan."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from retina_jax.networks.layers import Conv

_WIDTHS = 32, 48, 64, 96, 96
# Pixels are folded into features, which keeps every row at a quarter of the cost.
_ROWS, _COLS = 4, 2
MULTIPLE = _ROWS << len(_WIDTHS) - 1, _COLS << len(_WIDTHS) - 1


class BoundaryNet(nn.Module):
    """Takes (batch, row, col) images whose sides are multiples of MULTIPLE.

    Returns (batch, 2, row, col) logits, over the rows, of the retina's first and last row, and the
    (batch, col) log odds that a column has any retina.
    """

    width: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        batch, rows, cols = images.shape
        cells = batch, rows // _ROWS, cols // _COLS
        x = images.astype(self.dtype).reshape(batch, cells[1], _ROWS, cells[2], _COLS)
        x = x.swapaxes(2, 3).reshape(*cells, -1)
        skips = []
        for level, features in enumerate(max(1, round(w * self.width)) for w in _WIDTHS):
            x = nn.relu(Conv(features, stride=2 if level else 1, name=f"down{level}")(x))
            for index in range(min(level, 2)):
                x += nn.relu(Conv(features, name=f"down{level}_{index}")(x)) / 2
            skips.append(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            x = Conv(skip.shape[-1], 1, name=f"lift{level}")(x).repeat(2, 1).repeat(2, 2)
            x = nn.relu(Conv(skip.shape[-1], name=f"up{level}")(nn.relu(x / 2 + skip)))
        edges = Conv(2 * _ROWS * _COLS, 1, name="edges")(x).astype(jnp.float32)
        edges = edges.reshape(*cells, 2, _ROWS, _COLS).transpose(0, 3, 1, 4, 2, 5)
        present = Conv(_COLS, 1, name="present")(x).max(1).astype(jnp.float32)
        return edges.reshape(batch, 2, rows, cols), present.reshape(batch, cols)

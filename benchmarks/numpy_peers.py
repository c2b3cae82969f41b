"""Flattening and dense SIFT written plainly in NumPy and SciPy. The tests use them too."""

import numpy as np
from scipy import ndimage


def flatten_and_crop(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    columns = np.flatnonzero(mask.any(0))
    top, bottom = mask.argmax(0)[columns], len(mask) - 1 - mask[::-1].argmax(0)[columns]
    used = bottom - top + 1 >= (bottom - top + 1).max() / 5
    x, y = columns[used], (top + bottom)[used] / 2
    if np.polyfit(x, y, 2)[0] >= 0:
        y = bottom[used]
    line, parabola = (np.polyfit(x, y, degree) for degree in (1, 2))
    straight, curved = (np.corrcoef(y, np.polyval(fit, x))[0, 1] for fit in (line, parabola))
    curve = np.polyval(line if straight >= curved - 1e-6 else parabola, np.arange(mask.shape[1]))
    within = curve[x[0] : x[-1] + 1]
    shift = np.round(curve - (within.min() if parabola[0] > 0 else within.max())).astype(int)
    rows = np.arange((top - shift[columns]).min() - 5, (bottom - shift[columns]).max() + 6)
    source = rows[:, None] + shift
    inside = (source >= 0) & (source < len(mask))
    return np.take_along_axis(image * mask, source.clip(0, len(mask) - 1), 0) * inside


def dense_sift(image: np.ndarray) -> np.ndarray:
    image = image.astype(np.float32)
    bell = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 0.8**2))
    down, across = (
        ndimage.correlate(image, 2 * slope / np.abs(slope).sum(), mode="constant")
        for slope in np.gradient(np.outer(bell, bell))
    )
    angles = np.arange(8, dtype=np.float32)[:, None, None] * np.float32(np.pi / 4)
    votes = np.hypot(down, across) * np.maximum(np.cos(np.arctan2(down, across) - angles), 0) ** 9
    top, left = ((side - 16) % 8 // 2 for side in image.shape)
    patches = np.lib.stride_tricks.sliding_window_view(votes, (16, 16), (1, 2))[:, top::8, left::8]
    cells = np.maximum(1 - np.abs(np.arange(16) - np.arange(1.5, 16, 4)[:, None]) / 4, 0)
    cells = cells.astype(np.float32)
    raw = np.einsum("oijyx,ay,bx->ijbao", patches, cells, cells, optimize=True)
    raw = raw.reshape(*raw.shape[:2], 128)
    length = np.linalg.norm(raw, axis=-1, keepdims=True)
    clipped = np.minimum(raw / np.maximum(length, 1), 0.2)
    return clipped / np.where(length >= 1, np.linalg.norm(clipped, axis=-1, keepdims=True), 1)

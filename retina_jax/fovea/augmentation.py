"""Moves the fovea about, and makes its B-scan look as if it came from another eye."""

import cv2
import numpy as np


def warp(
    image: np.ndarray,
    fovea: tuple[float, float],
    shape: tuple[int, int],
    pixel_um: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[np.ndarray, tuple[float, float]]:
    """Flips, stretches, tilts and bends a B-scan, and cuts out a field of at most `shape`.

    Returns the field and the fovea's (row, column) in it. The field never leaves the B-scan
    sideways, so the fovea's distance from the border tells nothing, and it may miss the fovea.
    """
    axial_um, lateral_um = pixel_um
    row_step, col_step = np.exp(rng.uniform(-0.2, 0.2)), np.exp(rng.uniform(-0.25, 0.32))
    rows = shape[0] if rng.random() < 0.75 else int(shape[0] * rng.uniform(0.6, 1))
    cols = shape[1] if rng.random() < 0.55 else int(shape[1] * rng.uniform(0.45, 1))
    cols = max(1, min(cols, int((image.shape[1] - 1) / col_step)))
    width = (cols - 1) * col_step
    starts = np.array([0, max(0, image.shape[1] - 1 - width)])
    if rng.random() < 0.85:
        starts = np.clip(fovea[1] - width * np.array([0.93, 0.07]), *starts)
    source_cols = rng.uniform(*starts) + np.arange(cols) * col_step
    fovea_col = (fovea[1] - source_cols[0]) / col_step
    if rng.random() < 0.5:
        source_cols, fovea_col = source_cols[::-1], cols - 1 - fovea_col

    x_um = (source_cols - fovea[1]) * lateral_um
    bend_um = rng.normal(0, 0.045) * x_um + rng.normal(0, 0.8e-5) * x_um**2
    if rng.random() < 0.4:
        # A hollow or a dome in the whole retina is not what marks the fovea.
        centre, radius = rng.normal(0, 1200), rng.uniform(500, 1500)
        mound = np.exp(-(((np.append(x_um, 0) - centre) / radius) ** 2))
        bend_um += rng.normal(0, 90) * (mound[:-1] - mound[-1])
    fovea_row = rows * rng.uniform(0.04, 0.7)
    source_rows = (np.arange(rows, dtype=np.float32)[:, None] - fovea_row) * np.float32(row_step)
    source_rows = source_rows + (fovea[0] + bend_um / axial_um).astype(np.float32)
    # Beyond the top and bottom lies more background, which mirroring would fill with retina.
    background = float(np.percentile(image[::4, ::4], 25))
    grid = np.broadcast_to(source_cols.astype(np.float32), source_rows.shape)
    field = cv2.remap(image, grid, source_rows, cv2.INTER_LINEAR, borderValue=background)
    return field, (fovea_row, float(fovea_col))

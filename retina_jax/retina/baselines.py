"""The two classical methods that the paper compares with, on OpenCV.

Non-local means stands in for BM3D.
"""

import cv2
import numpy as np
from scipy import ndimage

from retina_jax.retina import masks
from retina_jax.scans.resampling import resample, scanned_area

CLOSING_RADIUS, OPENING_RADIUS = 70, 5
_RETINA_UM = 300.0


def denoise(bscan: np.ndarray) -> np.ndarray:
    """An 8-bit B-scan with less speckle, and with its white wedges blanked."""
    image = resample(bscan, bscan.shape)
    image = np.round(255 * image * scanned_area(image)).astype(np.uint8)
    return cv2.fastNlMeansDenoising(image, h=30, templateWindowSize=5, searchWindowSize=11)


def dilate(mask: np.ndarray, radius: float) -> np.ndarray:
    """By a disk. A distance transform costs the same at any radius."""
    if not mask.any():
        return mask
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= (
        radius + 1e-3
    )


def morphological_mask(bscan: np.ndarray) -> np.ndarray:
    """Denoises, thresholds by Otsu's method, closes and opens."""
    _, bright = cv2.threshold(denoise(bscan), 0, 1, cv2.THRESH_OTSU)
    # Empty rows, so that closing does not join the retina to the top or bottom border.
    margin = CLOSING_RADIUS + 1
    mask = np.pad(bright > 0, ((margin, margin), (0, 0)))
    closed = ~dilate(~dilate(mask, CLOSING_RADIUS), CLOSING_RADIUS)
    return dilate(~dilate(~closed, OPENING_RADIUS), OPENING_RADIUS)[margin:-margin]


def rpe_curve(bscan: np.ndarray, axial_um: float) -> np.ndarray:
    """The row of a parabola through the pigment epithelium, in each column.

    Of a column's two brightest bands the epithelium is the deeper. Columns that jump away from
    their neighbours, or lie well above the curve, as on drusen, are left out of the fit.
    """
    image = cv2.GaussianBlur(denoise(bscan).astype(np.float32), (0, 0), 3, sigmaY=8 / axial_um)
    rows, cols = image.shape
    first = image.argmax(0)
    others = np.where(np.abs(np.arange(rows)[:, None] - first) > 120 / axial_um, image, 0)
    rival = others.max(0) > 0.75 * image.max(0)
    depth = np.where(rival, np.maximum(first, others.argmax(0)), first)
    kept = np.abs(depth - ndimage.median_filter(depth, cols // 8 | 1)) <= 40 / axial_um
    x = np.linspace(-1, 1, cols)
    curve = np.full(cols, np.median(depth))
    for _ in range(4):
        if kept.sum() > 3:
            curve = np.polynomial.Polynomial.fit(x[kept], depth[kept], 2)(x)
            kept &= depth > curve - 60 / axial_um
    return curve


def rpe_mask(bscan: np.ndarray, axial_um: float) -> np.ndarray:
    """A band of a healthy retina's thickness, whose bottom follows `rpe_curve`."""
    bottom = rpe_curve(bscan, axial_um) + 15 / axial_um
    return masks.paint(np.stack([bottom - _RETINA_UM / axial_um, bottom]), len(bscan))

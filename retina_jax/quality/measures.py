"""Readable area, illumination and sharpness, measured on a crop."""

from typing import NamedTuple

import cv2
import numpy as np

from retina_jax.scans.crop import FundusCrop

_BLACK, _GLARE = 0.04, 0.93
_SHADOW = 0.35  # Of the well-lit part's brightness.
_FINE, _COARSE = 0.005, 0.0125  # Of the field's diameter: about the widths of vessels.


class Measures(NamedTuple):
    """What can be measured without a network.

    Attributes:
        readable_ratio: the share of the field that is in neither shadow nor glare.
        illumination: the median grey level, from 0 to 1.
        sharpness: the contrast of the finest vessels that a small photograph still shows.
    """

    readable_ratio: float
    illumination: float
    sharpness: float


def measure(crop: FundusCrop) -> Measures:
    image, size = crop.image, len(crop.mask)
    # The rim itself is a sharp edge.
    reach = np.ones((2 * int(2.5 * _COARSE * size) + 1,) * 2, np.uint8)
    inner = cv2.erode(crop.mask.view(np.uint8), reach, borderValue=0).view(bool)
    if not inner.any():
        return Measures(0.0, 0.0, 0.0)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[inner]
    median, well_lit = np.quantile(grey, [0.5, 0.75])
    readable = (grey > max(_BLACK, _SHADOW * well_lit)) & (grey < _GLARE)
    green = np.ascontiguousarray(image[..., 1])
    fine, coarse = (cv2.GaussianBlur(green, (0, 0), s * size)[inner] for s in (_FINE, _COARSE))
    darker_than_around = (coarse - fine) / (coarse + _BLACK)
    sharpness = max(0.0, float(np.quantile(darker_than_around, 0.95)))
    return Measures(float(readable.mean()), float(median), sharpness)

"""Finds the A-scans whose thickness can be measured, and the signs that a thickness is wrong."""

import cv2
import numpy as np
from scipy import ndimage

from retina_jax.retina.screening import find_cut_off_columns
from retina_jax.retina.segmenter import Retina
from retina_jax.scans.resampling import resample
from retina_jax.scans.volume import OctVolume

_MIN_RETINA_FRACTION = 0.85  # Of the A-scans.
_PLAUSIBLE_UM = 190, 500  # Of the median A-scan.
_WIDEST_STEP_UM = 260  # That of a 25-line Spectralis volume.
_JUMP = 0.15  # Of the thickness, between neighbouring B-scans.
_COLUMNS, _DEPTHS = 64, np.linspace(-0.35, 1.2, 48)
_DISCONTINUITY_RATIO, _MAX_FEATURE_RATIO = 2.2, 8


def measure_thickness(volume: OctVolume, retina: Retina) -> tuple[np.ndarray, list[str]]:
    """The (B-scan, column) thickness in rows, NaN where it is unknown, and reasons for a review."""
    is_cut_off = np.array(list(map(find_cut_off_columns, volume.voxels, retina.edges)))
    is_inside = ~is_cut_off & (retina.edges[:, 1] < volume.shape[1] - 1.5)
    thickness_px = np.where(is_inside, retina.thickness_px, np.nan)
    reasons = [
        _review_coverage(thickness_px, is_cut_off),
        _review_plausibility(thickness_px, volume),
        _review_sampling(volume),
        _review_continuity(thickness_px, volume, retina),
    ]
    return thickness_px, list(filter(None, reasons))


def _review_coverage(thickness_px: np.ndarray, is_cut_off: np.ndarray) -> str:
    if (fraction := np.isfinite(thickness_px).mean()) >= _MIN_RETINA_FRACTION:
        return ""
    cause = "cut off at the top" if is_cut_off.mean() > (1 - fraction) / 2 else "missing or cut off"
    return f"The retina is {cause} in {1 - fraction:.0%} of the A-scans."


def _review_plausibility(thickness_px: np.ndarray, volume: OctVolume) -> str:
    if not (axial_um := volume.spacing_um.axial) or np.isnan(thickness_px).all():
        return ""
    median_um, (low, high) = np.nanmedian(thickness_px) * axial_um, _PLAUSIBLE_UM
    if low <= median_um <= high:
        return ""
    disease = "atrophy" if median_um < low else "oedema"
    return (
        f"The median thickness of {median_um:.0f} µm is implausible without severe {disease}. The "
        f"axial spacing of {axial_um:.3g} µm is probably wrong, as it is once images are resized."
    )


def _review_sampling(volume: OctVolume) -> str:
    if volume.shape[0] == 1 or (step_um := volume.spacing_um.bscan or 0) <= _WIDEST_STEP_UM:
        return ""
    return f"The B-scans are {step_um:.0f} µm apart, too far for exact sectors."


def _review_continuity(thickness_px: np.ndarray, volume: OctVolume, retina: Retina) -> str:
    if volume.shape[0] == 1:
        return ""
    cause = "the scan may join two eyes or visits"
    if (volume.spacing_um.bscan or 0) <= _WIDEST_STEP_UM:
        jumps = (np.abs(np.diff(thickness_px, axis=0)) > _JUMP * thickness_px[1:]).mean(1)
        if jumps.max() > 0.5:
            return f"The thickness jumps after B-scan {jumps.argmax()}; {cause}."
    if volume.is_stacked and (index := find_discontinuity(volume, retina.edges)) is not None:
        return f"The retina changes abruptly after B-scan {index}; {cause}."
    return ""


def find_discontinuity(volume: OctVolume, edges: np.ndarray) -> int | None:
    """The B-scan that differs from the next far more than its neighbours do from theirs."""
    indices = np.flatnonzero(np.isfinite(edges[:, 0]).mean(1) > 0.5)
    if len(indices) < 4:
        return None
    features = zip(*(_describe_bscan(volume.voxels[i], edges[i]) for i in indices), strict=True)
    steps = np.array([np.abs(np.diff(values, axis=0)).mean(1) for values in features])
    typical = ndimage.median_filter(steps, (1, 9), mode="mirror")
    ratios = steps / (np.maximum(typical, np.median(steps, axis=1, keepdims=True)) + 1e-3)
    scores = np.exp(np.log(ratios.clip(0.7, _MAX_FEATURE_RATIO)).mean(0))
    return int(indices[scores.argmax()]) if scores.max() > _DISCONTINUITY_RATIO else None


def _describe_bscan(bscan: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    """Its thickness, the curvature and the depth of Bruch's membrane, and its texture."""
    known, cols = np.flatnonzero(np.isfinite(edges[0])), np.arange(_COLUMNS)
    positions = (cols + 0.5) * bscan.shape[1] / _COLUMNS
    top, bottom = (np.interp(positions, known, edge[known]) for edge in edges)
    rows = bottom - np.median(bottom - top) * _DEPTHS[:, None]
    narrow = cv2.blur(resample(bscan, (len(bscan), _COLUMNS)), (1, 3))
    flat = np.take_along_axis(narrow, rows.clip(0, len(bscan) - 1).astype(int), 0)
    texture = cv2.GaussianBlur(
        (flat - flat.mean(1, keepdims=True)) / (flat.mean() + 1e-6), (0, 0), 1.5
    )
    curvature = bottom - np.polyval(np.polyfit(cols, bottom, 1), cols)
    return [bottom - top, curvature, bottom, texture.ravel()]

"""Checks that an image is one upright macular B-scan, before any model's result is trusted.

The thresholds are for the shipped models, so those are used here whichever models measure the scan.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from retina_jax.fovea.detector import FoveaDetector
from retina_jax.retina.segmenter import Segmenter
from retina_jax.scans import appearance, layout
from retina_jax.scans.resampling import field_um, normalize, resample
from retina_jax.scans.volume import OctVolume
from retina_jax.training.weights import read_weights

_SAMPLE_SIZE = 3
_COLUMNS, _DEPTHS = 48, np.linspace(0.02, 0.98, 25)
_MIN_RETINA_FRACTION, _MIN_DOUBTFUL_FRACTION = 0.2, 0.8  # Of the columns.
_MIN_HALF_ROWS, _HALF_CHOROID = 96, 0.2
# Of `boundaries.measure_uncertainty`. Most real B-scans score 0 to 0.5, and other images over 1.
_CONFIDENT, _DOUBTFUL, _UNTRACEABLE = 0.6, 1.0, 2.9
_MIN_UPRIGHT_MARGIN = 0.75
_CLEAR_CHOROID, _FAINT_CHOROID, _CLEAR_LAYERS = 0.25, 0.05, 0.6
_TISSUE = 0.35  # In a normalised image.
_CUT_OFF_FRACTION, _UNDIAGNOSABLE_FRACTION = 0.25, 0.5  # Of the columns.
_NEAR_TOP = 0.5  # Of the thickness. A retina that starts further down cannot be cut off.
_CIRCLE_END_MISMATCH, _CIRCLE_NERVE_FIBRE_RATIO, _MAX_CIRCLES = 0.07, 1.25, 3
_STEP_COLS = 8
_PIT_DEPTH, _CONFIDENT_FOVEA = 0.08, 0.5

_NO_RETINA = "shows no retina in cross-section that can be traced, and is not a colour photograph"
_SEVERAL = "shows more than one B-scan; save each as an image of its own"
_CIRCLE = "It looks like a circle scan round the optic disc, so it has no diagnosis."
_CUT_OFF = "Most of the retina is cut off at the top, so it has no diagnosis."
_UNCERTAIN = "The retina's boundaries are uncertain."


class Screening(NamedTuple):
    """A verdict on a scan.

    Attributes:
        rejection: why it cannot be measured. Empty if it can.
        warning: a sentence on why its measurements need a review.
        is_diagnosable: whether a classifier of macular B-scans may be run on it.
    """

    rejection: str = ""
    warning: str = ""
    is_diagnosable: bool = False


class _Trace(NamedTuple):
    """One B-scan as the segmenter sees it.

    Attributes:
        edges: (2, column) rows.
        uncertainty: see `boundaries.measure_uncertainty`.
        choroid_contrast: the brightness under the retina, less the brightness over it.
        layers: (depth, column) brightness, from the top edge to the bottom one.
    """

    edges: np.ndarray
    uncertainty: float
    choroid_contrast: float
    layers: np.ndarray

    @property
    def is_confident(self) -> bool:
        return self.uncertainty < _CONFIDENT and self.choroid_contrast > _CLEAR_CHOROID

    @property
    def has_retinal_texture(self) -> bool:
        has_layers = np.median(self.layers, 1).std() > _CLEAR_LAYERS * self.layers.std(1).mean()
        return bool(has_layers) or self.choroid_contrast > _FAINT_CHOROID


def screen_volume(volume: OctVolume) -> Screening:
    """Judges a volume by up to three B-scans. It is rejected if most of them are."""
    field_um(volume)
    count = volume.shape[0]
    indices = np.unique(np.linspace(0, count, 2 * _SAMPLE_SIZE + 1)[1::2].astype(int))
    verdicts = [_screen_bscan(volume.bscan(index), count) for index in indices.tolist()]
    verdicts.sort(key=lambda verdict: (bool(verdict.rejection), bool(verdict.warning)))
    return verdicts[(len(verdicts) - 1) // 2]


def find_cut_off_columns(bscan: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """True for each column in which the retina, with these (2, column) `edges`, leaves the top.

    With its top layers missing, the segmenter takes a deeper one for the ILM, so the pixels decide.
    """
    top, bottom = edges
    is_near_top = ~(top > _NEAR_TOP * (bottom - top))
    if not is_near_top.any():
        return is_near_top
    return (top <= 0.5) | (is_near_top & _find_tissue_at_top(bscan))


def _find_tissue_at_top(bscan: np.ndarray) -> np.ndarray:
    image = normalize(resample(bscan, (len(bscan), _COLUMNS)))
    is_tissue = image[: max(2, len(bscan) // 150)].mean(0) > _TISSUE
    return is_tissue[np.arange(bscan.shape[1]) * _COLUMNS // bscan.shape[1]]


def _screen_bscan(scan: OctVolume, bscan_count: int) -> Screening:
    image = scan.voxels[0]
    if appearance.is_sideways(image):
        return Screening("its layers run down the image; expected (B-scan, row, column)")
    if appearance.layering(appearance.thumbnail(image)) < appearance.BARELY_LAYERED:
        return Screening(_NO_RETINA)
    upright = _trace_bscan(scan)
    if _is_stacked_vertically(scan) or _is_side_by_side(scan, upright):
        return Screening(_SEVERAL)
    if not upright.is_confident and (rejection := _compare_with_flipped(scan, upright)):
        return Screening(rejection)
    if find_cut_off_columns(image, upright.edges).mean() > _UNDIAGNOSABLE_FRACTION:
        return Screening(warning=_CUT_OFF)
    if bscan_count <= _MAX_CIRCLES and _is_circle(scan, upright):
        return Screening(warning=_CIRCLE)
    warning = _UNCERTAIN if upright.uncertainty > 2 * _DOUBTFUL else ""
    return Screening(warning=warning, is_diagnosable=True)


def _compare_with_flipped(scan: OctVolume, upright: _Trace) -> str:
    """The rejection, if any. The segmenter is far surer of a retina than of its mirror image."""
    flipped = _trace_bscan(_replace_image(scan, scan.voxels[0, ::-1]))
    if _is_retina(upright, flipped):
        return ""
    is_cut_off = _find_tissue_at_top(scan.voxels[0]).mean() > _CUT_OFF_FRACTION
    if _is_retina(flipped, upright) and (flipped.is_confident or not is_cut_off):
        return "is upside down; the vitreous must be at the top"
    if is_cut_off and upright.choroid_contrast:
        return "the retina is cut off at the top of the image, or it shows no retina"
    return _NO_RETINA


def _is_retina(trace: _Trace, mirror: _Trace) -> bool:
    # The choroid under a retina is brighter than the vitreous over it.
    margin = mirror.uncertainty - trace.uncertainty
    margin += trace.choroid_contrast - mirror.choroid_contrast
    if trace.uncertainty < _DOUBTFUL:
        return margin > 0
    is_wide = np.isfinite(trace.edges[0]).mean() > _MIN_DOUBTFUL_FRACTION
    is_traceable = is_wide and trace.uncertainty < _UNTRACEABLE
    return bool(is_traceable and margin > _MIN_UPRIGHT_MARGIN and trace.has_retinal_texture)


def _trace_bscan(scan: OctVolume) -> _Trace:
    [edges], [uncertainty] = _load_segmenter().trace_edges(scan)
    image = scan.voxels[0]
    cols = np.linspace(0, image.shape[1], 2 * _COLUMNS + 1)[1::2].astype(int)
    top, bottom = edges[:, cols]
    if (found := np.isfinite(top)).mean() < _MIN_RETINA_FRACTION:
        return _Trace(edges, 2 * _UNTRACEABLE, 0, np.zeros((1, 1)))
    narrow = normalize(resample(image, (len(image), _COLUMNS)))[:, found]
    top, bottom = top[found], bottom[found]

    def sample_rows(rows: np.ndarray) -> np.ndarray:
        return np.take_along_axis(narrow, rows.clip(0, len(image) - 1).astype(int), 0)

    offsets = np.linspace(0.1, 0.35, 8)[:, None] * np.median(bottom - top)
    contrast = sample_rows(bottom + offsets).mean() - sample_rows(top - offsets).mean()
    layers = sample_rows(top + _DEPTHS[:, None] * (bottom - top))
    return _Trace(edges, min(float(uncertainty), 2 * _UNTRACEABLE), float(contrast), layers)


def _is_stacked_vertically(scan: OctVolume) -> bool:
    """Whether the upper and the lower half each show a retina."""
    halves = np.array_split(scan.voxels[0], 2)
    if len(halves[1]) < _MIN_HALF_ROWS:
        return False
    upper, lower = thumbnails = [appearance.thumbnail(half) for half in halves]
    if min(map(appearance.layering, thumbnails)) < appearance.CLEARLY_LAYERED:
        return False
    # One retina that crosses the middle has its brightest rows close together.
    if np.median(lower.argmax(0) - upper.argmax(0)) < -len(upper) / 2:
        return False
    above, below = traces = [_trace_bscan(_replace_image(scan, half)) for half in halves]
    # A diseased half may be hard to trace, but it still has a choroid under it.
    if not all(t.uncertainty < _DOUBTFUL or t.choroid_contrast > _HALF_CHOROID for t in traces):
        return False
    # The inner and outer layers of one retina can each pass for a retina, but they lie close.
    gap = len(halves[0]) - above.edges[1] + below.edges[0]
    return bool((gap > (above.edges[1] - above.edges[0]) / 2).mean() > 0.5)


def _is_side_by_side(scan: OctVolume, trace: _Trace) -> bool:
    """Whether a seam divides the image in the middle, or each half has a fovea."""
    image = scan.voxels[0]
    if layout.has_central_seam(image, _has_central_step(trace.edges)):
        return True
    halves = np.array_split(trace.edges[1] - trace.edges[0], 2)
    if not all(map(_has_pit, halves)):
        return False
    detector = _load_detector()
    foveae = (detector.predict(_replace_image(scan, half)) for half in np.array_split(image, 2, 1))
    # Both halves see a single fovea that lies near the cut.
    quarter = image.shape[1] / 4
    return all(
        fovea.confidence > _CONFIDENT_FOVEA and abs((fovea.col or 0) - quarter) < quarter / 2
        for fovea in foveae
    )


def _has_central_step(edges: np.ndarray) -> bool:
    """Whether a boundary rises or falls more across the middle than nearly anywhere else."""
    steps = np.nan_to_num(np.abs(edges[:, _STEP_COLS:] - edges[:, :-_STEP_COLS]))
    if not steps.size:
        return False
    return bool((steps[:, steps.shape[1] // 2] > np.percentile(steps, 95, axis=1).clip(1)).any())


def _has_pit(thickness: np.ndarray) -> bool:
    """Whether a thickness profile has a dip with a higher rim on both sides."""
    left, right = np.fmax.accumulate(thickness), np.fmax.accumulate(thickness[::-1])[::-1]
    return bool((thickness < (1 - _PIT_DEPTH) * np.minimum(left, right)).any())


def _is_circle(scan: OctVolume, trace: _Trace) -> bool:
    """A peripapillary circle ends where it starts, has thick nerve fibres, and has no fovea."""
    mismatch = np.abs(trace.edges[:, 0] - trace.edges[:, -1]).max()
    if not mismatch < _CIRCLE_END_MISMATCH * np.nanmedian(trace.edges[1] - trace.edges[0]):
        return False
    nerve_fibres = np.percentile(trace.layers[3:6].mean(0), 65)
    if nerve_fibres < _CIRCLE_NERVE_FIBRE_RATIO * (trace.layers[8:13].mean() + 0.1):
        return False
    return not _load_detector().predict(scan).found


def _replace_image(scan: OctVolume, image: np.ndarray) -> OctVolume:
    return dataclasses.replace(scan, voxels=image)


@functools.cache
def _load_segmenter() -> Segmenter:
    return Segmenter(*read_weights("retina"))


@functools.cache
def _load_detector() -> FoveaDetector:
    return FoveaDetector(*read_weights("fovea"))

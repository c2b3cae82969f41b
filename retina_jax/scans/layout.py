"""Finds the B-scan in an exported image, which may also hold a localizer and a caption."""

import dataclasses

import cv2
import numpy as np

from retina_jax.scans import appearance
from retina_jax.scans.geometry import Window
from retina_jax.scans.resampling import resample
from retina_jax.scans.volume import OctVolume

_SAMPLE_SIZE = 3
_MIN_PANEL_PIXELS, _MIN_INVERTED_PIXELS = 200, 64
_LOCALIZER_ASPECT_RATIOS = 0.7, 1.6
_MIN_BSCAN_SKEW = 0.5  # Nearly all real B-scans score over 0.6, and localizers under 0.5.
_SEAM_ROWS, _BORDER_COLS = 32, 48
_MIN_SEAM_CONTRAST, _MIN_SEAM_RATIO = 0.02, 5  # Of the grey range; to the median column's step.
# To the 95th percentile of the steps. Two images of one width meet exactly in the middle.
_SUSPECTED_SEAM_RATIO, _MIDDLE_SEAM_RATIO, _CENTRAL_SEAM_RATIO = 1.3, 1.7, 2.5
_BAR_TOLERANCE, _MIN_BAR_FRACTION = 0.04, 0.85
_HEYEX_CAPTION_ROWS = 100
# Real B-scans have a median under 0.36 of their grey range, or 0.53 if cropped to the retina.
_INVERTED_MEDIAN = 0.6


def extract_bscans(volume: OctVolume) -> OctVolume:
    """Crops exported images to their B-scan panel, and makes it white on black."""
    sample = volume.voxels[:: -(-volume.shape[0] // _SAMPLE_SIZE)]
    if window := next(filter(None, map(find_bscan_panel, sample)), None):
        note = (
            f"Cropped to the B-scan beside the localizer: rows {window.top} to "
            f"{window.bottom - 1} and columns {window.left} to {window.right - 1}."
        )
        voxels = np.ascontiguousarray(window.crop(volume.voxels))
        volume = dataclasses.replace(
            volume, voxels=voxels, window=window, notes=(*volume.notes, note)
        )
    return correct_polarity(volume)


def correct_polarity(volume: OctVolume) -> OctVolume:
    if not _is_inverted(volume.voxels[volume.shape[0] // 2]):
        return volume
    notes = *volume.notes, "Inverted from black on white."
    return dataclasses.replace(volume, voxels=_invert(volume.voxels), notes=notes)


def from_images(images: np.ndarray, source: str) -> OctVolume:
    """The volume in the (page, row, column) grey levels of image files."""
    return extract_bscans(OctVolume(images, source=source, from_file=True))


def is_photograph(rgb: np.ndarray) -> bool:
    """Whether an image is in colour, and not only in a localizer beside a grey B-scan."""
    if not appearance.is_colour_photo(rgb):
        return False
    window = find_bscan_panel(cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY))
    return not window or appearance.is_colour_photo(window.crop(rgb[None])[0])


def find_bscan_panel(image: np.ndarray) -> Window | None:
    """The B-scan to the left or right of a localizer, without any caption. None otherwise."""
    if min(image.shape) < _MIN_PANEL_PIXELS:
        return None
    (rows, cols), (low, high) = image.shape, _LOCALIZER_ASPECT_RATIOS
    # The columns of the localizer, and of the B-scan.
    layouts = [(slice(0, seam), slice(seam, cols)) for seam in _find_seams(image)]
    layouts += [(right, left) for left, right in layouts]
    if _find_content_rows(image)[1] == (side := rows - _HEYEX_CAPTION_ROWS):
        layouts.append((slice(0, side), slice(side, cols)))  # A dark rim can hide this seam.
    for localizer_cols, bscan_cols in layouts:
        if min(image[0, localizer_cols].size, image[0, bscan_cols].size) < _MIN_PANEL_PIXELS:
            continue
        top, bottom = _find_content_rows(image[:, localizer_cols])
        localizer, bscan = image[top:bottom, localizer_cols], image[top:bottom, bscan_cols]
        if not low * len(localizer) < localizer.shape[1] < high * len(localizer):
            continue
        # The outline of the scanned area, drawn on the localizer, can pass for a seam.
        border = bscan[:, :_BORDER_COLS] if bscan_cols.start else bscan[:, -_BORDER_COLS:]
        is_square = abs(localizer.shape[1] - len(localizer)) < 4
        if _is_localizer(localizer) and _is_bscan(bscan) and (is_square or _is_bscan(border)):
            return Window(rows, cols, top, bottom, bscan_cols.start, bscan_cols.stop)
    return None


def has_central_seam(image: np.ndarray, is_suspected: bool = False) -> bool:
    """Whether two images abut, or lie either side of a blank strip, in the middle of `image`.

    If `is_suspected`, other evidence points to the middle, so a fainter seam there is enough.
    """
    if image.shape[1] < _MIN_PANEL_PIXELS:
        return False
    steps = np.abs(np.diff(resample(image, (_SEAM_ROWS, image.shape[1])), axis=1)).mean(0)
    middle, radius, typical = len(steps) // 2, len(steps) // 40, np.percentile(steps, 95)
    middle_ratio = _SUSPECTED_SEAM_RATIO if is_suspected else _MIDDLE_SEAM_RATIO
    return bool(
        steps[middle - 1 : middle + 2].max() > middle_ratio * typical
        or steps[middle - radius : middle + radius + 1].max() > _CENTRAL_SEAM_RATIO * typical
    )


def _is_inverted(image: np.ndarray) -> bool:
    if min(image.shape) < _MIN_INVERTED_PIXELS:
        return False
    return bool(np.median(resample(image, (64, 32))) > _INVERTED_MEDIAN)


def _invert(voxels: np.ndarray) -> np.ndarray:
    return ~voxels if voxels.dtype.kind == "u" else voxels.max() - voxels


def _find_content_rows(image: np.ndarray) -> tuple[int, int]:
    """The longest run of rows that are not nearly all black or white, as a caption's are."""
    sample = image[:, :: max(1, image.shape[1] // 128)]
    sample = resample(sample, (len(sample), sample.shape[1]))
    fractions = (sample < _BAR_TOLERANCE).mean(1), (sample > 1 - _BAR_TOLERANCE).mean(1)
    is_bar = np.maximum(*fractions) > _MIN_BAR_FRACTION
    runs = np.ma.clump_unmasked(np.ma.array(is_bar, mask=is_bar))
    longest = max(runs, key=lambda run: run.stop - run.start, default=slice(0, 0))
    return int(longest.start), int(longest.stop)


def _find_seams(image: np.ndarray) -> list[int]:
    """The columns that start a new panel, strongest first."""
    bands = resample(image, (_SEAM_ROWS, image.shape[1]))  # Bands of rows average out speckle.
    for operation in cv2.MORPH_OPEN, cv2.MORPH_CLOSE:  # Removes overlaid lines.
        bands = cv2.morphologyEx(bands, operation, np.ones((1, 5)))
    steps = np.median(np.abs(np.diff(bands, axis=1)), axis=0)
    threshold = max(_MIN_SEAM_CONTRAST, _MIN_SEAM_RATIO * np.median(steps))
    return [col + 1 for col in np.argsort(-steps)[:3].tolist() if steps[col] > threshold]


def _is_localizer(image: np.ndarray) -> bool:
    """A fundus image is neither blank nor layered."""
    layering = appearance.layering(appearance.thumbnail(image))
    return 0 < layering < appearance.CLEARLY_LAYERED and not _is_bscan(image)


def _is_bscan(image: np.ndarray) -> bool:
    """A B-scan is a bright band on a dark background in nearly every column."""
    image = _invert(image) if _is_inverted(image) else image
    small = cv2.GaussianBlur(resample(image, (128, 32)), (1, 0), 1, sigmaY=2)
    low, median, high = np.percentile(small, [5, 50, 98], axis=0)
    skew = np.percentile((high - median) / (high - low + 0.05), 25)
    is_layered = appearance.layering(appearance.thumbnail(image)) > appearance.BARELY_LAYERED
    return bool(is_layered and skew > _MIN_BSCAN_SKEW)

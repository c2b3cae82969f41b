"""A scan's pictures. OpenCV draws one in milliseconds, where Matplotlib takes a hundred."""

import io
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from retina_jax.retina.etdrs import IMAGE_SIDES, Grid, sample_map
from retina_jax.retina.segmenter import Retina
from retina_jax.scans.resampling import resample, rescale_position
from retina_jax.scans.volume import OctVolume

SIDE, _BSCAN_WIDTH = 280, 480
WINDOW_MM = 7.0  # The side of a map with a grid.
_SCALE_UM, _SCALE_STEP_UM = (150, 550), 50
_NO_DATA = 235
_SUBPIXEL_BITS = 4
# Blue, green, red.
_ILM, _BRUCH, _CENTRE = (255, 230, 0), (0, 150, 255), (80, 255, 80)


def bscan(volume: OctVolume, retina: Retina, index: int, centre_col: float | None) -> bytes:
    """A JPEG of the rows about the retina, with its boundaries and the grid's centre."""
    (_, rows, cols), edges = volume.shape, retina.edges[index]
    top, bottom = 0, rows
    if np.isfinite(edges).any():
        margin = rows // 5
        top, bottom = (
            max(0, int(np.nanmin(edges)) - margin),
            min(rows, int(np.nanmax(edges)) + margin),
        )
    grey = (255 * resample(volume.voxels[index, top:bottom], (SIDE, _BSCAN_WIDTH))).astype(np.uint8)
    image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    x = rescale_position(np.arange(cols), cols, _BSCAN_WIDTH)
    if centre_col is not None:
        at = round(np.interp(centre_col, np.arange(cols), x))
        image[np.arange(SIDE) % 10 < 5, min(at, _BSCAN_WIDTH - 1)] = _CENTRE
    one = retina.bscans(slice(index, index + 1))
    for [curve], colour in (one.ilm_row, _ILM), (one.bruch_row, _BRUCH):
        points = np.column_stack([x, rescale_position(curve - top, bottom - top, SIDE)])
        runs = np.ma.clump_unmasked(np.ma.masked_invalid(curve))
        lines = [(points[run] * 2**_SUBPIXEL_BITS).astype(np.int32) for run in runs]
        cv2.polylines(image, lines, False, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return _encoded(image, ".jpg")


def thickness_map(
    thickness_px: np.ndarray,
    volume: OctVolume,
    centre: tuple[float, float] | None,
    grid: Grid | None,
) -> tuple[bytes, str, list[dict[str, Any]]]:
    """A PNG, its caption, and the grid's labels, placed in mm from its middle."""
    if grid and centre:
        steps = (np.arange(SIDE // 2) + 0.5) / (SIDE // 2) - 0.5
        offsets_um = 1000 * WINDOW_MM * np.array(np.meshgrid(steps, steps, indexing="ij"))
        values = sample_map(thickness_px, volume, *centre, offsets_um)
    else:
        values = cv2.resize(thickness_px, (SIDE // 2, SIDE // 2))
    if axial_um := volume.spacing_um.axial:
        values, (low, high), unit = values * axial_um, _SCALE_UM, "µm"
        # The percentile keeps a few misplaced boundaries from flattening the scale.
        peak_um = np.percentile(np.nan_to_num(thickness_px), 99.9) * axial_um
        high = max(high, _SCALE_STEP_UM * math.ceil(peak_um / _SCALE_STEP_UM))
    else:
        low, high, unit = 0, math.ceil(np.nanmax(thickness_px, initial=1)), "pixels"
    # Where the sides are known, superior is at the top and the columns run as on a photograph.
    first_column, first_bscan = volume.first_sides
    down = -1 if first_bscan == "inferior" else 1
    right = -1 if first_column and volume.orientation.columns == "left" else 1
    values = values[::down, ::right]
    image = colours((np.nan_to_num(values) - low) / (high - low))
    image[np.isnan(values)] = _NO_DATA
    labels = _labels(grid, down, right) if grid else []
    return _encoded(image, ".png"), f"Thickness, {low} to {high} {unit}", labels


def _labels(grid: Grid, down: int, right: int) -> list[dict[str, Any]]:
    def text(mean_um: float | None) -> str:
        return "" if mean_um is None else f"{mean_um:.0f}"

    labels = [{"x": 0.0, "y": 0.0, "text": text(grid.rings[0].mean_um)}]
    directions = (right, 0), (0, down), (-right, 0), (0, -down)
    for (x, y), side, quadrant in zip(directions, grid.sides, grid.quadrants, strict=True):
        texts = [*(text(sector.mean_um) for sector in quadrant), side]
        for radius, words in zip((1, 2.25, 3.27), texts, strict=True):
            angle = 90 * x if words in IMAGE_SIDES else 0  # A word fits only along the border.
            labels.append({"x": x * radius, "y": y * radius, "text": words, "angle": angle})
    return labels


def colours(shares: np.ndarray) -> np.ndarray:
    """Blue, green and red for values from 0 to 1."""
    return cv2.applyColorMap((255 * shares.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_TURBO)


def photo(rgb: np.ndarray, heat: np.ndarray | None = None) -> bytes:
    image = rgb[..., ::-1]
    if heat is not None:
        heat = cv2.resize(heat.astype(np.float32), (SIDE, SIDE)).clip(0, 1)
        tint = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_WINTER)
        image = (image + 0.65 * heat[..., None] * (tint.astype(np.float32) - image)).astype(
            np.uint8
        )
    return _encoded(image, ".jpg")


def tiff(pages: Sequence[np.ndarray] | np.ndarray) -> bytes:
    """Shorter pages are padded below, as viewers expect one size."""
    rows = max(1, *map(len, pages))
    kind = pages[0].dtype if pages[0].dtype in (np.uint8, np.uint16) else np.dtype(np.float32)
    first, *rest = (
        Image.fromarray(np.pad(page.astype(kind), [(0, rows - len(page)), (0, 0)]))
        for page in pages
    )
    content = io.BytesIO()
    first.save(content, "TIFF", save_all=True, append_images=rest, compression="packbits")
    return content.getvalue()


def _encoded(image: np.ndarray, suffix: str) -> bytes:
    options = (
        [cv2.IMWRITE_JPEG_QUALITY, 80] if suffix == ".jpg" else [cv2.IMWRITE_PNG_COMPRESSION, 6]
    )
    return cv2.imencode(suffix, image, options)[1].tobytes()

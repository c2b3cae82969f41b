"""Measures an OCT volume or B-scan."""

import collections
from collections.abc import Collection

import numpy as np

from retina_jax.analysis import pictures
from retina_jax.analysis.models import Models
from retina_jax.analysis.result import Result
from retina_jax.analysis.thickness_review import measure_thickness
from retina_jax.datasets.manifest import Row
from retina_jax.diagnosis.decision import UNCERTAIN
from retina_jax.errors import UnsuitableScan
from retina_jax.fovea import cases
from retina_jax.retina.etdrs import Grid, etdrs_grid
from retina_jax.retina.flattening import flatten_and_crop
from retina_jax.retina.masks import sample_columns
from retina_jax.retina.screening import screen_volume
from retina_jax.retina.segmenter import Retina
from retina_jax.scans.volume import ESTIMATED, OctVolume

_SURE = 0.3  # The fovea's confidence; see its model card.
_WITHOUT = {
    "axial_spacing_um": "no thickness in µm",
    "lateral_spacing_um": "no grid",
    "bscan_spacing_um": "no grid",
}

type Point = tuple[float, float]  # B-scan and column.


def measure_volume(
    volume: OctVolume,
    row: Row | None,
    models: Models,
    centre: str,
    save: Collection[str],
    result: Result,
) -> None:
    _describe(volume, result)
    given = {a: cases.coordinate(row, a, volume) for a in cases.needed_axes(row)} if row else {}
    screening = screen_volume(volume)
    if screening.rejection:
        raise UnsuitableScan(f"{volume.source}: {screening.rejection}")
    result.review += filter(None, (*volume.warnings, screening.warning))
    result.notes += volume.notes
    _note_unknowns(volume, result)
    retina = models["retina"].predict(volume)
    thickness_px, reasons = measure_thickness(volume, retina)
    result.review += reasons
    result.cells["retina_percent"] = 100 * float(np.isfinite(thickness_px).mean())
    point = _locate(volume, retina, given, models, result)
    middle = (volume.shape[0] - 1) / 2, (volume.shape[2] - 1) / 2
    point = middle if centre == "scan" else point
    grid = _measure(thickness_px, volume, point, result) if point else None
    if screening.is_diagnosable:
        _diagnose(volume, retina, models, result)

    shown = round((point or middle)[0])
    bscan = pictures.bscan(volume, retina, shown, point and point[1])
    result.add_figure("bscan.jpg", bscan, f"B-scan {shown}")
    if volume.shape[0] > 1:
        content, caption, drawn = pictures.thickness_map(thickness_px, volume, point, grid)
        result.add_figure("thickness.png", content, caption, grid=drawn, is_map=True)
    window = volume.file_window
    if "masks" in save:
        result.files["masks", "mask.tif"] = pictures.tiff(window.embed(retina.mask * np.uint8(255)))
    if "flattened" in save:
        crops = flatten_and_crop(volume.voxels, retina.mask)
        result.files["flattened", "flattened.tif"] = pictures.tiff(crops)
    if "thickness_maps" in save:
        ending = f"thickness_{'um' if retina.axial_um else 'px'}.tif"
        margins = (0, 0), (window.left, window.file_cols - window.right)
        thickness = np.pad(thickness_px * (retina.axial_um or 1), margins, constant_values=np.nan)
        result.files["thickness_maps", ending] = pictures.tiff([thickness])


def _describe(volume: OctVolume, result: Result) -> None:
    result.cells |= dict(zip(("bscans", "rows", "cols"), volume.shape, strict=True))
    result.cells |= volume.facts
    result.cells |= {f"{name}_from": origin for name, origin in volume.origins.items()}


def _note_unknowns(volume: OctVolume, result: Result) -> None:
    needed = list(_WITHOUT) if volume.shape[0] > 1 else ["axial_spacing_um"]
    if unknown := [name for name in needed if volume.facts[name] is None]:
        lost = dict.fromkeys(_WITHOUT[name] for name in unknown)
        result.notes.append(f"Unknown: {', '.join(unknown)}; so {', '.join(lost)}.")
    if ESTIMATED in volume.origins.values():
        result.notes.append("Widths are estimated from degrees, for an eye of typical length.")
    if unknown or volume.shape[0] == 1 or all(volume.first_sides):
        return
    if volume.orientation.is_ambiguous:
        cause = "the raster is oblique, or its axes were guessed"
    elif volume.first_bscan and not volume.first_sides[1]:
        cause = f"first_bscan {volume.first_bscan} contradicts the direction of the file's columns"
    else:
        names = [name for name in ("eye", "first_bscan") if not volume.facts[name]]
        cause = f"{' and '.join(names) or 'the direction of the columns'} unknown"
    result.notes.append(f"Some sectors are named left, right, first or last: {cause}.")


def _locate(
    volume: OctVolume,
    retina: Retina,
    given: dict[int, float],
    models: Models,
    result: Result,
) -> Point | None:
    if given:
        bscan, col = given[0], given[2]
        row = given.get(1, _at(retina.ilm_row, (bscan, col)))
        result.cells["fovea_from"] = "manifest"
    else:
        fovea = models["fovea"].predict(volume)
        result.cells["fovea_confidence"] = fovea.confidence
        if not fovea.found:
            result.review.append("No fovea was found.")
            return None
        if fovea.confidence < _SURE:
            result.review.append("The fovea's confidence is low.")
        bscan, row, col = fovea.bscan, fovea.row, fovea.col
        result.cells["fovea_from"] = "model"
    for axis, (column, position) in enumerate(zip(cases.LABELS, (bscan, row, col), strict=True)):
        result.cells[column] = (
            None if position is None else volume.file_window.to_file(axis, position)
        )
    return bscan, col


def _at(values: np.ndarray, point: Point) -> float | None:
    value = sample_columns(sample_columns(values, np.array(point[1])), np.array(point[0]))
    return float(value) if np.isfinite(value) else None


def _measure(
    thickness_px: np.ndarray, volume: OctVolume, point: Point, result: Result
) -> Grid | None:
    cells, axial_um = result.cells, volume.spacing_um.axial
    cells["central_thickness_px"] = central = _at(thickness_px, point)
    if central is None:
        result.review.append("The retina is missing or cut off at the central point.")
    if not axial_um:
        return None
    cells["central_thickness_um"] = central and central * axial_um
    if None in volume.spacing_um or volume.shape[0] == 1:
        return None
    grid = etdrs_grid(thickness_px * axial_um, volume, *point)
    if grid.rings[0].mean_um is None:
        scanned = etdrs_grid(np.ones_like(thickness_px), volume, *point).rings[0].mean_um
        cause = (
            "the retina is missing or cut off there" if scanned else "it leaves the scanned area"
        )
        result.review.append(f"The central subfield is empty: {cause}.")
    for name, sector in grid.sectors.items():
        cells[f"{name}_um"], cells[f"{name}_mm3"] = sector.mean_um, sector.volume_mm3
        cells[f"{name}_coverage_percent"] = 100 * sector.coverage
    for name, ring in zip(("inner_ring", "outer_ring"), grid.rings[1:], strict=True):
        cells[f"{name}_um"], cells[f"{name}_coverage_percent"] = ring.mean_um, 100 * ring.coverage
    cells["total_mm3"] = grid.volume_mm3
    return grid


def _diagnose(volume: OctVolume, retina: Retina, models: Models, result: Result) -> None:
    diagnoser = models["diagnosis"]
    same_segmenter = diagnoser.preprocessing.segmenter.sha256 == models["retina"].sha256
    diagnosis = diagnoser.classify(volume, retina if same_segmenter else None)
    result.cells["diagnosis"] = diagnosis.label
    result.cells |= {f"probability_{name}": p for name, p in diagnosis.probabilities.items()}
    if diagnosis.label == UNCERTAIN:
        labels = collections.Counter(diagnosis.bscan_labels).most_common()
        counts = ", ".join(f"{count} {label}" for label, count in labels)
        detail = f": its B-scans are {counts}" if volume.shape[0] > 1 else ""
        result.review.append(f"The diagnosis is uncertain{detail}.")

"""The order, pattern, spacing and direction of a DICOM volume."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.formats.raster import Raster, even_step, not_a_raster, raster_of

_MEASURES, _LOCATION = "PixelMeasuresSequence", "OphthalmicFrameLocationSequence"
_LINE_PATTERN = "128281"
# Codes of DICOM's context groups 4272 (scan patterns) and 4209 (anatomy).
_REFUSED_PATTERNS = {
    "128282": "radial",
    "128283": "cross",
    "128284": "circle",
    "128285": "concentric circle",
    "128286": "circle-raster",
    "128287": "circle-radial",
    "128288": "grid",
}
_REFUSED_REGIONS = {
    **dict.fromkeys(["81016008", "T-AA630"], "optic disc"),
    **dict.fromkeys(["28726007", "31636006", "41296002", "78076003"], "anterior segment"),
}


class Frame(NamedTuple):
    header: Any
    number: int
    path: Path | None = None

    @property
    def position(self) -> Any:
        """Of its first A-scan, in the patient or else on the localizer. None if it has neither."""
        in_patient = self.value("PlanePositionSequence", "ImagePositionPatient")
        return in_patient or self.localizer_position

    @property
    def localizer_position(self) -> Any:
        return (self.value(_LOCATION, "ReferenceCoordinates") or [])[:2] or None

    def value(self, sequence: str, keyword: str) -> Any:
        """From the frame's own group, the shared one, or else the top of the header."""
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        groups = [own[self.number]] if own else []
        items = [
            item for group in (*groups, *shared, self.header) for item in group.get(sequence, [])
        ]
        values = (item.get(keyword) for item in (*items, self.header))
        return next((value for value in values if value not in (None, "")), None)


def sort_frames(frames: Sequence[Frame], path: Path) -> tuple[list[Frame], bool]:
    """Sorts by position, or else by instance number. Also returns whether there are positions."""
    frames = sorted(frames, key=lambda frame: int(frame.header.get("InstanceNumber") or 0))
    for positions in [f.position for f in frames], [f.localizer_position for f in frames]:
        if all(positions) and (extents := np.ptp(np.array(positions, float), axis=0)).any():
            along = np.array(positions, float)[:, extents.argmax()]
            if (np.diff(along) < 0).all():  # The file's own order is kept in either direction.
                return frames, True
            return [frames[index] for index in along.argsort(kind="stable")], True
    if frames[0].path != frames[-1].path:
        steps = np.diff([int(frame.header.get("InstanceNumber") or 0) for frame in frames])
        if len(set(steps)) > 1 or 0 in steps:
            raise InputError(f"{path}: some files of its series are missing or repeated")
    return frames, False


def check_pattern(frames: Sequence[Frame], has_positions: bool, path: Path) -> None:
    """Raises UnsuitableScan if the header names a pattern or a region that is not macular."""
    frame, sequence = frames[0], "ScanPatternTypeCodeSequence"
    patterns = frame.value("OCTBscanAnalysisAcquisitionParametersSequence", sequence) or []
    patterns = [*patterns, frame.value(sequence, "CodeValue")]
    for code in (getattr(pattern, "CodeValue", pattern) for pattern in patterns):
        if code in _REFUSED_PATTERNS:
            raise not_a_raster(path, _REFUSED_PATTERNS[code])
        if code == _LINE_PATTERN and len(frames) > 1 and not has_positions:
            raise not_a_raster(path, "repeated line")
    for region in frame.value("FrameAnatomySequence", "AnatomicRegionSequence") or []:
        if name := _REFUSED_REGIONS.get(region.get("CodeValue")):
            raise not_a_raster(path, name)


def geometry(frames: Sequence[Frame], path: Path) -> tuple[list[float | None], Raster]:
    """The (B-scan, axial, lateral) spacing in µm, and the raster."""
    first = frames[0]
    axial_mm, lateral_mm = map(float, first.value(_MEASURES, "PixelSpacing") or (0, 0))
    on_localizer = _localizer_raster(frames, path)
    step_mm, in_patient = _patient_raster(frames, path)
    step_mm = step_mm or abs(float(first.value(_MEASURES, "SpacingBetweenSlices") or 0))
    if not step_mm:
        # Most makers put the step here, but by the standard it may be the beam's width.
        step_mm = float(first.value(_MEASURES, "SliceThickness") or 0)
        if on_localizer.step and on_localizer.length and lateral_mm:
            drawn_mm = on_localizer.step / on_localizer.length * lateral_mm * first.header.Columns
            step_mm = step_mm if abs(step_mm / drawn_mm - 1) < 0.1 else drawn_mm
    if first.header.get("Manufacturer") == "Optovue" and round(step_mm, 6) == 0.02:
        step_mm = 0  # OCT-Converter's placeholder, which it also writes beside a true pixel size.
    raster = on_localizer if on_localizer.length else in_patient
    return [1000 * mm for mm in (step_mm, axial_mm, lateral_mm)], raster


def _localizer_raster(frames: Sequence[Frame], path: Path) -> Raster:
    points = [frame.value(_LOCATION, "ReferenceCoordinates") for frame in frames]
    if any(one and len(one) > 4 for one in points):
        raise not_a_raster(path, "circle")
    if not all(points):
        return Raster()
    return raster_of(np.array(points, float).reshape(-1, 2, 2)[..., ::-1], path)


def _patient_raster(frames: Sequence[Frame], path: Path) -> tuple[float, Raster]:
    """The step in mm, and the raster. The axes run to the patient's left, back and head."""
    positions = [frame.value("PlanePositionSequence", "ImagePositionPatient") for frame in frames]
    axes = [frame.value("PlaneOrientationSequence", "ImageOrientationPatient") for frame in frames]
    along = np.array(axes, float)[:, :3] if all(axes) else np.zeros((1, 3))
    if np.ptp(along, axis=0).max() > 0.02:
        raise not_a_raster(path, "radial or cross")
    if not all(positions) or not np.ptp(starts := np.array(positions, float), axis=0).any():
        return 0, Raster()
    step = even_step(starts, path)
    # Converters that know no direction count up from the origin.
    if not starts[0].any() or abs(step[1]) > 0.5 * np.linalg.norm(step):
        return float(np.linalg.norm(step)), Raster()
    lines = np.stack([starts, starts + along], 1)[..., ::2] * [1, -1]
    return float(np.linalg.norm(step)), raster_of(lines, path)

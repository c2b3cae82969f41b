"""Heidelberg Eye Explorer's XML export, whose B-scans are image files beside it."""

import functools
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans import layout
from retina_jax.scans.formats.raster import not_a_raster, raster_of
from retina_jax.scans.formats.series import EYE_OF_SIDE, Series, from_header
from retina_jax.scans.images import read_stack
from retina_jax.scans.volume import OctVolume

MAX_BYTES = 256 << 20
_CONTEXT = "OphthalmicAcquisitionContext"


def is_heyex_xml(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<HEDX" in file.read(1024).replace(b"\0", b"")


def list_series(path: Path) -> list[Series]:
    """A series' files include its localizer."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_BYTES >> 20} MB for XML")
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is not valid XML: {error}") from error
    # Exports made on Windows may differ from their XML in letter case.
    beside = {file.name.lower(): file for file in path.parent.iterdir()}

    def file_of(image: ElementTree.Element) -> Path | None:
        return beside.get(
            PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name.lower()
        )

    return [
        Series(
            [path, *filter(None, map(file_of, series.findall("Image")))],
            functools.partial(_read, path, series, list(map(file_of, bscans))),
        )
        for series in root.iter("Series")
        if (bscans := _bscans(series))
    ]


def _read(path: Path, series: ElementTree.Element, files: Sequence[Path | None]) -> OctVolume:
    bscans = _bscans(series)
    if any(bscan.find(f"{_CONTEXT}/End") is None for bscan in bscans):
        raise not_a_raster(path, "circle")

    def micrometres(bscan: ElementTree.Element, field: str) -> float:
        try:
            return 1000 * float(bscan.findtext(f"{_CONTEXT}/{field}", "").replace(",", "."))
        except ValueError:
            raise InputError(f"{path}: a B-scan has no number in {field}") from None

    fields = [f"{point}/Coord/{axis}" for point in ("Start", "End") for axis in "XY"]
    lines = [[micrometres(bscan, field) for field in fields] for bscan in bscans]
    raster = raster_of(np.reshape(lines, (-1, 2, 2)), path)
    if None in files:
        raise InputError(
            f"{path}: {files.count(None)} of its B-scans are missing, first number "
            f"{files.index(None)}"
        )
    voxels = read_stack(list(filter(None, files)))
    for field, size in ("Height", voxels.shape[1]), ("Width", voxels.shape[2]):
        for bscan in bscans:
            if (stated := bscan.findtext(f"{_CONTEXT}/{field}", "").strip()) not in ("", str(size)):
                unit = "rows" if field == "Height" else "columns"
                raise InputError(
                    f"{path}: the XML says {stated:.8} {unit}, but its images have {size}. They "
                    "were resized or cropped, so its spacing does not apply; export the scan again"
                )
    # Some exports round ScaleX to 0.1 µm. The line's length then gives it more exactly.
    lateral_um, from_length = (
        micrometres(bscans[0], "ScaleX"),
        (raster.length or 0) / voxels.shape[2],
    )
    if abs(from_length - lateral_um) < 0.15:
        lateral_um = from_length
    side = series.findtext("Laterality") or bscans[0].findtext("Laterality") or ""
    spacing_um = raster.step, micrometres(bscans[0], "ScaleY"), lateral_um
    volume = from_header(voxels, path, spacing_um, EYE_OF_SIDE.get(side.strip()), raster)
    return layout.correct_polarity(volume)


def _bscans(series: ElementTree.Element) -> list[ElementTree.Element]:
    return [i for i in series.findall("Image") if i.findtext("ImageType/Type", "").strip() == "OCT"]

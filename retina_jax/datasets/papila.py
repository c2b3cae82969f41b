"""A TFDS builder for a user's own download of PAPILA."""

import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import openpyxl

from retina_jax.datasets.builder import ScanSet
from retina_jax.datasets.downloads import Listed, matching_once
from retina_jax.datasets.manifest import Row, column_name
from retina_jax.errors import InputError

_log = logging.getLogger(__name__)
# Our name for each of the sheets' columns.
_COLUMNS = {"axial_length_mm": "axial_length", "age": "age", "pachymetry_um": "pachymetry"}


class Papila(ScanSet):
    """Disc-centred photographs of both eyes of 244 patients."""

    name = "papila"
    HOMEPAGE = "https://doi.org/10.6084/m9.figshare.14798004"
    CITATION = "Kovalyk et al., Scientific Data 9:291, 2022"

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        found = matching_once(
            source, r"(ret\d+o[ds]\.jpg|patient_data_o[ds]\.xlsx)", "RET002OD.jpg"
        )
        files = {path.name.lower(): path for path, _ in found}
        rows: list[Row] = []
        absent = []
        for eye in "OD", "OS":
            if not (sheet := files.get(f"patient_data_{eye.lower()}.xlsx")):
                raise InputError(f"{source}: has no patient_data_{eye.lower()}.xlsx; is it PAPILA?")
            for number, line in _sheet_rows(sheet):
                patient = f"RET{number:03}"
                if not (photo := files.get(f"{patient}{eye}.jpg".lower())):
                    absent.append(f"{patient}{eye}.jpg")
                    continue
                cells = {ours: _cell(line.number(theirs)) for ours, theirs in _COLUMNS.items()}
                # A photograph goes by its name alone, however deep the download was unzipped.
                rows.append(Listed.of(photo.parent, photo, patient=patient, eye=eye, **cells))
        if not rows:
            raise InputError(f"{source}: has none of PAPILA's photographs, such as RET002OD.jpg")
        if absent:
            _log.warning("%s lacks %d photographs: %s", source, len(absent), ", ".join(absent))
        return sorted(rows, key=lambda row: row.cells["path"])


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:g}"


def _sheet_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """The second of three header rows names the columns, and the first cell is an id like #002."""
    try:
        lines = list(openpyxl.load_workbook(path, data_only=True).worksheets[0].values)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as a spreadsheet: {error}") from error
    cells = [["" if cell is None else str(cell).strip() for cell in line] for line in lines]
    header = [column_name(cell) for line in cells[1:2] for cell in line]
    if missing := [column for column in _COLUMNS.values() if column not in header]:
        raise InputError(f"{path}: has no {', '.join(missing)} in its second row, as PAPILA's has")
    for number, line in enumerate(cells[3:], 4):
        if identifier := re.fullmatch(r"#?(\d+)", line[0]):
            yield int(identifier[1]), Row(path, number, dict(zip(header, line, strict=True)))
        elif any(line):
            raise InputError(f"{path}, line {number}: {line[0]!r} is not an id such as #002")

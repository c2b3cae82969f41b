"""Manifests: one row a scan, with its labels and what is known about it."""

import contextlib
import dataclasses
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retina_jax.datasets.tables import read_table
from retina_jax.errors import InputError
from retina_jax.paths import in_bucket, match_path
from retina_jax.scans.fundus import FundusPhoto, read_fundus
from retina_jax.scans.labels import read_mask
from retina_jax.scans.read import read_oct
from retina_jax.scans.volume import SPACINGS, OctVolume

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_EYES = {"OD": "OD", "R": "OD", "RIGHT": "OD", "OS": "OS", "L": "OS", "LEFT": "OS"}
_ID = "(_?(id|identifier|no|nr|num|number|code))"
# The first of these that a column matches names the patient.
_PATIENT_COLUMNS = (
    "patient",
    "(patient|subject|participant)(_?id)?",
    f"(patient|subject|participant|subj|pat|pt|person|individual){_ID}?|pid|ptid",
    "(id|no|nr|number|code)(_of)?_(patient|subject|participant)",
    f"case{_ID}?",
    f"mrn|(medical_record|hospital|nhs){_ID}|(patient|subject|participant)_?name",
)
NO_PATIENT_COLUMN = (
    "has no patient column, so each file counts as a patient, and one patient's scans can fall on "
    "both sides of a split."
)


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    manifest: Path
    line: int
    cells: Mapping[str, str]
    overflows: bool = dataclasses.field(default=False, kw_only=True)
    # Whether the patient column holds names or record numbers, which no report may show.
    has_private_patient: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def problem(self) -> str:
        """Why the row names no scan. Empty if it does."""
        if self.overflows:
            return f"{self.where}: has more cells than the header"
        return "" if self.text("path") else f"{self.where}: path is empty"

    @property
    def where(self) -> str:
        return f"{self.manifest}, line {self.line}"

    @property
    def path(self) -> Path:
        return self.file("path")

    @property
    def identity(self) -> str:
        """The same for two rows that name one file."""
        return str(self.path.resolve())

    def file(self, column: str) -> Path:
        path = self.manifest.parent / Path(self.cells[column].replace("\\", "/")).expanduser()
        # macOS stores an accent as a character of its own, where other systems compose it.
        return path if self.cells[column].isascii() else match_path(path, _compose)

    @property
    def patient(self) -> str:
        """Without a patient column, each file counts as a patient."""
        return normalize_patient(self.cells.get("patient", self.cells["path"]))

    @property
    def eye(self) -> str | None:
        eye = self.text("eye").upper()
        return _EYES.get(eye, eye) or None

    @property
    def first_bscan(self) -> str | None:
        return self.text("first_bscan").lower() or None

    @property
    def spacing_um(self) -> list[float | None]:
        return list(map(self.number, SPACINGS))

    @property
    def series_index(self) -> int | None:
        if (index := self.number("series_index")) is not None and not index.is_integer():
            raise InputError(f"{self.where}: series_index is {index:g}, not a whole number")
        return None if index is None else int(index)

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        return "" if value.lower() in _MISSING else value

    def number(self, column: str) -> float | None:
        if not (text := self.text(column)):
            return None
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.where}: {column} is {text!r}, which is not a number")
        return value

    def unambiguous_number(self, column: str) -> float | None:
        """For a quantity that, unlike a spacing, can be large enough for "1,024" to mislead."""
        if re.fullmatch(r"[1-9],\d{3}", self.text(column)):
            raise InputError(
                f"{self.where}: {column} is {self.text(column)!r}, where the comma may mark "
                "thousands or decimals; drop it or use a point"
            )
        return self.number(column)

    def read_fundus(self) -> FundusPhoto:
        with self.naming_errors():
            return read_fundus(self.path, self.eye)

    def read_oct(self) -> OctVolume:
        spacing_um, series_index = self.spacing_um, self.series_index
        with self.naming_errors():
            return read_oct(self.path, spacing_um, self.eye, self.first_bscan, series_index)

    def read_mask(self) -> np.ndarray:
        with self.naming_errors():
            return read_mask(self.file("mask"))

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.where}: {error}") from error


def normalize_patient(patient: str) -> str:
    """One spelling for every letter case and Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", patient).casefold())


def _compose(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def data_name(data: Mapping[str, Any]) -> str:
    """What a config's `data` section names. Empty means the simulator."""
    if data["manifest"] and data.get("tfds"):
        raise InputError("set data.manifest or data.tfds, not both")
    if data.get("download") and not data["tfds"]:
        raise InputError("data.download needs data.tfds to name its public set, such as papila")
    return data["manifest"] or data.get("tfds", "")


def read_manifest(path: str | os.PathLike[str], required: Sequence[str] = ()) -> list[Row]:
    """Every row must fill `path`, the `required` columns and, if there is one, `patient`."""
    rows = unchecked_rows(path)
    for _, problem in row_problems(rows):
        raise InputError(problem)
    check_columns(rows, required, str(rows[0].manifest))
    return rows


def unchecked_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows under the first line that has a `path` column."""
    if in_bucket(path) or Path(path).is_dir():
        raise InputError(f"{path}: is not a local table; name prepared data in data.tfds")
    path = Path(path).expanduser()
    (_, headings), *lines = read_table(path, "path")
    header, has_private_patient = _parse_header(headings, path)
    if not lines:
        raise InputError(f"{path}: has no rows")
    return [
        Row(
            path,
            line,
            dict(zip(header, cells + [""] * len(header), strict=False)),
            overflows=any(cells[len(header) :]),
            has_private_patient=has_private_patient,
        )
        for line, cells in lines
    ]


def row_problems(rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    """What is wrong with a manifest for any task, without opening a scan."""
    first_with_path: dict[str, Row] = {}
    for row in rows:
        if row.problem:
            yield row, row.problem
        elif "patient" in row.cells and not row.text("patient"):
            yield row, f"{row.where}: patient is empty"
        elif (first := first_with_path.setdefault(str(row.path), row)).patient != row.patient:
            yield row, f"{row.where}: line {first.line} gives this file to another patient"


def check_columns(rows: Sequence[Row], required: Sequence[str], source: str) -> None:
    if missing := [column for column in required if column not in rows[0].cells]:
        raise InputError(f"{source}: has no column {', '.join(missing)}")
    for row in rows:
        for column in required:
            if not row.text(column):
                raise InputError(f"{row.where}: {column} is empty")


def column_name(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", heading.lower())).strip("_")


def _parse_header(cells: Sequence[str], path: Path) -> tuple[list[str], bool]:
    """The columns' names, and whether the patient column holds names or record numbers."""
    header = list(map(column_name, cells))
    # Ignoring these two kinds of near miss would leak patients across a split, or drop a spacing.
    matches = (p for p in _PATIENT_COLUMNS if any(re.fullmatch(p, column) for column in header))
    if pattern := next(matches, None):
        header = ["patient" if re.fullmatch(pattern, column) else column for column in header]
    for column in header:
        if re.fullmatch(r"(bscan|axial|lateral)_spacing(_mm)?", column):
            name = f"{column.removesuffix('_mm')}_um"
            if name not in header:
                raise InputError(f"{path}: has a column {column}; give it in µm, as {name}")
    if repeated := {column for column in header if column and header.count(column) > 1}:
        raise InputError(f"{path}: has more than one column {', '.join(sorted(repeated))}")
    return header, pattern == _PATIENT_COLUMNS[-1]

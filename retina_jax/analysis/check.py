"""Lists every problem of a manifest at once."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from retina_jax.analysis.facts import disagreements, facts_of
from retina_jax.analysis.inputs import Finder
from retina_jax.biometry.targets import check_plausible, target_named
from retina_jax.datasets.fingerprints import fingerprint_images
from retina_jax.datasets.manifest import NO_PATIENT_COLUMN, Row, row_problems, unchecked_rows
from retina_jax.datasets.splits import add_given_part
from retina_jax.errors import InputError
from retina_jax.fovea.cases import LABELS, coordinate, needed_axes
from retina_jax.quality.cases import grade_of
from retina_jax.retina.cases import read_labels
from retina_jax.scans.read import naming_os_errors
from retina_jax.scans.resampling import field_um
from retina_jax.scans.volume import SPACINGS, OctVolume, check_direction, check_eye, checked_spacing


class _Findings:
    """One row's problems, and a hash of each of its images."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.problems: list[str] = []
        self.images: list[str] = []

    def add(self, problem: str) -> None:
        where = self.row.where
        self.problems.append(problem if problem.startswith(where) else f"{where}: {problem}")

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error))


def check_manifest(path: str | os.PathLike[str]) -> tuple[int, list[str], list[str]]:
    """The number of rows, the problems in their order, and notes that matter only for training."""
    rows, finder = unchecked_rows(path), Finder()
    findings = {row.line: _Findings(row) for row in rows}
    for row, problem in row_problems(rows):
        findings[row.line].add(problem)
    usable = [found for found in findings.values() if not found.row.problem]
    with ThreadPoolExecutor(2) as pool:
        checked = pool.map(lambda found: _check_row(found, finder), usable)
        list(tqdm(checked, "Checking", len(usable), leave=False, unit="row", delay=1))
    parts: dict[str, str] = {}
    first_with_image: dict[str, Row] = {}
    for found in usable:
        row = found.row
        if "split" in row.cells:
            with found.noting():
                add_given_part(row, parts)
        firsts = {(first := first_with_image.setdefault(i, row)).line: first for i in found.images}
        for first in firsts.values():
            if first.patient != row.patient and first.path != row.path:
                found.add(
                    f"{row.cells['path']} is a duplicate of an image in {first.cells['path']}, "
                    f"which line {first.line} gives to another patient"
                )
    problems = [p for found in findings.values() for p in dict.fromkeys(found.problems)]
    notes = [] if "patient" in rows[0].cells else [f"Note: {rows[0].manifest} {NO_PATIENT_COLUMN}"]
    return len(rows), problems, notes


def _check_row(found: _Findings, finder: Finder) -> None:
    row, facts = found.row, _check_cells(found)
    for one in finder.in_row(row):
        with found.noting(), naming_os_errors(row.path):
            scan = one.read()
            found.images += fingerprint_images(scan)
            for problem in disagreements(facts_of(scan), facts):
                found.add(problem)
            if isinstance(scan, OctVolume):
                _check_volume(found, scan.with_facts(facts, "manifest"))


def _check_cells(found: _Findings) -> dict[str, object]:
    """Returns the facts that are sound."""
    row, facts = found.row, dict[str, object]()
    for axis, column in enumerate(SPACINGS):
        with found.noting():
            alone = [row.number(column) if other == axis else None for other in range(3)]
            facts[column] = checked_spacing(alone, row.where)[axis]
    for column, check in ("eye", check_eye), ("first_bscan", check_direction):
        with found.noting():
            check(value := getattr(row, column), row.where)
            facts[column] = value
    for column in row.cells:
        with found.noting():
            if column in LABELS:
                row.unambiguous_number(column)
            elif column == "quality":
                grade_of(row)
            elif (target := target_named(column)).plausible:
                check_plausible(row, target)
    return facts


def _check_volume(found: _Findings, volume: OctVolume) -> None:
    with found.noting():
        field_um(volume)
    for axis in needed_axes(found.row):
        with found.noting():
            coordinate(found.row, axis, volume)
    if found.row.text("mask"):
        read_labels(found.row, volume)

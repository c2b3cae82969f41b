"""Runs a study: finds its scans, measures those that are new, and writes the table and report."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import itertools
import logging
import os
import traceback
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from retina_jax import __version__
from retina_jax.analysis import output as out
from retina_jax.analysis.columns import FILE_COLUMNS, column_key
from retina_jax.analysis.facts import checked_facts, row_settings, with_known_facts
from retina_jax.analysis.inputs import Finder, Input
from retina_jax.analysis.models import OCT, PHOTO, Models
from retina_jax.analysis.photos import measure_photo
from retina_jax.analysis.report import render_report
from retina_jax.analysis.result import ERROR, OK, REJECTED, Result
from retina_jax.analysis.volumes import measure_volume
from retina_jax.datasets.manifest import unchecked_rows
from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.paths import in_bucket
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.scans.read import naming_os_errors
from retina_jax.training import workdir
from retina_jax.training.lock import locked_folder

_log = logging.getLogger(__name__)
_AT_ONCE = 2  # One scan is read or drawn while another is in a network.
_PACKAGES = "jax", "flax", "numpy", "pillow", "pydicom", "nibabel"

type PathLike = str | os.PathLike[str]


def analyze(
    paths: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    manifest: PathLike | None = None,
    models: Sequence[PathLike] | Models = (),
    allow_simulated: bool = False,
    centre: str = "fovea",
    spacing_um: Sequence[float | None] | None = None,
    eye: str | None = None,
    first_bscan: str | None = None,
    save: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Does what `retina-jax analyze` does, and returns the rows of results.csv.

    The arguments are that command's flags. `save` takes "masks", "flattened" and "thickness_maps".
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    if centre not in ("fovea", "scan") or not set(save) <= set(FILE_COLUMNS):
        raise InputError(f"centre is fovea or scan, and save takes {', '.join(FILE_COLUMNS)}")
    if remote := [path for path in (*paths, output) if in_bucket(path)]:
        raise InputError(f"{remote[0]}: is not local; copy or mount the bucket")
    defaults = checked_facts(spacing_um, eye, first_bscan)
    folder = Path(output).expanduser()
    loaded = models if isinstance(models, Models) else Models(models, allow_simulated)
    inputs = _find([Path(path).expanduser() for path in paths], manifest, folder)
    with locked_folder(folder):
        batch = _Batch(loaded, out.Records(folder), defaults, centre, save)
        records = batch.run(inputs)
        return _write(records, batch, folder)


def _find(paths: Sequence[Path], manifest: PathLike | None, folder: Path) -> list[Input]:
    rows = unchecked_rows(manifest) if manifest else []
    named = [*paths, *(row.manifest for row in rows[:1]), *(r.path for r in rows if not r.problem)]
    if not named:
        raise InputError("name some files or folders, or a manifest")
    out.check_output(folder, named)
    finder = Finder(out.is_own_file)
    listed = (one for row in rows for one in finder.in_row(row))
    found = itertools.chain(listed, finder.in_paths(paths))
    inputs = list(tqdm(found, "Finding", unit=" scans", leave=False, delay=1))
    if not inputs:
        raise InputError(f"{', '.join(map(str, paths))}: holds no scan or photograph")
    return inputs


@dataclasses.dataclass
class _Batch:
    models: Models
    records: out.Records
    defaults: Mapping[str, Any]
    centre: str
    save: Collection[str]

    def __post_init__(self) -> None:
        self.versions = {"retina-jax": __version__}
        self.versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
        self._hash = functools.lru_cache(4)(_content_hash)  # Series share their file.

    def run(self, inputs: Sequence[Input]) -> list[out.Record]:
        stems = [out.stem_of(one.name, one.series_index, row_settings(one.row)) for one in inputs]
        unique = dict(zip(stems, inputs, strict=True))
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            done = pool.map(self._record, unique, unique.values())
            bar = tqdm(done, "Measuring", len(unique), unit="scan", mininterval=1)
            records = dict(zip(unique, bar, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return [_labelled(records[stem], one) for stem, one in zip(stems, inputs, strict=True)]

    def _record(self, stem: str, one: Input) -> out.Record:
        content, old = self._hash(tuple(one.files)), self.records.read(stem)
        if old and self._is_current(old, one, content):
            return old
        # What was saved for this scan before stays up to date.
        saved = [name for name, column in FILE_COLUMNS.items() if old and column in old["cells"]]
        result = Result({"status": OK, "input_sha256": content}, notes=list(one.notes))
        try:
            self._measure(one, result, {*self.save, *saved})
        except InputError as error:
            status = REJECTED if isinstance(error, UnsuitableScan) else ERROR
            result.cells |= {"status": status, "reason": str(error)}
        except Exception as error:  # One scan must not stop the batch. The text may quote a header.
            place = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{one.name}: unexpected {type(error).__name__} in {place.name}"
            result.cells |= {"status": ERROR, "reason": reason}
        return self.records.write(stem, self._fingerprint(result.cells, one, content), result)

    def _is_current(self, record: out.Record, one: Input, content: str) -> bool:
        """An error is tried again, as its cause may have passed."""
        cells = record["cells"]
        wanted = self.save if (cells.get("kind"), cells["status"]) == (OCT, OK) else ()
        return (
            cells["status"] != ERROR
            and self.records.has_files(record)
            and all(FILE_COLUMNS[name] in cells for name in wanted)
            and record["fingerprint"] == self._fingerprint(cells, one, content)
        )

    def _fingerprint(self, cells: Mapping[str, Any], one: Input, content: str) -> str:
        hashes = [model.sha256 for model in self.models.of_kind(cells.get("kind", ""))]
        settings = self.versions["retina-jax"], self.defaults, self.centre
        return out.digest(content, one.notes, hashes, settings)

    def _measure(self, one: Input, result: Result, save: Collection[str]) -> None:
        with naming_os_errors(Path(one.name)):
            scan = one.read()
        result.cells["kind"] = PHOTO if isinstance(scan, FundusPhoto) else OCT
        scan = with_known_facts(scan, one.row, self.defaults, result)
        if isinstance(scan, FundusPhoto):
            measure_photo(scan, self.models, result)
        else:
            measure_volume(scan, one.row, self.models, self.centre, save, result)


def _content_hash(files: Sequence[Path]) -> str:
    """Empty if a file cannot be read, which reading the scan then reports."""
    hashes = []
    try:
        for path in files:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    except OSError:
        return ""
    return out.digest(hashes) if len(hashes) > 1 else "".join(hashes)


def _labelled(record: out.Record, one: Input) -> out.Record:
    patient = one.row and not one.row.has_private_patient and one.row.text("patient")
    names = {"path": one.name, "series_index": one.series_index, "patient": patient or None}
    return record | {"cells": record["cells"] | names}


def _write(records: Sequence[out.Record], batch: _Batch, folder: Path) -> list[dict[str, Any]]:
    described = batch.models.described()
    classes = batch.models["diagnosis"].outputs if "diagnosis" in described else []
    key = column_key(classes, batch.models.targets)
    rows = [{column: record["cells"].get(column) for column in key} for record in records]
    statuses = [row["status"] for row in rows]
    counts = {status: statuses.count(status) for status in (OK, REJECTED, ERROR)}
    run = {"versions": batch.versions, "models": described, "centre": batch.centre, "scans": counts}
    write = batch.records.backups.write
    write(out.RESULTS, workdir.encode_csv(rows))
    write(out.KEY, workdir.encode_csv([{"column": c, "meaning": m} for c, m in key.items()]))
    write(out.RUN, workdir.encode_json(run | {"flags": batch.defaults}))
    page = render_report(folder, records, run, classes, batch.models.targets)
    write(out.REPORT, workdir.encode_text(page))
    for row in rows:
        if row["status"] == ERROR:
            _log.warning("%s", row["reason"])
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    _log.info("%s. See %s.", summary, folder / out.REPORT)
    return rows

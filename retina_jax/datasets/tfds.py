"""Prepares a manifest or a public set as a TFDS data set, and gives its records as rows."""

import contextlib
import dataclasses
import hashlib
import io
import json
import logging
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from retina_jax import paths
from retina_jax.datasets import duke, kermany, papila
from retina_jax.datasets.builder import INDEX, WINDOW, Manifest, ScanSet
from retina_jax.datasets.manifest import Row
from retina_jax.errors import InputError
from retina_jax.scans.fundus import FundusPhoto, decode_fundus
from retina_jax.scans.geometry import Window
from retina_jax.scans.images import decode_image
from retina_jax.scans.layout import extract_bscans
from retina_jax.scans.volume import OctVolume

_log = logging.getLogger(__name__)
PUBLIC_SETS: dict[str, type[ScanSet]] = {
    builder.name: builder
    for builder in (
        duke.DukeChiu,
        duke.DukeFarsiu,
        duke.DukeSrinivasan,
        kermany.Kermany,
        papila.Papila,
    )
}


@dataclasses.dataclass(frozen=True, slots=True)
class Record(Row):
    """A row whose scan is record number `line` of `records`."""

    records: Any

    @property
    def where(self) -> str:
        return f"{self.manifest.parent}, {self.cells['path']}"

    @property
    def identity(self) -> str:
        return str(self.manifest.parent / self.cells["path"])

    def read_fundus(self) -> FundusPhoto:
        return decode_fundus(io.BytesIO(self._record()["image"]), self.eye, self.where)

    def read_oct(self) -> OctVolume:
        record = self._record()
        facts = self.spacing_um, self.eye, self.first_bscan
        if record["image"]:
            voxels = decode_image(io.BytesIO(record["image"]), self.where)
            return extract_bscans(OctVolume(voxels, *facts, self.where, from_file=True))
        voxels = np.load(io.BytesIO(record["voxels"]))
        window = Window(*json.loads(self.cells[WINDOW])) if WINDOW in self.cells else None
        return OctVolume(voxels, *facts, self.where, from_file=True, window=window)

    def read_mask(self) -> np.ndarray:
        return np.load(io.BytesIO(self._record()["mask"]))

    def _record(self) -> dict[str, Any]:
        try:
            record = self.records[self.line]
            if json.loads(record["cells"])["path"] != self.cells["path"]:
                raise ValueError(f"{INDEX} does not match the shards")
        except (RuntimeError, OSError, ValueError, IndexError) as error:
            raise InputError(f"{self.where}: cannot be read; prepare it again ({error})") from error
        return record


def prepare(source: str, output: str, download: str = "") -> None:
    """`source` is a manifest, or the name of a public set that has been unzipped in `download`."""
    folder = paths.absolute(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty; name a new folder")
    builder, rows = _listed(source, download, "--download")
    _write(builder, rows, folder)
    _log.info("Wrote %d records. Train with --config.data.tfds=%s", len(rows), folder)


def read_tfds(source: str, download: str = "") -> list[Row]:
    """`source` is a prepared folder, or a public set, which is prepared if it has not been."""
    if not download and source.lower() not in PUBLIC_SETS:
        return _records(folder := paths.absolute(source), folder)
    builder, rows = _listed(source, download, "data.download")
    # What was prepared from an incomplete or since corrected download must not be reused.
    digest = hashlib.sha256(str(builder.VERSION).encode())
    for row in rows:
        file = row.path.stat()
        digest.update(repr((row.cells, file.st_size, file.st_mtime)).encode())
    root = paths.locate(tfds.core.constants.get_default_data_dir()) / "retina_jax"
    folder = root / f"{builder.name}-{digest.hexdigest()[:12]}"
    # One machine may run several processes. A bucket has no locks, but its writers agree.
    lock_directory = Path(tempfile.gettempdir()) if paths.in_bucket(root) else root
    with filelock.FileLock(lock_directory / f"{folder.name}.lock"):
        if not (folder / INDEX).exists():
            _write(builder, rows, folder)
    return _records(folder, paths.absolute(download))


def _listed(source: str, download: str, option: str) -> tuple[type[ScanSet], list[Row]]:
    if not (builder := PUBLIC_SETS.get(source.lower())):
        if download:
            raise InputError(f"{option} is for {', '.join(PUBLIC_SETS)}, and not for {source!r}")
        return Manifest, Manifest.rows_of(Path(source))
    if not download or not (folder := Path(download).expanduser()).is_dir():
        raise InputError(
            f"{option} is {download!r}; download {source} from {builder.HOMEPAGE}, unzip it, and "
            "name its folder"
        )
    return builder, builder.rows_of(folder)


def _write(builder: type[ScanSet], rows: Sequence[Row], folder: Path) -> None:
    """Makes the folder appear whole. In a bucket its index comes last."""
    beside = None if paths.in_bucket(folder) else folder.parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="incomplete-", dir=beside) as scratch:
        made = builder(rows, Path(scratch))
        settings = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(None):  # It would announce the scratch folder.
            made.download_and_prepare(download_config=settings)
        if beside:
            Path(made.data_dir).replace(folder)
            return
        for file in sorted(epath.Path(made.data_dir).iterdir(), key=lambda f: f.name == INDEX):
            file.copy(folder / file.name)


def _records(folder: Path, origin: Path) -> list[Row]:
    """`origin` is where the rows' paths start."""
    if not (folder / INDEX).exists():
        raise InputError(
            f"{folder}: is neither a folder made by `retina-jax prepare` nor one of "
            f"{', '.join(PUBLIC_SETS)}"
        )
    try:
        records, index = tfds.builder_from_directory(folder).as_data_source("train"), origin / INDEX
        with (folder / INDEX).open("rb") as lines:
            rows: list[Row] = [
                Record(index, line, json.loads(text, object_pairs_hook=_shared_names), records)
                for line, text in enumerate(lines)
            ]
        if len(rows) != len(records):
            raise ValueError(f"it has {len(records)} records and {len(rows)} lines in {INDEX}")
    except (RuntimeError, OSError, ValueError) as error:
        raise InputError(f"{folder}: is damaged; prepare it again ({error})") from error
    return rows


def _shared_names(cells: list[tuple[str, str]]) -> dict[str, str]:
    """One copy of each column's name serves every row."""
    return {sys.intern(column): value for column, value in cells}

"""A study's output folder, with a record of each finished scan to continue from."""

import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retina_jax.analysis.columns import FILE_COLUMNS
from retina_jax.analysis.result import Result
from retina_jax.errors import InputError
from retina_jax.training import workdir
from retina_jax.training.backups import Backups

RESULTS, KEY, RUN, REPORT = "results.csv", "results_key.csv", "run.json", "report.html"
_RECORDS = ".retina_jax_records"
_SCAN_DIRECTORIES = "pictures", *FILE_COLUMNS
_OURS = RESULTS, KEY, RUN, REPORT, _RECORDS, *_SCAN_DIRECTORIES
_SCAN_FILE = re.compile(
    r"[A-Za-z0-9_]*_[0-9a-f]{12}_(bscan|photo|heat_.+|mask|flattened|thickness(_um|_px)?)\.\w+"
)

type Record = dict[str, Any]


def is_output(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return (folder / _RECORDS).is_dir()
    return False


def is_own_file(path: Path) -> bool:
    """Whether it is named like an image that `analyze` writes, in a backup or not."""
    return path.parent.name in _SCAN_DIRECTORIES and bool(_SCAN_FILE.fullmatch(path.name))


def check_output(folder: Path, inputs: Sequence[Path]) -> None:
    """Refuses a folder in which results would replace an input, or anything else of the user's."""
    resolved = folder.resolve()
    for path in inputs:
        if (own := path.resolve()) == resolved:
            raise InputError(f"{folder}: is an input; name another folder as the output")
        if any(own.is_relative_to(resolved / name) for name in _OURS):
            raise InputError(f"{path}: would be overwritten; name another folder as the output")
    if not is_output(folder) and (taken := [name for name in _OURS if (folder / name).exists()]):
        raise InputError(f"{folder}: has a {taken[0]} of its own; name another output folder")


class Records:
    """Each scan's cells and files.

    Attributes:
        backups: writes any file of the output directory.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self.backups = folder, Backups(folder)
        (folder / _RECORDS).mkdir(exist_ok=True)

    def read(self, stem: str) -> Record | None:
        """None if it is missing or damaged."""
        with contextlib.suppress(InputError):
            return workdir.read_json(self._path(stem))
        return None

    def has_files(self, record: Record) -> bool:
        return all((self._folder / file).is_file() for file in record["files"])

    def write(self, stem: str, fingerprint: str, result: Result) -> Record:
        """The record goes last, so that one that exists is complete."""
        files = {(folder, end): f"{folder}/{stem}_{end}" for folder, end in result.files}
        earlier = self.read(stem) or {"fingerprint": None, "files": []}
        self._path(stem).unlink(missing_ok=True)
        for key, file in files.items():
            # If only more output was asked for, a file that the user has edited stays in place.
            is_current = earlier["fingerprint"] == fingerprint and file in earlier["files"]
            if not (is_current and (self._folder / file).is_file()):
                self.backups.write(file, result.files[key])
        for file in set(earlier["files"]) - set(files.values()):
            if len(Path(file).parts) == 2 and is_own_file(Path(file)):
                self.backups.remove(file)  # It describes a scan that has since changed.
        cells = result.cells | {"review": " ".join(result.review), "notes": " ".join(result.notes)}
        cells |= {FILE_COLUMNS[f]: file for (f, _), file in files.items() if f in FILE_COLUMNS}
        record = {
            "fingerprint": fingerprint,
            "cells": {name: value for name, value in cells.items() if value not in (None, "")},
            "figures": [f | {"file": files["pictures", f["ending"]]} for f in result.figures],
            "files": list(files.values()),
        }
        workdir.write_json(self._path(stem), record)
        return record

    def _path(self, stem: str) -> Path:
        return self._folder / _RECORDS / f"{stem}.json"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def stem_of(name: str, *identity: Any) -> str:
    """For a scan's files: readable, safe in any file system and URL, and its own."""
    readable = re.sub(r"[^A-Za-z0-9]+", "_", name)[-48:].strip("_")
    return f"{readable}_{digest(name, *identity)[:12]}"

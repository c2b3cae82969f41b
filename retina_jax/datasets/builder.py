"""The TFDS builder that turns manifest rows into ArrayRecord shards.

Unlike TFRecord, ArrayRecord can be read at any record, so a host reads only the scans that it is
given. `rows.jsonl`, beside the shards, repeats each record's cells, so that a split needs no scan.
"""

import abc
import functools
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tqdm import tqdm

from retina_jax.datasets.manifest import Row, read_manifest
from retina_jax.errors import InputError
from retina_jax.scans.geometry import Window
from retina_jax.scans.images import IMAGE_SUFFIXES, read_image
from retina_jax.scans.read import is_photograph
from retina_jax.scans.resampling import in_threads
from retina_jax.scans.volume import checked_spacing

INDEX = "rows.jsonl"
WINDOW = "_window"  # The cell that maps labels in a file's pixels to a cropped or flipped volume.
_SHARD_BYTES = 64 << 20  # Of source files. TFDS holds a shard in memory while it writes it.
_MAX_RECORD_BYTES = 2**31 - 2**20  # A protocol buffer's limit.
_AT_ONCE = 8


class ScanSet(tfds.core.ShardBasedBuilder):
    """A record has an image file's own bytes, or else a volume as .npy, and any mask as .npy."""

    VERSION = tfds.core.Version("2.0.0")
    HOMEPAGE = CITATION = ""

    def __init__(self, rows: Sequence[Row], data_dir: Path) -> None:
        super().__init__(data_dir=data_dir, file_format="array_record")
        self._rows = rows

    @classmethod
    @abc.abstractmethod
    def rows_of(cls, source: Path) -> list[Row]:
        """Lists a user's own copy of the set."""

    def _info(self) -> tfds.core.DatasetInfo:
        features = {name: tfds.features.Scalar(np.bytes_) for name in ("image", "voxels", "mask")}
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({**features, "cells": tfds.features.Text()}),
            homepage=self.HOMEPAGE or None,
            citation=self.CITATION or None,
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, Any]:
        # Runs split by patient themselves, so TFDS gets one split.
        self._bar = tqdm(desc="Writing", total=len(self._rows), unit="scan", mininterval=1)
        return {"train": [functools.partial(self._examples, some) for some in _shards(self._rows)]}

    def _examples(self, rows: Sequence[Row]) -> Iterator[tuple[int, dict[str, Any]]]:
        with Path(self.data_dir, INDEX).open("a", encoding="utf-8") as index:
            for some in itertools.batched(rows, _AT_ONCE):
                for row, example in zip(some, in_threads(_example, some), strict=True):
                    print(example["cells"], file=index)
                    yield row.line, example
                self._bar.update(len(some))
        if rows[-1] is self._rows[-1]:
            self._bar.close()


class Manifest(ScanSet):
    """The scans or photographs of a retina_jax manifest, with all its columns."""

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        return read_manifest(source)


def _shards(rows: Sequence[Row]) -> Iterator[list[Row]]:
    shard: list[Row] = []
    size = 0
    for row in rows:
        if size >= _SHARD_BYTES:
            yield shard
            shard, size = [], 0
        shard.append(row)
        size += _size(row)
    yield shard


def _size(row: Row) -> int:
    if not (path := row.path).exists():
        raise InputError(f"{row.where}: {path}: no such file or folder")
    if path.suffix.lower() in (".xml", ".mhd"):  # Its B-scans are in other files.
        return _SHARD_BYTES // 4
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def _example(row: Row) -> dict[str, Any]:
    cells, example = dict(row.cells), dict.fromkeys(["image", "voxels", "mask"], b"")
    if row.path.suffix.lower() in IMAGE_SUFFIXES and row.path.is_file():
        spacing_um = row.spacing_um
        with row.naming_errors():  # A bad file or spacing should stop this, and not a later run.
            read_image(row.path)
            checked_spacing(spacing_um, str(row.path))
        example["image"] = row.path.read_bytes()
    elif is_photograph(row.path):  # Its DICOM header names the patient.
        photo = row.read_fundus()
        Image.fromarray(photo.pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
        example["image"] = content.getvalue()
        cells |= {"eye": photo.eye} if photo.eye else {}
    else:
        # Only these facts are taken from an export, whose header may also name the patient.
        volume = row.read_oct()
        cells |= {column: str(value) for column, value in volume.facts.items() if value}
        if volume.file_window != Window.from_shape(*volume.shape[1:]):
            cells[WINDOW] = json.dumps(volume.window)
        example["voxels"] = _npy(volume.voxels)
    if row.text("mask"):
        example["mask"] = _npy(row.read_mask())
    if sum(map(len, example.values())) > _MAX_RECORD_BYTES:
        raise InputError(f"{row.where}: is over 2 GB, the most that a record holds")
    return {**example, "cells": json.dumps(cells)}


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), np.ascontiguousarray(array))
    return content.getvalue()

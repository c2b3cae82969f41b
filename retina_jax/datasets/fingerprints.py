"""Identifies scans and labels by their content, whatever their path, name or order."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retina_jax.datasets.manifest import Row
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.scans.volume import OctVolume

_HEX_DIGITS = 16


class RowSchema(NamedTuple):
    """What a task reads from a row. A `mask` among the `label_columns` counts by its pixels."""

    is_photograph: bool
    label_columns: Sequence[str]


class Content(NamedTuple):
    """A row's content.

    Attributes:
        fingerprints: one for the photograph, or for each B-scan.
        labels: a hash of the labels, the spacing and any given split.
    """

    fingerprints: list[str]
    labels: str


def read_content(schema: RowSchema, row: Row) -> Content:
    """A row without labels is not used, so its scan is not read."""
    if not any(map(row.text, schema.label_columns)):
        return Content([], "")
    scan = row.read_fundus() if schema.is_photograph else row.read_oct()
    labels = [
        _hash_array(row.read_mask()) if column == "mask" else _normalize_cell(row.text(column))
        for column in (*schema.label_columns, "split")
    ]
    if isinstance(scan, OctVolume):
        labels += [f"{value:.6g}" if value else "" for value in scan.spacing_um]
    digest = hashlib.sha256(json.dumps(labels).encode()).hexdigest()
    return Content(fingerprint_images(scan), digest[:_HEX_DIGITS])


def fingerprint_images(scan: OctVolume | FundusPhoto) -> list[str]:
    """Hashes the pixels, so a copy in another lossless format or inside a volume matches.

    Blank images have no fingerprint, as unrelated scans share them.
    """
    images = [scan.pixels] if isinstance(scan, FundusPhoto) else scan.voxels
    return [_hash_array(image) for image in images if image.min() < image.max()]


def _hash_array(array: np.ndarray) -> str:
    if array.dtype != np.uint8:  # Converters widen 8-bit values without changing them.
        narrow = array.clip(0, min(255, array.max())).astype(np.uint8)
        array = narrow if np.array_equal(narrow, array) else array.astype("<f8")
    return hashlib.sha256(np.ascontiguousarray(array)).hexdigest()[:_HEX_DIGITS]


def _normalize_cell(text: str) -> str:
    """A spreadsheet rewrites 3.90 as 3,9."""
    try:
        return repr(float(text.replace(",", ".")))
    except ValueError:
        return text.casefold()

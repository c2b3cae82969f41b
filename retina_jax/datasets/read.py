"""The rows of the data that a config names."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from retina_jax.datasets.manifest import Row, check_columns, data_name, read_manifest

type Data = Mapping[str, Any] | str | os.PathLike[str]


def read_data(data: Data, required: Sequence[str] = ()) -> list[Row]:
    """`data` is that section of a config, or a manifest. Every row must fill `required`."""
    if isinstance(data, str | os.PathLike):
        return read_manifest(data, required)
    if data_name(data) == data["manifest"]:
        return read_manifest(data["manifest"], required)
    from retina_jax.datasets.tfds import read_tfds  # Slow to import.

    rows = read_tfds(data["tfds"], data.get("download", ""))
    check_columns(rows, required, data["tfds"])
    return rows

"""Reads parts of a binary file, never past its end."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from retina_jax.errors import InputError


class Binary:
    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size

    def check(self, offset: int, length: int) -> None:
        if min(offset, length) < 0 or offset + length > self.size:
            raise InputError(
                f"{self.path}: is truncated or damaged: it ends at {self.size:,} bytes, before "
                "the data that it lists"
            )

    def read(self, offset: int, length: int) -> bytes:
        self.check(offset, length)
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def array(self, dtype: str, shape: tuple[int, ...], offset: int) -> np.ndarray:
        count = math.prod(shape)
        self.check(offset, count * np.dtype(dtype).itemsize)
        return np.fromfile(self.path, dtype, count, offset=offset).reshape(shape)

"""Reads the .mat volumes of Duke University's public sets."""

import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from retina_jax.errors import InputError
from retina_jax.scans.formats.series import Series, from_header
from retina_jax.scans.volume import OctVolume, check_size

_ERRORS = OSError, ValueError, TypeError, IndexError, NotImplementedError, zlib.error


def list_series(path: Path) -> list[Series]:
    return [Series([path], functools.partial(_read, path))]


def _read(path: Path) -> OctVolume:
    return from_header(read_variable(path, "images").transpose(2, 0, 1).copy(), path)


def variable_shape(path: Path, name: str) -> tuple[int, ...]:
    """From its header. It has three axes, though MATLAB drops a last one of length 1."""
    variables = {variable: header for variable, *header in _parsed(scipy.io.whosmat, path)}
    shape, matlab_class = variables.get(name, ((), ""))
    if len(shape) not in (2, 3) or not re.fullmatch(r"u?int\d+|single|double", matlab_class):
        raise InputError(f"{path}: has no 2D or 3D variable {name!r} of numbers")
    check_size(shape, str(path), np.dtype(matlab_class).itemsize)
    return (*shape, 1)[:3]


def read_variable(path: Path, name: str) -> np.ndarray:
    shape = variable_shape(path, name)
    return _parsed(scipy.io.loadmat, path, variable_names=[name])[name].reshape(shape)


def _parsed(parse: Callable[..., Any], path: Path, **options: Any) -> Any:
    try:
        return parse(path, **options)
    except (*_ERRORS, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path}: cannot be read as a MATLAB 5 or 7 file: {error}") from error

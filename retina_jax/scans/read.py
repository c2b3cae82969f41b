"""Picks the reader for a path."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.scans import layout, stacks
from retina_jax.scans.formats import heyex_xml
from retina_jax.scans.formats.series import Role, Series
from retina_jax.scans.images import (
    IMAGE_SUFFIXES,
    files_in,
    image_shape,
    is_dicom,
    is_dicomdir,
    read_image,
)
from retina_jax.scans.volume import FACTS, OctVolume, Spacing, checked_spacing

# Modules of scans.formats. Some are slow to import, so each waits for its first file.
_FORMATS = {
    ".vol": "vol",
    ".e2e": "e2e",
    ".xml": "heyex_xml",
    ".dcm": "dicom",
    ".fda": "topcon",
    ".fds": "topcon",
    ".img": "zeiss",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".npy": "arrays",
    ".mat": "matlab",
}


def read_oct(
    path: str | os.PathLike[str],
    spacing_um: Sequence[float | None] | None = None,
    eye: str | None = None,
    first_bscan: str | None = None,
    series_index: int | None = None,
) -> OctVolume:
    """Reads a scanner's export, an array, an image or a folder of B-scans.

    Args:
        path: the file or folder.
        spacing_um: B-scan, axial and lateral voxel size; any may be None.
        eye: "OD" or "OS".
        first_bscan: "inferior", "superior", "nasal" or "temporal".
        series_index: which scan to read, from 0, where `path` holds several.

    What is given here overrides what the file says. What neither gives stays None.
    """
    path = Path(path).expanduser()
    given = Spacing() if spacing_um is None else checked_spacing(spacing_um, str(path))
    with naming_os_errors(path):
        found = list_series(path, known_volume=bool(given.bscan))
        found = [series for series in found if series.role == Role.OCT] or found
        volume = found[chosen_index(len(found), series_index, path)].read()
    return volume.with_facts(dict(zip(FACTS, (*given, eye, first_bscan), strict=True)), "given")


def is_photograph(path: Path) -> bool:
    """By a DICOM file's header, or by an image's colour."""
    module = path.is_file() and not is_dicomdir(path) and format_of(path)
    if module == "dicom":
        from retina_jax.scans.formats import dicom

        return dicom.is_photograph(path)
    return module == "image" and image_shape(path)[0] == 1 and stacks.is_photograph(path)


def chosen_index(count: int, series_index: int | None, path: Path) -> int:
    if (series_index is None and count > 1) or (series_index or 0) not in range(count):
        raise InputError(f"{path}: holds {count} OCT series; give a series_index, 0 to {count - 1}")
    return series_index or 0


def format_of(file: Path) -> str | None:
    """A module of scans.formats, "image", or None."""
    name = file.name.lower()
    if name.endswith(IMAGE_SUFFIXES):
        return "image"
    by_suffix = next((module for suffix, module in _FORMATS.items() if name.endswith(suffix)), None)
    return by_suffix or ("dicom" if is_dicomdir(file) or is_dicom(file) else None)


def list_series(path: Path, known_volume: bool = False) -> list[Series]:
    """At least one. Unless `known_volume`, a folder's images must look like one volume."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return _in_folder(path, known_volume)
    if not (module := format_of(path)):
        suffixes = ", ".join([*_FORMATS, *IMAGE_SUFFIXES])
        raise InputError(f"{path}: unsupported format; expected a folder, {suffixes}")
    if module == "image":
        return [Series([path], lambda: layout.from_images(read_image(path), str(path)))]
    found = importlib.import_module(f"retina_jax.scans.formats.{module}").list_series(path)
    if not found:
        raise InputError(f"{path}: holds no OCT series")
    return found


def dicom_series(files: Sequence[Path]) -> list[Series]:
    if not files:
        return []
    from retina_jax.scans.formats import dicom

    return dicom.group_series(files)


@contextlib.contextmanager
def naming_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
    except MemoryError:
        raise InputError(f"{path}: there is not enough memory to read it") from None


def _in_folder(folder: Path, known_volume: bool) -> list[Series]:
    # An export's file names are not in scan order, so its XML comes first.
    if exports := list(filter(heyex_xml.is_heyex_xml, files_in(folder, [".xml"]))):
        return [series for export in exports for series in list_series(export)]
    if dicomdir := next(filter(is_dicomdir, files_in(folder)), None):
        return list_series(dicomdir)
    images = files_in(folder, IMAGE_SUFFIXES)
    if len(images) < 2 and (found := dicom_series(list(filter(is_dicom, files_in(folder))))):
        return [series for series in found if series.role == Role.OCT] or found
    if not images:
        raise InputError(f"{folder}: holds no images ({', '.join(IMAGE_SUFFIXES)}) or DICOM files")
    runs = stacks.named_stacks(images)
    for stray in sorted(set(images).difference(*runs)):
        if image_shape(stray) == image_shape(runs[0][0]) and stacks.is_bscan(stray):
            raise InputError(
                f"{stray}: is a B-scan that is not numbered like the rest of its folder"
            )
    return [Series(run, functools.partial(_read_stack, run, known_volume)) for run in runs]


def _read_stack(files: Sequence[Path], known_volume: bool) -> OctVolume:
    if not known_volume and stacks.is_one_volume(files) is False:
        raise UnsuitableScan(
            f"{files[0].parent}: its images look unrelated or out of order, not like one volume. "
            "If they are one, give its B-scan spacing or save it as a multi-page TIFF"
        )
    return stacks.read_volume(files, known_volume)

"""Sorts DICOM files into OCT series, photographs and other objects, and reads them."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from retina_jax import paths
from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.scans import layout, stacks
from retina_jax.scans.formats import dicom_geometry
from retina_jax.scans.formats.arrays import native
from retina_jax.scans.formats.dicom_file import (
    count_frames,
    get_bytes_per_pixel,
    read_header,
    read_pixels,
    translate_errors,
)
from retina_jax.scans.formats.dicom_geometry import Frame
from retina_jax.scans.formats.series import EYE_OF_SIDE, Role, Series, from_header
from retina_jax.scans.fundus import FundusPhoto, check_photo_size
from retina_jax.scans.images import grey_of_colour, is_dicomdir
from retina_jax.scans.volume import MAX_BSCANS, OctVolume, check_claimed_shape

_PHOTOGRAPHS = "OP", "XC"
_TOMOGRAMS = "OPT", "OCT"
_UNSPECIFIED = "OT", "SC", "", None
# Files of one B-scan each form a volume only if they agree in all of these, and in the eye.
_SERIES_KEYWORDS = "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "AcquisitionDate"


def list_series(path: Path) -> list[Series]:
    """The series of one file, or the scans and photographs that a DICOMDIR lists."""
    if not is_dicomdir(path):
        return group_series([path])
    with translate_errors(path):
        names = [r.get("ReferencedFileID") for r in read_header(path).DirectoryRecordSequence]
        listed = [Path(name) if isinstance(name, str) else Path(*name) for name in names if name]
    if any(file.is_absolute() or ".." in file.parts for file in listed):
        raise InputError(f"{path}: lists a file outside its own directory")
    # A disc's upper-case names are often mounted in lower case.
    series_list = group_series([paths.match_path(path.parent / f, str.casefold) for f in listed])
    examinations = {series.examination for series in series_list if series.role == Role.OCT}
    scans = [series for series in series_list if not _is_accessory(series, examinations)]
    return sorted(scans, key=lambda series: series.role)


def _is_accessory(series: Series, examinations: set[Hashable]) -> bool:
    """Whether it is no image, or is the localizer of one of these OCT `examinations`."""
    is_localizer = series.role == Role.LOCALIZER and series.examination in examinations
    return is_localizer or series.role == Role.AUXILIARY


def group_series(files: Sequence[Path]) -> list[Series]:
    """Joins files of one B-scan each, and splits a file that holds both eyes."""
    groups = collections.defaultdict(list)
    for file in files:
        role, examination, scan, eyes = Role.OCT, None, (file,), [None]
        # Reading that file's series reports the fault.
        with contextlib.suppress(InputError, OSError), translate_errors(file):
            role, examination, scan, eyes = _identify_file(file)
        for eye in eyes:
            groups[role, examination, scan, eye].append(file)
    return [
        Series(members, functools.partial(_read_volume, members, eye), role, examination)
        for (role, examination, _, eye), members in groups.items()
    ]


def is_photograph(path: Path) -> bool:
    """By the header, or by the colours of a secondary capture."""
    with translate_errors(path):
        header = read_header(path)
        if _is_capture(header) and header.get("Modality") not in _PHOTOGRAPHS:
            is_colour = header.SamplesPerPixel == 3 and count_frames(header) == 1
            return is_colour and layout.is_photograph(read_pixels(path, header)[0])
        return _is_photography(header)


def read_photograph(path: Path, eye: str | None) -> FundusPhoto:
    with translate_errors(path):
        header = read_header(path)
        if not (_is_photography(header) or _is_capture(header)) or count_frames(header) != 1:
            raise UnsuitableScan(f"{path}: is not a single ophthalmic photograph")
        check_photo_size(header.Rows, header.Columns, str(path))
        eye = eye or _get_eye(Frame(header, 0))
        return FundusPhoto(read_pixels(path, header)[0], eye, str(path), True)


def _identify_file(path: Path) -> tuple[Any, ...]:
    """Its role, its examination, a key that the files of one scan share, and its eyes."""
    header = read_header(path)
    role, count = _get_role(header), min(count_frames(header), MAX_BSCANS)
    scan: tuple[object, ...] = (path,)
    has_order = header.get("InstanceNumber") is not None or Frame(header, 0).position is not None
    if role == Role.OCT and count == 1 and header.get("SeriesInstanceUID") and has_order:
        scan = tuple(str(header.get(keyword)) for keyword in _SERIES_KEYWORDS)
    eyes = dict.fromkeys(_get_eye(Frame(header, index)) for index in range(max(count, 1)))
    return role, str(header.get("StudyInstanceUID")), scan, list(eyes)


def _get_class_name(header: Any) -> str:
    """Such as "Raw Data Storage". Empty for a private class."""
    sop_class = uid.UID(str(header.get("SOPClassUID", "")))
    return sop_class.name if sop_class.keyword else ""


def _is_photography(header: Any) -> bool:
    is_photography = header.get("Modality") in _PHOTOGRAPHS
    return "Rows" in header and (is_photography or "Photography" in _get_class_name(header))


def _is_capture(header: Any) -> bool:
    is_ophthalmic = header.get("Modality") in (*_UNSPECIFIED, *_TOMOGRAMS, *_PHOTOGRAPHS)
    return is_ophthalmic and "Secondary Capture" in _get_class_name(header)


def _get_role(header: Any) -> Role:
    name = _get_class_name(header)
    if name and ("Image Storage" not in name or "En Face" in name):
        return Role.AUXILIARY
    if not name and header.SOPClassUID and "Rows" not in header:
        return Role.AUXILIARY
    if _is_photography(header):
        is_grey = header.PhotometricInterpretation.startswith("MONOCHROME")
        return Role.LOCALIZER if is_grey else Role.IMAGE
    is_colour_capture = _is_capture(header) and header.SamplesPerPixel == 3
    return (
        Role.OCT if header.get("Modality") in _TOMOGRAMS and not is_colour_capture else Role.IMAGE
    )


def _get_eye(frame: Frame) -> str | None:
    in_frame = frame.value("FrameAnatomySequence", "FrameLaterality")
    sides = in_frame, frame.header.get("ImageLaterality"), frame.header.get("Laterality")
    return next(filter(None, (EYE_OF_SIDE.get(str(side)) for side in sides)), None)


def _check_is_oct(header: Any, path: Path) -> None:
    role = _get_role(header)
    if role == Role.AUXILIARY:
        name = _get_class_name(header).removesuffix(" Storage") or "private"
        raise UnsuitableScan(f"{path}: is a DICOM {name} object, not a scan")
    if is_photograph(path):
        raise UnsuitableScan(f"{path}: is a photograph; see read_fundus")
    if role != Role.OCT and not _is_capture(header):
        raise UnsuitableScan(f"{path}: is not an OCT scan")


def _read_volume(files: Sequence[Path], eye: str | None) -> OctVolume:
    path, headers = files[0], {}
    for file in files:
        with translate_errors(file):
            headers[file] = read_header(file)
    with translate_errors(path):
        first = headers[path]
        _check_is_oct(first, path)
        shape = sum(map(count_frames, headers.values())), first.Rows, first.Columns
        check_claimed_shape(shape, str(path), max(map(get_bytes_per_pixel, headers.values())))
        frames = [
            Frame(header, index, file)
            for file, header in headers.items()
            for index in range(count_frames(header))
        ]
        frames = [frame for frame in frames if _get_eye(frame) == eye]
        frames, has_positions = dicom_geometry.sort_frames(frames, path)
        dicom_geometry.check_pattern(frames, has_positions, path)
        spacing_um, raster = dicom_geometry.geometry(frames, path)
    images = {}
    for file, header in headers.items():
        with translate_errors(file):
            if (header.Rows, header.Columns) != shape[1:]:
                raise InputError(f"{file}: differs in size from the rest of its series")
            images[file] = grey_of_colour(read_pixels(file, header))
    voxels = native(np.stack([images[frame.path or path][frame.number] for frame in frames]))
    volume = from_header(voxels, path, spacing_um, eye, raster)
    volume = dataclasses.replace(volume, is_stacked=len(files) > 1 and not has_positions)
    if _is_capture(first):
        volume = layout.extract_bscans(volume)
    is_unproven = volume.is_stacked and not volume.spacing_um.bscan
    return stacks.warn_if_doubtful(volume) if is_unproven else volume

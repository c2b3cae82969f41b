"""Finds the volumes among a folder's images."""

import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from retina_jax.errors import InputError, UnsuitableScan
from retina_jax.scans import appearance, layout
from retina_jax.scans.images import image_shape, preview, read_image, read_stack
from retina_jax.scans.resampling import in_threads
from retina_jax.scans.volume import OctVolume

_SAMPLE = 16
_MIN_CONFIDENT_COUNT = 12  # With fewer images, unrelated ones can fall in order by chance.
_PANEL_SIDE = 256  # Enough for `layout` to find a seam.
_TIME_WORD = re.compile(
    r"(visit|week|wk|month|day|year|follow.?up|session|time.?point|exam)[\W_]*$", re.IGNORECASE
)


def named_stacks(files: Sequence[Path]) -> list[list[Path]]:
    """The runs of numbered files, or else all the files, without a localizer at either end."""
    by_pattern = collections.defaultdict(list)
    for file in files:
        by_pattern[_pattern(file)].append(file)
    runs = [run for alike in by_pattern.values() for run in _runs(alike)]
    return [_without_localizers(run) for run in runs or [list(files)] if run]


def is_photograph(file: Path) -> bool:
    return layout.is_photograph(preview(file, _PANEL_SIDE))


def is_bscan(file: Path) -> bool:
    if is_photograph(file):
        return False
    return appearance.layering(_thumbnail(file)) > appearance.CLEARLY_LAYERED


def is_localizer(file: Path) -> bool:
    """Whether it is a sound grey image that is not a B-scan."""
    with contextlib.suppress(InputError):
        return not (is_photograph(file) or is_bscan(file))
    return False


def is_one_volume(files: Sequence[Path]) -> bool | None:
    """By a sample of the images. None if they are not B-scans. A damaged one has no vote."""

    def look(file: Path) -> tuple[tuple[int, ...], np.ndarray] | None:
        with contextlib.suppress(InputError):
            if (shape := image_shape(file))[0] == 1:
                return shape, _thumbnail(file)
        return None

    sample = files[:: -(-len(files) // _SAMPLE)] if len(files) > 1 else []
    seen = list(filter(None, in_threads(look, sample)))
    if len(seen) < 2:
        return None
    shapes, thumbnails = zip(*seen, strict=True)
    if np.median([*map(appearance.layering, thumbnails)]) < appearance.CLEARLY_LAYERED:
        return None
    one_size = max(collections.Counter(shapes).values()) > 0.75 * len(shapes)
    has_bscan_names = _names_give_an_order(files) and not _is_time_series(files)
    return one_size and has_bscan_names and appearance.is_in_sequence(thumbnails)


def read_volume(files: Sequence[Path], known_volume: bool = False) -> OctVolume:
    """Unless `known_volume`, the volume has a warning if its images may be separate scans."""
    if not _names_give_an_order(files):
        raise UnsuitableScan(
            f"{files[0].parent}: its images' names give no order. Number them, or add the XML file "
            "that was exported with them"
        )
    if numbers := _counter(files):
        steps = np.diff(numbers)
        if _is_regular(numbers) and (gaps := np.flatnonzero(steps != steps.min()).tolist()):
            raise InputError(
                f"{files[0].parent}: a B-scan is missing between {files[gaps[0]].name} and "
                f"{files[gaps[0] + 1].name}"
            )
    volume = layout.from_images(read_stack(files), str(files[0].parent))
    volume = dataclasses.replace(volume, is_stacked=True)
    if _is_time_series(files):
        return _add_doubt(volume, "their names count visits")
    return volume if known_volume else warn_if_doubtful(volume)


def warn_if_doubtful(volume: OctVolume) -> OctVolume:
    """Adds a warning unless the appearance of its separate images proves them one volume."""
    if (count := volume.shape[0]) == 1:
        return volume
    if count < _MIN_CONFIDENT_COUNT:
        return _add_doubt(volume, "they are too few to tell by their appearance")
    thumbnails = list(map(appearance.thumbnail, volume.voxels[:: count // _SAMPLE or 1]))
    if not appearance.is_clearly_in_sequence(thumbnails):
        return _add_doubt(volume, "their order is not evident")
    return volume


def _add_doubt(volume: OctVolume, cause: str) -> OctVolume:
    warning = f"Check that these {volume.shape[0]} images are one scan of one eye: {cause}."
    return dataclasses.replace(volume, warnings=(*volume.warnings, warning))


def _is_time_series(files: Sequence[Path]) -> bool:
    """Whether the number that differs between the names follows a word such as "visit"."""
    if len(files) < 2 or (field := _counting_field(files)) is None:
        return False
    return bool(_TIME_WORD.search(re.split(r"\d+", files[0].stem)[field]))


def _pattern(file: Path) -> str:
    return re.sub(r"\d+", "0", file.stem.lower())


def _names_give_an_order(files: Sequence[Path]) -> bool:
    """Not so for a HEYEX export, whose hexadecimal names start again in mid-volume."""
    return len(set(map(_pattern, files))) == 1 or not any(map(_numbers, files))


def _numbers(file: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", file.stem)))


def _counting_field(files: Sequence[Path]) -> int | None:
    """Which number in the names counts B-scans: the first by which all the files differ."""
    numbers = list(map(_numbers, files))
    fields = range(min(map(len, numbers)))
    return next((k for k in fields if len({n[: k + 1] for n in numbers}) == len(files)), None)


def _counter(files: Sequence[Path]) -> list[int]:
    field = _counting_field(files)
    return [] if field is None or len(files) < 2 else [_numbers(file)[field] for file in files]


def _is_regular(numbers: Sequence[int]) -> bool:
    """Whether they count, perhaps with gaps, unlike times or random names."""
    steps = np.diff(numbers)
    return bool(0 < steps.min() <= 100 and 2 * (steps == steps.min()).sum() >= len(steps))


def _runs(alike: Sequence[Path]) -> list[list[Path]]:
    if (field := _counting_field(alike)) is None:
        return []
    runs = [list(run) for _, run in itertools.groupby(alike, lambda file: _numbers(file)[:field])]
    return [run for run in runs if len(run) > 1 and _is_regular(_counter(run))]


def _without_localizers(run: list[Path]) -> list[Path]:
    with contextlib.suppress(InputError):  # Reading the volume reports a damaged file.
        for end, neighbour in (0, 1), (-1, -2):
            if len(run) < 2 or image_shape(run[end]) == image_shape(run[neighbour]):
                continue
            if not is_bscan(run[end]) and (len(run) > 2 or is_bscan(run[neighbour])):
                del run[end]
    return run


def _thumbnail(file: Path) -> np.ndarray:
    return appearance.thumbnail(layout.from_images(read_image(file)[:1], str(file)).voxels[0])

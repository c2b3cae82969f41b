"""Finds the scans of a study, in folders or a manifest, without decoding them."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from retina_jax.datasets.manifest import Row
from retina_jax.errors import InputError
from retina_jax.scans import read, stacks
from retina_jax.scans.formats.heyex_xml import is_heyex_xml
from retina_jax.scans.formats.series import Role, Series
from retina_jax.scans.fundus import FundusPhoto, read_fundus
from retina_jax.scans.images import files_in, is_dicomdir
from retina_jax.scans.volume import OctVolume

_log = logging.getLogger(__name__)
_MOST_LOCALIZERS = 2
_ALONE = (
    "Measured alone: the images beside it do not look like one volume. If they are one, list "
    "their folder in a manifest with its bscan_spacing_um."
)

type Scan = OctVolume | FundusPhoto


@dataclasses.dataclass(frozen=True, slots=True)
class Input:
    """One row of the results.

    Attributes:
        name: its path, as the user would write it.
        files: all that it is read from.
        read: raises InputError for anything that was wrong with it, even while it was listed.
        role, examination: those of its series.
    """

    name: str
    files: Sequence[Path]
    read: Callable[[], Scan]
    series_index: int | None = None
    notes: Sequence[str] = ()
    row: Row | None = None
    role: Role = Role.OCT
    examination: Hashable = None


class Finder:
    def __init__(self, is_own_file: Callable[[Path], bool] = lambda file: False) -> None:
        """`is_own_file` tells an earlier output, which a search skips."""
        self._is_own_file = is_own_file
        self._skipped: collections.Counter[str] = collections.Counter()
        # A listing can hold a whole parsed file, so only the latest are kept.
        self._list_series = functools.lru_cache(4)(read.list_series)

    def in_paths(self, paths: Sequence[Path]) -> Iterator[Input]:
        """A file in `paths` always gets a row. A scan that is reached twice gets only one."""
        # Links under other names count: some archives keep equal files only once.
        seen: set[Hashable] = set()
        examinations, localizers = set(), []

        def is_new(one: Input) -> bool:
            key = Path(one.name).absolute(), one.series_index, len(one.files)
            was_seen = key in seen
            seen.add(key)
            return not was_seen

        for path in paths:
            is_searched = path.is_dir()
            for one in self._in_tree(path) if is_searched else self._at(path, str(path)):
                if one.role == Role.OCT:
                    examinations.add(one.examination)
                if is_searched and one.role == Role.AUXILIARY:
                    self._skipped["non-image DICOM"] += 1
                elif is_searched and one.role == Role.LOCALIZER:
                    localizers.append(one)  # Its OCT series may be in a later directory.
                elif is_new(one):
                    yield one
        for one in filter(is_new, localizers):
            if one.examination in examinations:
                self._skipped["DICOM localizer"] += 1
            else:
                yield one
        if self._skipped:
            kinds = ", ".join(f"{n} {suffix or 'unnamed'}" for suffix, n in self._skipped.items())
            _log.info("Skipped files that are not scans: %s.", kinds)

    def in_row(self, row: Row) -> list[Input]:
        """A folder is one volume here, as it is in training."""
        name = row.cells["path"]
        try:
            if row.problem:
                raise InputError(row.problem)
            found = self._at(row.path, name, bool(row.text("bscan_spacing_um")))
            if (index := row.series_index) is not None and found[0].files:
                with row.naming_errors():
                    found = [found[read.chosen_index(len(found), index, row.path)]]
        except InputError as error:
            found = [_failed(name, error)]
        return [dataclasses.replace(one, row=row) for one in found]

    def _at(self, path: Path, name: str, known_volume: bool = False) -> list[Input]:
        try:
            with read.naming_os_errors(path):
                found = self._list_series(path, known_volume)
        except InputError as error:
            return [_failed(name, error)]

        def read_series(index: int) -> Scan:
            series = self._list_series(path, known_volume)[index]
            if len(series.files) == 1 and read.is_photograph(series.files[0]):
                return read_fundus(series.files[0])
            return series.read()

        return [
            Input(
                name,
                series.files,
                functools.partial(read_series, index),
                _index(index, found),
                role=series.role,
                examination=series.examination,
            )
            for index, series in enumerate(found)
        ]

    def _in_tree(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Input]:
        if (real := folder.resolve()) in above or folder.name == "__MACOSX":
            return
        try:
            entries = files_in(folder)
        except OSError as error:
            yield _failed(str(folder), InputError(f"{folder}: {error.strerror}"))
            return
        folders = [entry for entry in entries if entry.is_dir()]
        # The search finds every file that a DICOMDIR lists.
        files = [e for e in entries if not (e.is_dir() or is_dicomdir(e) or self._is_own_file(e))]
        place = {str(entry): index for index, entry in enumerate(entries)}
        yield from sorted(self._in_folder(folder, files), key=lambda one: place.get(one.name, -1))
        for inner in folders:
            yield from self._in_tree(inner, (*above, real))

    def _in_folder(self, folder: Path, files: Sequence[Path]) -> Iterator[Input]:
        formats = collections.defaultdict(list)
        for file in files:
            formats[_format(file)].append(file)
        others, images, dicoms = (formats.pop(name, []) for name in (None, "image", "dicom"))
        named = itertools.chain(*formats.values())
        exports = [one for file in named for one in self._at(file, str(file))]
        taken = {file for one in exports for file in one.files}
        self._skipped.update(file.suffix.lower() for file in others if file not in taken)
        yield from exports
        series_list = read.dicom_series(dicoms)
        for file in {series.files[0] for series in series_list if len(series.files) == 1}:
            yield from self._at(file, str(file))
        for series in series_list:
            if len(series.files) > 1:
                name = str(series.files[0])
                yield Input(name, series.files, series.read, examination=series.examination)
        yield from self._in_images(folder, [file for file in images if file not in taken])

    def _in_images(self, folder: Path, images: Sequence[Path]) -> Iterator[Input]:
        runs = stacks.named_stacks(images)
        judged = [(run, stacks.is_one_volume(run)) for run in runs]
        volumes = [run for run, verdict in judged if verdict]
        refused = {file for run, verdict in judged if verdict is False for file in run}
        singles = set(images).difference(*volumes)
        few = volumes and len(singles) <= _MOST_LOCALIZERS * len(volumes)
        localizers = sorted(filter(stacks.is_localizer, singles)) if few else []
        for run in volumes:
            notes = [f"Stacked from {len(run)} images, {run[0].name} to {run[-1].name}."]
            notes += [f"Took {file.name} for a localizer." for file in localizers]
            name = str(folder if len(volumes) == 1 else run[0])
            yield Input(name, run, functools.partial(stacks.read_volume, run), notes=notes)
        for file in singles.difference(localizers):
            for one in self._at(file, str(file)):
                yield dataclasses.replace(one, notes=[_ALONE] * (file in refused))


def _format(file: Path) -> str | None:
    try:
        module = read.format_of(file)
        return None if module == "heyex_xml" and not is_heyex_xml(file) else module
    except OSError:
        return "unreadable"  # It may be a scan, so it gets a row that says why.


def _index(index: int, found: Sequence[Series]) -> int | None:
    return index if len(found) > 1 else None


def _failed(name: str, error: InputError) -> Input:
    kind, message = type(error), str(error)  # The error itself would keep its frames alive.

    def fail() -> Scan:
        raise kind(message)

    return Input(name, (), fail)

"""Finds a public set's files in a user's own download, however deep it was unzipped."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import natsort

from retina_jax.datasets.manifest import Row
from retina_jax.errors import InputError


@dataclasses.dataclass(frozen=True, slots=True)
class Listed(Row):
    """A file in a download. No table holds the row, so its errors name the file alone."""

    @classmethod
    def of(cls, download: Path, file: Path, /, **cells: str) -> Self:
        return cls(download / "files", 0, {"path": file.relative_to(download).as_posix(), **cells})

    @property
    def where(self) -> str:
        return str(self.manifest.parent)


def matching(download: Path, pattern: str, example: str) -> list[tuple[Path, re.Match[str]]]:
    """The files whose path ends in `pattern`, in any letter case, in natural order."""
    wanted = re.compile(rf"(?:^|/){pattern}$", re.IGNORECASE)
    files = natsort.natsorted(_files(download), key=str, alg=natsort.ns.IGNORECASE)
    found = [
        (path, match) for path in files if (match := wanted.search(path.absolute().as_posix()))
    ]
    if not found:
        raise InputError(f"{download}: has no file such as {example}")
    return found


def matching_once(download: Path, pattern: str, example: str) -> list[tuple[Path, re.Match[str]]]:
    """The same, but refuses a download that holds two copies of a file."""
    found = matching(download, pattern, example)
    first: dict[str, Path] = {}
    for path, match in found:
        if (other := first.setdefault(match[0].lower(), path)) != path:
            raise InputError(f"{download}: has both {other} and {path}; name one copy's folder")
    return found


def _files(download: Path) -> Iterator[Path]:
    for folder, _, names in download.walk(follow_symlinks=True):
        yield from (folder / name for name in names)

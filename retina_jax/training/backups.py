"""Replaces output files without losing what they held."""

import datetime
import itertools
import logging
import threading
from pathlib import Path

from retina_jax.training import workdir

_log = logging.getLogger(__name__)
DIRECTORY = "backups"


class Backups:
    """Keeps each file of `output_directory` that one run replaces or removes.

    They go under `backups/<UTC time>/`, which is made for the first of them.
    """

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._directory: Path | None = None
        self._lock = threading.Lock()

    def write(self, name: str, content: bytes) -> None:
        """`name` is relative to the output directory. A file with equal content is left alone."""
        path = self._output_directory / name
        if path.exists():
            if (earlier := path.read_bytes()) == content:
                return
            self._save(name, earlier)
        workdir.write_bytes(path, content)

    def remove(self, name: str) -> None:
        if (path := self._output_directory / name).exists():
            self._save(name, path.read_bytes())
            path.unlink()

    def _save(self, name: str, content: bytes) -> None:
        with self._lock:
            if not self._directory:
                time = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H%M%SZ}"
                names = itertools.chain([time], (f"{time}-{n}" for n in itertools.count(2)))
                candidates = (self._output_directory / DIRECTORY / name for name in names)
                self._directory = next(path for path in candidates if not path.exists())
                _log.warning("The earlier outputs that change are kept in %s.", self._directory)
        workdir.write_bytes(self._directory / name, content)

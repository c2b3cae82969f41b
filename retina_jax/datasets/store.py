"""Prepared examples, kept on disk so that memory does not grow with the data."""

import array
import os
import pickle
import tempfile
import threading
import weakref
from typing import IO, Any


class Store[T]:
    """A list in a file with no name, which the system frees even if the run is killed."""

    def __init__(self) -> None:
        self._attach(tempfile.TemporaryFile(), array.array("q", [0]))  # noqa: SIM115

    def _attach(self, file: IO[bytes], offsets: "array.array[int]") -> None:
        self._file, self._offsets, self._lock = file, offsets, threading.Lock()
        weakref.finalize(self, file.close)

    def append(self, item: T) -> None:
        with self._lock:
            try:
                self._file.seek(self._offsets[-1])
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                cause = f"{error.strerror} for the prepared scans; set TMPDIR to a larger disk"
                raise OSError(error.errno, cause, tempfile.gettempdir()) from error
            self._offsets.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        start, stop = self._offsets[index], self._offsets[index + 1]
        with self._lock:
            self._file.seek(start)
            content = self._file.read(stop - start)
        return pickle.loads(content)

    def __getstate__(self) -> tuple[str, Any]:
        """On Linux, a worker process can open the same file."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}", self._offsets

    def __setstate__(self, state: tuple[str, Any]) -> None:
        self._attach(open(state[0], "rb"), state[1])  # noqa: PTH123, SIM115

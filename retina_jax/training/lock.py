"""Keeps a second run out of a workdir that is in use. A run that was killed leaves it free."""

import contextlib
import functools
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from retina_jax import paths
from retina_jax.errors import InputError
from retina_jax.training import hosts

_log = logging.getLogger(__name__)
_NAME = ".lock"
_BEAT_SECONDS, _BEATS_TO_EXPIRE = 10.0, 6


def exclusive[T](run: Callable[[Any, Path], T]) -> Callable[[Any, str | os.PathLike[str]], T]:
    """Holds the workdir while `run(config, workdir)` does."""

    @functools.wraps(run)
    def locked(config: Any, workdir: str | os.PathLike[str]) -> T:
        folder = paths.locate(workdir)
        hold = _leased if paths.in_bucket(folder) else locked_folder
        with contextlib.ExitStack() as stack:
            hosts.on_first(stack.enter_context, hold(folder))
            return run(config, folder)

    return locked


def _in_use(workdir: Path) -> InputError:
    return InputError(f"{workdir}: is in use by another run; stop that one, or use a new folder")


@contextlib.contextmanager
def locked_folder(workdir: Path) -> Iterator[None]:
    """The system frees a file's lock when its process ends, however it ends."""
    new, lock = not workdir.exists(), filelock.FileLock(workdir / _NAME, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(workdir) from None
    try:
        yield
    finally:
        unused = [path.name for path in workdir.iterdir()] == [_NAME]
        lock.release()
        if unused:  # A mistake in the command leaves nothing behind.
            (workdir / _NAME).unlink(missing_ok=True)
            if new:
                workdir.rmdir()


@contextlib.contextmanager
def _leased(workdir: Path) -> Iterator[None]:
    """A bucket has no locks. Its holder rewrites an object, and one that stays the same is stale.

    Each write is conditional on the object's generation, so of two runs only one can succeed.
    """
    import tensorstore

    store = tensorstore.KvStore.open(f"{workdir}/").result()
    seen = store.read(_NAME).result()
    generation = seen.stamp.generation
    if seen.state == "value":
        _log.warning("%s is locked; waiting to see whether its run is alive.", workdir)
        for _ in range(_BEATS_TO_EXPIRE):
            time.sleep(_BEAT_SECONDS)
            if (seen := store.read(_NAME).result()).state != "value":
                generation = seen.stamp.generation
                break
            if seen.stamp.generation != generation:
                raise _in_use(workdir)

    def write(value: str | None) -> bool:
        nonlocal generation
        if written := store.write(_NAME, value, if_equal=generation).result().generation:
            generation = written
        return bool(written)

    def renew() -> None:
        while not ended.wait(_BEAT_SECONDS):
            try:
                if not write(uuid.uuid4().hex):
                    _log.error("%s has been taken over by another run; stopping.", workdir)
                    os._exit(1)  # Even a last checkpoint would damage that run.
            except ValueError as error:  # TensorStore's, after its own retries.
                _log.warning("%s: the lock could not be renewed: %s", workdir, error)

    if not write(uuid.uuid4().hex):
        raise _in_use(workdir)
    ended, renewing = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        ended.set()
        renewing.join()
        write(None)

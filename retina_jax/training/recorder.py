"""Writes a run's checkpoints and TensorBoard events, while its steps go on."""

import collections
import contextlib
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from retina_jax.errors import TrainingError
from retina_jax.training import checkpoints, hosts
from retina_jax.training.step import State

_FLUSH_SECONDS = 15


class Recorder:
    """One background thread, on the first host. On the others it does nothing."""

    def __init__(self, workdir: Path, first_step: int) -> None:
        self._workdir, self._thread = workdir, ThreadPoolExecutor(1)
        self._jobs: collections.deque[Future[None]] = collections.deque()
        # SummaryWriter's own thread dies on a full disk, and the next summary then waits for ever.
        self._events: Any = None
        self._flushed = time.monotonic()
        self._submit(self._open, first_step)

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        self._submit(self._write, event)

    def save(self, state: State, infos: Mapping[str, dict[str, Any]]) -> None:
        """Saves a checkpoint of each kind in `infos`, in order."""
        self._submit(self._save, state, infos)

    def check(self, wait: bool) -> None:
        """Raises if a write has failed."""
        while self._jobs and (wait or self._jobs[0].done()):
            try:
                self._jobs.popleft().result()
            except Exception as error:  # Orbax and TensorStore raise several kinds.
                raise TrainingError(
                    f"{self._workdir}: cannot be written to ({error!s:.300}). "
                    f"{last_saved(self._workdir)} The same command resumes."
                ) from error

    def close(self) -> None:
        self._thread.shutdown()
        if self._events:
            with contextlib.suppress(OSError):  # It would hide the error that ended the run.
                self._events.close()

    def _submit(self, job: Callable[..., None], *arguments: Any) -> None:
        if hosts.is_first():
            self._jobs.append(self._thread.submit(job, *arguments))

    def _open(self, first_step: int) -> None:
        (folder := self._workdir / "tensorboard").mkdir(parents=True, exist_ok=True)
        self._events = EventsWriter(str(folder / "events"))
        # This makes TensorBoard drop what an interrupted run logged after its last checkpoint.
        restart = SessionLog(status=SessionLog.START)
        self._write(Event(wall_time=time.time(), step=first_step, session_log=restart))

    def _write(self, event: Event) -> None:
        self._events.write_event(event)
        if time.monotonic() > self._flushed + _FLUSH_SECONDS:  # In a bucket, each is an upload.
            self._events.flush()
            self._flushed = time.monotonic()

    def _save(self, state: State, infos: Mapping[str, dict[str, Any]]) -> None:
        self._events.flush()
        for kind, info in infos.items():
            checkpoints.save(self._workdir, kind, state, info)


def last_saved(workdir: Path) -> str:
    latest = checkpoints.finished(workdir, "latest")
    return f"{latest[0]} is whole." if latest else "No checkpoint had been written."

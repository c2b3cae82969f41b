"""Runs parts of the benchmark side by side, since on a GPU nearly all its time is compilation.

While one process is timing, the others are suspended.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import filelock
import psutil

_LOCK = "RETINA_JAX_BENCHMARK_LOCK"
_DRAIN_SECONDS = 0.1  # For work that the others have already sent to the GPU.


def is_worker() -> bool:
    return _LOCK in os.environ


def run(commands: Sequence[Sequence[str]], jobs: int) -> Iterator[subprocess.CompletedProcess[str]]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        environment = os.environ | {_LOCK: f"{folder}/lock", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
        start = functools.partial(
            subprocess.run, env=environment, stdout=subprocess.PIPE, text=True
        )
        for future in as_completed([pool.submit(start, command) for command in commands]):
            yield future.result()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    if (
        not is_worker()
        or (lock := filelock.FileLock(os.environ[_LOCK], is_singleton=True)).is_locked
    ):
        yield
        return
    with lock, contextlib.ExitStack() as stack:
        own = {psutil.Process(), *psutil.Process().children(recursive=True)}
        for process in set(psutil.Process(os.getppid()).children(recursive=True)) - own:
            stack.enter_context(_suspended(process))
        time.sleep(_DRAIN_SECONDS)
        yield


@contextlib.contextmanager
def _suspended(process: psutil.Process) -> Iterator[None]:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()

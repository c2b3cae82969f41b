"""Several processes that run one command. With one process, each function is a plain call.

Every host must make the same calls in the same order, from its main thread. Only the first host
touches the workdir, so the others need no access to it and cannot race with it.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
import os
import pickle
import socket
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from retina_jax.errors import InputError, RetinaJaxError
from retina_jax.scans.resampling import in_threads

_log = logging.getLogger(__name__)
_ITEMS_IN_A_ROUND = 16
_CLUSTER = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"


@contextlib.contextmanager
def connected(detect_cluster: bool) -> Iterator[None]:
    """Joins the processes that the environment names, or that JAX can detect."""
    # That service would swallow a SIGTERM that comes before or after the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    address, count, index = (os.environ.get(name, "") for name in _CLUSTER)
    # A host that fails alone waits this long for the others, and then takes them down.
    initialize = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=20)
    if detect_cluster:
        try:
            initialize()
        except ValueError as error:
            raise InputError(
                f"--distributed found no TPU, Slurm, Open MPI or Kubernetes cluster ({error}); "
                f"leave it out and set {', '.join(_CLUSTER)}"
            ) from error
    elif count or index:
        if not (":" in address and count.isdigit() and index.isdigit() and int(index) < int(count)):
            raise InputError(
                f"{', '.join(_CLUSTER)} must be HOST:PORT, a count and a number under it, not "
                f"{address!r}, {count!r} and {index!r}"
            )
        initialize(address, int(count), int(index), cluster_detection_method="deactivate")
    elif jax.process_count() > 1:  # A TPU slice has several processes even when not connected.
        raise InputError(f"there are {jax.process_count()} hosts; pass --distributed to each")
    # Gloo connects at the first collective, and gives up after 30 s. Later ones wait far longer,
    # as they must while the first host waits for a stale lease.
    on_first(int)
    on_each(int)
    if not is_first():
        logging.getLogger("retina_jax").setLevel(logging.ERROR)
    try:
        yield
    except (RetinaJaxError, OSError):
        raise
    except Exception:
        if jax.process_count() == 1:
            raise
        # The others have not seen this error, or have died. A usual exit would wait for them.
        traceback.print_exc()
        _log.error("Stopping. The same command on every host resumes from the last checkpoint.")
        os._exit(1)


def is_first() -> bool:
    return jax.process_index() == 0


def own_cores() -> int:
    """This process's share of its cores, for input workers. Those need Linux."""
    if sys.platform != "linux":
        return 0
    place = socket.gethostname(), os.sched_getaffinity(0)
    cores = cv2.getNumberOfCPUs()  # Unlike Python's count, it heeds a container's quota.
    return cores // on_each(lambda: place).count(place)


def on_first[T](function: Callable[..., T], *arguments: Any) -> T:
    """Calls it on the first host alone. Every host gets its result, or its error."""
    if jax.process_count() == 1:
        return function(*arguments)
    content = _attempt(function, arguments) if is_first() else b""
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(content))))
    return _outcome(multihost_utils.broadcast_one_to_all(_padded(content, size)))


def on_each[T](function: Callable[..., T], *arguments: Any) -> list[T]:
    """Calls it on every host. Every host gets all the results, or the first error."""
    if jax.process_count() == 1:
        return [function(*arguments)]
    content = _attempt(function, arguments)
    size = int(multihost_utils.process_allgather(np.uint32(len(content))).max())
    return list(map(_outcome, multihost_utils.process_allgather(_padded(content, size))))


def share[T, R](
    function: Callable[[T], R], items: Sequence[T], title: str = "", threaded: bool = False
) -> Iterator[R]:
    """`map`, with each item computed by one host. Every host gets every result, in order.

    Hosts exchange results in rounds. One that has run out of items sends padding, which is
    dropped, so each item counts once. A `title` shows a progress bar.
    """
    count, index = jax.process_count(), jax.process_index()

    def compute(some: Sequence[T]) -> list[R]:
        return in_threads(function, some) if threaded else list(map(function, some))

    hidden = not (title and items and is_first())
    with tqdm(desc=title, total=len(items), unit="scan", mininterval=1, disable=hidden) as bar:
        for some in itertools.batched(items, count * max(1, _ITEMS_IN_A_ROUND // count)):
            results = on_each(compute, some[index::count])
            yield from (results[place % count][place // count] for place in range(len(some)))
            bar.update(len(some))


def check_all[T](read: Callable[[T], Any], items: Sequence[T]) -> None:
    """Reads held-out scans, so that a bad one stops a run before it trains and not after."""

    def check(item: T) -> None:
        read(item)

    list(share(check, items, "Checking", threaded=True))


def check_same(what: str, value: Any) -> None:
    if jax.process_count() == 1:
        return
    digests = on_each(lambda: hashlib.sha256(json.dumps(value).encode()).digest())
    if others := [str(index) for index, digest in enumerate(digests) if digest != digests[0]]:
        raise InputError(f"process {', '.join(others)} and process 0 differ in their {what}")


def _attempt(function: Callable[..., Any], arguments: Sequence[Any]) -> bytes:
    try:
        return pickle.dumps((function(*arguments), None))
    except (RetinaJaxError, OSError) as error:
        return pickle.dumps((None, error))


def _outcome(words: np.ndarray) -> Any:
    result, error = pickle.loads(words.tobytes())  # Pickle ignores what follows its end.
    if error:
        raise error
    return result


def _padded(content: bytes, size: int) -> np.ndarray:
    """To a power of two, since each length costs a compilation."""
    length = 1 << max(12, (size - 1).bit_length())
    return np.frombuffer(content.ljust(length, b"\0"), np.uint32)

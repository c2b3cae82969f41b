"""Batches examples in the background with Grain, in a thread or in worker processes."""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator

import cv2
import grain
import jax
import numpy as np
from absl import flags

type Example = dict[str, np.ndarray]


def batches(
    example: Callable[[int], Example],
    batch_size: int,
    rows: range,
    workers: int,
    start_step: int,
    stop_step: int,
) -> Generator[Example]:
    """Yields `rows` of those steps' batches. A batch is the same wherever the run starts."""
    steps = grain.MapDataset.range(start_step, stop_step)
    made = steps.map(functools.partial(_batch, example, batch_size, rows))
    # Examples hold the interpreter's lock for most of their time, so more threads gain little.
    reading = grain.ReadOptions(num_threads=0 if workers else 1, prefetch_buffer_size=4)
    dataset = made.to_iter_dataset(reading)
    if workers := min(workers, stop_step - start_step):
        if not flags.FLAGS.is_parsed():  # Grain reads its own flags, even in a notebook.
            flags.FLAGS.mark_as_parsed()
        options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)
        dataset = dataset.mp_prefetch(options, _start_worker)
    with contextlib.closing(iter(dataset)) as iterator:
        yield from iterator


def _batch(example: Callable[[int], Example], size: int, rows: range, step: int) -> Example:
    examples = [example(step * size + row) for row in rows]
    return {name: np.stack([one[name] for one in examples]) for name in examples[0]}


def _start_worker(index: int, count: int) -> None:
    jax.config.update("jax_platforms", "cpu")  # The accelerator is the parent's.
    cv2.setNumThreads(0)
    # A scheduler signals the whole process group, and the parent needs batches until it has saved.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

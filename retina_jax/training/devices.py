"""The one place that knows how many devices there are: jit on one, pmap on several."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from retina_jax.errors import InputError
from retina_jax.networks.layers import BATCH_AXIS

type Tree = Any


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compute_dtype(name: str) -> Any:
    """Resolves "auto" to bfloat16, except on the CPU, where XLA's convolutions gain nothing."""
    if name not in ("auto", "float32", "bfloat16"):
        raise InputError(f"dtype must be auto, float32 or bfloat16, not {name!r}")
    return jnp.float32 if name == "float32" or (name == "auto" and on_cpu()) else jnp.bfloat16


def in_chunks(function: Callable[[Tree], Tree], items: Tree, size: int) -> Tree:
    """Applies a compiled function to `size` rows at a time, so that any number needs one shape."""
    return joined(map(function, chunks(items, size)), len(jax.tree.leaves(items)[0]))


def chunks(items: Tree, size: int) -> Iterator[Tree]:
    """The last is padded with zeros."""

    def chunk(start: int, array: np.ndarray) -> np.ndarray:
        rows = array[start : start + size]
        if short := size - len(rows):
            rows = np.concatenate([rows, np.zeros((short, *rows.shape[1:]), rows.dtype)])
        return rows

    for start in range(0, len(jax.tree.leaves(items)[0]), size):
        yield jax.tree.map(functools.partial(chunk, start), items)


def joined(results: Iterable[Tree], count: int) -> Tree:
    """The first `count` rows of the chunks' results, on the host."""
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *_ahead(results))


def fetched(results: Iterable[jax.Array]) -> Iterator[np.ndarray]:
    """Each row of the chunks' results, on the host."""
    return itertools.chain.from_iterable(_ahead(results))


def _ahead(results: Iterable[Tree], depth: int = 3) -> Iterator[Tree]:
    """Staying a few chunks ahead keeps the device busy in bounded memory."""
    waiting: collections.deque[Tree] = collections.deque()
    for result in results:
        waiting.append(jax.copy_to_host_async(result))
        if len(waiting) > depth:
            yield jax.device_get(waiting.popleft())
    yield from map(jax.device_get, waiting)


def chunk_size(count: int) -> int:
    """On the CPU one image at a time stays in cache. An accelerator needs many to be busy.

    The usual volumes, of 25, 49, 73, 97, 121, 193 and 200 B-scans, nearly fill chunks of 25.
    """
    return 1 if on_cpu() or count == 1 else 25


@dataclasses.dataclass(frozen=True)
class Replicas:
    """Collectives over the global batch, for use inside a step. On one device they do nothing."""

    count: int = 1

    def mean(self, tree: Tree) -> Tree:
        return tree if self.count == 1 else jax.lax.pmean(tree, BATCH_AXIS)

    def gather(self, local: jax.Array) -> jax.Array:
        """Joins every device's rows."""
        return local if self.count == 1 else jax.lax.all_gather(local, BATCH_AXIS, tiled=True)

    def share(self, whole: jax.Array) -> jax.Array:
        """This device's rows of an array that all hold."""
        size = len(whole) // self.count
        return jax.lax.dynamic_slice_in_dim(whole, self.index() * size, size)

    def share_of_sum(self, whole: jax.Array) -> jax.Array:
        """This device's rows of the sum over devices."""
        return whole if self.count == 1 else jax.lax.psum_scatter(whole, BATCH_AXIS, tiled=True)

    def with_axis[T](self, function: Callable[[], T]) -> T:
        """Calls a function that has its own collectives, which need the axis even on one device."""
        if self.count > 1:
            return function()
        return jax.vmap(lambda _: function(), out_axes=None, axis_name=BATCH_AXIS)(jnp.zeros(1))

    def index(self) -> jax.Array | int:
        return 0 if self.count == 1 else jax.lax.axis_index(BATCH_AXIS)


class Devices:
    """Places state and batches on this host's devices, and compiles a step for all hosts'."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        # By host, so that each one's rows of a batch are consecutive.
        self._devices = sorted(devices or jax.devices(), key=lambda d: (d.process_index, d.id))
        self._local = [d for d in self._devices if d.process_index == jax.process_index()]
        if len(set(collections.Counter(d.process_index for d in self._devices).values())) > 1:
            raise InputError("every process must have the same number of devices")
        self.replicas = Replicas(len(self._devices))
        mesh = jax.sharding.Mesh(np.array(self._local), (BATCH_AXIS,))
        self._by_device = jax.NamedSharding(mesh, jax.P(BATCH_AXIS))

    def check_batch_size(self, batch_size: int) -> None:
        count = self.replicas.count
        if batch_size < 1 or batch_size % count:
            raise InputError(
                f"batch_size {batch_size} does not divide among {count} devices; "
                f"set --config.batch_size={max(1, -(-batch_size // count)) * count}"
            )

    def own_rows(self, batch_size: int) -> range:
        """This host's part of a global batch."""
        each = batch_size // self.replicas.count
        first = self._devices.index(self._local[0]) * each
        return range(first, first + each * len(self._local))

    def compile(self, step: Callable[[Tree, Tree], Tree]) -> Callable[[Tree, Tree], Tree]:
        """Compiles `step(state, batch)`. The state is donated."""
        if self.replicas.count == 1:
            return jax.jit(step, donate_argnums=0)
        return jax.pmap(step, BATCH_AXIS, devices=self._devices, donate_argnums=0)

    def replicate(self, tree: Tree) -> Tree:
        """Copies `tree` to each device, so that donation leaves the caller's arrays alone."""
        count = len(self._local)
        return self._place(jax.tree.map(lambda x: np.stack([np.asarray(x)] * count), tree))

    def to_host(self, tree: Tree) -> Tree:
        """One NumPy copy of a replicated tree."""
        if self.replicas.count == 1:
            return jax.tree.map(np.array, tree)
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)

    def prefetch(self, batches: Iterable[Tree], depth: int = 2) -> Iterator[Tree]:
        """Splits this host's rows among its devices, `depth` transfers ahead of their use."""
        queue: collections.deque[Tree] = collections.deque()
        count = len(self._local)
        for batch in batches:
            queue.append(
                self._place(jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch))
            )
            if len(queue) > depth:
                yield queue.popleft()
        yield from queue

    def _place(self, stacked: Tree) -> Tree:
        if self.replicas.count == 1:
            return jax.device_put(jax.tree.map(lambda x: x[0], stacked), self._devices[0])
        return jax.device_put(stacked, self._by_device)

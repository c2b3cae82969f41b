"""The latest and the best Orbax checkpoints of a workdir.

Each is `checkpoints/<latest or best>/<step>/` and holds `variables`, `optimizer` and `info`, all
unreplicated. `info` is JSON: the format version, the config, and what a task needs to predict.
"""

import errno
import itertools
import json
import logging
import math
import os
import re
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from retina_jax import paths
from retina_jax.errors import InputError
from retina_jax.training.devices import Tree
from retina_jax.training.step import State

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_COMMIT_MARKER = "commit_success.txt"
_KEEP = {"latest": 2, "best": 1}


class Damaged(InputError):
    pass


class Checkpoint(NamedTuple):
    path: Path
    info: dict[str, Any]
    variables: Tree
    optimizer: list[np.ndarray] | None  # The state's leaves, if they were asked for.

    def state(self, like: State) -> State:
        optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), self.optimizer or [])
        return State(np.array(self.info["step"], np.int32), self.variables, optimizer)


class Progress(NamedTuple):
    """How far a workdir's run has come."""

    checkpoint: Checkpoint | None = None
    best_error: float = math.inf


def finished(workdir: Path, kind: str) -> list[Path]:
    """Newest first. Orbax ends a save with a rename on a disk, and with a marker in a bucket."""
    steps = [
        path
        for path in (workdir / "checkpoints" / kind).glob("*")
        if path.name.isdigit() and (not paths.in_bucket(path) or (path / _COMMIT_MARKER).exists())
    ]
    return sorted(steps, key=lambda path: -int(path.name))


def save(workdir: Path, kind: str, state: State, info: dict[str, Any]) -> None:
    """Older checkpoints are deleted only once this one is whole."""
    import orbax.checkpoint as ocp  # Slow to import, and shipped models do without it.

    step, folder = int(state.step), paths.absolute(workdir) / "checkpoints" / kind
    earlier = [int(path.name) for path in finished(workdir, kind)]
    if step not in earlier:  # A crash may have come between saving the best and the latest.
        # A flat list does not depend on how Optax names and nests its states.
        trees = {"variables": state.variables, "optimizer": jax.tree.leaves(state.optimizer)}
        checksums = {name: _checksum(tree) for name, tree in trees.items()}
        info = {**info, "format_version": FORMAT_VERSION, "step": step, "crc32": checksums}
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        folder.mkdir(parents=True, exist_ok=True)
        _check_space(folder, trees)
        alone = _alone()
        handler = ocp.CompositeCheckpointHandler(
            composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
            **{
                name: ocp.StandardCheckpointHandler(multiprocessing_options=alone) for name in trees
            },
            info=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        )
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            arguments = ocp.args.Composite(**items, info=ocp.args.JsonSave(info))
            checkpointer.save(folder / str(step), args=arguments, force=True)
    kept = [step, *(other for other in earlier if other < step)][: _KEEP[kind]]
    for path in folder.glob("*"):
        ours = re.fullmatch(r"\d+(\.orbax-checkpoint-tmp.*)?", path.name)
        if ours and path.name not in map(str, kept):
            epath.Path(path).rmtree()


def read(path: Path, with_optimizer: bool = False) -> Checkpoint:
    try:
        info = json.loads((path / "info" / "metadata").read_bytes())
        version = info["format_version"]
    except (OSError, ValueError, KeyError) as error:
        raise Damaged(f"{path}: is damaged ({error})") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: was written by a newer retina_jax; upgrade to open it")
    variables = _restore(path, "variables", info)
    optimizer = _restore(path, "optimizer", info) if with_optimizer else None
    return Checkpoint(path, info, variables, optimizer)


def first_whole(candidates: Sequence[Path], with_optimizer: bool = False) -> Checkpoint:
    """Reports each damaged one that it passes over."""
    *newer, oldest = candidates
    for path, before in zip(newer, candidates[1:], strict=True):
        try:
            return read(path, with_optimizer)
        except Damaged as error:
            _log.warning("%s. Trying %s.", error, before)
    return read(oldest, with_optimizer)


def recover(workdir: Path) -> Progress:
    """Finds what to resume from, and moves damaged checkpoints out of the run's way."""
    latest, best = finished(workdir, "latest"), finished(workdir, "best")[:1]
    if not (candidates := latest + best):
        return Progress()
    try:
        checkpoint = first_whole(candidates, with_optimizer=True)
    except Damaged as error:
        raise Damaged(f"{error}, and no other is whole; use a new workdir") from error
    for path in candidates[: candidates.index(checkpoint.path)]:
        _set_aside(path)
    for path in best:
        try:
            return Progress(checkpoint, read(path).info["validation_error"])
        except Damaged as error:
            _log.warning("%s. The best checkpoint will be chosen among the rest.", error)
            _set_aside(path)
    return Progress(checkpoint)


def _check_space(folder: Path, trees: Tree) -> None:
    """A write that fails halfway makes Orbax print a traceback for every array."""
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves(trees)) + 2**20
    if not paths.in_bucket(folder) and shutil.disk_usage(folder).free < needed:
        cause = f"{os.strerror(errno.ENOSPC)}; a checkpoint needs {needed / 1e6:.0f} MB"
        raise OSError(errno.ENOSPC, cause)


def _set_aside(path: Path) -> None:
    folder = path.parent.parent / "damaged"
    names = (folder / f"{path.parent.name}-{path.name}-{n}" for n in itertools.count(1))
    target = next(name for name in names if not name.exists())
    if paths.in_bucket(path):  # It has no directories to rename, only objects to copy.
        _copy_objects(epath.Path(path), epath.Path(target))
        # Without its marker, what a crash leaves of the checkpoint no longer counts.
        (path / _COMMIT_MARKER).unlink()
        epath.Path(path).rmtree()
    else:
        folder.mkdir(exist_ok=True)
        path.rename(target)
    _log.warning("%s is kept as %s.", path, target)


def _copy_objects(source: epath.Path, target: epath.Path) -> None:
    for entry in source.iterdir():
        if entry.is_dir():
            _copy_objects(entry, target / entry.name)
        else:
            entry.copy(target / entry.name)


def _restore(path: Path, item: str, info: dict[str, Any]) -> Tree:
    import orbax.checkpoint as ocp

    alone = _alone()
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    try:
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            tree = checkpointer.restore(paths.absolute(path) / item)
    except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception.
        raise Damaged(f"{path}: is damaged ({error!s:.200})") from error
    if "crc32" in info and _checksum(tree) != info["crc32"][item]:
        raise Damaged(f"{path}: is damaged (the checksum of its {item} is wrong)")
    return tree


def _checksum(tree: Tree) -> int:
    """TensorStore returns a flipped bit in an array without complaint."""
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


def _alone() -> Any:
    """Orbax otherwise waits for every host."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})

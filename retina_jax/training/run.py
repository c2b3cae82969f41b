"""What every task's run shares: its checks, split, starting weights, optimizer and input."""

import functools
import logging
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import optax

from retina_jax import paths
from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.manifest import NO_PATIENT_COLUMN, Row, data_name
from retina_jax.datasets.splits import PARTS
from retina_jax.errors import InputError
from retina_jax.training import checkpoints, companions, hosts, loop, run_split
from retina_jax.training import workdir as files
from retina_jax.training.devices import Devices, Tree, on_cpu
from retina_jax.training.lineage import Lineage
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.weights import (
    COMPANIONS,
    export_weights,
    read_ancestors,
    read_lineage,
    read_weights,
)

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_log = logging.getLogger(__name__)
_BUSY_CORES = 2  # With the loop, and the accelerator's runtime.
_MAX_WORKERS = 64


def check_ranges(config: "ConfigDict", positive: Sequence[str], shares: Sequence[str]) -> None:
    for name in "num_steps", "checkpoint_every", *positive:
        if not config[name] > 0:
            raise InputError(f"{name} must be above 0, not {config[name]}")
    for name in shares:
        if not 0 <= config[name] < 1:
            raise InputError(f"{name} must be at least 0 and under 1, not {config[name]}")
    if not 0 <= config.seed < 2**31:
        raise InputError(f"seed must be from 0 to 2**31 - 1, not {config.seed}")


def updates_batch_norm(config: "ConfigDict") -> bool:
    return bool(config.get("update_batch_norm"))


class Run:
    """A new or resumed run. Nothing is written until it trains.

    Args:
        positive: the task's own fields that must be above 0.
        shares: those that must be at least 0 and under 1.

    Attributes:
        data: the manifest or TFDS data set. Empty means the simulator.
        info: what each checkpoint carries.
    """

    def __init__(
        self,
        config: "ConfigDict",
        workdir: Path,
        positive: Sequence[str] = (),
        shares: Sequence[str] = (),
    ) -> None:
        check_ranges(config, positive, shares)
        self.config, self.workdir, self.devices = config, workdir, Devices()
        self.devices.check_batch_size(config.batch_size)
        settings = config.to_dict()
        hosts.check_same("config", settings)
        self.data = data_name(config.data)
        for field in "manifest", "download" if config.data.get("download") else "tfds":
            if path := config.data.get(field):
                settings["data"][field] = str(paths.absolute(path))
        if not self.data:
            _log.warning("No data.manifest is set: training and testing on SIMULATED data.")
        self._progress = hosts.on_first(checkpoints.recover, workdir)
        earlier = {}
        if checkpoint := self._progress.checkpoint:
            earlier = checkpoint.info
            files.check_unchanged(workdir, earlier["config"], settings)
            if bool(earlier_data := data_name(earlier["config"]["data"])) != bool(self.data):
                raise InputError(
                    f"{workdir}: was trained on {earlier_data or 'the simulator'}, not on "
                    f"{self.data or 'the simulator'}; use a new workdir"
                )
            self._ancestors = hosts.on_first(read_ancestors, workdir, earlier["config"])
        elif config.init_from:
            self._ancestors = hosts.on_first(read_lineage, config.init_from)
        else:
            self._ancestors = Lineage()
        self.info: dict[str, Any] = {
            "config": settings,
            "simulated": earlier.get("simulated", not self.data),
            # Asking for more steps later must not change the learning rates so far.
            "schedule_steps": earlier.get("schedule_steps", config.num_steps),
        }
        self._split: dict[str, Any] = {part: [] for part in PARTS} | {"simulated": True}

    @property
    def resuming(self) -> bool:
        return self._progress.checkpoint is not None

    def split(
        self, rows: Sequence[Row], schema: RowSchema, balance: str = ""
    ) -> dict[str, list[Row]]:
        """The rows of each part. A resumed run is held to its first split, scans and labels."""
        hosts.check_same(f"copies of {self.data}", [row.cells for row in rows])
        if "patient" not in rows[0].cells:
            _log.warning("%s %s", self.data, NO_PATIENT_COLUMN)
        scans, ancestors = run_split.read_scans(rows, schema), self._ancestors
        if self.resuming:
            saved = hosts.on_first(files.read_json, self.workdir / files.SPLIT)
            parts = run_split.restore_parts(scans, saved, self.data)
        else:
            data, seed = self.config.data, self.config.seed
            parts = run_split.draw_parts(scans, data, seed, balance, ancestors)
        if not parts["train"]:
            raise InputError(f"{self.data}: no row has the split 'train'")
        parts = run_split.exclude_leaks(parts, ancestors)
        self._split = run_split.to_json(parts, ancestors)
        parts.pop(run_split.EXCLUDED, None)
        return {name: [row for row, _ in part] for name, part in parts.items()}

    def variables(self, fresh: Callable[[], Tree]) -> Tree:
        """Those to resume from, or those of `init_from`, or else the first host's `fresh()`."""
        if self._progress.checkpoint:
            return self._progress.checkpoint.variables
        if not (source := self.config.init_from):
            return hosts.on_first(fresh)
        variables, parent = hosts.on_first(read_weights, source)
        for section in "task", "model", "preprocessing":
            theirs, ours = parent["config"][section], self.info["config"][section]
            # A companion is named by its path, and any will do.
            if files.differences(theirs, ours).keys() - COMPANIONS.keys():
                raise InputError(
                    f"init_from {source}: its {section} is {theirs}, but this config's is {ours}"
                )
        self.info["simulated"] &= parent["simulated"]
        return variables

    def companion(self, field: str) -> companions.Weights:
        if self.resuming:
            return hosts.on_first(companions.kept, self.workdir, self.info, field)
        return hosts.on_first(companions.named, self.config, field)

    def optimizer(self) -> optax.GradientTransformation:
        settings = self.config.optimizer
        steps = self.info["schedule_steps"]
        schedule = make_schedule(settings.schedule, settings.learning_rate, steps)
        return make_optimizer(settings.name, schedule, settings.weight_decay)

    def batches(
        self, example: Callable[[int], dict[str, np.ndarray]]
    ) -> Callable[[int, int], Generator[Tree]]:
        from retina_jax.datasets import pipeline  # Bad input should not wait for Grain's import.

        size, workers = self.config.batch_size, self.config.get("input_workers", -1)
        if workers < 0:  # On the CPU the step itself needs every core.
            workers = 0 if on_cpu() else min(hosts.own_cores() - _BUSY_CORES, _MAX_WORKERS)
        rows = self.devices.own_rows(size)
        return functools.partial(pipeline.batches, example, size, rows, max(workers, 0))

    def record(self) -> None:
        """Writes the run's small files. For the first host only."""
        for field in COMPANIONS:
            if (source := self.config.preprocessing.get(field)) and not self.resuming:
                export_weights(source, self.workdir / field)
        self._ancestors.write(self.workdir)
        files.write_json(self.workdir / files.SPLIT, self._split)
        files.write_json(self.workdir / "config.json", self.info["config"])

    def train(self, task: loop.Task) -> int:
        """Returns the step that it began at."""
        hosts.on_first(self.record)
        config = self.config
        return loop.Loop(
            task,
            self.workdir,
            self.devices,
            self._progress,
            config.checkpoint_every,
            config.batch_size,
            config.seed,
            config.get("profile_steps", 0),
        ).train(config.num_steps)

"""Trains, validates, checkpoints and resumes."""

import contextlib
import dataclasses
import logging
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from tqdm import tqdm

from retina_jax.errors import Stopped, TrainingError
from retina_jax.training import hosts
from retina_jax.training.checkpoints import Progress
from retina_jax.training.devices import Devices, Tree
from retina_jax.training.pace import Pace
from retina_jax.training.recorder import Recorder, last_saved
from retina_jax.training.step import Objective, State, make_step

_log = logging.getLogger(__name__)
_LOG_EVERY = 10


@dataclasses.dataclass(frozen=True)
class Task:
    """What a task hands the loop.

    Attributes:
        variables: the network's initial variables.
        batches: yields this host's rows of the NumPy batches from a start step to a stop step.
        validate: measures variables; the lowest "error" is the best checkpoint. None skips it.
        info: JSON that every checkpoint carries.
    """

    variables: Tree
    objective: Objective
    optimizer: optax.GradientTransformation
    batches: Callable[[int, int], Generator[Tree]]
    validate: Callable[[Tree], Mapping[str, float]] | None
    info: dict[str, Any]


@dataclasses.dataclass
class Loop:
    task: Task
    workdir: Path
    devices: Devices
    progress: Progress
    checkpoint_every: int
    batch_size: int
    seed: int
    profile_steps: int = 0

    def train(self, num_steps: int) -> int:
        """Trains up to `num_steps`. Returns the step that it began at."""
        checkpoint, self._best_error = self.progress
        start = checkpoint.info["step"] if checkpoint else 0
        if start >= num_steps:
            return start
        state = State.initial(self.task.variables, self.task.optimizer)
        if checkpoint:
            state = checkpoint.state(state)
            _log.info("Resuming from step %d.", start)
        with (
            contextlib.closing(Recorder(self.workdir, start + 1)) as self._recorder,
            contextlib.closing(self.task.batches(start, num_steps)) as batches,
            _caught_signals() as self._signals,
        ):
            self._steps(
                self.devices.replicate(state), self.devices.prefetch(batches), start, num_steps
            )
        return start

    def _steps(self, state: State, batches: Iterator[Tree], start: int, stop: int) -> None:
        task, devices = self.task, self.devices
        step_function = devices.compile(
            make_step(task.objective, task.optimizer, devices.replicas, self.seed)
        )
        losses: list[jax.Array] = []
        batch, pace = next(batches), Pace()
        hidden, alone = not hosts.is_first(), jax.process_count() == 1
        with (
            tqdm(total=stop, initial=start, unit="step", mininterval=1, disable=hidden) as bar,
            contextlib.ExitStack() as tracing,
        ):
            for step in range(start + 1, stop + 1):
                if self.profile_steps > 0 and step - start in (2, 2 + self.profile_steps):
                    jax.block_until_ready(state)
                    tracing.close()
                    if step - start == 2:  # The first step compiles.
                        tracing.enter_context(jax.profiler.trace(str(self.workdir / "profile")))
                state, loss = step_function(state, batch)
                batch = pace.fetch(batches, loss)
                # One step ahead keeps the devices busy. More would delay the answer to a signal.
                jax.block_until_ready(losses[-1:])
                losses.append(loss)
                bar.update()
                due = step % self.checkpoint_every == 0 or step == stop
                # Reading a loss waits for the device, and polling for the other hosts.
                if not (due or step % _LOG_EVERY == 0 or (alone and self._signals)):
                    continue
                mean = self._mean_loss(losses, step)
                bar.set_postfix(loss=f"{mean:.4g}", refresh=False)
                self._recorder.log(step, {"train/loss": mean, **pace.lap(len(losses))})
                losses.clear()
                stopping = self._poll(wait=False)
                if due or stopping:
                    # Validating at an odd step could change which checkpoint is the best.
                    self._save(devices.to_host(state), validate=due)
                    pace.restart()
                if stopping:
                    break
        if stopping := self._poll(wait=True):
            raise Stopped(
                f"{signal.Signals(stopping).name}: saved step {step}. The same command resumes.",
                stopping,
            )
        pace.report(self.batch_size)

    def _poll(self, wait: bool) -> int:
        """The signal that any host has had, or 0. Raises on all if a write has failed."""

        def status() -> int:
            self._recorder.check(wait)
            return max(self._signals, default=0)

        return max(hosts.on_each(status))

    def _mean_loss(self, losses: list[jax.Array], step: int) -> float:
        values = np.array(self.devices.to_host(losses))
        if not (finite := np.isfinite(values)).all():
            raise self._diverged("the loss", step - len(values) + 1 + int(finite.argmin()))
        return float(values.mean())

    def _save(self, state: State, validate: bool) -> None:
        step = int(state.step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged("a parameter", step)
        # Examples and the step's randomness are pure functions of these two.
        info = self.task.info | {
            "data_position": step * self.batch_size,
            "random_state": {"seed": self.seed, "step": step},
        }
        infos = {}
        if validate and self.task.validate:
            metrics = self.task.validate(state.variables)
            rounded = {name: round(value, 3) for name, value in metrics.items()}
            _log.info("Validation at step %d: %s", step, rounded)
            self._recorder.log(step, {f"validation/{name}": x for name, x in metrics.items()})
            if metrics["error"] <= self._best_error:
                self._best_error = metrics["error"]
                infos["best"] = info | {"validation_error": metrics["error"]}
        self._poll(wait=True)  # One save at a time bounds the memory.
        # The latest goes last, or a crash between the two would lose the best for good.
        self._recorder.save(state, infos | {"latest": info})

    def _diverged(self, what: str, step: int) -> TrainingError:
        self._poll(wait=True)
        return TrainingError(
            f"{what} is not finite at step {step}; try a lower optimizer.learning_rate. "
            + hosts.on_first(last_saved, self.workdir)
        )


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C in the list. A second Ctrl-C does not wait for the save."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and caught:
            raise KeyboardInterrupt
        caught.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set a handler.
            for number in signal.SIGTERM, signal.SIGINT:
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield caught

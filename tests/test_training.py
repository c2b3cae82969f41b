"""The loop and the step, on a linear model whose answers are known."""

import dataclasses
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

from retina_jax import InputError, TrainingError
from retina_jax.errors import Stopped
from retina_jax.training import checkpoints, loop, pace
from retina_jax.training.devices import Devices
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.step import Objective, State, make_step


class LeastSquares(Objective):
    def loss(self, variables, examples):
        return (examples["x"] @ variables["params"]["w"] - examples["y"]) ** 2


def batches(start, stop):
    for step in range(start, stop):
        x = np.random.default_rng(step).normal(size=(8, 3)).astype(np.float32)
        yield {"x": x, "y": x @ np.float32([1, 2, 3])}


TASK = loop.Task(
    {"params": {"w": np.zeros(3, np.float32)}}, LeastSquares(), optax.adam(0.1), batches, None, {}
)


def train(task, workdir, num_steps, devices=1):
    devices, progress = Devices(jax.devices()[:devices]), checkpoints.recover(workdir)
    return loop.Loop(task, workdir, devices, progress, 5, 8, 0).train(num_steps)


def newest(workdir, kind="latest"):
    return checkpoints.finished(workdir, kind)[0]


def weights(workdir, kind="latest"):
    return checkpoints.read(newest(workdir, kind)).variables["params"]["w"]


@pytest.mark.parametrize("count", [1, 4])
def test_step_follows_the_global_batchs_gradient_and_donates_its_state(count):
    devices, optimizer = Devices(jax.devices()[:count]), optax.sgd(0.1)
    step = devices.compile(make_step(LeastSquares(), optimizer, devices.replicas, 0))
    (batch,) = batches(0, 1)
    old = devices.replicate(State.initial(TASK.variables, optimizer))
    state, loss = devices.to_host(step(old, next(devices.prefetch([batch]))))
    np.testing.assert_allclose(loss, np.mean(batch["y"] ** 2), rtol=1e-5)
    np.testing.assert_allclose(
        state.variables["params"]["w"], 0.2 * batch["y"] @ batch["x"] / 8, rtol=1e-5
    )
    assert old.variables["params"]["w"].is_deleted()


def test_resuming_gives_the_same_weights_on_any_device_count(tmp_path):
    assert train(TASK, tmp_path / "whole", 12) == 0
    for name, devices in ("same", 1), ("moved", 4):
        train(TASK, tmp_path / name, 7, devices)
        assert train(TASK, tmp_path / name, 12) == 7
    np.testing.assert_array_equal(weights(tmp_path / "same"), weights(tmp_path / "whole"))
    np.testing.assert_allclose(weights(tmp_path / "moved"), weights(tmp_path / "whole"), rtol=1e-5)
    assert list((tmp_path / "whole" / "tensorboard").glob("events.*"))


def test_best_checkpoint_survives_worse_ones_and_a_resume(tmp_path):
    errors = iter([3.0, 1.0, 2.0, 1.5])
    task = dataclasses.replace(TASK, validate=lambda _: {"error": next(errors)})
    train(task, tmp_path, 15)
    train(task, tmp_path, 20)
    assert [newest(tmp_path, kind).name for kind in ("best", "latest")] == ["10", "20"]


def test_a_crash_between_saving_best_and_latest_resumes(tmp_path):
    task = dataclasses.replace(TASK, validate=lambda _: {"error": 1.0})
    train(task, tmp_path, 15)
    expected = weights(tmp_path)
    shutil.rmtree(newest(tmp_path))
    assert train(dataclasses.replace(task), tmp_path, 15) == 10
    np.testing.assert_array_equal(weights(tmp_path), expected)
    np.testing.assert_array_equal(weights(tmp_path, "best"), expected)


def test_non_finite_loss_names_the_step_and_leaves_checkpoints_whole(tmp_path):
    def poisoned(start, stop):
        for step, batch in enumerate(batches(start, stop), start + 1):
            yield {**batch, "y": batch["y"] * (np.nan if step == 8 else 1)}

    with pytest.raises(TrainingError, match=r"loss is not finite at step 8.*latest/5 is whole"):
        train(dataclasses.replace(TASK, batches=poisoned), tmp_path, 20)
    assert np.isfinite(weights(tmp_path)).all()
    assert train(TASK, tmp_path, 6) == 5


DAMAGE = {
    "deleted": lambda path: shutil.rmtree(path / "variables" / "d"),
    "optimizer": lambda path: os.truncate(path / "optimizer" / "manifest.ocdbt", 9),
    "info": lambda path: (path / "info" / "metadata").write_text("{"),
    "other arrays": lambda path: shutil.copytree(
        path.with_name("5") / "variables", path / "variables", dirs_exist_ok=True
    ),
}


@pytest.fixture(scope="module")
def fifteen_steps(tmp_path_factory):
    train(TASK, folder := tmp_path_factory.mktemp("whole"), 15)
    return weights(folder)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_checkpoint_is_reported_and_kept_and_the_one_before_is_used(
    damage, tmp_path, caplog, fifteen_steps
):
    train(TASK, tmp_path, 10)
    DAMAGE[damage](newest(tmp_path))
    assert train(TASK, tmp_path, 15) == 5
    assert "latest/10: is damaged" in caplog.text
    assert (tmp_path / "checkpoints/damaged/latest-10-1/variables/_METADATA").exists()
    np.testing.assert_array_equal(weights(tmp_path), fifteen_steps)


def test_with_no_whole_checkpoint_nothing_is_touched(tmp_path):
    train(TASK, tmp_path, 10)
    for path in (before := checkpoints.finished(tmp_path, "latest")):
        DAMAGE["info"](path)
    with pytest.raises(InputError, match=r"latest/5: is damaged.*no other is whole"):
        train(TASK, tmp_path, 15)
    assert checkpoints.finished(tmp_path, "latest") == before


def test_damaged_best_is_chosen_again(tmp_path):
    errors = iter([1.0, 2.0, 3.0])
    task = dataclasses.replace(TASK, validate=lambda _: {"error": next(errors)})
    train(task, tmp_path, 10)
    DAMAGE["deleted"](newest(tmp_path, "best"))
    assert train(task, tmp_path, 15) == 10
    assert newest(tmp_path, "best").name == "15"
    assert (tmp_path / "checkpoints/damaged/best-5-1").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_without_validating_and_changes_no_result(number, tmp_path, fifteen_steps):
    def interrupted(start, stop):
        for step, batch in enumerate(batches(start, stop), start + 1):
            if step == 10:  # Three batches ahead of the step that is running.
                signal.raise_signal(number)
            yield batch

    handler = signal.getsignal(number)
    task = dataclasses.replace(TASK, batches=interrupted, validate=lambda _: {"error": 1.0})
    with pytest.raises(Stopped, match="saved step 7"):
        train(task, tmp_path, 15)
    assert signal.getsignal(number) == handler
    assert [newest(tmp_path, kind).name for kind in ("best", "latest")] == ["5", "7"]
    info = checkpoints.read(newest(tmp_path)).info
    assert (info["data_position"], info["random_state"]) == (56, {"seed": 0, "step": 7})
    assert train(TASK, tmp_path, 15) == 7
    np.testing.assert_array_equal(weights(tmp_path), fifteen_steps)


def test_a_full_disk_stops_the_run_and_loses_no_checkpoint(tmp_path, fifteen_steps):
    mount = "mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path
    if sys.platform != "linux" or subprocess.run(mount, check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        train(TASK, tmp_path, 5)
        for free in 500_000, 0:
            (tmp_path / "ballast").unlink(missing_ok=True)
            (tmp_path / "ballast").write_bytes(bytes(shutil.disk_usage(tmp_path).free - free))
            with pytest.raises(TrainingError, match=r"No space left.*latest/5 is whole"):
                train(TASK, tmp_path, 15)
        (tmp_path / "ballast").unlink()
        assert train(TASK, tmp_path, 15) == 5
        np.testing.assert_array_equal(weights(tmp_path), fifteen_steps)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_steps_go_on_during_a_save(tmp_path, monkeypatch):
    reached, save = threading.Event(), checkpoints.save

    def watched(start, stop):
        yield from batches(start, stop)
        reached.set()

    def slow_save(*arguments):
        assert reached.wait(60)
        save(*arguments)

    monkeypatch.setattr(checkpoints, "save", slow_save)
    train(dataclasses.replace(TASK, batches=watched), tmp_path, 10)
    assert [path.name for path in checkpoints.finished(tmp_path, "latest")] == ["10", "5"]


def test_uneven_batch_says_what_to_set():
    with pytest.raises(InputError, match="batch_size=16"):
        Devices().check_batch_size(14)


def test_papers_schedule_and_rmsprop():
    schedule = make_schedule("tenth_at_half", 1e-3, 880)
    np.testing.assert_allclose(
        [schedule(s) for s in (0, 439, 440, 879)], [1e-3, 1e-3, 1e-4, 1e-4], rtol=1e-6
    )
    optimizer, gradient = make_optimizer("rmsprop", schedule, 0), np.float32([0.01, -2])
    update, _ = optimizer.update(gradient, optimizer.init(gradient), gradient)
    np.testing.assert_allclose(
        update, -1e-3 * gradient / np.sqrt(0.1 * gradient**2 + 1e-6), rtol=1e-5
    )


def test_a_fetch_counts_as_a_wait_only_if_the_step_has_ended(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    timer = pace.Pace()
    assert timer.lap(1) == {}
    for ended in False, True:
        assert timer.fetch(iter("a"), SimpleNamespace(is_ready=lambda ended=ended: ended)) == "a"
    assert timer.lap(2) == {"train/steps_per_second": 2 / 4, "train/input_wait_percent": 25}


@pytest.mark.parametrize("steps", [2, 50])
def test_profile_steps_writes_one_trace(tmp_path, steps):
    devices, progress = Devices(jax.devices()[:1]), checkpoints.recover(tmp_path)
    loop.Loop(TASK, tmp_path, devices, progress, 5, 8, 0, profile_steps=steps).train(6)
    [trace] = tmp_path.glob("profile/plugins/profile/*/*.xplane.pb")
    assert b"jit_step" in trace.read_bytes()

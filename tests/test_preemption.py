"""Runs of main.py that are killed, stopped, crowded or out of space."""

import os
import resource
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
from jax.flatten_util import ravel_pytree
from processes import TINY, Process, cluster, command, figures, saved

from retina_jax import InputError
from retina_jax.training import checkpoints, lock
from retina_jax.training.weights import read_weights

STEPS = 60


@pytest.fixture(scope="module")
def train(manifest):
    def arguments(workdir, **fields):
        usual = {"data.manifest": manifest, "num_steps": STEPS, "checkpoint_every": 4}
        return command("fovea", workdir, TINY | usual | fields)

    return arguments


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    """A run that nothing interrupted."""
    folder = tmp_path_factory.mktemp("whole")
    with Process(train(folder / "run"), folder / "log") as process:
        process.ends()
    return folder / "run"


def assert_identical(workdir, whole):
    for kind in "latest", "best":
        np.testing.assert_equal(saved(workdir, kind), saved(whole, kind))
    assert figures(workdir) | {"resumed_from_step": 0} == figures(whole)
    assert not list(workdir.glob("checkpoints/*/*tmp*"))
    assert not (workdir / "checkpoints/damaged").exists()


def has_saved(workdir, step):
    return lambda: any(int(c.name) >= step for c in checkpoints.finished(workdir, "latest"))


def is_saving(workdir):
    return lambda: any(workdir.glob("checkpoints/latest/*tmp*/variables*"))


def test_kill_sigterm_and_a_write_that_fails_halfway_change_no_bit(train, whole, tmp_path):
    workdir, log = tmp_path / "run", tmp_path / "log"
    with Process(train(workdir, input_workers=1), log) as process:
        process.reaches(has_saved(workdir, 4))
        with pytest.raises(InputError, match="is in use by another run"):
            lock.exclusive(lambda *_: None)(None, workdir)
        children = psutil.Process(process.pid).children()
        process.reaches(is_saving(workdir))
        process.kill()
    assert children
    _, alive = psutil.wait_procs(children, 10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    with Process(train(workdir), log, start_new_session=True) as process:
        process.reaches(has_saved(workdir, 20))
        os.killpg(process.pid, signal.SIGTERM)
        message = process.ends(143)
    assert f"SIGTERM: saved step {saved(workdir)[0]}." in message

    with Process(train(workdir), log) as process:
        process.reaches(has_saved(workdir, 40))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (8000, 8000))
        process.ends(1)

    with Process(train(workdir), log) as process:
        process.ends()
    assert 40 <= figures(workdir)["resumed_from_step"] < STEPS
    assert_identical(workdir, whole)


@pytest.mark.long
def test_one_host_of_two_dies_or_is_stopped_and_the_run_goes_on_anywhere(train, whole, tmp_path):
    workdir = tmp_path / "run"
    with cluster(train(workdir), tmp_path, devices=1) as (first, second):
        first.reaches(has_saved(workdir, 4))
        second.kill()
        assert first.wait(200) != 0
    with cluster(train(workdir), tmp_path, devices=1) as (first, second):
        first.reaches(has_saved(workdir, 24))
        second.terminate()
        assert all("SIGTERM: saved step" in process.ends(143) for process in (first, second))
    with Process(train(workdir), tmp_path / "log") as process:
        process.ends()
    ours, theirs = (ravel_pytree(read_weights(run, "latest")[0])[0] for run in (workdir, whole))
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


@pytest.mark.parametrize("fault", ["config", "file"])
def test_one_hosts_mistake_is_named_on_both(train, manifest, tmp_path, fault):
    copy = shutil.copytree(manifest.parent, tmp_path / "data") / manifest.name
    for file in copy.parent.glob("eye*/2.png"):
        os.truncate(file, 100)
    # Each host has its own copy of the data under one name.
    (tmp_path / "0").mkdir()
    (tmp_path / "0/data").symlink_to(manifest.parent)

    def arguments(host):
        fields = {"data.manifest": f"data/{manifest.name}", "seed": host * (fault == "config")}
        return ["env", "--chdir", tmp_path / ("0", "")[host], *train(tmp_path / "run", **fields)]

    cause = {"config": "process 1 and process 0 differ in their config", "file": "2.png: cannot be"}
    with cluster(arguments, tmp_path, devices=1) as processes:
        for process in processes:
            assert cause[fault] in (message := process.ends(1))
            assert "Traceback" not in message
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_a_host_without_the_data_says_so_and_ends_the_job(train, manifest, tmp_path):
    def arguments(host):
        fields = {"data.manifest": manifest.name}
        return [
            "env",
            "--chdir",
            (manifest.parent, tmp_path)[host],
            *train(tmp_path / "run", **fields),
        ]

    with cluster(arguments, tmp_path, devices=1) as processes:
        assert all(process.wait(200) for process in processes)
    assert "error: eyes.csv: No such file" in processes[1].log.read_text()


@pytest.mark.long
def test_twenty_kills_at_random_moments_change_no_bit(train, tmp_path):
    """Half come in the middle of a save, and the rest at any time from the start of a process."""
    longer = {"num_steps": 600}
    with Process(train(tmp_path / "whole", **longer), tmp_path / "log") as process:
        began = time.monotonic()
        process.reaches(has_saved(tmp_path / "whole", 24))
        span = time.monotonic() - began
        process.ends()
    rng, workdir = np.random.default_rng(0), tmp_path / "run"
    for kill in range(20):
        with Process(train(workdir, **longer), tmp_path / "log") as process:
            latest = checkpoints.finished(workdir, "latest")
            step = int(latest[0].name) if latest else 0
            if kill % 2:
                process.reaches(has_saved(workdir, step + 1))
                process.reaches(is_saving(workdir))
            else:  # A fast machine must still leave steps for the later kills.
                moment, far = time.monotonic() + rng.uniform(0, span), has_saved(workdir, step + 32)
                process.reaches(lambda moment=moment, far=far: time.monotonic() > moment or far())
            time.sleep(rng.uniform(0, 0.05 if kill % 2 else 0.2))
            process.kill()
            process.ends(-signal.SIGKILL)
    with Process(train(workdir, **longer), tmp_path / "log") as process:
        process.ends()
    assert figures(workdir)["resumed_from_step"] >= 40
    assert_identical(workdir, tmp_path / "whole")


@pytest.mark.long
@pytest.mark.parametrize("dying", [0, 1])
def test_a_host_that_dies_changes_no_bit(train, tmp_path, dying):
    for name in "whole", "run":
        if name == "run":
            with cluster(train(tmp_path / name), tmp_path) as processes:
                processes[0].reaches(has_saved(tmp_path / name, 12))
                processes[dying].kill()
                assert processes[1 - dying].wait(200) != 0
        with cluster(train(tmp_path / name), tmp_path) as processes:
            for process in processes:
                process.ends()
    assert_identical(tmp_path / "run", tmp_path / "whole")


def test_a_buckets_lease_is_refused_while_renewed_and_taken_once_stale(tmp_path, monkeypatch):
    """TensorStore's file driver has the same conditional writes as a bucket."""
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.2)
    with lock._leased(f"file://{tmp_path}"):
        with pytest.raises(InputError, match="in use"), lock._leased(f"file://{tmp_path}"):
            pass
        shutil.copy(tmp_path / ".lock", tmp_path / "left by a killed run")
    assert not (tmp_path / ".lock").exists()
    stale = (tmp_path / "left by a killed run").rename(tmp_path / ".lock").read_text()
    with lock._leased(f"file://{tmp_path}"):
        assert (tmp_path / ".lock").read_text() != stale

"""Two real processes with two CPU devices each, on loopback."""

import json
import re
import sys

import jax
import numpy as np
import pytest
from every_task import TASKS
from processes import ROOT, Process, cluster, figures, saved
from tensorboardX.proto.event_pb2 import Event

from retina_jax import InputError
from retina_jax.training import hosts


@pytest.fixture(scope="module")
def runs(labelled, tmp_path_factory):
    """Each host is given its own workdir, so that any use of the second's would show."""
    folder = tmp_path_factory.mktemp("hosts")

    def script(name):
        return [sys.executable, ROOT / "tests/every_task.py", labelled, folder / str(name)]

    with cluster(script, folder) as processes:
        logs = [process.ends() for process in processes]
    with Process(script("alone"), folder / "alone.log") as alone:
        alone.ends()
    return folder, logs


def logged(workdir):
    [file] = (workdir / "tensorboard").iterdir()
    content, scalars = file.read_bytes(), {}
    while content:  # A length, its checksum, an event and its checksum.
        end = 12 + int.from_bytes(content[:8], "little")
        scalars |= {v.tag: v.simple_value for v in Event.FromString(content[12:end]).summary.value}
        content = content[end + 4 :]
    return scalars


@pytest.mark.parametrize("task", TASKS)
def test_two_hosts_give_the_loss_weights_and_metrics_of_one_device(runs, task):
    together, alone = runs[0] / "0" / task, runs[0] / "alone" / task
    assert set(logged(alone)) >= {"train/loss", "validation/error"}
    assert logged(together) == pytest.approx(logged(alone), rel=1e-3)
    for ours, theirs in zip(saved(together)[1], saved(alone)[1], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert figures(together) == {
        name: pytest.approx(value, rel=1e-3, abs=1e-3) if isinstance(value, float) else value
        for name, value in figures(alone).items()
    }
    assert figures(together)["n"] == 5  # A multiple of neither the batch nor the hosts.


def test_only_the_first_host_writes_and_logs(runs):
    folder, logs = runs
    assert not (folder / "1").exists()
    assert "step" in logs[0]
    assert "step" not in logs[1]


def test_hosts_divide_the_reading_of_scans(runs):
    alone_log = (runs[0] / "alone.log").read_text()
    first, second, alone = (
        json.loads(re.search("^opened (.*)", log, re.MULTILINE)[1]) for log in (*runs[1], alone_log)
    )
    assert len(first) < 0.7 * len(alone)
    assert len(second) < 0.7 * len(alone)
    assert {*first, *second} == set(alone)


def test_processes_on_one_machine_share_its_cores(runs):
    assert all(f"cores {hosts.own_cores() // 2}\n" in log for log in runs[1])


def test_distributed_leaves_the_cluster_to_jax_and_a_slice_needs_it(monkeypatch):
    """Detection would ask a cloud's metadata server, so it is not run."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *where, **_: calls.append(where))
    with hosts.connected(detect_cluster=True):
        assert calls == [()]
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(InputError, match="4 hosts; pass --distributed"), hosts.connected(False):
        pass


def test_a_half_named_cluster_is_refused(monkeypatch):
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    with pytest.raises(InputError, match="JAX_PROCESS_ID must be"), hosts.connected(False):
        pass


@pytest.mark.long
def test_hosts_wait_for_the_first_beyond_gloos_30_s_connection_timeout(tmp_path):
    code = (
        "import time\n"
        "from retina_jax.training import hosts\n"
        "with hosts.connected(False):\n"
        "    hosts.on_first(time.sleep, 65)\n"
        "    print('indices', hosts.on_each(hosts.jax.process_index))"
    )
    with cluster([sys.executable, "-c", code], tmp_path) as processes:
        assert all("indices [0, 1]" in process.ends() for process in processes)

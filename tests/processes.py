"""Starts real training processes, alone or as a cluster on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax

from retina_jax.training import checkpoints

ROOT = Path(__file__).parents[1]
MAIN = sys.executable, str(ROOT / "main.py")
# A narrow network that compiles in a moment.
TINY = {
    "batch_size": 4,
    "model.width": 0.125,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 1e-3,
    "detection.threshold": 0.0,  # So that validation errors differ.
    "evaluation.off_centre_crops": 0,
}


def command(config, workdir, fields):
    flags = (f"--config.{name}={value}" for name, value in fields.items())
    return [*MAIN, f"--config={config}", f"--workdir={workdir}", *flags]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process(subprocess.Popen):
    """Its log goes to a file, as a full pipe would stall it."""

    def __init__(self, arguments, log, devices=1, environment=(), **options):
        self.log = Path(log)
        environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **dict(environment)}
        with self.log.open("w") as file:
            super().__init__(
                arguments, stdout=file, stderr=file, env=environment, cwd=ROOT, **options
            )

    def ends(self, status=0):
        """Returns its log."""
        assert self.wait(600) == status, self.log.read_text()[-4000:]
        return self.log.read_text()

    def reaches(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.poll() is None, self.log.read_text()[-4000:]
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)


@contextlib.contextmanager
def cluster(arguments, folder, hosts=2, devices=2, environment=()):
    """`arguments` is a command, or a function from a host's number to its command."""
    address = f"127.0.0.1:{free_port()}"
    shared = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": str(hosts),
        **dict(environment),
    }
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                Process(
                    arguments(host) if callable(arguments) else arguments,
                    folder / f"host{host}.log",
                    devices,
                    shared | {"JAX_PROCESS_ID": str(host)},
                )
            )
            for host in range(hosts)
        ]


def saved(workdir, kind="latest"):
    """The newest checkpoint's step and every array in it."""
    checkpoint = checkpoints.read(checkpoints.finished(workdir, kind)[0], with_optimizer=True)
    return checkpoint.info["step"], jax.tree.leaves((checkpoint.variables, checkpoint.optimizer))


def figures(workdir):
    return json.loads((workdir / "metrics.json").read_text())

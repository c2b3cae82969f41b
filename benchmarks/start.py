"""Times what a user waits for in a new process, without and with a compilation cache.

python -m benchmarks.start
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from retina_jax.datasets.oct_simulator.imaging import simulate_volume

_COMMAND = "from retina_jax.cli import main; main()"
_PREDICT = "import sys, retina_jax as r; r.load(sys.argv[1]).predict(r.read_oct(sys.argv[2]))"


def wait(arguments: list[str], cache: str, until: bytes = b"") -> float:
    """Seconds until the process ends, or until its progress bar shows `until`."""
    variables = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    start, seen = time.perf_counter(), b""
    with subprocess.Popen(
        [sys.executable, "-c", *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 4096):
            if until and until in (seen := seen + chunk):
                process.kill()
                return time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start


def main() -> None:
    print("| from a new process to | empty cache, s | warm cache, s |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        np.save(scan := f"{folder}/scan.npy", simulate_volume(0).volume.voxels)
        commands = {
            "`--help`": [_COMMAND, "--help"],
            **{
                f"a `{name}` result": [_PREDICT, name, scan]
                for name in ("fovea", "retina", "diagnosis")
            },
            "a report": [_COMMAND, "analyze", scan, "--output=NEW"],
            "the first logged loss of `fovea`": [
                _COMMAND,
                "train",
                "--config=fovea",
                "--workdir=NEW",
            ],
        }
        for name, command in commands.items():
            cache, until = tempfile.mkdtemp(dir=folder), b"loss=" * ("train" in command)
            places = f"{cache}a", f"{cache}b"
            times = [
                wait([a.replace("=NEW", f"={p}") for a in command], cache, until) for p in places
            ]
            print(f"| {name} | {times[0]:.2f} | {times[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()

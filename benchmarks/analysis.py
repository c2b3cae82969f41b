"""Times `retina-jax analyze` on batches of simulated volumes, each in a new process.

python -m benchmarks.analysis [--scans COUNT ...] [--shape BSCANS ROWS COLS]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import retina_jax
from benchmarks.table import Cost, host_cost
from retina_jax.analysis.models import Models
from retina_jax.datasets.oct_simulator.imaging import simulate_volume

FIELD_UM = 6000, 1930, 6000


def warm_cost(volume: retina_jax.OctVolume) -> Cost:
    """From a file to its row, pictures and report, with the models loaded."""
    models = Models([], allow_simulated=False)
    with tempfile.TemporaryDirectory() as folder:
        if not (path := Path(volume.source)).exists():
            np.save(path := Path(folder, "volume.npy"), volume.voxels)
        options: dict[str, Any] = {"models": models, "spacing_um": volume.spacing_um}
        return host_cost(
            lambda: retina_jax.analyze(path, output=tempfile.mkdtemp(dir=folder), **options)
        )


def run(*arguments: object) -> tuple[float, float]:
    """The command's seconds and peak memory in GB."""
    command = [sys.executable, "-c", "from retina_jax.cli import main; main()", "analyze"]
    start = time.perf_counter()
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    process = subprocess.Popen(
        [*command, *map(str, arguments)], stderr=subprocess.DEVNULL, env=uncached
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("analyze failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scans", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--shape", type=int, nargs=3, default=[49, 496, 512])
    arguments = parser.parse_args()
    bscan, axial, lateral = np.divide(FIELD_UM, arguments.shape).tolist()
    volume = simulate_volume(1, tuple(arguments.shape), (bscan, axial, lateral)).volume
    print("| volumes | the command, s | again, s | peak memory, GB |\n|---|---|---|---|")
    for count in arguments.scans:
        with tempfile.TemporaryDirectory() as name:
            np.save(first := Path(name, "0.npy"), volume.voxels)
            for index in range(1, count):
                first.with_stem(str(index)).hardlink_to(first)
            flags = f"--output={name}/out", f"--spacing_um={bscan},{axial},{lateral}"
            (first_time, peak_gb), (again, _) = run(name, *flags), run(name, *flags)
        print(f"| {count:,} | {first_time:.1f} | {again:.1f} | {peak_gb:.2f} |", flush=True)


if __name__ == "__main__":
    main()

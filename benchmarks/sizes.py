"""Times the shipped models on simulated volumes of many sizes, each in a new process.

python -m benchmarks.sizes [MODEL ...]
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import retina_jax
from retina_jax.datasets.oct_simulator.imaging import simulate_volume

SHAPES = (1, 496, 768), (19, 496, 512), (49, 496, 512), (200, 1024, 200), (512, 1024, 512)
FIELD_UM = 6000, 2000, 6000


def measure(name: str, file: Path, spacing_um: tuple[float | None, ...]) -> None:
    volume = retina_jax.OctVolume(np.load(file), spacing_um)
    start = time.perf_counter()
    model = retina_jax.load(name)
    ends = []
    for _ in range(4):
        model.predict(volume)
        ends.append(time.perf_counter())
    cold, warm = ends[0] - start, statistics.median(np.diff(ends))
    unit = 1 if sys.platform == "darwin" else 1024
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    size = " × ".join(map(str, volume.shape))
    print(f"| {name} | {size} | {cold:.1f} | {warm:.3f} | {peak_gb:.2f} |", flush=True)


def main() -> None:
    print("| model | volume | load and first call, s | warm, s | peak memory, GB |")
    print("|---|---|---|---|---|")
    for shape in SHAPES:
        bscan, axial, lateral = np.divide(FIELD_UM, shape).tolist()
        volume = simulate_volume(1, shape, (min(bscan, 1000), axial, lateral)).volume
        with tempfile.TemporaryDirectory() as folder:
            np.save(file := Path(folder) / "volume.npy", volume.voxels)
            spawn = multiprocessing.get_context("spawn")
            for name in sys.argv[1:] or ("fovea", "retina", "diagnosis"):
                process = spawn.Process(target=measure, args=(name, file, volume.spacing_um))
                process.start()
                process.join()


if __name__ == "__main__":
    main()

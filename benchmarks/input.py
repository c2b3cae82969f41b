"""Trains through the command on simulated files, and reports its wait for input and its memory.

python -m benchmarks.input fovea retina:paper [--steps N] [--config.FIELD=VALUE ...]
python -m benchmarks.input fovea --prepare --scans 1000 100000 --shape 200 256
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from retina_jax.datasets.fundus_simulator import random_biometry, simulate_photo
from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.retina.cases import simulate

_DIFFERENT, _HELD_OUT = 48, 3
_COMMAND = sys.executable, "-c", "from retina_jax.cli import main; main()"
_QUICK_TEST = {
    "fovea": ["evaluation.sigma_search_volumes=0", "evaluation.off_centre_crops=0"],
    "retina": ["evaluation.baselines=False"],
    "axial_length": ["evaluation.occlusion_photos=0", "preprocessing.quality="],
}


def _photo(folder: Path, number: int) -> dict[str, Any]:
    Image.fromarray(simulate_photo(number).pixels).save(folder / f"{number}.jpg")
    grade = ("good", "reject")[number % 2]
    return {"path": f"{number}.jpg", "quality": grade, **random_biometry(number)._asdict()}


def _bscan(folder: Path, number: int, shape: tuple[int, int]) -> dict[str, Any]:
    eye = random_eye(number, ("AMD", "DME", "NORMAL")[number % 3])
    traced = simulate(eye, shape, (3.9, 11.5), 0, np.random.default_rng(number), off_centre=0)
    Image.fromarray(np.uint8(255 * traced.image)).save(folder / f"{number}.png")
    Image.fromarray(traced.labels()).save(folder / f"mask{number}.png")
    return {
        "path": f"{number}.png",
        "mask": f"mask{number}.png",
        "diagnosis": eye.diagnosis,
        "axial_spacing_um": 3.9,
        "lateral_spacing_um": 11.5,
        "fovea_row": traced.edges[0, shape[1] // 2],
        "fovea_col": shape[1] // 2,
    }


def write_manifest(folder: Path, task: str, count: int, shape: tuple[int, int]) -> Path:
    """Beyond the first few, files are links under other names and patients."""
    photos = task in ("quality", "axial_length", "choroid")
    rows = [_photo(folder, n) if photos else _bscan(folder, n, shape) for n in range(_DIFFERENT)]
    with (manifest := folder / "scans.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "patient", "split"])
        writer.writeheader()
        for number in range(count):
            # A held-out image that also trained would be excluded as a leak.
            held_out = 2 * _HELD_OUT
            row = rows[min(number, held_out) + max(0, number - held_out) % (_DIFFERENT - held_out)]
            (link := folder / f"{number}-{row['path']}").hardlink_to(folder / row["path"])
            part = ("test", "validation", "train")[min(number // _HELD_OUT, 2)]
            own = {"path": link.name, "patient": f"p{number}", "split": part}
            writer.writerow(row | own | ({} if task == "retina" or photos else {"mask": ""}))
    return manifest


def measured(*arguments: str) -> tuple[str, float, float]:
    """The command's log, its seconds and its peak memory in GB."""
    began = time.perf_counter()
    with subprocess.Popen([*_COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        log = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log[-3000:])
    return log, time.perf_counter() - began, usage.ru_maxrss / 1e6


def row(config: str, count: int, options: argparse.Namespace, extra: list[str]) -> None:
    task = config.partition(":")[0]
    with tempfile.TemporaryDirectory() as folder:
        data = f"data.manifest={write_manifest(Path(folder), task, count, options.shape)}"
        prepared = ""
        if options.prepare:
            _, seconds, memory = measured("prepare", data.partition("=")[2], f"--output={folder}/d")
            data, prepared = f"data.tfds={folder}/d", f"{seconds:.0f} s, {memory:.2f} GB"
        steps = f"num_steps={options.steps}", f"checkpoint_every={options.steps}"
        flags = [f"--config.{field}" for field in (data, *steps, *_QUICK_TEST.get(task, []))]
        log, seconds, memory = measured(
            "train", f"--config={config}", f"--workdir={folder}/run", *flags, *extra
        )
    [(rate, wait)] = re.findall(
        r"on ([\d.]+) examples a second, and waited for input ([\d.]+)", log
    )
    cells = f"`{config}`", f"{count:,}", rate, wait, f"{seconds:.0f}", f"{memory:.2f}", prepared
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--steps", type=int, default=100, help="over 10, which warm up")
    parser.add_argument("--scans", type=int, nargs="+", default=[200])
    parser.add_argument("--shape", type=int, nargs=2, default=(496, 512), help="of a B-scan")
    parser.add_argument("--prepare", action="store_true", help="train from a TFDS data set")
    options, extra = parser.parse_known_args()
    print("| config | scans | examples/s | wait, % | whole run, s | peak memory, GB | prepare |")
    print("|---" * 7 + "|")
    for config in options.configs:
        for count in options.scans:
            row(config, count, options, extra)


if __name__ == "__main__":
    main()

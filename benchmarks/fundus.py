"""Paper 3's preprocessing and bootstrap, beside Pillow and NumPy."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import retina_jax
from benchmarks.table import Cost, host_cost, row
from benchmarks.timing import alternating_seconds, seconds
from retina_jax.biometry import statistics
from retina_jax.datasets.fundus_simulator import simulate_photo


def _simulated_jpeg(folder: str) -> Path:
    """2576 × 1934 and about 1 MB, as PAPILA's camera saves them."""
    crop = retina_jax.crop_fundus(simulate_photo(1, size=1200), 2300)
    grain = np.random.default_rng(0).normal(0, 3, (2300, 2300, 1)) * crop.mask[..., None]
    pixels = np.pad((crop.pixels + grain).clip(0, 255)[183:-183], [(0, 0), (138, 138), (0, 0)])
    Image.fromarray(pixels.astype(np.uint8)).save(path := Path(folder, "photo.jpg"), quality=88)
    return path


def photographs(photo: str | None) -> None:
    checker, read = retina_jax.load("quality"), retina_jax.read_fundus

    def checked_crop() -> None:
        checker.predict(opened := read(path))
        retina_jax.crop_fundus(opened)

    def decode() -> None:
        with Image.open(path) as image:
            image.load()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(photo) if photo else _simulated_jpeg(folder)
        works = {
            "read": lambda: read(path),
            "read, and find the field": lambda: read(path).field,
            "read, and crop to 500²": lambda: retina_jax.crop_fundus(read(path)),
            "read, check, and crop to 500²": checked_crop,
        }
        for name, work in works.items():
            ours, theirs = alternating_seconds(work, decode)
            row(f"photograph: {name}; peer is Pillow's decoding alone", Cost(ours), theirs)


def bootstrap() -> None:
    """At the size of the paper's test set."""
    rng, patients = np.random.default_rng(0), np.arange(616) % 313
    measured = rng.normal(23.3, 1.2, 616)
    estimated = measured + rng.normal(0, 0.7, 616)

    def loop() -> np.ndarray:
        photographs = [np.flatnonzero(patients == patient) for patient in range(313)]
        figures = []
        for chosen in rng.integers(313, size=(statistics.DRAWS, 313)).tolist():
            index = np.concatenate([photographs[patient] for patient in chosen])
            error = estimated[index] - measured[index]
            figures.append((np.abs(error).mean(), 1 - np.mean(error**2) / measured[index].var()))
        return np.quantile(figures, [0.025, 0.975], axis=0)

    ours = host_cost(lambda: statistics.mae_and_r2(measured, estimated, patients))
    row("2,000 bootstrap draws of 313 patients; peer is a NumPy loop", ours, seconds(loop))

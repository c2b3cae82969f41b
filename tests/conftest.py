import os
import tempfile
from pathlib import Path

# httpcore2 overflows on a reconnect if this timeout is very large. The Hub reads it on import.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 600)), 600))
# Before JAX starts: the multi-device tests need several, and the rest use the first.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Many tests, and every process that they start, compile the same steps.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _compiled = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compiled.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Workers that share cores waste them in XLA's spinning threads.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % workers :: workers] or cores)

import numpy as np
import pytest
from PIL import Image

import retina_jax
from retina_jax.datasets.fundus_simulator import random_biometry, simulate_photo
from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.retina.cases import simulate


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("RETINA_JAX_DATA")):
        pytest.skip("RETINA_JAX_DATA does not name the folder of real scans")
    return Path(folder)


@pytest.fixture(scope="session")
def detector():
    return retina_jax.load("fovea")


@pytest.fixture(scope="session")
def scan():
    return simulate_volume(3, (15, 300, 400), (200, 3.9, 11.5), "NORMAL")


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Twelve small simulated eyes of six patients, saved as folders of images."""
    folder = tmp_path_factory.mktemp("eyes")
    lines = [
        "path,patient,diagnosis,bscan_spacing_um,axial_spacing_um,lateral_spacing_um,"
        "fovea_bscan,fovea_row,fovea_col"
    ]
    for seed in range(12):
        volume, fovea, _ = simulate_volume(seed, (5, 100, 140), (300, 7.8, 23))
        (folder / f"eye{seed}").mkdir()
        for index, bscan in enumerate(volume.voxels):
            Image.fromarray(bscan).save(folder / f"eye{seed}" / f"{index}.png")
        position = ",".join(map(str, np.round(fovea, 1)))
        lines.append(f"eye{seed},p{seed // 2},=<b>$\\x$,300,7.8,23,{position}")
    (folder / "eyes.csv").write_text("\n".join(lines))
    return folder / "eyes.csv"


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """bscans.csv and photos.csv, with every task's labels: 7 to train, 3 to validate, 5 to test."""
    folder = tmp_path_factory.mktemp("labelled")
    bscans = [
        "path,patient,split,mask,diagnosis,fovea_row,fovea_col,axial_spacing_um,lateral_spacing_um"
    ]
    photos = ["path,patient,split,quality,axial_length_mm"]
    for n, part in enumerate(["train"] * 7 + ["validation"] * 3 + ["test"] * 5):
        eye = random_eye(n, ("AMD", "DME", "NORMAL")[n % 3])
        traced = simulate(eye, (200, 120), (5.2, 23), 0, np.random.default_rng(n), off_centre=0)
        Image.fromarray(np.uint8(255 * traced.image)).save(folder / f"{n}.png")
        Image.fromarray(traced.labels()).save(folder / f"mask{n}.png")
        bscans.append(
            f"{n}.png,p{n},{part},mask{n}.png,{eye.diagnosis},{traced.edges[0, 60]},60,5.2,23"
        )
        Image.fromarray(simulate_photo(n, size=128).pixels).save(folder / f"{n}.jpg")
        grade = ("good", "reject")[n % 2]
        photos.append(f"{n}.jpg,p{n},{part},{grade},{random_biometry(n).axial_length_mm}")
    (folder / "bscans.csv").write_text("\n".join(bscans))
    (folder / "photos.csv").write_text("\n".join(photos))
    return folder

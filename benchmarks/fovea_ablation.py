"""Trains paper 1's network in full and its variants at a reduced width, and prints their table.

  python -m benchmarks.fovea_ablation MANIFEST FOLDER

Every run trains on one half of the patients, and is tested on off-centre crops of the other half.
Run it again to resume.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import retina_jax
from benchmarks.folds import train_on
from benchmarks.fovea_accuracy import CROPS, HEADLINE_BSCANS, deal_folds
from retina_jax.datasets.manifest import Row
from retina_jax.fovea import cases, metrics
from retina_jax.training.workdir import read_json, write_json

# The paper always answers, and its own σ serves every run.
SHARED = {"detection.threshold": 0.0, "evaluation.sigma_search_volumes": 0}
REDUCED = {"model.width": 0.25, "batch_size": 8}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "A": ("paper", REDUCED),
    **{name: (name, REDUCED) for name in "BCDEF"},
    "random_sampling": ("random_sampling", REDUCED),
    "fully_convolutional": (
        "fully_convolutional",
        REDUCED | {"batch_size": 1, "num_steps": 880, "checkpoint_every": 440},
    ),
    "A_in_full": ("paper", {}),
}


def measure(name: str, train: Sequence[Row], test: Sequence[Row], folder: Path) -> dict[str, Any]:
    if not (file := folder / f"{name}.json").exists():
        preset, fields = RUNS[name]
        detector = retina_jax.load(train_on("fovea", train, folder / name, SHARED | fields, preset))
        volumes, every = [], []
        for case in map(cases.load_case, test):
            crops = metrics.score_with_crops(detector, case, CROPS)[1:]
            every += crops
            volumes += crops * (case.volume.shape[0] >= HEADLINE_BSCANS)
        figures = {"all": metrics.summarize(every), "volumes": metrics.summarize(volumes)}
        write_json(file, figures)
    return read_json(file)


def print_row(name: str, figures: dict[str, Any], prefix: str = "") -> None:
    cells = [
        f"{figures[part][f'{prefix}within_{radius}um_percent']:.0f}%"
        for part in ("all", "volumes")
        for radius in (metrics.CLINICAL_RADIUS_UM, metrics.ANATOMICAL_RADIUS_UM)
    ]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    rows = cases.read_rows(arguments.manifest)
    folds = deal_folds(rows)
    test, train = ([row for row in rows if folds[row.patient] % 2 == half] for half in (0, 1))
    print("| run | within 250 µm | 750 µm | volumes: 250 µm | 750 µm |")
    print("|---" * 5 + "|")
    for name in RUNS:
        print_row(name, figures := measure(name, train, test, arguments.folder.resolve()))
    print_row("scan centre", figures, "scan_centre_")
    print(
        f"\nTrained on {len(train)} eyes. Tested on {figures['all']['n']} crops of {len(test)} "
        f"eyes; {figures['volumes']['n']} crops are of volumes."
    )


if __name__ == "__main__":
    main()

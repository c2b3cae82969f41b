"""Trains the shipped segmenter, and measures its recipe on patients held out.

  python -m benchmarks.retina_accuracy MANIFEST FOLDER

It pretrains on the simulator, then fine-tunes once for each fold and once on every mask. The last
is exported to FOLDER/export. FCN-16s is trained on the first fold. Run it again to resume.
"""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import retina_jax
from benchmarks import folds
from retina_jax.datasets.manifest import Row
from retina_jax.reports.page import mean_and_sd
from retina_jax.retina import cases, metrics
from retina_jax.retina.report import BASELINES, baseline_scores, score_case
from retina_jax.scans.labels import IGNORED, RETINA, read_mask
from retina_jax.training.weights import export_weights

FOLDS = 4
AXIAL_UM = {"duke": "3.87", "line_scans": "3.872", "nr206": "4.0"}  # The last is assumed.
PRETRAINING = {"num_steps": 4000, "checkpoint_every": 4000}
FINE_TUNING = {
    "num_steps": 1500,
    "checkpoint_every": 1500,
    "optimizer.learning_rate": 2e-3,
    "data.simulated_share": 0.35,
}
FCN = {"num_steps": 600, "checkpoint_every": 600, "batch_size": 2}


def read_rows(manifest: str) -> list[Row]:
    return [
        dataclasses.replace(
            row, cells={"axial_spacing_um": AXIAL_UM.get(row.text("source"), ""), **row.cells}
        )
        for row in cases.read_rows(manifest)
    ]


def split(rows: Sequence[Row], fold: int) -> tuple[list[Row], list[Row]]:
    """The rows outside and inside a fold. Fold FOLDS is empty."""
    order = sorted(rows, key=lambda row: (row.text("source"), row.patient))
    fold_of = folds.deal((row.patient for row in order), FOLDS)
    held_out = [row for row in rows if fold_of[row.patient] == fold]
    return [row for row in rows if fold_of[row.patient] != fold], held_out


def pretrain(folder: Path) -> Path:
    return folds.train(
        "retina", folder / "pretrained", PRETRAINING | {"evaluation.baselines": False}
    )


def fine_tune(rows: Sequence[Row], fold: int, folder: Path) -> Path:
    fields = FINE_TUNING | {"init_from": str(pretrain(folder))}
    return folds.train_on("retina", split(rows, fold)[0], folder / f"fold{fold}", fields)


def train_fcn(rows: Sequence[Row], folder: Path) -> Path:
    return folds.train_on("retina", split(rows, 0)[0], folder / "fcn16s", FCN, "paper")


def measure(
    workdir: Path, rows: Sequence[Row], methods: Sequence[str] = ()
) -> list[dict[str, Any]]:
    segmenter = retina_jax.load(workdir)
    return [s for row in rows for s in score_case(segmenter, cases.load_case(row), methods)]


def second_grader(row: Row) -> metrics.Scores:
    case, other = cases.load_case(row), read_mask(row.file("second_mask"))[0]
    labels = case.labels[0].copy()
    labels[other == IGNORED] = IGNORED
    return metrics.score(labels, other == RETINA, case.volume.spacing_um.axial)


def show(name: str, scores: Sequence[Mapping[str, Any]]) -> None:
    figures = metrics.summarize(scores)
    names = (name for name in metrics.NAMES if not name.endswith("_px"))
    cells = (mean_and_sd(figures.get(key), figures.get(f"{key}_sd")) for key in names)
    print(f"| {name} | {figures['n']} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    rows, folder = read_rows(arguments.manifest), arguments.folder
    export_weights(fine_tune(rows, FOLDS, folder), folder / "export")
    by_fold = [
        measure(fine_tune(rows, fold, folder), split(rows, fold)[1], list(BASELINES))
        for fold in range(FOLDS)
    ]
    pooled = [scores for fold in by_fold for scores in fold]
    print("| method | B-scans | PA, % | mean IU, % | ILM, µm | Bruch's, µm | thickness bias, µm |")
    show("compact", pooled)
    for source in sorted({scores["group"] for scores in pooled}):
        show(f"compact, on {source}", [scores for scores in pooled if scores["group"] == source])
    show("second grader", [second_grader(row) for row in rows if row.text("second_mask")])
    show("compact, pretraining alone", measure(pretrain(folder), rows))
    for method in BASELINES:
        show(method, baseline_scores(pooled, method))
    show("compact, first fold", by_fold[0])
    show("FCN-16s, first fold", measure(train_fcn(rows, folder), split(rows, 0)[1]))


if __name__ == "__main__":
    main()

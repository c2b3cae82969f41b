"""Trains the shipped fovea model, and measures its recipe on patients and scanners held out.

  python -m benchmarks.fovea_accuracy MANIFEST FOLDER

It pretrains on the simulator, then fine-tunes once for each fold, once without each scanner, and
once on every eye. The last is exported to FOLDER/export. Run it again to resume.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from retina_jax.configs.fovea import get_config

import retina_jax
from benchmarks.folds import deal, train, train_on
from retina_jax.datasets.manifest import Row
from retina_jax.fovea import cases, metrics
from retina_jax.fovea.metrics import Result
from retina_jax.training.weights import export_weights
from retina_jax.training.workdir import write_csv

FOLDS, CROPS = 4, 4
HEADLINE_BSCANS = 9  # Thinner stacks and single B-scans are easy.
SCANNERS = {"bioptigen": "Bioptigen", "nr206": "Cirrus"}  # Every other source is Spectralis.
PRETRAINING = {"num_steps": 14000, "checkpoint_every": 2000, "optimizer.learning_rate": 7e-3}
FINE_TUNING = {
    "num_steps": 1400,
    "checkpoint_every": 700,
    "optimizer.learning_rate": 2.5e-3,
    "data.peripheral_share": 0.55,
}


def fine_tune(rows: Sequence[Row], folder: Path, name: str) -> Path:
    fields = FINE_TUNING | {"init_from": str(folder / "pretrained")}
    return train_on("fovea", rows, folder / name, fields)


def deal_folds(rows: Sequence[Row]) -> dict[str, int]:
    """Deals patients out in order of volume size and source, so each fold gets some of each."""
    order = sorted(
        rows, key=lambda r: (r.read_oct().shape[0] < HEADLINE_BSCANS, r.text("source"), r.patient)
    )
    return deal((row.patient for row in order), FOLDS)


class Tally:
    """Results pooled over several models, each on the rows that it did not train on."""

    def __init__(self) -> None:
        self.results: list[Result] = []
        self.false_finds: list[bool] = []

    def add(self, workdir: Path, rows: Iterable[Row]) -> "Tally":
        detector = retina_jax.load(workdir)
        detector.threshold = get_config().detection.threshold
        for whole in map(cases.load_case, rows):
            self.results += metrics.score_with_crops(detector, whole, CROPS)
            self.false_finds += [
                detector.predict(stack).found for stack in cases.peripheral_stacks(whole)
            ]
        return self

    def print(self, title: str) -> None:
        print(
            f"\n{title}. Found in {sum(self.false_finds)} "
            f"of {len(self.false_finds)} peripheral stacks."
        )
        headline = {result.path for result in self.results if result.bscans >= HEADLINE_BSCANS}
        for view, results in metrics.by_view(self.results).items():
            volumes = [r for r in results if r.path in headline]
            parts = {
                "volumes": volumes,
                "DME volumes": [r for r in volumes if r.diagnosis == "DME"],
                "thin stacks and B-scans": [r for r in results if r.path not in headline],
            }
            for name, some in parts.items():
                if some:
                    figures = ", ".join(f"{k} {v:.4g}" for k, v in metrics.summarize(some).items())
                    print(f"  {view}{name}: {figures}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    rows, folder = cases.read_rows(arguments.manifest), arguments.folder.resolve()

    export_weights(
        train("fovea", folder / "simulated", PRETRAINING), folder / "pretrained", "latest"
    )
    export_weights(fine_tune(rows, folder, "all"), folder / "export")

    Tally().add(folder / "pretrained", rows).print("Simulator only")

    folds, pooled = deal_folds(rows), Tally()
    write_csv(folder / "folds.csv", [{"patient": p, "fold": fold} for p, fold in folds.items()])
    for fold in range(FOLDS):
        held_out = [row for row in rows if folds[row.patient] == fold]
        pooled.add(
            fine_tune([row for row in rows if row not in held_out], folder, f"fold{fold}"), held_out
        )
    pooled.print("Cross-validated by patient")
    write_csv(folder / "cross_validated.csv", [vars(result) for result in pooled.results])

    scanners = [SCANNERS.get(row.text("source"), "Spectralis") for row in rows]
    for name in sorted(set(scanners)):
        held_out = [row for row, scanner in zip(rows, scanners, strict=True) if scanner == name]
        workdir = fine_tune([row for row in rows if row not in held_out], folder, f"without_{name}")
        Tally().add(workdir, held_out).print(f"{name} left out")


if __name__ == "__main__":
    main()

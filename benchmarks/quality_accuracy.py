"""Cross-validates the quality check by patient, then trains the model that is shipped.

python -m benchmarks.quality_accuracy DATA WORK [--export retina_jax/shipped/quality]
"""

import argparse
import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import retina_jax
from benchmarks import folds
from retina_jax.datasets.manifest import Row, read_manifest
from retina_jax.datasets.splits import shuffled_groups
from retina_jax.quality import cases
from retina_jax.quality.checker import QualityChecker
from retina_jax.quality.faults import spoil
from retina_jax.training.weights import export_weights

FOLDS = 4
RECIPE = {"num_steps": 1500}
SIDES = 200, 512, 1024, 2048


def resized(row: Row, side: int) -> np.ndarray:
    return np.asarray(
        Image.fromarray(row.read_fundus().pixels).resize((side, side), Image.Resampling.LANCZOS)
    )


def read_graded_rows(data: Path) -> list[Row]:
    """EyeQ with its grades, and IDRiD and PAPILA, whose authors could grade every photograph."""
    rows = []
    for source, name in {"eyeq": "quality", "idrid": "gradable", "papila": "papila"}.items():
        for row in read_manifest(data / f"{name}.csv"):
            cells = {
                "path": row.cells["path"],
                "patient": row.patient,
                "quality": row.text("quality") or cases.USABLE,
                "source": source,
            }
            rows.append(dataclasses.replace(row, cells=cells))
    return rows


def is_accepted_with_fault(checker: QualityChecker, row: Row) -> bool:
    crop = retina_jax.crop_fundus(row.read_fundus(), 256)
    image = spoil(crop.image, np.random.default_rng(row.line))
    return checker.predict(image * crop.mask[..., None]).usable


def cross_validate(rows: Sequence[Row], work: Path, chosen: Sequence[int]) -> None:
    strata = [f"{row.text('source')}, {row.text('quality')}" for row in rows]
    groups = shuffled_groups([row.patient for row in rows], strata, 0)
    fold_of = folds.deal((patient for group in groups for patient in group), FOLDS)
    verdicts = collections.defaultdict(list)
    for fold in chosen:
        train = [row for row in rows if fold_of[row.patient] != fold]
        checker = retina_jax.load(folds.train_on("quality", train, work / f"fold{fold}", RECIPE))
        for row, stratum in zip(rows, strata, strict=True):
            if fold_of[row.patient] != fold:
                continue
            usable = checker.predict(row.read_fundus()).usable
            verdicts[f"{stratum}: accepted"].append(usable)
            if row.text("source") == "eyeq":
                verdicts["eyeq: verdict changed by resizing"] += [
                    checker.predict(resized(row, side)).usable != usable for side in SIDES
                ]
            else:
                name = f"{stratum}: accepted with a simulated fault"
                verdicts[name].append(is_accepted_with_fault(checker, row))
    for name, values in sorted(verdicts.items()):
        print(f"{name}: {sum(values)} of {len(values)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="has quality.csv, gradable.csv and papila.csv")
    parser.add_argument("work", type=Path)
    parser.add_argument("--folds", type=int, nargs="*", default=range(FOLDS))
    parser.add_argument("--export", type=Path)
    arguments = parser.parse_args()
    rows = read_graded_rows(arguments.data)
    cross_validate(rows, arguments.work, arguments.folds)
    if arguments.export:
        workdir = folds.train_on("quality", rows, arguments.work / "all", RECIPE)
        export_weights(workdir, arguments.export, half=True)


if __name__ == "__main__":
    main()

"""Trains the shipped classifier, and measures its recipe on patients held out.

  python -m benchmarks.diagnosis_accuracy MANIFEST FOLDER [--volumes MANIFEST]

It trains the default preset once without each fold, and once on every scan. The last is exported
to FOLDER/export. Run it again to resume.
"""

import argparse
import collections
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import retina_jax
from benchmarks import folds
from retina_jax.datasets.manifest import Row, read_manifest
from retina_jax.datasets.splits import shuffled_groups
from retina_jax.diagnosis import cases, decision, metrics
from retina_jax.diagnosis.diagnoser import Diagnoser
from retina_jax.training import weights, workdir

CLASSES = ["AMD", "DME", "NORMAL"]
# Patients are dealt into sevenths, since the largest source has seven of each class. The recipe
# and the temperature are chosen on the first two folds, and the third is only tested on.
FOLD_OF_SEVENTH = 0, 0, 1, 1, 1, 2, 2
TEST_FOLD, ALL = 2, 3
_DRAWS = 2000


def read_rows(manifest: str) -> list[Row]:
    return cases.read_rows(manifest, CLASSES, ["ERM"])


def fold_of(rows: Sequence[Row]) -> np.ndarray:
    labels = [row.text("source") + row.text("diagnosis") for row in rows]
    groups = shuffled_groups([row.patient for row in rows], labels, 0)
    dealt = folds.deal((patient for group in groups for patient in group), len(FOLD_OF_SEVENTH))
    return np.array([FOLD_OF_SEVENTH[dealt[row.patient]] for row in rows])


def held_out_logits(rows: Sequence[Row], run: int, folder: Path) -> np.ndarray:
    """Trains one run. Returns a row of logits for each scan, zero for those it trained on."""
    saved = folder / f"run{run}.npy"
    if not saved.exists():
        held_out = fold_of(rows) == run
        train = [row for row, out in zip(rows, held_out, strict=True) if not out]
        model = retina_jax.load(folds.train_on("diagnosis", train, folder / f"run{run}", {}))
        logits = np.zeros((len(rows), len(model.outputs)))
        for index in np.flatnonzero(held_out).tolist():
            logits[index] = model.logits(model.preprocessing.crops(rows[index].read_oct()))[0]
        np.save(saved, logits)
    return np.load(saved)


def show(name: str, rows: Sequence[Row], answers: Sequence[str], chosen: np.ndarray) -> None:
    """Prints the figures, with a 95% interval from drawing patients again."""
    by_patient: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((4, 4), int))
    for index in np.flatnonzero(chosen).tolist():
        truth = rows[index].text("diagnosis")
        by_patient[rows[index].patient] += metrics.confusion([truth], [answers[index]], CLASSES)
    counts = np.array(list(by_patient.values()))
    figures = metrics.summarize(counts.sum(0), CLASSES)
    line = f"{name}: {len(counts)} patients, {counts.sum(0).tolist()}"
    if figures["n"]:
        draws = np.random.default_rng(0).choice(counts, (_DRAWS, len(counts))).sum(1)
        key = "balanced_accuracy_percent"
        spread = [metrics.summarize(draw, CLASSES).get(key, np.nan) for draw in draws]
        low, high = np.nanpercentile(spread, (2.5, 97.5))
        line += (
            f", n {figures['n']}, balanced accuracy {figures[key]:.1f} ({low:.1f} to {high:.1f})"
        )
    print(line)


def show_volumes(model: Diagnoser, manifest: str) -> None:
    tally: collections.Counter[tuple[str, ...]] = collections.Counter()
    for row in read_manifest(manifest):
        volume = row.read_oct()
        size = "volume" if volume.shape[0] >= 9 else "thin stack or B-scan"
        tally[size, row.text("source"), row.text("diagnosis"), model.predict(volume).label] += 1
    for (size, source, truth, answer), count in sorted(tally.items()):
        print(f"{size}, {source}, {truth or 'no label'}: {count} called {answer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--volumes", help="a manifest of other eyes, to run the export on")
    arguments = parser.parse_args()
    rows, folder = read_rows(arguments.manifest), arguments.folder
    logits = np.sum([held_out_logits(rows, run, folder) for run in range(ALL + 1)], 0)
    tuning = fold_of(rows) != TEST_FOLD
    truths = np.array([[*CLASSES, decision.OTHER].index(row.text("diagnosis")) for row in rows])
    seen = ~np.isnan(logits).any(1)

    export = folder / "export"
    weights.export_weights(folder / f"run{ALL}", export, half=True)
    shutil.rmtree(export / "segmenter", ignore_errors=True)  # It ships beside this model.
    info = workdir.read_json(export / "info.json")
    temperature = decision.fit_temperature(logits[tuning & seen], truths[tuning & seen])
    info["config"]["decision"]["temperature"] = round(temperature, 3)
    info["config"]["preprocessing"]["segmenter"] = "retina"
    workdir.write_json(export / "info.json", info)

    model = retina_jax.load(export)
    result, sources = model.interpret(logits), np.array([row.text("source") for row in rows])
    for name, chosen in ("Test fold", ~tuning), ("Tuning folds", tuning), ("All", tuning | True):
        show(name, rows, result.bscan_labels, chosen)
        for source in np.unique(sources):
            show(f"  {source}", rows, result.bscan_labels, chosen & (sources == source))
        probabilities = result.bscan_probabilities[chosen & seen]
        error = metrics.calibration_error(probabilities, truths[chosen & seen])
        print(f"  calibration error {100 * error:.1f}%")
    if arguments.volumes:
        show_volumes(model, arguments.volumes)


if __name__ == "__main__":
    main()

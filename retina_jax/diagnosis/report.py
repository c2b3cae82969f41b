"""Measures a classifier, and lays out its report."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retina_jax.diagnosis import metrics
from retina_jax.diagnosis.cases import Crops
from retina_jax.diagnosis.decision import OTHER, UNCERTAIN
from retina_jax.diagnosis.diagnoser import Diagnoser
from retina_jax.reports import plots
from retina_jax.reports.page import Section, mean_and_sd
from retina_jax.training import hosts
from retina_jax.training.evaluation import Evaluation

_MISTAKES_SHOWN = 8
_CROPS_AT_ONCE = 64


def all_logits(diagnoser: Diagnoser, crops: Crops) -> np.ndarray:
    batches = list(itertools.batched(range(len(crops)), _CROPS_AT_ONCE))
    parts = hosts.share(lambda some: diagnoser.logits([crops[index] for index in some]), batches)
    return np.concatenate([np.zeros((0, len(diagnoser.outputs))), *parts])


def write_results(diagnoser: Diagnoser, crops: Crops, evaluation: Evaluation) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    evaluation.notes.append("For research use only.")
    if not len(crops):
        return evaluation.write("Diagnosis", {"n": 0}, [], [])
    outputs, bscans = diagnoser.outputs, crops.bscans
    classes = [name for name in outputs if name != OTHER]
    result = diagnoser.interpret(all_logits(diagnoser, crops))
    answers, probabilities = result.bscan_labels, result.bscan_probabilities
    rows = [
        {
            "path": bscan.case.name,
            "bscan": bscan.number,
            "source": bscan.case.source,
            "reference": bscan.case.label,
            "diagnosis": answer,
            **{
                f"probability_{name}": value if bscan.has_retina else None
                for name, value in zip(outputs, values.tolist(), strict=True)
            },
        }
        for bscan, answer, values in zip(bscans, answers, probabilities, strict=True)
    ]
    counts = _confusion(rows, classes)
    figures = metrics.summarize(counts, classes)
    groups = {"All B-scans": figures.copy()}
    indices, truths = crops.usable(outputs)
    if len(indices):
        error = metrics.calibration_error(probabilities[indices], truths)
        figures["calibration_error_percent"] = 100 * error
    for source in sorted({bscan.case.source for bscan in bscans} - {""}):
        some = _confusion([row for row in rows if row["source"] == source], classes)
        groups[f"Source {source}"] = summary = metrics.summarize(some, classes)
        figures |= {f"source/{source}/{name}": value for name, value in summary.items()}
    if (votes := metrics.volume_confusion(bscans, answers, classes)).any():
        groups["Volumes, by majority vote"] = summary = metrics.summarize(votes, classes)
        figures |= {f"majority_vote/{name}": value for name, value in summary.items()}
    matrix = plots.confusion_matrix(counts, [*classes, OTHER], [*classes, UNCERTAIN])
    sections = [
        Section("Accuracy", _EXPLANATION, _overview(groups), [(matrix, "B-scans.")]),
        Section("By class", "Each class against the rest.", _by_class(figures, classes)),
        _mistakes(rows, probabilities, crops),
    ]
    return evaluation.write("Diagnosis", figures, rows, sections)


_EXPLANATION = (
    "Balanced accuracy is the mean sensitivity of the classes present. UNCERTAIN counts as wrong. "
    "The baseline always answers one class. OTHER scans belong to no class and are counted apart."
)


def _confusion(rows: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> np.ndarray:
    return metrics.confusion(
        [r["reference"] for r in rows], [r["diagnosis"] for r in rows], classes
    )


def _overview(groups: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    columns = {
        "Balanced accuracy, %": "balanced_accuracy_percent",
        "Baseline, %": "one_class_balanced_accuracy_percent",
        "UNCERTAIN, %": "uncertain_percent",
        "OTHER called NORMAL, %": "other_called_normal_percent",
    }
    return [["Scans", "n", "OTHER", *columns]] + [
        [name, str(figures["n"]), str(figures.get("n_other", 0))]
        + [mean_and_sd(figures.get(key), None, 1) for key in columns.values()]
        for name, figures in groups.items()
    ]


def _by_class(figures: Mapping[str, float], classes: Sequence[str]) -> list[list[str]]:
    return [["Class", "n", *(f"{rate.title()}, %" for rate in metrics.RATES)]] + [
        [name, str(figures[f"{name}/n"])]
        + [mean_and_sd(figures.get(f"{name}/{rate}_percent"), None, 1) for rate in metrics.RATES]
        for name in classes
    ]


def _mistakes(
    rows: Sequence[Mapping[str, Any]], probabilities: np.ndarray, crops: Crops
) -> Section:
    wrong = [
        index
        for index in np.argsort(-probabilities.max(1))
        if rows[index]["diagnosis"] not in (rows[index]["reference"], UNCERTAIN)
    ]
    figures = [
        (
            plots.picture(crops[index]),
            f"{rows[index]['path']}, B-scan {rows[index]['bscan']}: {rows[index]['reference']} "
            f"called {rows[index]['diagnosis']} at {probabilities[index].max():.2f}.",
        )
        for index in wrong[:_MISTAKES_SHOWN]
    ]
    text = "The most confident mistakes, as the classifier saw them." if wrong else "None."
    return Section("Mistakes", text, figures=figures)

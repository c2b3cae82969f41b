"""Lays out a comparison as comparison.csv and comparison.html."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from retina_jax.diagnosis import metrics
from retina_jax.diagnosis.decision import UNCERTAIN
from retina_jax.diagnosis.settings import class_names
from retina_jax.reports import plots
from retina_jax.reports.page import Section, mean_and_sd, render_page
from retina_jax.training import workdir as files

_TITLES = {
    "quarter": "Training on a quarter of the patients",
    "half": "Training on half of the patients",
    "leave_three_out": "Leaving out one patient of each class",
    "other_set": "Testing on the other set",
}
_EXPLANATION = (
    "Each class against the rest, in %, as mean ± SD over the repeats. Overall is the mean of the "
    "classes; its sensitivity is the balanced accuracy, on which one fixed answer scores {:.1f}. "
    "A volume takes its B-scans' majority vote. n is the mean number tested."
)


def write_tables(
    cells: Mapping[str, Sequence[Mapping[str, Any]]],
    config: ConfigDict,
    notes: Sequence[str],
    workdir: Path,
) -> list[dict[str, Any]]:
    """`cells` maps PROTOCOL/CLASSIFIER/METHOD to each split's confusion matrices."""
    classes = class_names(config.model)
    rows, figures = [], collections.defaultdict(list)
    for key, splits in cells.items():
        protocol, classifier, method = key.split("/")
        classifier = config.model.network if classifier == "network" else classifier
        for unit in "bscans", "volumes":
            counts = np.array([split[unit] for split in splits])
            if not counts.any():
                continue
            if protocol == "leave_three_out":  # Its rounds add up to one pass over the volumes.
                counts = counts.sum(0, keepdims=True)
            lead = {"protocol": protocol, "classifier": classifier, "method": method, "unit": unit}
            rows += [{**lead, **row} for row in _rates(counts, classes)]
            matrix = plots.confusion_matrix(counts.sum(0)[:-1], classes, [*classes, UNCERTAIN])
            figures[protocol].append((matrix, f"{classifier}, {method}: {unit} of all repeats."))
    sections = []
    for protocol in dict.fromkeys(key.split("/")[0] for key in cells):
        if some := [row for row in rows if row["protocol"] == protocol]:
            text = _EXPLANATION.format(100 / len(classes))
            sections.append(Section(_TITLES[protocol], text, _table(some), figures[protocol]))
        else:
            need = " with a volume of several B-scans" * (protocol == "leave_three_out")
            sections.append(
                Section(_TITLES[protocol], f"Not run: a class has too few patients{need}.")
            )
    if rows:
        files.write_csv(workdir / "comparison.csv", rows)
    files.write_text(workdir / "comparison.html", render_page("Comparison", notes, sections))
    return rows


def _rates(counts: np.ndarray, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    repeats = [metrics.summarize(matrix, classes) for matrix in counts]
    for name in *classes, "overall":
        size, prefix = ("n", "mean_") if name == "overall" else (f"{name}/n", f"{name}/")
        row: dict[str, Any] = {"class": name, "n": float(np.mean([r[size] for r in repeats]))}
        for rate in metrics.RATES:
            key = f"{prefix}{rate}_percent"
            values = [repeat[key] for repeat in repeats if key in repeat]
            row[f"{rate}_percent"] = float(np.mean(values)) if values else None
            row[f"{rate}_percent_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        yield row


def _table(rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    names = "classifier", "method", "unit", "class"
    table = [[name.title() for name in names] + ["n", *map(str.title, metrics.RATES)]]
    for row in sorted(rows, key=lambda row: (row["unit"], row["classifier"])):
        rates = (mean_and_sd(row[f"{r}_percent"], row[f"{r}_percent_sd"], 1) for r in metrics.RATES)
        table.append([*(row[name] for name in names), f"{row['n']:.0f}", *rates])
    return table

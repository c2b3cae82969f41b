"""Measures a segmenter beside the baselines, and lays out its report."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from retina_jax.reports import plots
from retina_jax.reports.page import Section, mean_and_sd, worst_and_spread
from retina_jax.retina import baselines, masks, metrics
from retina_jax.retina.cases import Case, CaseLoader
from retina_jax.retina.segmenter import Segmenter
from retina_jax.scans.labels import IGNORED
from retina_jax.scans.resampling import assumed_spacing_um
from retina_jax.training import hosts
from retina_jax.training.evaluation import Evaluation

BASELINES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "morphological": lambda bscan, _: baselines.morphological_mask(bscan),
    "rpe": baselines.rpe_mask,
    "all_background": lambda bscan, _: np.zeros(bscan.shape, bool),
}


def write_results(
    segmenter: Segmenter, loaders: Sequence[CaseLoader], evaluation: Evaluation
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    methods = list(BASELINES) if evaluation.settings.baselines else ["all_background"]
    rows, origins = [], []
    scored = hosts.share(
        lambda load: list(score_case(segmenter, load(), methods)), loaders, "Testing"
    )
    for bscans, load in zip(scored, loaders, strict=True):
        rows += bscans
        origins += [load] * len(bscans)
    figures: dict[str, Any] = metrics.summarize(rows)
    sections = []
    if rows:
        groups = {"network": figures.copy()}
        for method in methods:
            groups[method] = metrics.summarize(baseline_scores(rows, method))
            figures |= {f"baseline/{method}/{k}": v for k, v in groups[method].items()}
        for group in sorted({row["group"] for row in rows} - {""}):
            some = metrics.summarize([row for row in rows if row["group"] == group])
            groups[f"network, on {group}"] = some
            figures |= {f"group/{group}/{name}": value for name, value in some.items()}
        sections = [_table(groups), _overlays(segmenter, rows, origins)]
        if unmeasured := sum(row["axial_spacing_um"] is None for row in rows):
            evaluation.notes.append(
                f"{unmeasured} B-scans have no axial spacing and are left out of the figures in µm."
            )
    return evaluation.write("Retina segmentation", figures, rows, sections)


def score_case(
    segmenter: Segmenter, case: Case, methods: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """A row for each labelled B-scan, with the baselines' figures under their names."""
    axial_um, mask = case.volume.spacing_um.axial, segmenter.predict(case.volume).mask
    for index, labels in enumerate(case.labels):
        if (labels == IGNORED).all():
            continue
        row = {"path": case.name, "bscan": index, "group": case.group, "axial_spacing_um": axial_um}
        row |= metrics.score(labels, mask[index], axial_um)
        for method in methods:
            other = BASELINES[method](case.volume.voxels[index], assumed_spacing_um(case.volume)[1])
            scores = metrics.score(labels, other, axial_um)
            row |= {f"{method}/{name}": value for name, value in scores.items()}
        yield row


def baseline_scores(rows: Sequence[dict[str, Any]], method: str) -> list[metrics.Scores]:
    return [{name: row[f"{method}/{name}"] for name in metrics.NAMES} for row in rows]


def _table(groups: dict[str, dict[str, float]]) -> Section:
    unit = "um" if "ilm_error_um" in groups["network"] else "px"
    columns = {
        "PA, %": "pixel_accuracy_percent",
        "Mean IU, %": "mean_iu_percent",
        f"ILM error, {unit.replace('u', 'µ')}": f"ilm_error_{unit}",
        f"Bruch's error, {unit.replace('u', 'µ')}": f"bruch_error_{unit}",
    }
    table = [["Method", "B-scans", *columns]]
    for name, figures in groups.items():
        cells = (mean_and_sd(figures.get(k), figures.get(f"{k}_sd")) for k in columns.values())
        table.append([name.replace("_", " "), str(figures["n"]), *cells])
    return Section(
        "Accuracy",
        "Mean ± SD over B-scans, on labelled pixels. Boundary errors are mean absolute.",
        table,
    )


def _overlays(
    segmenter: Segmenter, rows: Sequence[dict[str, Any]], origins: Sequence[CaseLoader]
) -> Section:
    order = np.argsort([row["mean_iu_percent"] for row in rows]).tolist()
    figures = []
    for index in worst_and_spread(order):
        case, row = origins[index](), rows[index]
        volume = case.volume.bscan(row["bscan"])
        traced = masks.labelled_edges(case.labels[row["bscan"]])[0]
        figure = plots.curve_overlay(volume.voxels[0], traced, segmenter.edges(volume)[0])
        caption = f"{case.name}, B-scan {row['bscan']}: mean IU {row['mean_iu_percent']:.1f}."
        figures.append((figure, caption))
    return Section(
        "Boundaries",
        "The worst B-scans, then a spread of the rest. The reference is red and the network cyan.",
        figures=figures,
    )

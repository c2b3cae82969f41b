"""Measures a detector, and lays out its report."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from retina_jax.fovea import metrics
from retina_jax.fovea.cases import Case, CaseLoader
from retina_jax.fovea.detector import FoveaDetector
from retina_jax.fovea.metrics import Result
from retina_jax.reports import plots
from retina_jax.reports.page import Section, worst_and_spread
from retina_jax.scans.volume import OctVolume
from retina_jax.training import hosts
from retina_jax.training.evaluation import Evaluation

_PLOT_LIMIT_UM = 2000
_VIEW_TITLES = {"": "Whole scans", "off_centre_": "Off-centre crops"}


def write_results(
    detector: FoveaDetector,
    loaders: Sequence[CaseLoader],
    crops: int,
    dense: bool,
    evaluation: Evaluation,
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    scored = hosts.share(
        lambda load: list(metrics.score_with_crops(detector, load(), crops, dense)),
        loaders,
        "Testing",
    )
    results = [result for some in scored for result in some]
    figures = metrics.flat_metrics(results)
    sections = [
        _accuracy(_VIEW_TITLES[view], some) for view, some in metrics.by_view(results).items()
    ]
    if results:
        sections.append(_overlays(detector, loaders, metrics.by_view(results)[""]))
        if unmeasured := figures["n"] - figures["n_with_spacing"]:
            evaluation.notes.append(
                f"{unmeasured} scans have no spacing and are left out of the figures in µm."
            )
    predictions = [dataclasses.asdict(result) for result in results]
    return evaluation.write("Fovea detection", figures, predictions, sections)


def _accuracy(title: str, results: Sequence[Result]) -> Section:
    groups = {"All": list(results)} | metrics.by_diagnosis(results)
    table = [
        [
            "Diagnosis",
            "n",
            "Not found",
            "Method",
            "Within 250 µm, %",
            "Within 750 µm, %",
            "Mean ± SD, µm",
        ]
    ]
    for name, group in groups.items():
        figures = metrics.summarize(group)
        counts = [name, str(figures["n_with_spacing"]), str(figures["not_found"])]
        for lead, method, prefix in (
            (counts, "network", ""),
            ([""] * 3, "scan centre", "scan_centre_"),
        ):
            near, far, mean, sd = (
                format(figures[prefix + key], style) if prefix + key in figures else "n/a"
                for key, style in (
                    ("within_250um_percent", ".1f"),
                    ("within_750um_percent", ".1f"),
                    ("mean_distance_um", ".0f"),
                    ("sd_distance_um", ".0f"),
                )
            )
            table.append([*lead, method, near, far, mean if sd == "n/a" else f"{mean} ± {sd}"])
    boxes = {name: list(metrics.distances_um(group).values()) for name, group in groups.items()}
    plot = plots.box_plots(
        boxes, ("network", "scan centre"), "en-face distance, µm", _PLOT_LIMIT_UM
    )
    return Section(
        title,
        "En-face distance to the reference. Not found is a miss. "
        "Mean and SD are of the scans within 750 µm.",
        table,
        [(plot, f"Not found, and distances over {_PLOT_LIMIT_UM} µm, are drawn at the top.")],
    )


def _overlays(
    detector: FoveaDetector, loaders: Sequence[CaseLoader], results: Sequence[Result]
) -> Section:
    def badness(index: int) -> tuple[float, float]:
        voxels = results[index].distance_voxels
        return (math.inf, 0) if voxels is None else (results[index].distance_um or 0, voxels)

    order = sorted(range(len(results)), key=badness, reverse=True)
    shown = worst_and_spread(order)
    return Section(
        "Heat maps",
        "The worst scans, then a spread of the rest. "
        "The red line is the reference's column and the circle the prediction.",
        figures=[_overlay(detector, loaders[index](), results[index]) for index in shown],
    )


def _overlay(detector: FoveaDetector, case: Case, result: Result) -> tuple[Figure, str]:
    index, point, verdict = round(result.reference_bscan), None, "not found"
    if (
        result.fovea_bscan is not None
        and result.fovea_row is not None
        and result.fovea_col is not None
    ):
        index, point = round(result.fovea_bscan), (result.fovea_row, result.fovea_col)
        verdict = "found" if result.distance_um is None else f"{result.distance_um:.0f} µm away"
    bscan = case.volume.voxels[index]
    heat = detector.heat_map(OctVolume(bscan, case.volume.spacing_um))[0]
    caption = (
        f"{case.name} {case.diagnosis}: {verdict}, confidence {result.confidence:.2f}. "
        f"B-scan {index}; the reference is in {result.reference_bscan:.0f}."
    )
    return plots.heat_overlay(bscan, heat, result.reference_col, point), caption

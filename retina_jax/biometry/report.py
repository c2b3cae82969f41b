"""Measures a regressor, and writes its results."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retina_jax.biometry import measurement, statistics
from retina_jax.biometry.cases import Crops
from retina_jax.biometry.estimator import Estimator
from retina_jax.biometry.measurement import Outcome
from retina_jax.biometry.sections import TargetSections
from retina_jax.reports.page import Section
from retina_jax.training import hosts
from retina_jax.training import workdir as files
from retina_jax.training.evaluation import Evaluation

_EXCLUSIONS_SHOWN = 100


def write_results(
    estimator: Estimator, parts: Mapping[str, Crops], evaluation: Evaluation
) -> dict[str, Any]:
    """Measures `parts["test"]`, and lists every part's exclusions. Returns the figures."""
    crops, notes = parts["test"], evaluation.notes
    notes.append("For research use only.")
    maps = measurement.activation_maps(estimator, crops)
    figures: dict[str, Any] = {}
    sections: list[Section] = []
    for index, target in enumerate(estimator.targets):
        outcome, own = Outcome(estimator, crops, maps, index), {"n": 0}
        if len(outcome.known):
            own = outcome.figures(evaluation.settings.occlusion_photos)
            sections += TargetSections(outcome, own).sections(evaluation.info["development"][index])
        omissions = _omissions(own, evaluation.info, index, estimator.radii[index])
        notes += [f"{target.name}: {reason}" for reason in omissions.values()]
        prefix = f"{target.name}/" * (len(estimator.targets) > 1)
        figures |= {prefix + name: value for name, value in (own | omissions).items()}
    excluded = [
        {"path": case.name, "part": part, "reason": reason}
        for part, some in parts.items()
        for case, reason in some.excluded
    ]
    figures["excluded"] = len(excluded)
    figures |= {f"excluded/{part}": len(some.excluded) for part, some in parts.items()}
    hosts.on_first(
        files.write_csv, evaluation.folder / "excluded.csv", excluded, ("path", "part", "reason")
    )
    if excluded:
        total = len(excluded) + sum(map(len, parts.values()))
        notes.append(f"{len(excluded)} of {total} photographs are excluded; see excluded.csv.")
        sections += _exclusions(excluded)
    rows = _predictions(estimator, crops, maps)
    return evaluation.write("Estimates from fundus photographs", figures, rows, sections)


def _omissions(
    figures: Mapping[str, Any], info: Mapping[str, Any], index: int, radius: float | None
) -> dict[str, Any]:
    omissions = {}
    if radius is None:
        calibration = info["config"].get("calibration", {})
        omissions["no_interval_reason"] = (
            f"there is no 90% interval, as it needs {statistics.MIN_CALIBRATION_PATIENTS} "
            f"calibration patients and this run has {calibration['patients'][index]}."
            if calibration.get("step") == info["step"]
            else "there is no 90% interval, as the run stopped before calibrating; run it again."
        )
    if "mae_low" not in figures:
        omissions["no_bootstrap_reason"] = (
            f"there are no 95% intervals, as the bootstrap needs "
            f"{statistics.MIN_BOOTSTRAP_PATIENTS} test patients and there are "
            f"{figures.get('patients', 0)}."
        )
    return omissions


def _predictions(estimator: Estimator, crops: Crops, maps: np.ndarray) -> list[dict[str, Any]]:
    """A row for each test photograph and target, excluded ones too."""
    usable = zip(crops.cases, map(estimator.estimate, maps), strict=True)
    excluded = ((case, estimator.rejected(reason)) for case, reason in crops.excluded)
    rows = []
    for case, estimate in (*usable, *excluded):
        for name, measured in zip(estimator.names, case.values.tolist(), strict=True):
            low, high = estimate.intervals[name] or (None, None)
            rows.append(
                {
                    "path": case.name,
                    "target": name,
                    "measured": None if math.isnan(measured) else measured,
                    "estimated": estimate.values[name],
                    "interval_low": low,
                    "interval_high": high,
                    "reason": estimate.reason,
                }
            )
    return rows


def _exclusions(excluded: Sequence[Mapping[str, str]]) -> list[Section]:
    counts = collections.Counter(row["reason"].partition(".")[0] for row in excluded)
    shown = [list(row.values()) for row in excluded[:_EXCLUSIONS_SHOWN]]
    return [
        Section(
            "Exclusions",
            table=[["First reason", "n"], *([k, str(n)] for k, n in counts.most_common())],
        ),
        Section(
            "Excluded photographs",
            f"{len(shown)} of {len(excluded)} are shown; excluded.csv has all.",
            [["Photograph", "Part", "Reason"], *shown],
        ),
    ]

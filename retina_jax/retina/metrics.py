"""Pixel accuracy and mean IU (the paper's equations 1 and 2), and boundary errors."""

from collections.abc import Mapping, Sequence

import numpy as np

from retina_jax.retina import masks
from retina_jax.scans.labels import IGNORED

type Scores = dict[str, float | None]

NAMES = (
    "pixel_accuracy_percent",
    "mean_iu_percent",
    "ilm_error_px",
    "bruch_error_px",
    "ilm_error_um",
    "bruch_error_um",
    "thickness_bias_um",
)


def score(labels: np.ndarray, mask: np.ndarray, axial_um: float | None) -> Scores:
    """One B-scan's figures over its labelled pixels. What cannot be measured is None.

    Boundary errors are mean absolute, over the columns where both have retina.
    """
    scores: Scores = dict.fromkeys(NAMES)
    counted = labels != IGNORED
    if not counted.any():
        return scores
    counts = np.bincount(2 * labels[counted] + mask[counted], minlength=4).reshape(2, 2)
    hits = counts.diagonal()
    unions = counts.sum(0) + counts.sum(1) - hits
    scores["pixel_accuracy_percent"] = float(100 * hits.sum() / counts.sum())
    scores["mean_iu_percent"] = float(100 * np.mean(hits[unions > 0] / unions[unions > 0]))
    errors = masks.edges_of(mask) - masks.labelled_edges(labels)[0]
    errors = errors[:, np.isfinite(errors).all(0)]
    if errors.size:
        for name, error in zip(("ilm", "bruch"), np.abs(errors).mean(1).tolist(), strict=True):
            scores[f"{name}_error_px"] = error
            scores[f"{name}_error_um"] = axial_um and error * axial_um
        scores["thickness_bias_um"] = axial_um and float(np.mean(errors[1] - errors[0])) * axial_um
    return scores


def summarize(scans: Sequence[Mapping[str, float | None]]) -> dict[str, float]:
    """Each figure's mean over the B-scans that have it, and its SD as `NAME_sd`."""
    figures: dict[str, float] = {"n": len(scans)}
    for name in NAMES:
        if values := [value for scan in scans if (value := scan[name]) is not None]:
            figures[name] = float(np.mean(values))
        if len(values) > 1:
            figures[f"{name}_sd"] = float(np.std(values, ddof=1))
    return figures

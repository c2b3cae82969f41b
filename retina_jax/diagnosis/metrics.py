"""The paper's figures for each class against the rest, and a few that it lacks."""

import collections
from collections.abc import Sequence

import numpy as np

from retina_jax.diagnosis.cases import Bscan
from retina_jax.diagnosis.decision import NORMAL, OTHER, UNCERTAIN, majority_vote

RATES = "accuracy", "sensitivity", "specificity"
_CALIBRATION_BINS = 10


def confusion(truths: Sequence[str], answers: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Counts. The rows are the classes and OTHER; the columns, the classes and UNCERTAIN."""
    pairs = collections.Counter(zip(truths, answers, strict=True))
    return np.array([[pairs[t, a] for a in (*classes, UNCERTAIN)] for t in (*classes, OTHER)])


def summarize(counts: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """Figures from a confusion matrix. UNCERTAIN is wrong, and OTHER scans are counted apart.

    `mean_RATE_percent` is the paper's "overall" figure: the mean over the classes present.
    """
    known, others = counts[:-1], counts[-1]
    total = int(known.sum())
    figures: dict[str, float] = {"n": total}
    rates = collections.defaultdict(list)
    for index, name in enumerate(classes):
        hits, positives = known[index, index], known[index].sum()
        rejections = total - positives - known[:, index].sum() + hits
        shares = (hits + rejections, total), (hits, positives), (rejections, total - positives)
        for rate, (count, out_of) in zip(RATES, shares, strict=True):
            if positives and out_of:
                figures[f"{name}/{rate}_percent"] = float(100 * count / out_of)
                rates[rate].append(100 * count / out_of)
        figures[f"{name}/n"] = int(positives)
    if total:
        figures |= {f"mean_{rate}_percent": float(np.mean(x)) for rate, x in rates.items()}
        figures["balanced_accuracy_percent"] = figures["mean_sensitivity_percent"]
        figures["one_class_balanced_accuracy_percent"] = 100 / len(rates["sensitivity"])
        figures["correct_percent"] = float(100 * np.trace(known) / total)
        figures["uncertain_percent"] = float(100 * known[:, -1].sum() / total)
    if others.any():
        figures["n_other"] = int(others.sum())
        if NORMAL in classes:
            called_normal = others[list(classes).index(NORMAL)] / others.sum()
            figures["other_called_normal_percent"] = float(100 * called_normal)
    return figures


def volume_confusion(
    bscans: Sequence[Bscan], answers: Sequence[str], classes: Sequence[str]
) -> np.ndarray:
    """Of the majority votes of the volumes that have several B-scans."""
    votes = collections.defaultdict(list)
    for bscan, answer in zip(bscans, answers, strict=True):
        votes[bscan.case.volume, bscan.case.label].append(answer)
    volumes = [(label, majority_vote(some)) for (_, label), some in votes.items() if len(some) > 1]
    return confusion([truth for truth, _ in volumes], [vote for _, vote in volumes], classes)


def calibration_error(probabilities: np.ndarray, truths: np.ndarray) -> float:
    """The mean gap between confidence and accuracy over ten bins of confidence, from 0 to 1."""
    confidence, correct = probabilities.max(1), probabilities.argmax(1) == truths
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(truths))

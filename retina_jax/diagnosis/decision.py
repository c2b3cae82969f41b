"""From B-scans' class probabilities to an answer that does not reassure wrongly."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

NORMAL, OTHER, UNCERTAIN = "NORMAL", "OTHER", "UNCERTAIN"
CLEARLY_ABNORMAL = 0.2  # A B-scan is, if its probability of NORMAL is under this.
_DISEASE_EXTENT_UM, _MIN_DISEASE_BSCANS = 1000, 3
# The classifier errs most on peripheral B-scans, so those need a longer extent.
_SUSPICIOUS_CENTRAL_UM, _SUSPICIOUS_EXTENT_UM = 200, 500
_MACULA_RADIUS_UM = 2000
_TEMPERATURES = 0.1, 10.0


def decide(probabilities: np.ndarray, outputs: Sequence[str], threshold: float) -> str:
    """The likeliest class, unless that is OTHER, or is NORMAL with less than `threshold`."""
    if np.isnan(probabilities).any():
        return UNCERTAIN
    label = outputs[int(probabilities.argmax())]
    unsure = probabilities.max() < max(threshold, CLEARLY_ABNORMAL)
    doubtful = label == OTHER or (label == NORMAL and unsure)
    return UNCERTAIN if doubtful else label


def decide_volume(
    probabilities: np.ndarray, outputs: Sequence[str], threshold: float, bscan_um: float
) -> tuple[str, np.ndarray]:
    """Pools B-scans by the extent of their lesions in µm, so that their density does not matter.

    Args:
        probabilities: (B-scan, output), NaN for a B-scan without retina.
        outputs: the name of each output.
        threshold: the least probability of the volume's class.
        bscan_um: the distance between B-scans.

    Returns:
        The volume's label, and its probabilities, which are NaN if most B-scans have no retina.
    """
    has_retina = ~np.isnan(probabilities).any(1)
    if 2 * has_retina.sum() < len(probabilities):
        return UNCERTAIN, np.full(len(outputs), np.nan)
    if len(probabilities) == 1:
        return decide(probabilities[0], outputs, threshold), probabilities[0]
    bscans, allowed = probabilities[has_retina], set(outputs)
    if NORMAL in outputs:
        is_abnormal = bscans[:, outputs.index(NORMAL)] < CLEARLY_ABNORMAL
        # A lesion is at least as long as the gaps between its B-scans, however sparse they are.
        extent_um = (is_abnormal[1:] & is_abnormal[:-1]).sum() * bscan_um
        span_um = (len(probabilities) - 1) * bscan_um
        is_central = np.abs(np.flatnonzero(has_retina) * bscan_um - span_um / 2) < _MACULA_RADIUS_UM
        central_um = (is_abnormal & is_central).sum() * bscan_um
        has_enough_bscans = is_abnormal.sum() >= min(_MIN_DISEASE_BSCANS, len(probabilities))
        if has_enough_bscans and extent_um >= min(_DISEASE_EXTENT_UM, span_um / 2):
            bscans = bscans[is_abnormal]
        else:
            is_suspicious = (
                central_um >= _SUSPICIOUS_CENTRAL_UM or extent_um >= _SUSPICIOUS_EXTENT_UM
            )
            allowed = set() if is_suspicious else {NORMAL}
    pooled = bscans.mean(0)
    label = decide(pooled, outputs, threshold)
    return label if label in allowed and pooled.max() >= threshold else UNCERTAIN, pooled


def majority_vote(labels: Sequence[str]) -> str:
    """The paper's rule for a volume. A tie is UNCERTAIN."""
    names, counts = np.unique(labels, return_counts=True)
    return str(names[counts.argmax()]) if (counts == counts.max()).sum() == 1 else UNCERTAIN


def fit_temperature(logits: np.ndarray, truths: np.ndarray) -> float:
    """The divisor of the logits that makes `truths` likeliest, with classes equally weighted."""
    count, outputs = logits.shape
    # One imagined mistake keeps a small, perfectly classified set from asking for certainty.
    target = np.eye(outputs)[truths] * count / (count + 1) + 1 / (count + 1) / outputs
    weights = 1 / np.bincount(truths)[truths]

    def loss(log_temperature: float) -> float:
        return -weights @ (target * special.log_softmax(logits / np.exp(log_temperature), 1)).sum(1)

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))

"""Agreement between estimates and measurements, where a patient may have several photographs."""

from typing import NamedTuple

import numpy as np

DRAWS = 2000
MIN_BOOTSTRAP_PATIENTS = 10
COVERAGE = 0.9
MIN_CALIBRATION_PATIENTS = 9  # With fewer, a 90% interval is infinite.
_CELLS_AT_ONCE = 2**17


class Figure(NamedTuple):
    """With its 95% interval, if there are enough patients for one."""

    value: float
    low: float | None = None
    high: float | None = None


def bootstrap_means(values: np.ndarray, patients: np.ndarray, seed: int = 0) -> np.ndarray | None:
    """(draw, quantity) means of (quantity, photograph), as patients are drawn with replacement."""
    _, index = np.unique(patients, return_inverse=True)
    # A mean depends on a patient through sums alone, so a draw is a vector of counts.
    sums = np.stack([np.bincount(index, row) for row in (np.ones(len(index)), *values)], 1)
    if (count := len(sums)) < MIN_BOOTSTRAP_PATIENTS:
        return None
    rng, totals = np.random.default_rng(seed), []
    at_once = max(1, _CELLS_AT_ONCE // count)
    for start in range(0, DRAWS, at_once):
        draws = min(at_once, DRAWS - start)
        chosen = rng.integers(count, size=(draws, count)) + count * np.arange(draws)[:, None]
        counts = np.bincount(chosen.ravel(), minlength=chosen.size).reshape(chosen.shape)
        totals.append(counts.astype(float) @ sums)
    total = np.concatenate(totals)
    return total[:, 1:] / total[:, :1]


def _figure(value: float, draws: np.ndarray | None) -> Figure:
    if draws is None:
        return Figure(float(value))
    return Figure(float(value), *np.nanquantile(draws, [0.025, 0.975]).tolist())


def mean(values: np.ndarray, patients: np.ndarray) -> Figure:
    return _figure(values.mean(), bootstrap_means(values[None], patients))


def mae_and_r2(
    measured: np.ndarray, estimated: np.ndarray, patients: np.ndarray
) -> dict[str, Figure]:
    """r² is the coefficient of determination. It is left out if the measurements are all equal."""
    error, centred = estimated - measured, measured - measured.mean()
    moments = np.stack([np.abs(error), error**2, centred, centred**2])

    def r2(means: np.ndarray) -> np.ndarray:
        variance = means[..., 3] - means[..., 2] ** 2
        return 1 - means[..., 1] / np.where(variance > 1e-12 * centred.var(), variance, np.nan)

    means, draws = moments.mean(1), bootstrap_means(moments, patients)
    figures = {"mae": _figure(means[0], None if draws is None else draws[:, 0])}
    if np.ptp(measured):
        figures["r2"] = _figure(float(r2(means)), None if draws is None else r2(draws))
    return figures


def bland_altman(measured: np.ndarray, estimated: np.ndarray) -> dict[str, float]:
    """Of measured minus estimated, as in the paper. Limits need two photographs."""
    difference = measured - estimated
    bias = float(difference.mean())
    if len(difference) < 2:
        return {"mean_difference": bias}
    reach = 1.96 * float(difference.std(ddof=1))
    return {
        "mean_difference": bias,
        "agreement_low": bias - reach,
        "agreement_high": bias + reach,
        "outside_agreement_percent": 100 * float(np.mean(np.abs(difference - bias) > reach)),
    }


def conformal_radius(errors: np.ndarray, patients: np.ndarray) -> float | None:
    """The half-width that covers a new patient's photograph with probability COVERAGE or more.

    Split conformal prediction in which each patient, and the new one, has an equal share of the
    weight, as one patient's photographs are not independent.
    """
    _, index, counts = np.unique(patients, return_inverse=True, return_counts=True)
    if len(counts) < MIN_CALIBRATION_PATIENTS:
        return None
    order = np.argsort(np.abs(errors))
    weight_below = np.cumsum(1 / counts[index[order]]) / (len(counts) + 1)
    return float(np.abs(errors[order[np.searchsorted(weight_below, COVERAGE - 1e-9)]]))

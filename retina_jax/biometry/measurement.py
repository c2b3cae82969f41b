"""Runs an estimator over crops, and works out one target's figures."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from retina_jax.biometry import heat_maps, statistics
from retina_jax.biometry.cases import Crops
from retina_jax.biometry.estimator import Estimator
from retina_jax.biometry.statistics import Figure
from retina_jax.biometry.targets import subgroups
from retina_jax.training import hosts


def activation_maps(estimator: Estimator, crops: Crops) -> np.ndarray:
    """(crop, row, column, target)."""
    parts = list(
        hosts.share(lambda some: estimator.activation_maps(crops.pixels(some)), crops.batches())
    )
    return np.concatenate(parts) if parts else np.zeros((0, 1, 1, len(estimator.targets)))


def errors(estimator: Estimator, crops: Crops) -> np.ndarray:
    """(crop, target), NaN where nothing was measured."""
    return activation_maps(estimator, crops).mean((1, 2)) - crops.values


def describe(values: np.ndarray, patients: np.ndarray, limits: Sequence[float]) -> dict[str, Any]:
    """A column of the paper's Table 1. The mean and SD are of the patients' means."""
    known = np.isfinite(values)
    index = np.unique(patients[known], return_inverse=True)[1]
    means = np.bincount(index, values[known]) / np.bincount(index)
    return {
        "photographs": int(known.sum()),
        "patients": len(means),
        "mean": float(means.mean()),
        "sd": float(means.std(ddof=1)) if len(means) > 1 else None,
        "subgroups": {name: int(m.sum()) for name, m in subgroups(values[known], limits).items()},
    }


def welch_p(first: Mapping[str, Any], second: Mapping[str, Any]) -> float | None:
    if not (first["sd"] and second["sd"]):
        return None
    summaries = (column[name] for column in (first, second) for name in ("mean", "sd", "patients"))
    return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)


@dataclasses.dataclass
class Outcome:
    """One target on the test photographs that have a measurement of it."""

    estimator: Estimator
    crops: Crops
    maps: np.ndarray
    index: int

    def __post_init__(self) -> None:
        self.target = self.estimator.targets[self.index]
        self.known = np.flatnonzero(np.isfinite(self.crops.values[:, self.index]))
        self.measured = self.crops.values[self.known, self.index]
        self.estimated = self.maps[self.known, ..., self.index].mean((1, 2))
        self.patients = self.crops.patients[self.known]
        self.error = np.abs(self.estimated - self.measured)
        self.subgroups = subgroups(self.measured, self.target.subgroup_limits)

    def heat(self, place: int) -> np.ndarray:
        """Of the `place`-th photograph with a measurement."""
        crop = int(self.known[place])
        return self.estimator.heat(self.maps[crop], self.index, self.crops[crop][1])

    def figures(self, occlusion_photos: int) -> dict[str, Any]:
        agreement = self.measured, self.estimated
        figures = {
            "target": self.target.name,
            "unit": self.target.unit,
            **self._group(np.ones(len(self.known), bool)),
            **_flat(statistics.mae_and_r2(*agreement, self.patients)),
            **statistics.bland_altman(*agreement),
        }
        if (radius := self.estimator.radii[self.index]) is not None:
            figures["interval_radius"] = radius
        for name, members in self.subgroups.items():
            figures |= {f"subgroup/{name}/{key}": x for key, x in self._group(members).items()}
        return figures | self._occlusion(occlusion_photos)

    def _group(self, members: np.ndarray) -> dict[str, float]:
        error, patients = self.error[members], self.patients[members]
        counts = {"n": len(error), "patients": len(set(patients))}
        if not len(error):
            return dict(counts)
        baseline = np.abs(self.measured[members] - self.estimator.training_means[self.index])
        values = {"mae": error, "baseline_mae": baseline}
        if (radius := self.estimator.radii[self.index]) is not None:
            values["coverage_percent"] = 100.0 * (error <= radius)
        return counts | _flat({name: statistics.mean(x, patients) for name, x in values.items()})

    def _occlusion(self, most: int) -> dict[str, float]:
        """How much the error grows when the hot region is hidden, and when another one is."""
        rng = np.random.default_rng(0)
        places = rng.permutation(len(self.known))[:most].tolist()
        if not places:
            return {}

        def growth(place: int) -> np.ndarray:
            pixels, mask = self.crops[int(self.known[place])]
            regions = heat_maps.hot_and_other_region(self.heat(place), mask, rng)
            hidden = np.stack([heat_maps.hide(pixels, mask, region) for region in regions])
            estimates = self.estimator.activation_maps(hidden)[..., self.index].mean((1, 2))
            return np.abs(estimates - self.measured[place]) - self.error[place]

        hot, other = np.array(list(map(growth, places))).T
        values = {"hot": hot, "other": other, "difference": hot - other}
        means = {
            f"occlusion/{k}": statistics.mean(x, self.patients[places]) for k, x in values.items()
        }
        return {"occlusion/n": len(places), **_flat(means)}


def _flat(figures: Mapping[str, Figure]) -> dict[str, float]:
    return {
        name + suffix: value
        for name, figure in figures.items()
        for suffix, value in zip(("", "_low", "_high"), figure, strict=True)
        if value is not None
    }

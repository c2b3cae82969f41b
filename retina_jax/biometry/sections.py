"""One target's tables and plots."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from retina_jax.biometry import heat_maps, measurement, statistics
from retina_jax.biometry.measurement import Outcome
from retina_jax.reports import plots
from retina_jax.reports.page import Section, mean_and_sd
from retina_jax.scans.crop import crop_fundus

_MAPS_SHOWN, _SHOWN_SIDE = 6, 280


class TargetSections:
    def __init__(self, outcome: Outcome, figures: Mapping[str, Any]) -> None:
        self._outcome, self._figures = outcome, figures
        self._label = outcome.target.label
        spread = float(outcome.measured.std() or outcome.error.mean() or 1)
        self._decimals = max(0, 2 - math.floor(math.log10(spread)))

    def sections(self, development: Mapping[str, Any]) -> list[Section]:
        return [self._accuracy(), self._agreement(), self._table_1(development), self._heat_maps()]

    def _cell(self, name: str, decimals: int | None = None) -> str:
        decimals = self._decimals if decimals is None else decimals
        value, low, high = (
            mean_and_sd(self._figures.get(name + end), None, decimals)
            for end in ("", "_low", "_high")
        )
        return f"{value} ({low} to {high})" if f"{name}_low" in self._figures else value

    def _accuracy(self) -> Section:
        groups = {"All": ""} | {name: f"subgroup/{name}/" for name in self._outcome.subgroups}
        table = [["Measured", "Photographs", "Patients", "MAE", "MAE of the mean", "Coverage, %"]]
        for name, key in groups.items():
            counts = (str(self._figures[key + count]) for count in ("n", "patients"))
            errors = self._cell(key + "mae"), self._cell(key + "baseline_mae")
            table.append([name, *counts, *errors, self._cell(key + "coverage_percent", 1)])
        text = (
            f"r² is {self._cell('r2', 2)}. Brackets hold 95% intervals from {statistics.DRAWS:,} "
            f"bootstrap draws of patients, for groups of {statistics.MIN_BOOTSTRAP_PATIENTS} or "
            "more. The baseline always answers the training mean. Coverage is how often the 90% "
            f"interval (half-width {self._cell('interval_radius')}) holds the measurement. It is "
            "promised on average, and not within a subgroup."
        )
        return Section(f"Accuracy: {self._label}", text, table)

    def _agreement(self) -> Section:
        measured, estimated = self._outcome.measured, self._outcome.estimated
        names = "mean_difference", "agreement_low", "agreement_high"
        levels = [self._figures[name] for name in names if name in self._figures]
        bias, low, high = map(self._cell, names)
        caption = (
            f"Bland-Altman. The mean difference is {bias}, the 95% limits of agreement are "
            f"{low} and {high}, and the percentage outside them is "
            f"{self._cell('outside_agreement_percent', 1)}."
        )
        figures = [
            (plots.scatter(measured, estimated, self._label), "The line is perfect agreement."),
            (plots.bland_altman(measured, estimated, levels, self._label), caption),
        ]
        return Section(f"Agreement: {self._label}", figures=figures)

    def _table_1(self, development: Mapping[str, Any]) -> Section:
        outcome = self._outcome
        test = measurement.describe(
            outcome.measured, outcome.patients, outcome.target.subgroup_limits
        )
        columns = development, test
        table = [
            ["", "Development", "Test"],
            ["Mean ± SD", *(mean_and_sd(c["mean"], c["sd"], self._decimals) for c in columns)],
            *(
                [name.title(), *(str(c[name]) for c in columns)]
                for name in ("patients", "photographs")
            ),
            *(
                [
                    name,
                    *(
                        f"{c['subgroups'][name]} ({c['subgroups'][name] / c['photographs']:.1%})"
                        for c in columns
                    ),
                ]
                for name in test["subgroups"]
            ),
        ]
        p = mean_and_sd(measurement.welch_p(*columns), None, 3)
        text = f"As in the paper's Table 1. Welch's t-test on the patients' means gives P = {p}."
        return Section(f"Patients: {self._label}", text, table)

    def _heat_maps(self) -> Section:
        outcome, figures = self._outcome, []
        order = np.argsort(outcome.measured)
        for place in order[np.unique(np.linspace(0, len(order) - 1, _MAPS_SHOWN).astype(int))]:
            case = outcome.crops.cases[outcome.known[place]]
            # The crop, since a name may be burnt in beside the field.
            pixels, heat = crop_fundus(case.read(), _SHOWN_SIDE).pixels, outcome.heat(place)
            measured, estimated = (
                f"{x[place]:.{self._decimals}f}" for x in (outcome.measured, outcome.estimated)
            )
            figures.append(
                (
                    plots.photograph(pixels, heat),
                    f"{case.name}: measured {measured}, estimated {estimated}.",
                )
            )
        text = "Green marks what pulled each estimate away from the training mean."
        if "occlusion/n" not in self._figures:
            return Section(f"Heat maps: {self._label}", text, figures=figures)
        text += (
            f" As a test, a disc of {(2 * heat_maps.HIDDEN_RADIUS) ** 2:.0%} of the field "
            f"was hidden in {self._figures['occlusion/n']} photographs. "
            + (
                "Hiding the hot region hurts more than hiding another."
                if self._figures.get("occlusion/difference_low", 0) > 0
                else "There is no clear evidence that the hot region matters more than another."
            )
        )
        rows = {"The hot region": "hot", "Another region": "other", "Difference": "difference"}
        table = [
            ["Hidden", "Rise in MAE"],
            *([k, self._cell(f"occlusion/{v}")] for k, v in rows.items()),
        ]
        return Section(f"Heat maps: {self._label}", text, table, figures)

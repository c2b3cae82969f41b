"""Measures a quality check, and lays out its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retina_jax.quality.cases import GOOD, GRADES, REJECT, Case
from retina_jax.quality.checker import CHECKS, Quality, QualityChecker
from retina_jax.reports import plots
from retina_jax.reports.page import Section, mean_and_sd
from retina_jax.scans.crop import crop_fundus
from retina_jax.training import hosts
from retina_jax.training.evaluation import Evaluation

_MISTAKES_SHOWN = 8
_SHOWN_SIDE = 256


def summarize(grades: Sequence[str], usable: Sequence[bool]) -> dict[str, float]:
    """Balanced accuracy is good against reject. Graders disagree on the grade between them."""
    figures: dict[str, float] = {"n": len(grades)}
    for grade in GRADES:
        verdicts = [verdict for own, verdict in zip(grades, usable, strict=True) if own == grade]
        figures[f"{grade}/n"] = len(verdicts)
        if verdicts:
            figures[f"{grade}/accepted_percent"] = 100 * float(np.mean(verdicts))
    if figures[f"{GOOD}/n"] and figures[f"{REJECT}/n"]:
        gap = figures[f"{GOOD}/accepted_percent"] - figures[f"{REJECT}/accepted_percent"]
        figures |= {
            "balanced_accuracy_percent": 50 + gap / 2,
            "accept_all_balanced_accuracy_percent": 50.0,
        }
    return figures


def write_results(
    checker: QualityChecker, cases: Sequence[Case], evaluation: Evaluation
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    results = list(hosts.share(lambda case: checker.predict(case.read()), cases, "Testing"))
    figures = summarize([case.grade for case in cases], [result.usable for result in results])
    rows = [
        {"path": case.name, "reference": case.grade, "usable": result.usable}
        | {name: result.checks[name].value if result.checks else None for name in CHECKS}
        | {"reason": result.reason}
        for case, result in zip(cases, results, strict=True)
    ]
    causes = "field", *CHECKS
    table = [
        ["Grade", "n", "Accepted, %", *(f"Failed {name.replace('_', ' ')}" for name in causes)]
    ]
    for grade in GRADES:
        failed = [
            n for c, r in zip(cases, results, strict=True) if c.grade == grade for n in r.failed
        ]
        accepted = mean_and_sd(figures.get(f"{grade}/accepted_percent"), None, 1)
        table.append(
            [grade, str(figures[f"{grade}/n"]), accepted, *(str(failed.count(n)) for n in causes)]
        )
    accuracy = mean_and_sd(figures.get("balanced_accuracy_percent"), None, 1)
    text = (
        f"Balanced accuracy in %, good against reject: {accuracy}. Accepting everything gives 50."
    )
    sections = [Section("Accuracy", text, table), _mistakes(cases, results)]
    return evaluation.write("Photograph quality", figures, rows, sections)


def _mistakes(cases: Sequence[Case], results: Sequence[Quality]) -> Section:
    wrong = [
        (case, result)
        for case, result in zip(cases, results, strict=True)
        if case.grade == (REJECT if result.usable else GOOD)
    ]
    # Only crops are shown, since a name may be burnt in beside the field.
    figures = [
        (
            plots.photograph(crop_fundus(case.read(), _SHOWN_SIDE).pixels),
            f"{case.name}, graded {case.grade}: {result.reason or 'accepted.'}",
        )
        for case, result in wrong[:_MISTAKES_SHOWN]
        if result.checks
    ]
    return Section("Mistakes", f"{len(figures)} of {len(wrong)} are shown.", figures=figures)

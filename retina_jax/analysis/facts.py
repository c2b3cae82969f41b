"""A scan's spacing, eye and direction: from its manifest row, else its file, else the flags."""

from collections.abc import Mapping, Sequence
from typing import Any

from retina_jax.analysis.inputs import Scan
from retina_jax.analysis.result import Result
from retina_jax.datasets.manifest import Row
from retina_jax.fovea.cases import LABELS
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.scans.volume import (
    ESTIMATED,
    FACTS,
    Spacing,
    check_direction,
    check_eye,
    checked_spacing,
)


def checked_facts(
    spacing_um: Sequence[float | None] | None,
    eye: str | None,
    first_bscan: str | None,
    source: str = "the flags",
) -> dict[str, Any]:
    spacing = Spacing() if spacing_um is None else checked_spacing(spacing_um, source)
    check_eye(eye, source)
    check_direction(first_bscan, source)
    return dict(zip(FACTS, (*spacing, eye, first_bscan), strict=True))


def row_settings(row: Row | None) -> list[str]:
    """The cells that change a result."""
    if not row:
        return []
    return [row.problem, *map(row.text, (*FACTS, *LABELS, "series_index"))]


def disagreements(own: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """Where a manifest contradicts a file, by more than rounding."""

    def differ(mine: Any, theirs: Any) -> bool:
        return mine != theirs if isinstance(mine, str) else abs(mine / theirs - 1) > 0.03

    def shown(value: Any) -> str:
        return value if isinstance(value, str) else f"{value:.4g}"

    return [
        f"{name} is {shown(given[name])} in the manifest but {shown(value)} in the file"
        for name, value in own.items()
        if value and given.get(name) and differ(value, given[name])
    ]


def facts_of(scan: Scan) -> dict[str, Any]:
    """What the scan's file states. An estimate counts as unknown, so a user's value replaces it."""
    if isinstance(scan, FundusPhoto):
        return {"eye": scan.eye}
    estimates = [name for name, origin in scan.origins.items() if origin == ESTIMATED]
    return scan.facts | dict.fromkeys(estimates)


def with_known_facts(
    scan: Scan, row: Row | None, defaults: Mapping[str, Any], result: Result
) -> Scan:
    own = facts_of(scan)
    given = checked_facts(row.spacing_um, row.eye, row.first_bscan, row.where) if row else {}
    result.review += [f"The {sentence}." for sentence in disagreements(own, given)]
    if isinstance(scan, FundusPhoto):
        eyes = {"manifest": given.get("eye"), "header": scan.eye, "flag": defaults["eye"]}
        if origin := next((origin for origin, eye in eyes.items() if eye), None):
            result.cells |= {"eye": eyes[origin], "eye_from": origin}
        return scan
    # With the eye, a file's directions can give first_bscan, which then outranks that flag.
    scan = scan.with_facts({"eye": None if own["eye"] else defaults["eye"]}, "flag")
    scan = scan.with_facts({"eye": given.get("eye")}, "manifest")
    missing = {name: value for name, value in defaults.items() if facts_of(scan)[name] is None}
    return scan.with_facts(missing, "flag").with_facts(given, "manifest")

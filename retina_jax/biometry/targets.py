"""The columns that a model estimates: their units, plausible values and subgroups."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from retina_jax.datasets.manifest import Row, column_name
from retina_jax.errors import InputError

_OUTLIER_SPREADS = 50


class Target(NamedTuple):
    name: str
    unit: str = ""
    plausible: tuple[float, ...] = ()
    subgroup_limits: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        words = re.sub("_(mm|um|years)$", "", self.name).replace("_", " ")
        return f"{words} ({self.unit})" if self.unit else words


# The ranges are wider than any eye's, and narrow enough to catch a wrong unit.
_KNOWN = {
    r"(axial_?length|al)(_mm)?": ("mm", (12, 45), (22, 26)),
    r"((subfoveal_)?choroid(al)?(_thickness)?|sfct)(_um)?": ("µm", (3, 1200), (150, 350)),
    r"age(_years)?": ("years", (0, 125), ()),
}


def targets_of(data: Mapping[str, Any]) -> list[Target]:
    """`data` is that section of a config. Its `target` names columns, separated by commas."""
    names = [column_name(name) for name in data["target"].split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise InputError(f"data.target must name different columns, not {data['target']!r}")
    targets = list(map(target_named, names))
    if not (plausible := tuple(data["plausible"])):
        return targets
    if len(names) > 1 or len(plausible) != 2 or not plausible[0] < plausible[1]:
        raise InputError(f"data.plausible is (lowest, highest) for one target, not {plausible}")
    return [targets[0]._replace(plausible=plausible)]


def target_named(name: str) -> Target:
    for pattern, facts in _KNOWN.items():
        if re.fullmatch(pattern, name):
            return Target(name, *facts)
    return Target(name, {"mm": "mm", "um": "µm"}.get(name.rpartition("_")[2], ""))


def read_values(rows: Sequence[Row], targets: Sequence[Target]) -> np.ndarray:
    """(row, target), NaN where a cell is empty."""
    return np.stack([_column(rows, target) for target in targets], 1)


def _column(rows: Sequence[Row], target: Target) -> np.ndarray:
    if target.name not in rows[0].cells:
        raise InputError(
            f"{rows[0].manifest}: has no column {target.name}; set data.target to one of "
            f"{', '.join(name for name in rows[0].cells if name not in ('', 'path', 'patient'))}"
        )
    values = np.array([row.unambiguous_number(target.name) for row in rows], float)
    if np.isnan(values).all():
        raise InputError(f"{rows[0].manifest}: no row has a value for {target.name}")
    bounded = target._replace(plausible=target.plausible or _usual_range(values[~np.isnan(values)]))
    for row in rows:
        check_plausible(row, bounded)
    return values


def check_plausible(row: Row, target: Target) -> None:
    (low, high), value = target.plausible, row.unambiguous_number(target.name)
    if value is not None and not low <= value <= high:
        raise InputError(
            f"{row.where}: {target.name} is {value:g}, outside {low:g} to {high:g}"
            f"{' ' * bool(target.unit)}{target.unit}. Check its unit, leave the cell empty if "
            "it was not measured, or set data.plausible"
        )


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """For a column of unknown meaning: far enough out to be a slip, and not a long tail."""
    first, median, third = np.quantile(np.unique(values), [0.25, 0.5, 0.75])
    reach = _OUTLIER_SPREADS * (third - first)
    return median - reach, median + reach


def subgroups(values: np.ndarray, limits: Sequence[float]) -> dict[str, np.ndarray]:
    """A mask for each range between the limits. A value on a limit goes above it."""
    if not limits:
        return {}
    names = [
        f"under {limits[0]:g}",
        *(f"{low:g} to {high:g}" for low, high in itertools.pairwise(limits)),
        f"{limits[-1]:g} and over",
    ]
    return {name: np.digitize(values, limits) == index for index, name in enumerate(names)}

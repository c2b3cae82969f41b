"""The scans that a model and its ancestors were trained and validated on.

A workdir's `split.json` lists its own, and its `lineage.json` those of its ancestors. An export's
`lineage.json` has all of them, as fingerprints alone.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from retina_jax.datasets.fingerprints import Content
from retina_jax.datasets.manifest import Row, normalize_patient
from retina_jax.datasets.splits import CALIBRATION
from retina_jax.training import workdir

FILE = "lineage.json"
INCOMPLETE = (
    "This model, or one that it started from, has no record of some scans that it was trained on. "
    "If their patients are in this test set, the figures are too high."
)


@dataclasses.dataclass(frozen=True)
class SeenScans:
    """What identifies a set of scans and their patients."""

    fingerprints: frozenset[str] = frozenset()
    patients: frozenset[str] = frozenset()
    paths: frozenset[str] = frozenset()

    @classmethod
    def from_entries(cls, entries: Sequence[Mapping[str, Any]]) -> "SeenScans":
        """From split.json. Without patient ids it holds file names, which other studies reuse."""
        return cls(
            frozenset(value for entry in entries for value in entry.get("fingerprints", ())),
            frozenset(
                normalize_patient(entry["patient"])
                for entry in entries
                if entry.get("has_patient_id", True)
            ),
            frozenset(entry["path"] for entry in entries),
        )

    def __or__(self, other: "SeenScans") -> "SeenScans":
        return SeenScans(**{name: value | vars(other)[name] for name, value in vars(self).items()})

    def find_patients(self, scans: Iterable[tuple[Row, Content]]) -> set[str]:
        """The patients of `scans` that have an id, a file or an image in this set."""
        return {
            row.patient
            for row, content in scans
            if row.patient in self.patients
            or not self.fingerprints.isdisjoint(content.fingerprints)
            or (self.paths and row.identity in self.paths)
        }


@dataclasses.dataclass(frozen=True)
class Lineage:
    """A model's scans.

    Attributes:
        train: those that changed the weights.
        validation: those that chose a checkpoint or calibrated it.
        is_complete: whether every such scan is recorded.
        has_fingerprints: whether each has a fingerprint. Runs before 0.6.0 recorded none.
    """

    train: SeenScans = SeenScans()
    validation: SeenScans = SeenScans()
    is_complete: bool = True
    has_fingerprints: bool = True

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(
            self.train | other.train,
            self.validation | other.validation,
            self.is_complete and other.is_complete,
            self.has_fingerprints and other.has_fingerprints,
        )

    def anonymize(self) -> "Lineage":
        """Keeps the fingerprints alone."""
        train, validation = (SeenScans(part.fingerprints) for part in (self.train, self.validation))
        return Lineage(train, validation, self.is_complete and self.has_fingerprints)

    def write(self, directory: Path) -> None:
        parts = {
            part: {name: sorted(values) for name, values in vars(seen).items() if values}
            for part, seen in (("train", self.train), ("validation", self.validation))
        }
        workdir.write_json(directory / FILE, vars(self) | parts)


def read_file(directory: Path) -> Lineage | None:
    if not (directory / FILE).exists():
        return None
    saved = workdir.read_json(directory / FILE)
    train, validation = (
        SeenScans(**{name: frozenset(values) for name, values in saved[part].items()})
        for part in ("train", "validation")
    )
    return Lineage(train, validation, saved["is_complete"], saved["has_fingerprints"])


def from_split(split: Mapping[str, Any]) -> Lineage:
    """A run's own scans, from the content of its split.json."""
    validation = [*split["validation"], *split.get(CALIBRATION, ())]
    return Lineage(
        SeenScans.from_entries(split["train"]),
        SeenScans.from_entries(validation),
        has_fingerprints=all("fingerprints" in entry for entry in split["train"]),
    )

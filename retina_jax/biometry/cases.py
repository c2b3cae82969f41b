"""Photographs with measurements, from a manifest, TFDS or the simulator, and their crops."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from retina_jax.biometry.preprocessing import Preprocessing
from retina_jax.biometry.targets import Target, read_values
from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.fundus_simulator import Biometry, random_biometry, simulate_photo
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.read import Data, read_data
from retina_jax.datasets.splits import simulated_patients
from retina_jax.datasets.store import Store
from retina_jax.errors import InputError
from retina_jax.scans.crop import FundusCrop
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.training import hosts

_AT_ONCE = 32
_UNMEASURED = "It has no measurement."


class Case(NamedTuple):
    name: str
    patient: str
    values: np.ndarray  # By target. NaN is not measured.
    read: Callable[[], FundusPhoto]


def make_schema(targets: Sequence[Target]) -> RowSchema:
    return RowSchema(True, [target.name for target in targets])


def read_rows(data: Data, targets: Sequence[Target]) -> list[Row]:
    """Every target cell is checked."""
    read_values(rows := read_data(data), targets)
    return rows


def from_rows(rows: Sequence[Row], targets: Sequence[Target]) -> list[Case]:
    def case(row: Row) -> Case:
        values = np.array([row.number(target.name) for target in targets], float)
        return Case(row.cells["path"], row.patient, values, row.read_fundus)

    return list(map(case, rows))


def simulated_cases(part: str, count: int, targets: Sequence[Target]) -> list[Case]:
    if unknown := [target.name for target in targets if target.name not in Biometry._fields]:
        raise InputError(
            f"the simulator has {' and '.join(Biometry._fields)}, but no {', '.join(unknown)}; "
            "set data.manifest"
        )

    def case(patient: int, eye: int) -> Case:
        values = np.array([getattr(random_biometry(patient, eye), t.name) for t in targets])
        read = functools.partial(simulate_photo, patient, eye)
        return Case(f"simulated-{patient}-{('OD', 'OS')[eye]}", str(patient), values, read)

    return [case(p, eye) for p in simulated_patients(part, count) for eye in range(2)][:count]


class Crops:
    """The usable cases' network inputs, kept on disk.

    Attributes:
        cases: those that are usable.
        store: their pixels, each with its field's mask.
        values: their (case, target) measurements.
        excluded: the others, each with its reason.
    """

    def __init__(self, cases: Sequence[Case], targets: int, preprocessing: Preprocessing) -> None:
        self.store = Store[tuple[np.ndarray, np.ndarray]]()
        self.cases: list[Case] = []
        self.excluded: list[tuple[Case, str]] = []
        prepare = functools.partial(_crop_or_reason, preprocessing)
        results = hosts.share(prepare, cases, "Preparing", threaded=True)
        for result, case in zip(results, cases, strict=True):
            if isinstance(result, str):
                self.excluded.append((case, result))
            else:
                self.cases.append(case)
                self.store.append((result.pixels, result.mask))
        self.values = np.array([case.values for case in self.cases]).reshape(-1, targets)
        self.patients = np.array([case.patient for case in self.cases], str)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        """Pixels and the field's mask."""
        return self.store[index]

    def batches(self, indices: Sequence[int] | None = None) -> list[tuple[int, ...]]:
        return list(itertools.batched(range(len(self)) if indices is None else indices, _AT_ONCE))

    def pixels(self, indices: Sequence[int]) -> np.ndarray:
        return np.stack([self[index][0] for index in indices])


def _crop_or_reason(preprocessing: Preprocessing, case: Case) -> FundusCrop | str:
    if np.isnan(case.values).all():
        return _UNMEASURED
    photo = case.read()
    return preprocessing.rejection(photo) or preprocessing(photo)

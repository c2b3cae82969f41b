"""Graded photographs, from a manifest or the simulator."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.read import Data, read_data
from retina_jax.datasets.splits import simulated_patients
from retina_jax.errors import InputError
from retina_jax.quality.faults import spoil
from retina_jax.scans.crop import crop_fundus
from retina_jax.scans.fundus import FundusPhoto

SCHEMA = RowSchema(True, ["quality", "source"])
GOOD, USABLE, REJECT = GRADES = "good", "usable", "reject"


class Case(NamedTuple):
    name: str
    grade: str
    read: Callable[[], FundusPhoto]
    source: str = ""


def read_rows(data: Data) -> list[Row]:
    rows = read_data(data, ["quality"])
    for row in rows:
        grade_of(row)
    return rows


def grade_of(row: Row) -> str:
    if (grade := row.text("quality").lower()) not in GRADES:
        raise InputError(
            f"{row.where}: quality is {row.text('quality')!r}, not one of {', '.join(GRADES)}"
        )
    return grade


def from_rows(rows: Sequence[Row]) -> list[Case]:
    return [
        Case(row.cells["path"], grade_of(row), row.read_fundus, row.text("source")) for row in rows
    ]


def simulated_cases(part: str, count: int) -> list[Case]:
    return [
        Case(f"simulated-{n}", (GOOD, REJECT)[n % 2], functools.partial(_simulate, n))
        for n in simulated_patients(part, count)
    ]


def _simulate(patient: int) -> FundusPhoto:
    photo = simulate_photo(patient, size=256)
    if patient % 2 == 0:
        return photo
    crop = crop_fundus(photo, 256)
    return FundusPhoto(spoil(crop.image, np.random.default_rng(patient)) * crop.mask[..., None])

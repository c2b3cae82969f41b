"""Diagnosed scans, from a manifest or the simulator, and their crops."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.oct_simulator.diseases import DISEASES, random_eye
from retina_jax.datasets.oct_simulator.eye import Eye
from retina_jax.datasets.read import Data, read_data
from retina_jax.datasets.splits import PARTS
from retina_jax.datasets.store import Store
from retina_jax.diagnosis.decision import NORMAL, OTHER
from retina_jax.diagnosis.preprocessing import Preprocessing
from retina_jax.errors import InputError
from retina_jax.retina.cases import Traced, simulate
from retina_jax.scans.volume import OctVolume
from retina_jax.training import hosts

SCHEMA = RowSchema(False, ["diagnosis"])
SIMULATED_PIXEL_UM = 5.2, 18.0
_SIMULATED_SHAPE = 300, 400
_SPELLINGS = {"NOR": NORMAL, "HEALTHY": NORMAL}
# Occlusions and serous detachments are left out: one B-scan cannot tell them from DME and AMD.
_SIMULATED_OTHERS = "ERM", "ERM", "ERM", "HOLE", "DYSTROPHY"


@dataclasses.dataclass(frozen=True, slots=True)
class Case:
    """A B-scan or a volume. Cases that share a `volume` name are B-scans of one volume."""

    name: str
    patient: str
    label: str  # One of the classes, or OTHER.
    source: str
    volume: str
    read: Callable[[], OctVolume]


def read_rows(data: Data, classes: Sequence[str], other_labels: Sequence[str]) -> list[Row]:
    """The rows, with each diagnosis replaced by its class or OTHER."""
    others = {OTHER, *(label.upper() for label in other_labels)} - set(classes)
    rows = []
    for row in read_data(data, required=["diagnosis"]):
        label = row.text("diagnosis").upper()
        label = label if label in classes else _SPELLINGS.get(label, label)
        if label not in classes and label not in others:
            raise InputError(
                f"{row.where}: the diagnosis {row.text('diagnosis')!r} is not one of model.classes "
                f"({', '.join(classes)}) or data.other_labels ({', '.join(sorted(others))})"
            )
        cells = {**row.cells, "diagnosis": OTHER if label in others else label}
        rows.append(dataclasses.replace(row, cells=cells))
    return rows


def from_rows(rows: Iterable[Row]) -> list[Case]:
    cases, labels = [], dict[str, str]()
    for row in rows:
        name, label = row.cells["path"], row.cells["diagnosis"]
        volume = f"{row.patient}/{row.text('volume')}" if row.text("volume") else name
        if labels.setdefault(volume, label) != label:
            raise InputError(f"{row.where}: this volume is both {labels[volume]} and {label}")
        cases.append(Case(name, row.patient, label, row.text("source"), volume, row.read_oct))
    return cases


def simulated_diseases(label: str, outputs: Sequence[str]) -> list[str]:
    """What the simulator can draw for an output; perhaps nothing."""
    if label == OTHER:
        return [disease for disease in _SIMULATED_OTHERS if disease not in outputs]
    return [label] if label in DISEASES else []


def simulate_bscan(eye: Eye, rng: np.random.Generator) -> Traced:
    """Lesions are central, so only a healthy eye is cut far from the fovea."""
    spread_um = 1200 if eye.diagnosis == NORMAL and rng.random() < 0.5 else 120
    y_um = rng.normal(0, spread_um)
    return simulate(eye, _SIMULATED_SHAPE, SIMULATED_PIXEL_UM, y_um, rng, off_centre=0.12)


def as_scan(traced: Traced, name: str = "simulated") -> OctVolume:
    return OctVolume(traced.image, (None, *SIMULATED_PIXEL_UM), source=name)


def simulated_cases(part: str, count: int, outputs: Sequence[str]) -> list[Case]:
    """The same B-scans in every run, with the outputs in turn; no two parts share an eye."""

    def read(seed: int, diseases: Sequence[str]) -> OctVolume:
        rng = np.random.default_rng([seed, 3])
        eye = random_eye(seed, str(rng.choice(diseases)))
        return as_scan(simulate_bscan(eye, rng), f"simulated-{seed}")

    cases, first = [], PARTS.index(part) * 1_000_000
    for seed in range(first, first + count):
        name, label = f"simulated-{seed}", outputs[seed % len(outputs)]
        if not (diseases := simulated_diseases(label, outputs)):
            raise InputError(f"the simulator has no class {label}; set data.manifest")
        cases.append(Case(name, name, label, "", name, functools.partial(read, seed, diseases)))
    return cases


class Bscan(NamedTuple):
    case: Case
    number: int
    has_retina: bool


class Crops:
    """Every B-scan of some cases, preprocessed once and kept in `store` as float16."""

    def __init__(self, cases: Sequence[Case], preprocessing: Preprocessing) -> None:
        def prepare(case: Case) -> list[np.ndarray]:
            return [crop.astype(np.float16) for crop in preprocessing.crops(case.read())]

        self.bscans: list[Bscan] = []
        self.store = Store[np.ndarray]()
        prepared = hosts.share(prepare, cases, "Preparing", threaded=True)
        for crops, case in zip(prepared, cases, strict=True):
            for number, crop in enumerate(crops):
                self.bscans.append(Bscan(case, number, crop.size > 0))
                self.store.append(crop)

    def __len__(self) -> int:
        return len(self.bscans)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.store[index].astype(np.float32)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def usable(self, outputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The B-scans that have retina and one of `outputs` as their label, and that output."""
        pairs = [
            (index, outputs.index(bscan.case.label))
            for index, bscan in enumerate(self.bscans)
            if bscan.has_retina and bscan.case.label in outputs
        ]
        indices, truths = np.array(pairs, int).reshape(-1, 2).T
        return indices, truths

"""Scans with retina masks, from a manifest or the simulator."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.oct_simulator.anatomy import cut, fovea_depth
from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.datasets.oct_simulator.eye import INDEX, Eye
from retina_jax.datasets.oct_simulator.imaging import Scanner, add_wedges, render_bscan
from retina_jax.datasets.read import Data, read_data
from retina_jax.datasets.splits import PARTS
from retina_jax.errors import InputError
from retina_jax.retina import masks
from retina_jax.scans.labels import BACKGROUND, IGNORED
from retina_jax.scans.resampling import field_um
from retina_jax.scans.volume import OctVolume

SCHEMA = RowSchema(False, ["mask"])
_SIMULATED_SHAPE, _SIMULATED_PIXEL_UM = (496, 512), (3.9, 11.5)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    patient: str
    group: str  # The manifest's source, or else its diagnosis.
    volume: OctVolume
    labels: np.ndarray


type CaseLoader = Callable[[], Case]


class Traced(NamedTuple):
    """A B-scan in 0 to 1 with its labels, as `masks.labelled_edges` gives them."""

    image: np.ndarray
    edges: np.ndarray
    present: np.ndarray

    def labels(self) -> np.ndarray:
        labels = masks.paint(self.edges, len(self.image)).astype(np.uint8)
        labels[:, np.isnan(self.edges).any(0) & (self.present != 0)] = IGNORED
        return labels


def read_rows(data: Data) -> list[Row]:
    return read_data(data, required=["mask"])


def from_rows(rows: Iterable[Row]) -> list[CaseLoader]:
    return [functools.partial(load_case, row) for row in rows]


def load_case(row: Row) -> Case:
    volume = row.read_oct()
    field_um(volume)
    group = row.text("source") or row.text("diagnosis").upper()
    return Case(row.cells["path"], row.patient, group, volume, read_labels(row, volume))


def read_labels(row: Row, volume: OctVolume) -> np.ndarray:
    """A row's mask in the layout of `volume`. It is drawn on the file's own pixels."""
    labels, window = row.read_mask(), volume.file_window
    if labels.shape != (shape := (volume.shape[0], window.file_rows, window.file_cols)):
        raise InputError(
            f"{row.where}: the mask {row.cells['mask']} is {labels.shape} but its scan is "
            f"{shape}, as (B-scan, row, column)"
        )
    return np.ascontiguousarray(window.crop(labels))


def simulate(
    eye: Eye,
    shape: tuple[int, int],
    pixel_um: tuple[float, float],
    y_um: float,
    rng: np.random.Generator,
    off_centre: float = 0.4,
) -> Traced:
    """A B-scan `y_um` from the fovea, whose column is up to `off_centre` of the width away."""
    (rows, cols), (axial_um, lateral_um) = shape, pixel_um
    x_um = (np.arange(cols) - cols * (0.5 + rng.uniform(-off_centre, off_centre))) * lateral_um
    top_um = fovea_depth(eye) - rows * rng.uniform(0.25, 0.45) * axial_um
    image = render_bscan(eye, Scanner.random(rng), x_um, y_um, top_um, rows, axial_um, rng)
    depths = cut(eye, x_um, y_um).boundaries
    edges = (depths[[INDEX["nerve_fibres"], INDEX["choroid"]]] - top_um) / axial_um
    # Bruch's membrane ends at the optic disc, whose rim is left unlabelled.
    bruch = depths[INDEX["choroid"]] - depths[INDEX["bruch"]]
    share = bruch / np.percentile(bruch, 90)
    present = np.select([share > 0.5, share < 0.1], [1, 0], np.nan).astype(np.float32)
    edges = np.where(present == 1, edges, np.nan).astype(np.float32)
    return Traced(np.clip(image, 0, 1), edges, present)


def simulated_cases(part: str, count: int) -> list[CaseLoader]:
    """The same B-scans in every run; no two parts share an eye."""

    def load(seed: int) -> Case:
        eye, rng = random_eye(seed), np.random.default_rng([seed, 2])
        traced = simulate(eye, _SIMULATED_SHAPE, _SIMULATED_PIXEL_UM, rng.normal(0, 900), rng)
        image, labels = traced.image, traced.labels()
        if rng.random() < 0.3:
            labels[add_wedges(image, 1, rng)] = BACKGROUND
        name, voxels = f"simulated-{seed}", np.round(image * 255).astype(np.uint8)
        volume = OctVolume(voxels, (None, *_SIMULATED_PIXEL_UM), source=name)
        return Case(name, name, eye.diagnosis, volume, labels[None])

    first = PARTS.index(part) * 1_000_000
    return [functools.partial(load, seed) for seed in range(first, first + count)]

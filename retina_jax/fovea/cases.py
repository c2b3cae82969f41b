"""Labelled volumes, from a manifest or the simulator, and off-centre crops of them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.datasets.read import Data, read_data
from retina_jax.datasets.splits import PARTS
from retina_jax.errors import InputError
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.scans.resampling import assumed_spacing_um
from retina_jax.scans.volume import OctVolume

LABELS = "fovea_bscan", "fovea_row", "fovea_col"
SCHEMA = RowSchema(False, (*LABELS, "diagnosis"))
_SIMULATED_BSCANS, _SIMULATED_BSCAN_UM = 31, 150.0
SIMULATED_FIELD_UM = 1500.0, 5888.0  # Depth and width.
_CROP_SHARE = 0.7
_CROP_MARGIN_UM = 400.0
_PERIPHERY_UM = 1000.0


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    diagnosis: str
    volume: OctVolume
    fovea: np.ndarray  # B-scan, row, column.


# Volumes are read when needed, so that memory does not grow with the manifest.
type CaseLoader = Callable[[], Case]


def read_rows(data: Data) -> list[Row]:
    return read_data(data, required=LABELS[1:])


def from_rows(rows: Iterable[Row]) -> list[CaseLoader]:
    return [functools.partial(load_case, row) for row in rows]


def load_case(row: Row) -> Case:
    volume = row.read_oct()
    fovea = [coordinate(row, axis, volume) for axis in range(3)]
    return Case(row.cells["path"], row.text("diagnosis").upper(), volume, np.array(fovea))


def needed_axes(row: Row) -> list[int]:
    """Outside training a row may give no fovea, or leave out its row, which moves no grid."""
    filled = [bool(row.text(column)) for column in LABELS]
    return [axis for axis in range(3) if any(filled) and (axis != 1 or filled[axis])]


def coordinate(row: Row, axis: int, volume: OctVolume) -> float:
    """A row's fovea along one axis of `volume`. The row gives it in the file's own pixels."""
    value, size = row.unambiguous_number(column := LABELS[axis]), volume.shape[axis]
    if value is None and size > 1:
        unit = ("B-scans", "rows", "columns")[axis]
        raise InputError(f"{row.where}: {row.path} has {size} {unit}, so it needs {column}")
    first, last = sorted(volume.file_window.to_file(axis, end) for end in (0, size - 1))
    if not first <= (value or 0) <= last:
        raise InputError(
            f"{row.where}: {column} {value:g} is outside {row.path}, "
            f"where it runs from {first} to {last}"
        )
    return volume.file_window.from_file(axis, value or 0.0)


def simulated_cases(part: str, count: int, preprocessing: Preprocessing) -> list[CaseLoader]:
    """The same eyes in every run; no two parts share one."""
    pixel_um = preprocessing.axial_um, preprocessing.lateral_um
    rows, cols = simulated_shape(preprocessing)

    def load(seed: int) -> Case:
        scan = simulate_volume(
            seed, (_SIMULATED_BSCANS, rows, cols), (_SIMULATED_BSCAN_UM, *pixel_um)
        )
        return Case(scan.volume.source, scan.diagnosis, scan.volume, np.array(scan.fovea))

    first = PARTS.index(part) * 1_000_000
    return [functools.partial(load, seed) for seed in range(first, first + count)]


def simulated_shape(preprocessing: Preprocessing) -> tuple[int, int]:
    depth, width = SIMULATED_FIELD_UM
    return round(depth / preprocessing.axial_um), round(width / preprocessing.lateral_um)


def off_centre_crops(case: Case, count: int) -> Iterator[Case]:
    """Crops whose centre is far from the fovea, towards each corner in turn.

    A crop keeps at most 70% of the B-scans and of the columns. The fovea lies 10% to 30% of the
    way across it, and at least 400 µm from any side that was cut.
    """
    rng = np.random.default_rng([*case.volume.shape, *case.fovea.astype(int)])
    spacing_um = assumed_spacing_um(case.volume)
    for index in range(count):
        window = [slice(0, None)] * 3
        for axis, mirrored in (0, index // 2 % 2), (2, index % 2):
            size, fovea = case.volume.shape[axis], round(case.fovea[axis])
            length, margin = (
                round(size * _CROP_SHARE),
                int(np.ceil(_CROP_MARGIN_UM / spacing_um[axis])),
            )
            near = max(margin, round(rng.uniform(0.1, 0.3) * (length - 1)))
            far = max(margin, length - 1 - near)
            before, after = (far, near) if mirrored else (near, far)
            window[axis] = slice(max(0, fovea - before), fovea + after + 1)
        volume = dataclasses.replace(case.volume, voxels=case.volume.voxels[tuple(window)])
        yield dataclasses.replace(case, volume=volume, fovea=case.fovea - [w.start for w in window])


def peripheral_stacks(case: Case) -> Iterator[OctVolume]:
    """The B-scans more than 1 mm to each side of the fovea, which should give "not found"."""
    volume = case.volume
    offsets_um = (np.arange(volume.shape[0]) - case.fovea[0]) * (volume.spacing_um.bscan or 0)
    for side in offsets_um < -_PERIPHERY_UM, offsets_um > _PERIPHERY_UM:
        if side.any():
            yield dataclasses.replace(volume, voxels=volume.voxels[side])

"""An OCT volume with what is known about its geometry."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from retina_jax.errors import InputError
from retina_jax.scans.geometry import (
    HORIZONTAL_SIDES,
    VERTICAL_SIDES,
    Orientation,
    Window,
    get_first_side,
)

EYES = ("OD", "OS")
DIRECTIONS = *VERTICAL_SIDES, *HORIZONTAL_SIDES
SPACINGS = "bscan_spacing_um", "axial_spacing_um", "lateral_spacing_um"
FACTS = *SPACINGS, "eye", "first_bscan"
MAX_VOXELS, MAX_BYTES, MAX_BSCANS, MIN_SIDE = 2**30, 2**30, 4096, 8
ESTIMATED = "estimated from degrees"  # The origin of a spacing that assumes a typical eye.
_UNKNOWN_ORIENTATION = Orientation()

# Wide enough for any clinical scanner; narrow enough to catch mm, nm and a wrong order.
_PLAUSIBLE_UM = {"bscan": (2.0, 1500.0), "axial": (0.5, 20.0), "lateral": (1.5, 80.0)}


class Spacing(NamedTuple):
    """Voxel size in µm along each array axis. None is unknown."""

    bscan: float | None = None
    axial: float | None = None
    lateral: float | None = None


def is_plausible(axis: str, micrometres: float) -> bool:
    low, high = _PLAUSIBLE_UM[axis]
    return low <= micrometres <= high


def checked_spacing(spacing_um: Sequence[float | None], source: str) -> Spacing:
    """Returns `spacing_um` as a Spacing, or raises if no scanner could have it."""
    if np.asarray(spacing_um).shape != (3,):
        raise InputError(f"{source}: spacing_um is (B-scan, axial, lateral), not {spacing_um!r}")
    spacing = Spacing(*(None if value is None else float(value) for value in spacing_um))
    for axis, value in spacing._asdict().items():
        low, high = _PLAUSIBLE_UM[axis]
        if value is not None and not is_plausible(axis, value):
            hint = (
                f"if that is in mm, write {value * 1000:g}"
                if is_plausible(axis, value * 1000)
                else "the order is B-scan, axial, lateral"
            )
            raise InputError(
                f"{source}: the {axis} spacing of {value:g} µm is implausible "
                f"(expected {low:g} to {high:g} µm); {hint}"
            )
    return spacing


def check_eye(eye: str | None, source: str) -> None:
    if eye not in (None, *EYES):
        raise InputError(f"{source}: eye must be one of {EYES}, not {eye!r}")


def check_direction(first_bscan: str | None, source: str) -> None:
    if first_bscan not in (None, *DIRECTIONS):
        raise InputError(f"{source}: first_bscan is one of {DIRECTIONS}, not {first_bscan!r}")


def check_size(shape: Sequence[int], source: str, bytes_per_voxel: int = 1) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source}: {tuple(shape)} is over the limit of {MAX_VOXELS:,} voxels")
    if math.prod(shape) * bytes_per_voxel > MAX_BYTES:
        raise InputError(
            f"{source}: {tuple(shape)} at {bytes_per_voxel} bytes a voxel is over the limit of "
            f"{MAX_BYTES:,} bytes"
        )


def check_claimed_shape(shape: Sequence[int], source: str, bytes_per_voxel: int = 1) -> None:
    """For a header's (B-scan, row, column), before any memory is set aside for it."""
    if min(shape) < 1:
        raise InputError(f"{source}: is damaged: its header gives the shape {tuple(shape)}")
    check_size(shape, source, bytes_per_voxel)
    if shape[0] > MAX_BSCANS:
        raise InputError(f"{source}: {shape[0]:,} B-scans are over the limit of {MAX_BSCANS:,}")


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class OctVolume:
    """Parallel B-scans in the order of their source.

    Attributes:
        voxels: (B-scan, row, column), brighter for more signal. A 2D array is one B-scan.
        spacing_um: B-scan, axial and lateral voxel size.
        eye: "OD" or "OS".
        first_bscan: the side on which B-scan 0 lies.
        source: names the scan in error messages.
        from_file: whether a reader made it.
        origins: where each of FACTS came from, or why a header's value was not used.
        orientation: what the file or its protocol says of the axes' directions.
        window: where the voxels lie in the file's images. None if they are those images.
        is_stacked: whether it was assembled from separate images that have no positions.
        notes: sentences on what the reader changed.
        warnings: sentences on what the reader could not be sure of.
    """

    voxels: np.ndarray = dataclasses.field(repr=False)
    spacing_um: Spacing
    eye: str | None
    first_bscan: str | None
    source: str
    from_file: bool
    origins: Mapping[str, str]
    orientation: Orientation
    window: Window | None
    is_stacked: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def __init__(
        self,
        voxels: np.ndarray,
        spacing_um: Sequence[float | None] | None = None,
        eye: str | None = None,
        first_bscan: str | None = None,
        source: str = "array",
        from_file: bool = False,
        *,
        origins: Mapping[str, str] | None = None,
        orientation: Orientation = _UNKNOWN_ORIENTATION,
        window: Window | None = None,
        is_stacked: bool = False,
        notes: Sequence[str] = (),
        warnings: Sequence[str] = (),
    ) -> None:
        voxels = np.asarray(voxels)
        if voxels.ndim == 2:
            voxels = voxels[None]
        # An array with a short side is most likely a colour image.
        if (
            voxels.ndim != 3
            or not voxels.size
            or (min(voxels.shape[1:]) < MIN_SIDE and not from_file)
        ):
            raise InputError(
                f"{source}: expected (B-scan, row, column) with at least {MIN_SIDE} rows and "
                f"columns, got shape {voxels.shape}"
            )
        if voxels.dtype.kind not in "uif":
            raise InputError(f"{source}: voxels must be integers or floats, not {voxels.dtype}")
        check_size(voxels.shape, source)
        if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
            raise InputError(f"{source}: some voxels are NaN or infinite")
        check_eye(eye, source)
        check_direction(first_bscan, source)
        spacing = Spacing() if spacing_um is None else checked_spacing(spacing_um, source)
        vars(self).update(
            voxels=voxels,
            spacing_um=spacing,
            eye=eye,
            first_bscan=first_bscan,
            source=source,
            from_file=from_file,
            orientation=orientation,
            window=window,
            is_stacked=is_stacked,
            notes=tuple(notes),
            warnings=tuple(warnings),
        )
        given = {name: "given" for name, value in self.facts.items() if value}
        vars(self)["origins"] = given | dict(origins or {})

    @property
    def facts(self) -> dict[str, Any]:
        """By the names of FACTS, which are a manifest's columns."""
        return dict(zip(FACTS, (*self.spacing_um, self.eye, self.first_bscan), strict=True))

    @property
    def first_sides(self) -> tuple[str | None, str | None]:
        """The sides on which column 0 and B-scan 0 lie, where they can be named."""
        return self.orientation.get_first_sides(self.eye, self.first_bscan)

    @property
    def file_window(self) -> Window:
        """Converts positions and masks to and from the file's own pixels."""
        return self.window or Window.from_shape(*self.shape[1:])

    def with_facts(self, facts: Mapping[str, Any], origin: str) -> "OctVolume":
        """A copy in which those of `facts` that are not None replace its own."""
        if not (new := {name: value for name, value in facts.items() if value is not None}):
            return self
        *spacing_um, eye, first_bscan = (self.facts | new).values()
        origins = {**self.origins, **dict.fromkeys(new, origin)}
        # Whether a header's left is nasal depends on the eye.
        side = get_first_side(self.orientation.bscans, eye)
        if side and origins.setdefault("first_bscan", "header") == "header":
            first_bscan = side
        return dataclasses.replace(
            self,
            spacing_um=checked_spacing(spacing_um, self.source),
            eye=eye,
            first_bscan=first_bscan,
            origins=origins,
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        bscans, rows, cols = self.voxels.shape
        return bscans, rows, cols

    def bscan(self, index: int) -> "OctVolume":
        return dataclasses.replace(self, voxels=self.voxels[index])


def as_volume(volume: OctVolume | np.ndarray) -> OctVolume:
    if isinstance(volume, OctVolume):
        return volume
    if not hasattr(volume, "shape"):
        raise InputError(f"expected an OctVolume or an array, not {volume!r}; see read_oct")
    return OctVolume(volume)

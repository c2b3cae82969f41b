"""How a volume's axes lie on the fundus, and where its voxels lie in its file."""

from typing import NamedTuple

import numpy as np

VERTICAL_SIDES, HORIZONTAL_SIDES = ("inferior", "superior"), ("nasal", "temporal")


class Orientation(NamedTuple):
    """Where each index runs on the fundus, as an examiner sees it.

    Attributes:
        bscans: "right", "left", "up" or "down". None is unknown.
        columns: the same, or "vertical" if it is either up or down.
        is_ambiguous: whether no side may be named, even from a user's `first_bscan`, because the
            raster is oblique or its B-scan axis was guessed.
    """

    bscans: str | None = None
    columns: str | None = None
    is_ambiguous: bool = False

    def get_first_sides(
        self, eye: str | None, first_bscan: str | None
    ) -> tuple[str | None, str | None]:
        """The sides on which column 0 and B-scan 0 lie. Both are None if the inputs conflict."""
        is_horizontal_raster = first_bscan in VERTICAL_SIDES
        has_vertical_columns = self.columns in ("up", "down", "vertical")
        conflicts = first_bscan and self.columns and is_horizontal_raster == has_vertical_columns
        if self.is_ambiguous or conflicts:
            return None, None
        # Scanners show a horizontal B-scan from left to right. Vertical ones have no convention.
        columns = self.columns or ("right" if is_horizontal_raster else None)
        return get_first_side(columns, eye), first_bscan


def get_first_side(direction: str | None, eye: str | None) -> str | None:
    """The anatomical side on which an index that runs in `direction` starts."""
    if direction in ("up", "down"):
        return "inferior" if direction == "up" else "superior"
    if direction in ("right", "left") and eye:
        return "temporal" if (direction == "right") == (eye == "OD") else "nasal"
    return None


class Window(NamedTuple):
    """The rectangle of each image of a file that a volume holds.

    Attributes:
        file_rows, file_cols: the size of the file's images.
        top, bottom, left, right: the rectangle, without its `bottom` row and `right` column.
        is_flipped: whether the file stores the rows from the choroid to the vitreous.
    """

    file_rows: int
    file_cols: int
    top: int
    bottom: int
    left: int
    right: int
    is_flipped: bool = False

    @classmethod
    def from_shape(cls, rows: int, cols: int, is_flipped: bool = False) -> "Window":
        return cls(rows, cols, 0, rows, 0, cols, is_flipped)

    def to_file(self, axis: int, position: float) -> float:
        """Converts a position along `axis` of (B-scan, row, column) to the file's pixels."""
        if axis == 1 and self.is_flipped:
            return self.bottom - 1 - position
        return position + (0, self.top, self.left)[axis]

    def from_file(self, axis: int, position: float) -> float:
        """The inverse of `to_file`."""
        if axis == 1 and self.is_flipped:
            return self.bottom - 1 - position
        return position - (0, self.top, self.left)[axis]

    def crop(self, images: np.ndarray) -> np.ndarray:
        """A view of the file's (B-scan, row, column) `images` in the volume's layout."""
        cropped = images[:, self.top : self.bottom, self.left : self.right]
        return cropped[:, ::-1] if self.is_flipped else cropped

    def embed(self, images: np.ndarray) -> np.ndarray:
        """The inverse of `crop`, with zeros outside the rectangle."""
        embedded = np.zeros((len(images), self.file_rows, self.file_cols), images.dtype)
        self.crop(embedded)[:] = images
        return embedded

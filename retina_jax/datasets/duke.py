"""TFDS builders for a user's own downloads of three Duke University sets."""

import dataclasses
from pathlib import Path

import numpy as np

from retina_jax.datasets.builder import ScanSet
from retina_jax.datasets.downloads import Listed, matching_once
from retina_jax.datasets.manifest import Row
from retina_jax.errors import InputError
from retina_jax.scans.formats.matlab import read_variable, variable_shape
from retina_jax.scans.labels import IGNORED

_SPECTRALIS = {"axial_spacing_um": "3.87"}  # The other spacings differ by eye, and are not given.
_SITE = "https://people.duke.edu/~sf59"
# The axes of each variable of boundaries that are (B-scan, boundary, column).
_AXES = {"manualLayers1": (2, 0, 1), "layerMaps": (0, 2, 1)}


@dataclasses.dataclass(frozen=True, slots=True)
class _Traced(Listed):
    """A .mat volume. Its `mask` cell names the variable that holds the boundaries' rows."""

    def read_mask(self) -> np.ndarray:
        rows, cols, bscans = variable_shape(self.path, "images")
        name = self.cells["mask"]
        boundaries = read_variable(self.path, name).transpose(_AXES[name])
        if boundaries.shape[::2] != (bscans, cols):
            raise InputError(f"{self.path}: its {name} does not fit its {bscans} B-scans")
        # The first is the ILM and the last Bruch's membrane. MATLAB counts from 1.
        top, bottom = (np.round(boundaries[:, index, None]) - 1.0 for index in (0, -1))
        row = np.arange(rows)[:, None]
        inside = ((row >= top) & (row < bottom)).astype(np.uint8)
        return np.where(bottom > top, inside, np.uint8(IGNORED))  # Untraced columns are NaN.


class DukeSrinivasan(ScanSet):
    """Spectralis volumes of 15 eyes each with AMD, with DME and normal. A record is a B-scan."""

    name = "duke_srinivasan"
    HOMEPAGE = f"{_SITE}/Srinivasan_BOE_2014_dataset.htm"
    CITATION = "Srinivasan et al., Biomed. Opt. Express 5(10):3568, 2014"

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        pattern = r"((AMD|DME|NORMAL)\d+)/TIFFs/8bitTIFFs/[^./][^/]*\.tiff?"
        return [
            Listed.of(
                source,
                path,
                patient=f"srinivasan-{match[1]}",
                volume=match[1].upper(),
                diagnosis=match[2].upper(),
                **_SPECTRALIS,
            )
            for path, match in matching_once(source, pattern, "AMD1/TIFFs/8bitTIFFs/01.tif")
        ]


class DukeFarsiu(ScanSet):
    """Bioptigen volumes of 269 eyes with AMD and 115 normal ones, with their retina's mask."""

    name = "duke_farsiu"
    HOMEPAGE = f"{_SITE}/RPEDC_Ophth_2013_dataset.htm"
    CITATION = "Farsiu et al., Ophthalmology 121(1):162, 2014"

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        name = "Farsiu_Ophthalmology_2013"
        pattern = rf"{name}_(AMD|Control)_Subject_(\d+)\.mat"
        return [
            _Traced.of(
                source,
                path,
                patient=f"farsiu-{match[1]}-{match[2]}",  # Both groups count from 1001.
                diagnosis="AMD" if match[1].upper() == "AMD" else "NORMAL",
                mask="layerMaps",
            )
            for path, match in matching_once(source, pattern, f"{name}_AMD_Subject_1001.mat")
        ]


class DukeChiu(ScanSet):
    """Spectralis volumes of 10 eyes with DME, with the first grader's masks of 11 B-scans each."""

    name = "duke_chiu"
    HOMEPAGE = f"{_SITE}/Chiu_BOE_2014_dataset.htm"
    CITATION = "Chiu et al., Biomed. Opt. Express 6(4):1172, 2015"

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        facts = {"diagnosis": "DME", "mask": "manualLayers1", **_SPECTRALIS}
        return [
            _Traced.of(source, path, patient=f"chiu-{match[1]}", **facts)
            for path, match in matching_once(source, r"Subject_(\d+)\.mat", "Subject_01.mat")
        ]

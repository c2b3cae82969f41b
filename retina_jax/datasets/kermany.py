"""A TFDS builder for a user's own download of Kermany's OCT set."""

import functools
from pathlib import Path

from retina_jax.datasets.builder import ScanSet
from retina_jax.datasets.downloads import Listed, matching
from retina_jax.datasets.manifest import Row

_DIAGNOSES = {"CNV": "AMD", "DRUSEN": "AMD", "DME": "DME", "NORMAL": "NORMAL"}


class Kermany(ScanSet):
    """Spectralis B-scans. CNV and drusen count as AMD; `finding` tells them apart.

    The set's own split is dropped, because some patients are on both sides of it.
    """

    name = "kermany"
    HOMEPAGE = "https://doi.org/10.17632/rscbjbr9sj"
    CITATION = "Kermany et al., Cell 172(5):1122, 2018"

    @classmethod
    def rows_of(cls, source: Path) -> list[Row]:
        # The same archive has chest X-rays, whose normal ones are named alike.
        chests = functools.cache(lambda part: (part / "PNEUMONIA").exists())
        pattern = rf"({'|'.join(_DIAGNOSES)})-(\d+)-(\d+)\.jpe?g"
        rows: dict[str, Row] = {}
        for path, match in matching(source, pattern, "CNV-1016042-2.jpeg"):
            if chests(path.parent.parent):
                continue
            finding = match[1].upper()
            cells = {"diagnosis": _DIAGNOSES[finding], "finding": finding}
            # Copies of the set repeat whole folders, and some files across the split.
            row = Listed.of(source, path, patient=f"kermany{match[2]}", **cells)
            rows.setdefault(path.name.lower(), row)
        return list(rows.values())

"""The paper's measures: en-face distance, beside the scan centre's."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from retina_jax.fovea.cases import Case, off_centre_crops
from retina_jax.fovea.detector import Fovea, FoveaDetector
from retina_jax.scans.resampling import assumed_spacing_um

CLINICAL_RADIUS_UM, ANATOMICAL_RADIUS_UM = 250, 750


@dataclasses.dataclass(frozen=True)
class Result:
    """One row of predictions.csv. Distances in µm are None where the spacing is unknown."""

    path: str
    diagnosis: str
    crop: int  # 0 is the whole scan.
    bscans: int
    fovea_bscan: float | None
    fovea_row: float | None
    fovea_col: float | None
    confidence: float
    reference_bscan: float
    reference_row: float
    reference_col: float
    distance_voxels: float | None
    distance_um: float | None
    scan_centre_distance_um: float | None

    @property
    def miss_um(self) -> float:
        """The distance, with "not found" as far away as can be."""
        return math.inf if self.distance_um is None else self.distance_um


def en_face_distance(a: np.ndarray, b: np.ndarray, spacing: Sequence[float]) -> float:
    return math.hypot((a[0] - b[0]) * spacing[0], (a[2] - b[2]) * spacing[2])


def score(case: Case, found: Fovea, crop: int = 0) -> Result:
    volume = case.volume
    known = volume.spacing_um.lateral and (volume.spacing_um.bscan or volume.shape[0] == 1)

    def distance(position: np.ndarray | None, spacing: Sequence[float] | None) -> float | None:
        if spacing is None or position is None:
            return None
        return en_face_distance(position, case.fovea, spacing)

    spacing_um = assumed_spacing_um(volume) if known else None
    bscan, row, col = case.fovea.tolist()
    return Result(
        case.name,
        case.diagnosis,
        crop,
        volume.shape[0],
        found.bscan,
        found.row,
        found.col,
        found.confidence,
        bscan,
        row,
        col,
        distance(found.position, (1, 1, 1)),
        distance(found.position, spacing_um),
        distance((np.array(volume.shape) - 1) / 2, spacing_um),
    )


def score_with_crops(
    detector: FoveaDetector, whole: Case, crops: int, dense: bool = False
) -> list[Result]:
    # Without a spacing the scale is guessed from the width, which a crop would falsify.
    crops = crops if whole.volume.spacing_um.lateral else 0
    views = enumerate([whole, *off_centre_crops(whole, crops)])
    return [score(case, detector.predict(case.volume, dense), crop) for crop, case in views]


def capped_error(case: Case, position: np.ndarray | None) -> float:
    """For choosing among models: the distance at the assumed spacing, with every miss at 750."""
    if position is None:
        return ANATOMICAL_RADIUS_UM
    return min(
        en_face_distance(position, case.fovea, assumed_spacing_um(case.volume)),
        ANATOMICAL_RADIUS_UM,
    )


def distances_um(results: Sequence[Result]) -> dict[str, np.ndarray]:
    """The method's and the scan centre's distances, on the scans whose spacing is known."""
    measured = [result for result in results if result.scan_centre_distance_um is not None]
    return {
        "": np.array([result.miss_um for result in measured]),
        "scan_centre_": np.array([result.scan_centre_distance_um for result in measured]),
    }


def summarize(results: Sequence[Result]) -> dict[str, float]:
    """The figures that these results support; one that they do not is left out."""
    voxels = [result.distance_voxels for result in results if result.distance_voxels is not None]
    figures: dict[str, float] = {"n": len(results), "not_found": len(results) - len(voxels)}
    if voxels:
        figures["median_distance_voxels"] = float(np.median(voxels))
    for prefix, distances in distances_um(results).items():
        figures["n_with_spacing"] = len(distances)
        if not len(distances):
            break
        for radius in CLINICAL_RADIUS_UM, ANATOMICAL_RADIUS_UM:
            figures[f"{prefix}within_{radius}um_percent"] = 100 * float(np.mean(distances < radius))
        hits = distances[distances < ANATOMICAL_RADIUS_UM]
        if len(hits):
            figures[f"{prefix}mean_distance_um"] = float(hits.mean())
        if len(hits) > 1:
            figures[f"{prefix}sd_distance_um"] = float(hits.std(ddof=1))
    return figures


def by_view(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Whole scans and off-centre crops, under their prefixes in metrics.json."""
    views = {"": [r for r in results if not r.crop], "off_centre_": [r for r in results if r.crop]}
    return {prefix: some for prefix, some in views.items() if some}


def by_diagnosis(results: Sequence[Result]) -> dict[str, list[Result]]:
    diagnoses = sorted({result.diagnosis for result in results} - {""})
    return {name: [result for result in results if result.diagnosis == name] for name in diagnoses}


def flat_metrics(results: Sequence[Result]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for view, some in by_view(results).items():
        groups = {"": some} | {f"{name}/": group for name, group in by_diagnosis(some).items()}
        for prefix, group in groups.items():
            metrics |= {f"{prefix}{view}{name}": value for name, value in summarize(group).items()}
    return metrics

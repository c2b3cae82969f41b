"""The paper's grid search for the smoothing."""

import itertools
from collections.abc import Sequence

import numpy as np

from retina_jax.fovea import metrics
from retina_jax.fovea.cases import Case, CaseLoader
from retina_jax.fovea.detector import FoveaDetector
from retina_jax.fovea.search import Triple
from retina_jax.fovea.smoothing import highest
from retina_jax.scans.resampling import rescale_position
from retina_jax.training import hosts

# B-scan, axial, lateral. The least smoothing comes first, and so wins a tie.
GRID_UM: list[Triple] = [
    (50.0 * k, 1.25 * i, 5.0 * j) for k, i, j in itertools.product(range(5), repeat=3)
]


def grid_errors(probability: np.ndarray, spacing_um: Triple, case: Case) -> list[float]:
    """The capped distance of the highest voxel, for each σ of the grid."""
    sizes = np.array(probability.shape), np.array(case.volume.shape)
    peaks = (
        highest(probability, probability.shape, sigma)[1]
        for sigma in np.divide(GRID_UM, spacing_um)
    )
    return [metrics.capped_error(case, rescale_position(peak, *sizes)) for peak in peaks]


def search_sigma(detector: FoveaDetector, loaders: Sequence[CaseLoader]) -> Triple:
    """The σ with the least mean distance, where every miss counts as 750 µm."""

    def errors_of(load: CaseLoader) -> list[float]:
        volume = (case := load()).volume
        return grid_errors(
            detector.scorer(volume).lattice(), detector.working_spacing_um(volume), case
        )

    errors = list(hosts.share(errors_of, loaders, "Searching σ"))
    return GRID_UM[int(np.mean(errors, axis=0).argmin())]

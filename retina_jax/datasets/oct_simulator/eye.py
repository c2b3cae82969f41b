"""The parameters of a random healthy macula, with room for lesions."""

from typing import NamedTuple

import numpy as np

# Top to bottom, with each layer's usual brightness on a scanner's logarithmic display.
LAYERS = {
    "membrane": 0.75,
    "membrane_gap": 0.08,
    "nerve_fibres": 0.80,
    "ganglion_cells": 0.46,
    "inner_plexiform": 0.56,
    "inner_nuclear": 0.33,
    "outer_plexiform": 0.54,
    "outer_nuclear": 0.26,
    "limiting_membrane": 0.48,
    "myoid": 0.30,
    "ellipsoid": 0.85,
    "outer_segments": 0.48,
    "subretinal_fluid": 0.08,
    "subretinal_deposit": 0.58,
    "pigment_epithelium": 0.92,
    "drusen": 0.42,
    "bruch": 0.70,
    "choroid": 0.42,
}
INDEX = {name: index for index, name in enumerate(LAYERS)}
INNER_LAYERS = slice(INDEX["nerve_fibres"], INDEX["outer_nuclear"])

type Range = tuple[float, float]


class Blobs(NamedTuple):
    """Round lesions. Each field has shape (lesion, 1)."""

    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray
    height: np.ndarray

    def distance_squared(self, x: np.ndarray, y: float) -> np.ndarray:
        return ((x - self.x) ** 2 + (y - self.y) ** 2) / self.radius**2


class Eye:
    """A healthy eye drawn from `rng`. The functions in `diseases` alter it."""

    def __init__(self, rng: np.random.Generator) -> None:
        uniform, self.rng = rng.uniform, rng
        self.diagnosis = "NORMAL"
        # Some scanners cut vertically, so the disc is not always along the B-scan.
        quarter_turns = rng.choice(4, p=[0.45, 0.05, 0.45, 0.05])
        self.nasal_angle = quarter_turns * np.pi / 2 + rng.normal(0, 0.08)
        self.disc_distance, self.disc_radius = uniform(3500, 4800), uniform(600, 1000)
        self.cup_depth, self.cup_width = uniform(-200, 750), uniform(0.35, 0.85)
        self.pit_radius, self.pit_power = uniform(350, 800), uniform(1.4, 2.8)
        self.pit_depth, self.pit_aspect = min(1.0, uniform(0.76, 1.15)), uniform(1.0, 1.25)
        self.outer_peak, self.outer_peak_radius = uniform(15, 65), uniform(400, 800)
        self.choroid = uniform(60, 400)
        self.tilt = rng.normal(0, 0.035), rng.normal(0, 0.02)
        self.curvature = rng.normal(-0.7e-5, 1.2e-5) - uniform(0, 4e-5) * (rng.random() < 0.12)

        column = len(LAYERS), 1
        self.scale = uniform(0.82, 1.15) * uniform(0.75, 1.25, column)
        if rng.random() < 0.2:  # Glaucoma and optic neuritis thin these.
            self.scale[INDEX["nerve_fibres"] : INDEX["inner_nuclear"]] *= uniform(0.55, 1)
        self.brightness = np.reshape(list(LAYERS.values()), column) * uniform(0.87, 1.13, column)
        self.brightness[INNER_LAYERS] *= uniform(0.7, 1.15)
        self.brightness[INDEX["outer_nuclear"]] *= uniform(0.75, 1.2)
        self.brightness[INDEX["choroid"]] *= uniform(0.8, 1.4)
        # Three plane waves ripple each layer.
        self.wave_numbers = rng.normal(0, 1 / 450, (2, len(LAYERS), 3, 1))
        self.wave_phases = uniform(0, 2 * np.pi, (len(LAYERS), 3, 1))
        self.roughness = uniform(0.01, 0.05)
        self.vessel_x, self.vessel_slope = (
            uniform(-5000, 5000, (16, 1)),
            rng.normal(0, 0.8, (16, 1)),
        )
        self.vessel_width = uniform(15, 55, (16, 1))
        self.hyaloid_gap = uniform(10, 350) if rng.random() < 0.3 else 0.0

        self.membrane_gap = self.hole_radius = self.hole_depth = 0.0
        self.spared_radius = np.inf  # Beyond it the photoreceptors are lost.
        self.exudates = 0
        self.cyst_threshold = uniform(25, 110)  # The swelling at which cysts open.
        self.cysts: dict[str, Blobs] = {}
        self._lesions: dict[str, Blobs] = {}
        if rng.random() < 0.2:  # Local thinning imitates a pit, away from the fovea.
            self.add("thinning", rng.integers(1, 4), 2200, (200, 700), (0.2, 0.6))

    def add(
        self, kind: str, count: int | np.integer, scatter: float, radius: Range, height: Range
    ) -> None:
        """Adds lesions about the fovea, `scatter` being the SD of their position."""
        if count:
            rng, shape = self.rng, (int(count), 1)
            x, y = rng.normal(0, scatter, (2, *shape))
            new = np.array([x, y, rng.uniform(*radius, shape), rng.uniform(*height, shape)])
            self._lesions[kind] = Blobs(
                *np.concatenate([new, self._lesions.get(kind, new[:, :0])], 1)
            )

    def mounds(self, kind: str, x: np.ndarray, y: float) -> np.ndarray:
        """The lesions of a kind as Gaussians, summed."""
        if (blobs := self._lesions.get(kind)) is None:
            return np.zeros_like(x)
        return (blobs.height * np.exp(-np.minimum(blobs.distance_squared(x, y), 30))).sum(0)

    def domes(self, kind: str, x: np.ndarray, y: float) -> np.ndarray:
        """The lesions of a kind as paraboloids, merged."""
        if (blobs := self._lesions.get(kind)) is None:
            return np.zeros_like(x)
        return (blobs.height * np.maximum(1 - blobs.distance_squared(x, y), 0)).max(0)

"""What each disease does to an eye."""

from collections.abc import Callable

import numpy as np

from retina_jax.datasets.oct_simulator.eye import INDEX, Blobs, Eye


def _macular_degeneration(eye: Eye) -> None:
    rng = eye.rng
    eye.add("drusen", rng.integers(10, 90), 1200, (50, 260), (15, rng.uniform(40, 130)))
    eye.roughness *= 1.5
    eye.exudates = int(rng.integers(8))
    if rng.random() < 0.6:  # Neovascular.
        eye.add("detachment", rng.integers(1, 4), 700, (350, 1700), (40, rng.uniform(80, 480)))
        eye.add("deposit", rng.integers(4), 600, (300, 1300), (30, 190))
        eye.add("fluid", rng.integers(3), 900, (400, 1500), (30, 200))
        eye.brightness[INDEX["drusen"]] = rng.uniform(0.1, 0.65)
        eye.brightness[INDEX["subretinal_deposit"]] = rng.uniform(0.4, 0.85)
        eye.scale[INDEX["outer_nuclear"]] *= rng.uniform(0.5, 1)
        eye.roughness = rng.uniform(0.04, 0.12)
        if rng.random() < 0.4:
            _edema(eye, strength=0.6)
    if rng.random() < 0.4:
        eye.add("atrophy", rng.integers(1, 5), 900, (300, 1700), (2, 5))


def _edema(eye: Eye, strength: float = 1.0) -> None:
    rng = eye.rng
    peak = strength * rng.uniform(80, 430)
    if rng.random() < 0.7:
        eye.add("outer_edema", 1, 90, (380, 1300), (0.7 * peak, peak))
        eye.add("inner_edema", 1, 150, (600, 1300), (0, 0.4 * peak))
    eye.add("outer_edema", rng.integers(4), 1700, (500, 1700), (20, strength * 260))
    eye.add("inner_edema", rng.integers(4), 1500, (400, 1300), (10, strength * 120))
    eye.add("fluid", int(rng.random() < 0.25), 150, (250, 900), (30, 170))
    eye.pit_depth *= rng.uniform(0.78, 1) if rng.random() < 0.4 else 1
    eye.roughness = rng.uniform(0.04, 0.13)
    eye.brightness[INDEX["outer_nuclear"]] *= rng.uniform(0.9, 1.5)
    eye.brightness[INDEX["inner_nuclear"]] *= rng.uniform(0.95, 1.35)
    eye.exudates = int(rng.integers(50) * (rng.random() < 0.7))
    _cysts(eye)
    if rng.random() < 0.15:
        eye.membrane_gap = rng.uniform(5, 25)


def _cysts(eye: Eye) -> None:
    rng = eye.rng
    for layer, count, size in ("outer_nuclear", 450, 230), ("inner_nuclear", 700, 110):
        x, y = rng.normal(0, 1500, (2, int(count * rng.uniform(0.2, 1)), 1))
        radius = size * rng.uniform(0.4, 1.1, x.shape)
        if layer == "outer_nuclear" and rng.random() < 0.65:
            # Cysts are largest at the centre, where no inner layers hold them in.
            x[0], y[0], radius[0] = *rng.normal(0, 70, 2), rng.uniform(150, 480)
        eye.cysts[layer] = Blobs(x, y, radius, rng.uniform(0.55, 1, x.shape))


def _vessel_occlusion(eye: Eye) -> None:
    eye.add("ischaemia", eye.rng.integers(1, 3), 1200, (1200, 3000), (0.3, 0.9))
    if eye.rng.random() < 0.75:
        _edema(eye)


def _epiretinal_membrane(eye: Eye) -> None:
    """Traction thickens the retina, fills the pit and draws the outer nuclear layer to a peak."""
    rng = eye.rng
    eye.membrane_gap = rng.uniform(3, 70)
    eye.pit_depth = rng.uniform(0.2, 1)
    eye.pit_radius *= rng.uniform(0.35, 0.9)
    eye.outer_peak, eye.outer_peak_radius = rng.uniform(60, 230), rng.uniform(170, 600)
    eye.add("traction", rng.integers(1, 3), 500, (1200, 2600), (0.15, 0.8))
    eye.roughness = rng.uniform(0.04, 0.13)
    if rng.random() < 0.25:
        eye.add("inner_edema", 1, 400, (600, 1500), (20, 110))
        eye.add("outer_edema", 1, 300, (500, 1500), (20, 160))
        _cysts(eye)


def _serous_detachment(eye: Eye) -> None:
    """Central serous chorioretinopathy or, with a deposit, a vitelliform lesion."""
    eye.add("fluid", 1, 600, (700, 2400), (60, 420))
    eye.add("detachment", eye.rng.integers(2), 900, (200, 600), (40, 200))
    eye.add("deposit", int(eye.rng.random() < 0.3), 150, (300, 800), (50, 250))


def _hole(eye: Eye) -> None:
    """A full-thickness or lamellar hole, or a pit lifted by the vitreous."""
    rng = eye.rng
    eye.hole_radius = rng.uniform(60, 380)
    eye.hole_depth = float(rng.choice([1, rng.uniform(0.4, 0.8), 0], p=[0.4, 0.4, 0.2]))
    eye.add("outer_edema", 1, 30, (450, 850), (60, 280))
    eye.add("inner_edema", 1, 30, (600, 900), (0, 90))
    _cysts(eye)
    if rng.random() < 0.4:
        eye.membrane_gap = rng.uniform(3, 40)
        eye.add("traction", 1, 300, (1200, 2500), (0.1, 0.5))


def _dystrophy(eye: Eye) -> None:
    """Photoreceptors lost in the periphery, as in retinitis pigmentosa, or at the centre."""
    if eye.rng.random() < 0.5:
        eye.spared_radius = eye.rng.uniform(300, 2000)
    else:
        eye.add("atrophy", 1, 120, (500, 2500), (1, 4))


# Each diagnosis, its share of random eyes, and its effect.
DISEASES: dict[str, tuple[float, Callable[[Eye], None]]] = {
    "NORMAL": (0.15, lambda eye: None),
    "AMD": (0.27, _macular_degeneration),
    "DME": (0.25, _edema),
    "OCCLUSION": (0.06, _vessel_occlusion),
    "ERM": (0.13, _epiretinal_membrane),
    "CSC": (0.06, _serous_detachment),
    "HOLE": (0.05, _hole),
    "DYSTROPHY": (0.03, _dystrophy),
}


def random_eye(seed: int, diagnosis: str = "") -> Eye:
    """An eye with one of DISEASES, drawn at random if `diagnosis` is empty."""
    eye = Eye(np.random.default_rng(seed))
    shares = [share for share, _ in DISEASES.values()]
    eye.diagnosis = diagnosis or str(eye.rng.choice(list(DISEASES), p=shares))
    DISEASES[eye.diagnosis][1](eye)
    return eye

"""Cuts an eye along a line, giving each layer's depth and brightness."""

from typing import NamedTuple

import numpy as np

from retina_jax.datasets.oct_simulator.eye import INDEX, INNER_LAYERS, LAYERS, Blobs, Eye


class Section(NamedTuple):
    """The last axis of each field is x."""

    boundaries: np.ndarray  # The top of each layer, then the bottom of the last.
    brightness: np.ndarray  # For each layer.
    cysts: list[tuple[np.ndarray, np.ndarray]]  # Tops and bottoms.
    shadow: np.ndarray  # The share of light that passes the inner retina.
    transmission: np.ndarray  # The gain below the pigment epithelium.


def _bell(distance: np.ndarray, radius: float, power: float = 2) -> np.ndarray:
    return np.exp(-np.minimum(np.abs(distance / radius) ** power, 30))


def cut(eye: Eye, x: np.ndarray, y: float) -> Section:
    radius = np.hypot(x, y * eye.pit_aspect)
    cos, sin = np.cos(eye.nasal_angle), np.sin(eye.nasal_angle)
    nasal, across = x * cos + y * sin, np.abs(y * cos - x * sin)
    from_disc = np.hypot(nasal - eye.disc_distance, across) / eye.disc_radius
    outside_disc = 0.5 + 0.5 * np.tanh((from_disc - 1) * 5)
    cup = _bell(from_disc, eye.cup_width, 3)
    phases = eye.wave_numbers[0] * x + eye.wave_numbers[1] * y + eye.wave_phases
    waves = np.sin(phases.astype(np.float32)).sum(1)

    pit = 1 - eye.pit_depth * _bell(radius, eye.pit_radius, eye.pit_power)
    traction, ischaemia = eye.mounds("traction", x, y), np.minimum(eye.mounds("ischaemia", x, y), 1)
    thinning = np.maximum(1 - eye.mounds("thinning", x, y), 0.25)
    inner = pit * (1 + traction + ischaemia / 2) * thinning * outside_disc
    rim = _bell(radius - 1000, 1400)
    atrophy = np.minimum(eye.domes("atrophy", x, y), 1)
    intact = (1 - atrophy) * outside_disc
    outer = intact * _bell(radius, eye.spared_radius, 4)
    arcades = np.minimum(across / 2200, 1.4) ** 1.4 * np.clip(24 + nasal / 130, 6, 60)
    fibres = 13 + np.maximum(nasal, 0) / 110 + arcades + 190 * _bell(from_disc, 1.5)
    outer_edema = eye.mounds("outer_edema", x, y) * outside_disc
    inner_edema = eye.mounds("inner_edema", x, y) * pit
    small_drusen = eye.domes("drusen", x, y)
    drusen = small_drusen + eye.domes("detachment", x, y)
    deposit = eye.mounds("deposit", x, y)
    # Fluid fills the space round a raised epithelium rather than riding on top of it.
    fluid = np.maximum(eye.domes("fluid", x, y) - 0.6 * (drusen + deposit), 0)
    membrane = (eye.membrane_gap > 0) * (np.clip(traction * 6, 0, 1) if traction.any() else 1 - cup)
    wrinkles = np.maximum(np.sin(x / 45 + 2 * waves[1]) + waves[0] / 2, 0) / 2
    nuclei = 58 * (1 + traction / 2) + eye.outer_peak * _bell(radius, eye.outer_peak_radius, 1.7)
    squeezed = np.minimum(0.6 * small_drusen, 45) * outer

    layers = {
        "membrane": 9 * membrane,
        "membrane_gap": membrane * eye.membrane_gap * wrinkles,
        "nerve_fibres": 3 + fibres * (1 - _bell(radius, 800)) * (1 + traction / 2) * (1 - cup),
        "ganglion_cells": inner * (20 + 36 * rim) + 0.1 * inner_edema,
        "inner_plexiform": inner * (27 + 16 * rim) + 0.1 * inner_edema,
        "inner_nuclear": inner * (26 + 17 * rim) + inner_edema,
        "outer_plexiform": 3 + inner * 27 + 0.08 * outer_edema * pit,
        "outer_nuclear": nuclei * (0.15 * outside_disc + 0.85 * outer) - squeezed,
        "limiting_membrane": 7 * outer,
        "myoid": 18 * outer,
        "ellipsoid": 15 * outer,
        "outer_segments": (14 + 16 * _bell(radius, 280)) * outer,
        "subretinal_fluid": fluid,
        "subretinal_deposit": deposit,
        "pigment_epithelium": 3 * outside_disc + 27 * intact,
        "drusen": drusen * (1 - 0.7 * atrophy),
        "bruch": 6 * outside_disc,
        "choroid": eye.choroid * (0.6 + 0.4 * _bell(radius, 3000)),
    }
    thickness = np.stack([layers[name] for name in LAYERS])
    thickness = np.maximum(thickness * eye.scale * (1 + eye.roughness * waves), 0)
    thickness[INDEX["outer_nuclear"]] += outer_edema
    lost = INDEX["subretinal_fluid" if eye.hole_depth == 1 else "limiting_membrane"]
    wall = np.sqrt(np.clip((radius - eye.hole_radius) / 130, 0, 1))
    thickness[:lost] *= 1 - eye.hole_depth * (1 - wall)

    bruch = eye.tilt[0] * x + eye.tilt[1] * y + eye.curvature * (x**2 + y**2) + eye.cup_depth * cup
    boundaries = np.vstack([0 * x, np.cumsum(thickness, 0)])
    boundaries += bruch - boundaries[INDEX["choroid"]]

    brightness = eye.brightness * (1 + 0.8 * eye.roughness * waves[::-1])
    brightness[INNER_LAYERS] += ischaemia * (0.75 - brightness[INNER_LAYERS])
    # Swollen or lifted tissue loses its bright lines, and the disc's fibres scatter less.
    disturbance = outer_edema + 3 * (fluid + deposit) + drusen
    brightness[INDEX["ellipsoid"]] *= 1 - np.minimum(disturbance / 600, 0.45)
    brightness[INDEX["pigment_epithelium"]] *= 1 - np.minimum(deposit / 400, 0.35)
    brightness[INDEX["nerve_fibres"]] *= 0.72 + 0.28 * outside_disc

    cysts = []
    for layer, blobs in eye.cysts.items():
        swelling = outer_edema if layer == "outer_nuclear" else 3 * inner_edema
        ripeness = np.clip((swelling - eye.cyst_threshold) / 40, 0, 1)
        top, bottom = boundaries[INDEX[layer] : INDEX[layer] + 2]
        half = _cyst_profile(blobs, x, y) * ripeness * 0.46 * (bottom - top)
        middle = top + 0.47 * (bottom - top)
        cysts.append((middle - half, middle + half))

    vessels = _bell((x - eye.vessel_x - eye.vessel_slope * y) / eye.vessel_width, 1).max(0)
    shadow = 1 - 0.45 * vessels * np.clip((radius - 450) / 1200, 0, 1)
    shadow *= 1 - 0.4 * ischaemia * pit
    window = atrophy * (0.7 + 0.25 * np.sin(x / 30 + 3 * waves[2])) + 0.5 * cup
    transmission = (1 + window) * np.exp(-(drusen + 2 * deposit + outer_edema / 2) / 550)
    return Section(boundaries, brightness, cysts, shadow, transmission)


def fovea_depth(eye: Eye) -> float:
    """The depth of the retina's inner surface at the foveal centre."""
    return float(cut(eye, np.zeros(1), 0.0).boundaries[INDEX["nerve_fibres"], 0])


def _cyst_profile(cysts: Blobs, x: np.ndarray, y: float) -> np.ndarray:
    """The share of a layer's thickness that is fluid. Touching cysts keep a wall between them."""
    crossed = np.abs(y - cysts.y[:, 0]) < cysts.radius[:, 0]
    if not crossed.any():
        return np.zeros_like(x)
    near = Blobs(*(field[crossed] for field in cysts))
    depth = np.maximum(1 - near.distance_squared(x, y), 0)
    owner = (depth * near.radius**2).argmax(0)
    walls = np.diff(owner, prepend=owner[0]) != 0
    return depth[owner, np.arange(len(x))] ** 0.4 * near.height[owner, 0] * ~walls

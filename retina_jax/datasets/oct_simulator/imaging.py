"""Images a simulated eye as a scanner would: attenuation, shadows, speckle and white wedges."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from retina_jax.datasets.oct_simulator.anatomy import cut, fovea_depth
from retina_jax.datasets.oct_simulator.diseases import random_eye
from retina_jax.datasets.oct_simulator.eye import INDEX, Eye
from retina_jax.scans.volume import OctVolume


class SimulatedScan(NamedTuple):
    volume: OctVolume
    fovea: tuple[float, float, float]  # B-scan, row, column.
    diagnosis: str


class Scanner(NamedTuple):
    noise_floor: float
    speckle: float
    falloff_um: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Scanner":
        return cls(rng.uniform(0.06, 0.27), rng.uniform(0.025, 0.11), 120 * 8 ** rng.random())


@functools.cache
def _noise_sheet(grain: float) -> np.ndarray:
    sheet = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    if grain:
        sheet = np.asarray(cv2.GaussianBlur(sheet, (0, 0), grain))
    return sheet / sheet.std()


def noise(rng: np.random.Generator, shape: tuple[int, ...], grain: float = 0) -> np.ndarray:
    """Unit Gaussian noise, blurred by `grain` pixels. Cut from one sheet, as drawing it is slow."""
    sheet = _noise_sheet(grain)
    if max(shape) >= len(sheet):
        sheet = np.tile(sheet, (max(shape) // len(sheet) + 1,) * 2)
    top, left = rng.integers(len(sheet) - shape[0]), rng.integers(len(sheet) - shape[1])
    return sheet[top : top + shape[0], left : left + shape[1]]


def _paint(rows: int, edges: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    """An image that rises by `steps` below each of `edges`, (edge, column) in fractional rows."""
    cols = edges.shape[1]
    edges = np.clip(edges + 0.5, 0, rows)
    row = edges.astype(np.int32)
    index, below = (row * cols + np.arange(cols)).ravel(), (steps * (edges - row)).ravel()
    above = np.broadcast_to(steps, edges.shape).ravel() - below
    image = np.zeros((rows + 2) * cols, np.float32)
    np.add.at(image, index, above.astype(np.float32))
    np.add.at(image, index + cols, below.astype(np.float32))
    return image.reshape(-1, cols)[:rows].cumsum(0)


def render_bscan(
    eye: Eye,
    scanner: Scanner,
    x_um: np.ndarray,
    y_um: float,
    top_um: float,
    rows: int,
    axial_um: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """A float32 B-scan, about 0 to 1, whose row 0 is at depth `top_um`."""
    section = cut(eye, x_um, y_um)
    edges = (section.boundaries - top_um) / axial_um
    sclera = section.brightness[-1:] * 0.95
    image = _paint(rows, edges, np.diff(np.vstack([section.brightness, sclera]), axis=0, prepend=0))
    shape, lateral_um = image.shape, x_um[1] - x_um[0]
    row = np.arange(rows, dtype=np.float32)[:, None]
    edges = edges.astype(np.float32)

    def texture(grain: float) -> np.ndarray:
        # Drawn at a fixed size in µm, so that it looks alike at every resolution.
        size = round(rows * axial_um / 7.8) + 1, round(shape[1] * lateral_um / 23) + 1
        return cv2.resize(noise(rng, size, grain), shape[::-1])

    if section.cysts:
        walls = (np.concatenate(section.cysts) - top_um) / axial_um
        signs = np.tile([[1.0], [-1.0]], (len(section.cysts), 1))
        image *= 1 - rng.uniform(0.4, 0.85) * _paint(rows, walls, signs)
    shadow = section.shadow.astype(np.float32)
    for col in rng.integers(shape[1], size=eye.exudates):
        depth = rng.uniform(edges[INDEX["inner_nuclear"], col], edges[INDEX["myoid"], col] + 1)
        size = rng.exponential(14)
        axes = round(size / lateral_um), round(0.6 * size / axial_um)
        cv2.ellipse(image, (int(col), int(depth)), axes, 0, 0, 360, rng.uniform(0.6, 1), -1)
        shadow[max(0, col - axes[0]) : col + axes[0]] *= 0.7
    if eye.hyaloid_gap:
        surface = (
            np.polyval(np.polyfit(x_um[::8], edges[0, ::8], 2), x_um) - eye.hyaloid_gap / axial_um
        )
        line = np.stack([np.arange(shape[1]), np.minimum(surface, edges[0])], 1)
        cv2.polylines(image, [line.astype(np.int32)], False, rng.uniform(0.2, 0.5))
        if rng.random() < 0.5:  # Haze in the vitreous, above its detached face.
            haze = rng.uniform(0.05, 0.25) * (1 + 0.25 * texture(6.0))
            image += haze * (row < line[:, 1])

    under_epithelium = np.maximum(row - edges[INDEX["drusen"]], 0) * np.float32(axial_um)
    in_choroid = (row > edges[INDEX["choroid"]] + 2) & (row < edges[-1])
    image *= 1 + texture(2.0) * (
        np.float32(rng.uniform(0.02, 0.08)) + np.float32(0.22) * in_choroid
    )
    deep = np.minimum(under_epithelium / 60, 1) * (section.transmission - 1).astype(np.float32)
    image *= (1 + deep) * np.exp(under_epithelium / -scanner.falloff_um / 1.5)
    image *= 1 - (1 - shadow) * (row > edges[INDEX["inner_plexiform"]])

    # Tissue and noise add in intensity, so on a logarithmic display the larger one shows.
    image *= image
    image = np.sqrt(np.sqrt(image * image + scanner.noise_floor**4))
    speckle = scanner.speckle * min(1.0, float(11.5 * 3.9 / (lateral_um * axial_um)) ** 0.4)
    return cv2.GaussianBlur(image, (0, 0), 0.4, sigmaY=3.5 / axial_um) + speckle * noise(rng, shape)


def add_wedges(image: np.ndarray, value: float, rng: np.random.Generator) -> np.ndarray:
    """Fills slanted strips along the borders, as registration of B-scans does. Returns where."""
    rows, cols = image.shape
    wedges = np.zeros(image.shape, bool)
    for side in wedges, wedges[::-1]:
        if rng.random() < 0.6:
            left, right = rng.uniform(-0.06, 0.14, 2) * rows
            side |= np.arange(rows)[:, None] < np.linspace(left, right, cols)
    if rng.random() < 0.3:
        wedges[:, :: rng.choice([-1, 1])][:, : rng.integers(1, 2 + cols // 60)] = True
    image[wedges] = value
    return wedges


def simulate_volume(
    seed: int,
    shape: tuple[int, int, int] = (49, 496, 512),
    spacing_um: tuple[float, float, float] = (120.0, 3.9, 11.5),
    diagnosis: str = "",
) -> SimulatedScan:
    """An 8-bit volume whose fovea lies a fifth to a third of the field from the scan's centre."""
    rng = np.random.default_rng([seed, 1])
    eye, scanner = random_eye(seed, diagnosis), Scanner.random(rng)
    bscans, rows, cols = shape
    angle, offset = rng.uniform(0, 2 * np.pi), rng.uniform(1 / 5, 1 / 3)
    bscan = (bscans - 1) * (0.5 + offset * np.sin(angle))
    row = rows * rng.uniform(0.25, 0.45)
    col = (cols - 1) * (0.5 + offset * np.cos(angle))
    x_um = (np.arange(cols) - col) * spacing_um[2]
    top_um = fovea_depth(eye) - row * spacing_um[1]
    has_wedges = rng.random() < 0.3
    voxels = np.empty(shape, np.uint8)
    for index in range(bscans):
        y_um = (index - bscan) * spacing_um[0]
        image = render_bscan(eye, scanner, x_um, y_um, top_um, rows, spacing_um[1], rng)
        if has_wedges:
            add_wedges(image, 1, rng)
        voxels[index] = np.clip(image, 0, 1) * 255
    volume = OctVolume(voxels, spacing_um, source=f"simulated-{seed}")
    return SimulatedScan(volume, (float(bscan), float(row), float(col)), eye.diagnosis)

"""Makes a B-scan look as if it came from another scanner, or had a lesion that it has not."""

import cv2
import numpy as np

from retina_jax.datasets.oct_simulator.imaging import noise


def degrade(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Changes the illumination, grey curve, sharpness and noise of an image in 0 to 1."""
    rows, cols = image.shape
    light = (
        1
        + rng.uniform(0, 0.16) * noise(rng, (1, cols), 30)
        + rng.uniform(0, 0.06) * noise(rng, (1, cols), 2)
    )
    image = image * (light * (1 + rng.uniform(0, 0.12) * noise(rng, (rows, 1), 30)))
    image = cv2.pow(np.maximum(image, 1e-3), np.exp(rng.uniform(-0.45, 0.5)))
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.2), sigmaY=rng.uniform(0.3, 1.2))
    peak = max(float(image[::3, ::3].max()), 1e-3)
    image /= peak
    if rng.random() < 0.6:
        image += rng.uniform(0, 0.09) * noise(rng, image.shape, (0, 0.6)[rng.integers(2)])
    if rng.random() < 0.2:  # An export with a narrow window of grey levels.
        black = float(image.mean()) * rng.uniform(0.7, 1.4)
        image = (image - black) / max(rng.uniform(0.65, 1) - black, 0.2)
    if rng.random() < 0.12:  # The bright band near zero delay.
        image[: rng.integers(1, 8)] += rng.uniform(0.2, 0.8)
    return np.clip(image, 0, 1)


def lift_epithelium(
    image: np.ndarray,
    edges: np.ndarray,
    pixel_um: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Raises the retina off Bruch's membrane, as drusen and detachments do.

    This gives lesions a real scan's texture. `edges` is the retina's top and bottom in each
    column, NaN where unknown. Returns the new image and edges.
    """
    known = np.flatnonzero(np.isfinite(edges).all(0))
    if not len(known):
        return image, edges
    rows, cols = image.shape
    top, bottom = (np.interp(np.arange(cols), known, edge[known]) for edge in edges)
    large = rng.random() < 0.6
    shape = int(rng.integers(1, 4) if large else rng.integers(3, 16)), 1
    radius = rng.uniform(*((300, 1900) if large else (70, 300)), shape)
    height = radius * rng.uniform(*((0.04, 0.35) if large else (0.2, 0.45)), shape) / pixel_um[0]
    centre = rng.normal(known.mean(), len(known) / 5, shape)
    distance = (np.arange(cols) - centre) * pixel_um[1] / radius
    lift = (height * np.maximum(1 - distance**2, 0) ** rng.uniform(0.6, 1.3)).max(0)
    lift *= np.maximum(1 + rng.uniform(0, 0.2) * noise(rng, (1, cols), 2)[0], 0)
    thickness = np.maximum(bottom - top, 1)
    # The retina above absorbs part of the lift, and spreads the rest.
    spread = cv2.GaussianBlur(lift[None], (0, 0), 120 / pixel_um[1])[0]
    rise = np.maximum(spread * rng.uniform(0.3, 1), lift - 0.4 * thickness)
    row = np.arange(rows, dtype=np.float32)[:, None]
    share = np.clip((row - top + rise) / (thickness + rise - lift), 0, 1)
    source = np.where(row < bottom, row + rise + share * (lift - rise), row).astype(np.float32)
    grid = np.broadcast_to(np.arange(cols, dtype=np.float32), source.shape)
    lifted = cv2.remap(image, grid, source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    floor, bright = np.percentile(image[::3, ::3], (25, 98))
    depth = row - (bottom - lift)
    filling = rng.uniform(0.02, 1) * np.exp(-np.maximum(depth, 0) / (12 * 25 ** rng.random()))
    filling = filling * (1 + rng.uniform(0, 0.25) * noise(rng, image.shape, 2.0))
    filling += rng.uniform(0, 0.55) ** 2 * np.exp(-np.minimum((row - bottom + 1) ** 2 / 2, 30))
    filling = floor + (bright - floor) * (filling + 0.05 * noise(rng, image.shape, 0.6))
    inside = np.clip(depth / 3 + 0.5, 0, 1) * np.clip(bottom + 0.5 - row, 0, 1)
    lifted += (filling - lifted) * inside * np.minimum(lift / 2, 1)
    shadow = 1 - np.exp(-lift * pixel_um[0] / rng.uniform(100, 700))
    lifted -= (lifted - floor) * shadow * np.clip((row - bottom) / 2 + 1, 0, 1)
    return np.clip(lifted, 0, 1), np.stack([edges[0] - rise, edges[1]])

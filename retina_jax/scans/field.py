"""Finds a photograph's circular field of view.

The outline of the foreground is traced at several thresholds. An ellipse is fitted to each by
consensus, so that notches, text and shadows do not pull it, and the one with the clearest rim wins.
"""

import dataclasses

import cv2
import numpy as np

_SIDE = 256  # The longer side of the copy that is searched. Distances below are in its pixels.
_THRESHOLDS = 18, 6, 54, 2
_NOISE = 3  # Grey levels.
_OUTLINE_POINTS = 128
_TOLERANCE = 1.2
_DRAWS = np.random.default_rng(0).random((64, 4))
_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_DIRECTIONS = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], -1)
_OFFSETS = np.arange(-4, 4.1, 0.5)
_MIN_RADIUS, _MAX_STRETCH, _MIN_VISIBLE = 24, 2.0, 0.35
_MIN_CUT_STEP = 3.0  # The ratio of brightness across a cut.
_MIN_RIM_STEP, _SURE_RIM_STEP = 0.25, 1.5  # In log brightness.
_MIN_RIM_SHARE, _MIN_RIM_POINTS = 0.3, 8


@dataclasses.dataclass(frozen=True)
class Field:
    """An ellipse, cut by a box. Positions are in pixels, from the image's top left corner.

    Attributes:
        centre, radii: row and column.
        box: top, left, bottom and right.
    """

    centre: tuple[float, float]
    radii: tuple[float, float]
    box: tuple[float, float, float, float]

    def mapped(self, scale: np.ndarray, origin: np.ndarray | float = 0) -> "Field":
        """The field after `origin` is moved to the corner, and rows and columns are scaled."""
        row, col = ((np.array(self.centre) - origin) * scale).tolist()
        high, wide = (np.array(self.radii) * scale).tolist()
        top, left, bottom, right = (
            ((np.reshape(self.box, (2, 2)) - origin) * scale).ravel().tolist()
        )
        return Field((row, col), (high, wide), (top, left, bottom, right))

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Boolean (row, column): whether each pixel's centre is in the field."""

        def squares(axis: int) -> np.ndarray:
            x = np.arange(shape[axis], dtype=np.float32) + 0.5
            in_box = (self.box[axis] <= x) & (x <= self.box[axis + 2])
            return np.where(in_box, ((x - self.centre[axis]) / self.radii[axis]) ** 2, 2)

        return squares(1) <= 1 - squares(0)[:, None]


def find_field(pixels: np.ndarray) -> Field | None:
    """The field of an 8-bit RGB image, or None if it has no round outline."""
    small = _shrunk(pixels)
    if min(small.shape[:2]) < 2 * _MIN_RADIUS:
        return None
    contrast = _contrast(small)
    # On a log scale a dim rim against black is as clear as a bright one.
    brightness = np.log(contrast.astype(np.float32) + _NOISE)
    best: tuple[float, np.ndarray] | None = None
    for threshold in _THRESHOLDS:
        foreground = cv2.morphologyEx(
            (contrast > threshold).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)
        )
        if (ellipse := _consensus(_outline(foreground), small.shape)) is not None:
            falls = _rim(brightness, ellipse)[1]
            clarity = np.nansum(np.minimum(falls, 2))
            if not best or clarity > best[0]:
                best = clarity, ellipse
            if (falls > _SURE_RIM_STEP).sum() > 0.9 * max(
                int(np.isfinite(falls).sum()), len(falls) / 3
            ):
                break
    if not best or (ellipse := _refined(contrast, brightness, best[1])) is None:
        return None
    row, col, high, wide = ellipse.tolist()
    field = _with_cuts(
        Field((row, col), (high, wide), (0, 0, len(small), small.shape[1])), contrast
    )
    if not _has_rim(field, brightness):
        return None
    return field.mapped(np.divide(pixels.shape[:2], small.shape[:2]))


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    size = np.maximum(np.array(pixels.shape[1::-1]) * _SIDE // max(pixels.shape), 1)
    # Halving is several times faster than averaging by any other factor.
    twice = cv2.resize(pixels, tuple(2 * size))
    return cv2.resize(twice, tuple(size), interpolation=cv2.INTER_AREA)


def _contrast(image: np.ndarray) -> np.ndarray:
    """How far each pixel is from the background: the corners' colour, or black."""

    def largest_channel(image: np.ndarray) -> np.ndarray:
        red, green, blue = cv2.split(image)
        return cv2.max(cv2.max(red, green), blue)

    ends = [0, 1, -2, -1]
    background = np.median(image[np.ix_(ends, ends)].reshape(-1, 3), 0)
    from_corners = largest_channel(cv2.absdiff(image, np.append(background, 0)))
    return cv2.min(from_corners, largest_channel(image))


def _outline(foreground: np.ndarray) -> np.ndarray:
    """(point, 2) rows and columns round the largest region, without its straight cuts."""
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.empty((0, 2))
    points = max(contours, key=cv2.contourArea)[:, 0, ::-1]
    slanted = np.abs(np.roll(points, 4, 0) - np.roll(points, -4, 0)).min(1) > 1
    points = points[slanted]
    return points[:: len(points) // _OUTLINE_POINTS + 1] + 0.5


def _fit(points: np.ndarray, roundness: np.ndarray | float) -> np.ndarray:
    """Least-squares upright ellipses (row, column, two radii) through (..., point, 2).

    `roundness` pulls towards a circle, which settles the shape when only corners of it show.
    """
    y, x = np.moveaxis(points / _SIDE - 0.5, -1, 0)
    terms = np.stack([y * y - x * x, y, x, np.ones_like(x)], -1)
    normal = terms.mT @ terms + 1e-12 * np.eye(4)
    normal[..., 0, 0] += roundness
    solution = np.linalg.solve(normal, terms.mT @ (y * y + x * x)[..., None])[..., 0]
    weights = 1 + solution[..., :1] * (-1, 1)
    with np.errstate(all="ignore"):  # Other conics come out as NaN.
        centre = solution[..., 1:3] / (2 * weights)
        radii = np.sqrt(
            (solution[..., 3:] + (weights * centre**2).sum(-1, keepdims=True)) / weights
        )
    return np.concatenate([centre + 0.5, radii], -1) * _SIDE


def _distances(ellipses: np.ndarray, points: np.ndarray) -> np.ndarray:
    row, col, high, wide = np.moveaxis(ellipses, -1, 0)[..., None]
    radius = np.sqrt(((points[:, 0] - row) / high) ** 2 + ((points[:, 1] - col) / wide) ** 2)
    return np.abs(radius - 1) * np.sqrt(high * wide)


def _plausible(ellipses: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    centre, radii = ellipses[..., :2], ellipses[..., 2:]
    with np.errstate(all="ignore"):
        in_frame = np.minimum(centre + radii, shape[:2]) - np.maximum(centre - radii, 0)
        return (
            ((centre > 0) & (centre < shape[:2]) & (radii > _MIN_RADIUS)).all(-1)
            & (radii.max(-1) < _MAX_STRETCH * radii.min(-1))
            & ((in_frame / (2 * radii)).prod(-1) > _MIN_VISIBLE)
        )


def _consensus(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    if len(points) < _MIN_RIM_POINTS:
        return None
    # Each draw spreads its four points over a stretch of the outline. Half the fits are circles.
    circle = np.arange(len(_DRAWS)) % 2
    spans = np.linspace(0.35, 1, len(_DRAWS))[:, None]
    places = _DRAWS[::-1, :1] + spans * (np.arange(4) + _DRAWS) / 4
    ellipses = _fit(points[(places * len(points)).astype(int) % len(points)], 1e3 * circle)
    plausible = _plausible(ellipses, shape)
    if not plausible.any():
        return None
    near = _distances(ellipses[plausible], points) < _TOLERANCE
    on_rim = near[(near.sum(1) * (1 + 0.2 * circle[plausible])).argmax()]
    if on_rim.sum() < max(_MIN_RIM_SHARE * len(points), _MIN_RIM_POINTS):
        return None
    ellipse = _fit(points[on_rim], 1e-3)
    return ellipse if _plausible(ellipse, shape) else None


def _rim(image: np.ndarray, ellipse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On each ray, the point near the ellipse where `image` falls most steeply, and by how much.

    The fall is NaN outside the frame.
    """
    on_rim = ellipse[:2] + _DIRECTIONS * ellipse[2:]
    rays = (on_rim[:, None] + _OFFSETS[:, None] * _DIRECTIONS[:, None] - 0.5).astype(np.float32)
    profiles = cv2.remap(
        image, rays[..., 1], rays[..., 0], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    falls = np.maximum(profiles[:, :-3] - profiles[:, 3:], 0)
    weights = np.maximum(falls - falls.max(1, keepdims=True) / 2, 0) + 1e-9
    offsets = weights @ (_OFFSETS[:-3] + 0.75) / weights.sum(1)
    points = on_rim + offsets[:, None] * _DIRECTIONS
    in_frame = ((points > 1) & (points < np.subtract(image.shape, 1))).all(1)
    return points, np.where(in_frame, falls.max(1), np.nan)


def _refined(
    contrast: np.ndarray, brightness: np.ndarray, ellipse: np.ndarray
) -> np.ndarray | None:
    """Moves the ellipse from a threshold's outline to the middle of the edge itself."""
    visible = _rim(brightness, ellipse)[1] > _MIN_RIM_STEP
    points = _rim(contrast.astype(np.float32), ellipse)[0][visible]
    for tolerance in 3, 1.5, 0.75:
        near = points[_distances(ellipse, points) < tolerance]
        if len(near) >= _MIN_RIM_POINTS:
            ellipse = _fit(near, 1e-3)
    return ellipse if _plausible(ellipse, contrast.shape) else None


def _with_cuts(field: Field, contrast: np.ndarray) -> Field:
    """Adds the straight, sharp edges that cut the ellipse. A shadow's edge is neither."""
    inside = field.mask(contrast.shape)
    lit = np.where(inside, contrast, 0).astype(np.float32)
    box = list(field.box)
    for axis in 0, 1:
        chords = np.count_nonzero(inside, 1 - axis)
        levels = lit.sum(1 - axis) / np.maximum(chords, 1)
        for side, step in (axis, 1), (axis + 2, -1):
            level, chord = levels[::step], chords[::step]
            outer, inner = np.maximum.accumulate(level[:-4]), level[4:]
            cut = (inner + _NOISE > _MIN_CUT_STEP * (outer + _NOISE)) & (chord[:-4] > 8)
            if cut[: len(level) // 2].any():
                start = int(cut.argmax())
                edge = level[start : start + 8]
                box[side] += step * (start + float((edge < (edge[0] + edge.max()) / 2).argmin()))
    top, left, bottom, right = box
    return dataclasses.replace(field, box=(top, left, bottom, right))


def _has_rim(field: Field, brightness: np.ndarray) -> bool:
    """Some ellipse fits any outline, and a rectangle's four corners too."""
    on_rim = field.centre + _DIRECTIONS * field.radii
    inside, outside = on_rim - 2 * _DIRECTIONS, on_rim + 2 * _DIRECTIONS
    uncut = ((outside > field.box[:2]) & (outside < field.box[2:])).all(1)
    inner, outer = (brightness[*points[uncut].astype(int).T] for points in (inside, outside))
    return len(inner) >= _MIN_RIM_POINTS and bool(np.mean(inner - outer > _MIN_RIM_STEP) > 0.4)

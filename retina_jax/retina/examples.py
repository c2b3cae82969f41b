"""Training examples for segmentation, each a pure function of its index."""

import abc
import collections
from collections.abc import Sequence

import cv2
import numpy as np

from retina_jax.datasets.augmentation import degrade, lift_epithelium
from retina_jax.datasets.oct_simulator.imaging import add_wedges, noise
from retina_jax.datasets.sources import SimulatedPool, training_eye
from retina_jax.datasets.store import Store
from retina_jax.retina import masks
from retina_jax.retina.architectures import USUAL_AXIAL_UM, compact_shape, fcn_input
from retina_jax.retina.cases import Case, CaseLoader, Traced, simulate
from retina_jax.scans.labels import IGNORED, RETINA
from retina_jax.scans.resampling import normalize, resample, rescale_position, scanned_area
from retina_jax.training import hosts

CANVAS = 384, 128
_SIMULATED_FIELD_UM = 1750.0, 7400.0
_EMPTY_SHARE, _LIFTED_SHARE = 0.04, 0.35


class _Examples(abc.ABC):
    """Draws stored real B-scans, a patient at a time, and simulated ones."""

    def __init__(self, loaders: Sequence[CaseLoader], seed: int, simulated_share: float) -> None:
        self._seed, self._store, self.any_retina = seed, Store[tuple[np.ndarray, ...]](), False
        by_patient = collections.defaultdict(list)
        for patient, retina, bscans in hosts.share(self._read, loaders, "Preparing", threaded=True):
            self.any_retina |= retina
            for arrays in bscans:
                by_patient[patient].append(len(self._store))
                self._store.append(arrays)
        self._patients = list(by_patient.values())
        self._simulated_share = simulated_share if self._patients else 1.0
        self._pool = SimulatedPool(self._simulate, self._simulated_share)

    def _read(self, load: CaseLoader) -> tuple[str, bool, list[tuple[np.ndarray, ...]]]:
        """A scan's patient, whether its mask has any retina, and its labelled B-scans."""
        case = load()
        labelled = np.flatnonzero((case.labels != IGNORED).any((1, 2))).tolist()
        bscans = [self._prepare(case, index) for index in labelled]
        return case.patient, bool((case.labels == RETINA).any()), bscans

    @abc.abstractmethod
    def _prepare(self, case: Case, index: int) -> tuple[np.ndarray, ...]:
        """What is stored of a real B-scan."""

    @abc.abstractmethod
    def _prepare_simulated(self, traced: Traced) -> tuple[np.ndarray, ...]:
        """The same arrays for a simulated one."""

    def _simulate(self, number: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng([self._seed, 2, number])
        y_um = rng.normal(0, 500) if rng.random() < 0.6 else rng.uniform(-3200, 3200)
        pixel_um = USUAL_AXIAL_UM, 23.0
        rows, cols = np.round(np.divide(_SIMULATED_FIELD_UM, pixel_um)).astype(int).tolist()
        return self._prepare_simulated(
            simulate(training_eye(rng), (rows, cols), pixel_um, y_um, rng)
        )

    def _draw(self, index: int, rng: np.random.Generator) -> tuple[tuple[np.ndarray, ...], bool]:
        """The prepared arrays, and whether they are real."""
        if rng.random() < self._simulated_share:
            return self._pool.draw(index, rng), False
        scans = self._patients[rng.integers(len(self._patients))]
        return self._store[scans[rng.integers(len(scans))]], True


class FcnExamples(_Examples):
    """Whole B-scans as squares, mirrored at random."""

    def __init__(
        self, loaders: Sequence[CaseLoader], seed: int, simulated_share: float, size: int
    ) -> None:
        self._size = size
        super().__init__(loaders, seed, simulated_share)

    def _square(self, bscan: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        square = self._size, self._size
        labels = cv2.resize(labels, square, interpolation=cv2.INTER_NEAREST_EXACT)
        return fcn_input(bscan, self._size), labels

    def _prepare(self, case: Case, index: int) -> tuple[np.ndarray, ...]:
        return self._square(case.volume.voxels[index], case.labels[index])

    def _prepare_simulated(self, traced: Traced) -> tuple[np.ndarray, ...]:
        return self._square(traced.image, traced.labels())

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self._seed, 0, index])
        (image, labels), _ = self._draw(index, rng)
        direction = rng.choice([-1, 1])
        return {"image": image[:, ::direction], "labels": labels[:, ::direction]}


class BoundaryExamples(_Examples):
    """Warped and degraded fields of at most CANVAS, with their edges."""

    def __init__(
        self, loaders: Sequence[CaseLoader], seed: int, simulated_share: float, lateral_um: float
    ) -> None:
        self._pixel_um = USUAL_AXIAL_UM, lateral_um
        super().__init__(loaders, seed, simulated_share)

    def _prepare(self, case: Case, index: int) -> Traced:
        traced = Traced(case.volume.voxels[index], *masks.labelled_edges(case.labels[index]))
        return _resized(traced, compact_shape(case.volume, self._pixel_um[1]))

    def _prepare_simulated(self, traced: Traced) -> Traced:
        cols = max(1, round(_SIMULATED_FIELD_UM[1] / self._pixel_um[1]))
        return _resized(traced, (len(traced.image), cols))

    def __call__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self._seed, 0, index])
        arrays, real = self._draw(index, rng)
        image, edges, present = arrays
        if real and rng.random() < _LIFTED_SHARE:
            image, edges = lift_epithelium(image, edges, self._pixel_um, rng)
        image, edges, present = _warp(Traced(image, edges, present), self._pixel_um, rng)
        if rng.random() < _EMPTY_SHARE:
            image = _not_a_scan(image.shape, rng)
            present = np.zeros_like(present)
        image, edges, present = _crop_to_scan(Traced(degrade(image, rng), edges, present), rng)
        # The normalisation depends on how much of the field is retina, which cropping changes.
        image = normalize(image) * np.float32(rng.uniform(0.8, 1.25))
        rows, cols = image.shape
        beyond = 0, CANVAS[1] - cols
        return {
            "image": np.pad(image, ((0, CANVAS[0] - rows), beyond)).astype(np.float32),
            "rows": np.array(rows, np.int32),
            "edges": np.pad(edges, ((0, 0), beyond), constant_values=np.nan).astype(np.float32),
            "present": np.pad(present, beyond, constant_values=np.nan).astype(np.float32),
        }


def _resized(traced: Traced, shape: tuple[int, int]) -> Traced:
    rows, cols = traced.image.shape
    positions = rescale_position(np.arange(shape[1]), shape[1], cols)
    edges = rescale_position(masks.sample_columns(traced.edges, positions), rows, shape[0])
    image = resample(traced.image, shape)
    # Wedges are added again after warping, where they lie along the new borders.
    image *= scanned_area(image)
    return Traced(image, edges, masks.sample_columns(traced.present, positions))


def _not_a_scan(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Noise, shading and shapes, like a blink, a photograph or a page saved among the scans."""
    rows, cols = shape
    slope = rng.normal(size=2) * rng.choice([0, 3])
    image = np.add.outer(np.linspace(0, slope[0], rows), np.linspace(0, slope[1], cols))
    for grain in 0, 2.0, 6.0, 30:
        image += rng.exponential() * (rng.random() < 0.5) * noise(rng, shape, grain)
    image = resample(image, shape)
    for _ in range(rng.choice([0, 0, 2, 10, 40])):
        centre, corner = rng.integers((cols, rows), size=(2, 2)).tolist()
        grey, line = rng.random(), int(rng.choice([-1, -1, 1, 3]))
        if rng.random() < 0.5:
            cv2.rectangle(image, centre, corner, grey, line)
        else:
            cv2.ellipse(image, centre, (corner[0] // 2, corner[1] // 2), 0, 0, 360, grey, line)
    return image


def _warp(traced: Traced, pixel_um: tuple[float, float], rng: np.random.Generator) -> Traced:
    """Flips, stretches, tilts and bends a B-scan, and cuts out a field."""
    image, edges, present = traced
    row_step, col_step = np.exp(rng.uniform(-0.38, 0.33)), np.exp(rng.uniform(-0.45, 0.45))
    rows = CANVAS[0] if rng.random() < 0.7 else int(CANVAS[0] * rng.uniform(0.5, 1))
    cols = CANVAS[1] if rng.random() < 0.7 else int(CANVAS[1] * rng.uniform(0.4, 1))
    cols = max(1, min(cols, int((image.shape[1] - 1) / col_step)))
    start = rng.uniform(0, max(0, image.shape[1] - 1 - (cols - 1) * col_step))
    source_cols = (start + np.arange(cols) * col_step)[:: rng.choice([-1, 1])]
    edges, present = (masks.sample_columns(x, source_cols) for x in (edges, present))

    x_um = (np.arange(cols) - cols * rng.uniform(0.3, 0.7)) * pixel_um[1]
    steepness = rng.choice([1, 2.5], p=[0.75, 0.25])
    bend_um = steepness * (rng.normal(0, 0.04) * x_um + rng.normal(0.3e-5, 1.2e-5) * x_um**2)
    bend_um += rng.exponential(8) * noise(rng, (1, cols), 6.0)[0]
    middle = np.nanmean(edges) if np.isfinite(edges).any() else len(image) / 2
    offset = middle - rows * rng.uniform(0.15, 0.8) * row_step + bend_um / pixel_um[0]
    source_rows = (np.arange(rows)[:, None] * row_step + offset).astype(np.float32)
    grid = np.broadcast_to(source_cols.astype(np.float32), source_rows.shape)
    background = float(np.percentile(image[::4, ::4], 25))
    field = cv2.remap(image, grid, source_rows, cv2.INTER_LINEAR, borderValue=background)
    return Traced(field, (edges - offset) / row_step, present)


def _crop_to_scan(traced: Traced, rng: np.random.Generator) -> Traced:
    """Adds wedges and blank margins at random, and keeps the labels to what is still in view."""
    image, edges, present = traced
    hidden = np.zeros(image.shape, bool)
    blank = float(rng.choice([0, 1, 1, rng.uniform(0.85, 1)]))
    if rng.random() < 0.35:
        hidden = add_wedges(image, blank, rng)
    if rng.random() < 0.15:
        margin = np.s_[:, : rng.integers(1, 2 + image.shape[1] // 8)]
        direction = rng.choice([-1, 1])
        image[:, ::direction][margin], hidden[:, ::direction][margin] = blank, True
    view = masks.edges_of(~hidden)
    whole, edges = edges[1] - edges[0], np.clip(edges, *view)
    seen = edges[1] - edges[0]
    present = np.where(np.isnan(view[0]) | (seen < 1), 0, present)
    # A sliver at the border cannot be told from other tissue.
    present = np.where((present > 0) & (seen < 0.4 * whole), np.nan, present)
    return Traced(image, np.where(present > 0, edges, np.nan), present)

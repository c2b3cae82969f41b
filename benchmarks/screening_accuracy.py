"""Counts how real B-scans, and images made from them, fare in the checks that precede measuring.

python -m benchmarks.screening_accuracy DATA [--step N]
"""

import argparse
import collections
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

import retina_jax
from retina_jax.analysis.thickness_review import find_discontinuity
from retina_jax.datasets.manifest import read_manifest
from retina_jax.retina.screening import screen_volume
from retina_jax.scans import layout
from retina_jax.scans.images import read_image

_CAPTION_ROWS, _MIN_VOLUME_BSCANS = 100, 30


def screen_image(image: np.ndarray) -> str:
    screening = screen_volume(layout.from_images(np.ascontiguousarray(image)[None], "image"))
    return screening.rejection or screening.warning or "accepted"


def print_counts(title: str, outcomes: Iterable[object]) -> None:
    counts = collections.Counter(outcomes)
    print(f"{title}, n = {counts.total()}", flush=True)
    for outcome, count in counts.most_common():
        print(f"  {count}: {outcome}")


def is_cropped_exactly(bscan: np.ndarray, localizer: np.ndarray) -> bool:
    """Lays the two out as HEYEX does, and compresses the result as a JPEG."""
    rows, cols = bscan.shape
    picture = np.hstack([cv2.resize(localizer, (rows, rows)), bscan])
    _, content = cv2.imencode(".jpg", np.pad(picture, [(0, _CAPTION_ROWS), (0, 0)]))
    window = layout.find_bscan_panel(np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)))
    return bool(window and np.allclose(window[2:6], (0, rows, rows, rows + cols), atol=3))


def measure_images(data: Path, step: int) -> None:
    rows = read_manifest(data / "diagnoses_extended.csv")[::step]
    bscans = [read_image(row.path)[0] for row in rows]
    print_counts("upright", map(screen_image, bscans))
    print_counts("upside down", (screen_image(bscan[::-1]) for bscan in bscans))
    others = np.random.default_rng(0).permutation(len(bscans))
    pairs = [(b, cv2.resize(bscans[i], b.shape[::-1])) for b, i in zip(bscans, others, strict=True)]
    joins: dict[str, Callable[..., np.ndarray]] = {"stacked": np.vstack, "side by side": np.hstack}
    for title, join in joins.items():
        print_counts(title, (screen_image(join(pair)) for pair in pairs[::5]))
    localizer = read_image(data / "formats/heyex_xml_real/FCD0BEC0.tif")[0]
    print_counts("cropped beside a localizer", (is_cropped_exactly(b, localizer) for b in bscans))


def measure_stacks(data: Path) -> None:
    segmenter = retina_jax.load("retina")
    volumes = [row.read_oct() for row in read_manifest(data / "fovea.csv")]
    volumes = [volume for volume in volumes if volume.shape[0] > 1]

    def is_flagged(volume: retina_jax.OctVolume) -> bool:
        return find_discontinuity(volume, segmenter.edges(volume)) is not None

    print_counts("one eye, flagged", map(is_flagged, volumes))
    stacks = [
        np.stack(
            [cv2.resize(np.pad(b, [(0, 496 - len(b)), (0, 0)]), (512, 496)) for b in v.voxels[::2]]
        )
        for v in volumes
        if v.shape[0] >= _MIN_VOLUME_BSCANS
    ]
    joined = ([*a[: len(a) // 2], *b[len(b) // 2 :]] for a, b in itertools.permutations(stacks, 2))
    print_counts(
        "two eyes, flagged", (is_flagged(retina_jax.OctVolume(np.stack(x))) for x in joined)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="has diagnoses_extended.csv and fovea.csv")
    parser.add_argument("--step", type=int, default=1, help="uses every Nth B-scan")
    arguments = parser.parse_args()
    measure_images(arguments.data, arguments.step)
    measure_stacks(arguments.data)


if __name__ == "__main__":
    main()

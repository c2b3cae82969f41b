"""The shipped quality check, and training another."""

import csv

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image
from retina_jax.configs.quality import get_config
from sklearn.metrics import balanced_accuracy_score

import retina_jax
from retina_jax import InputError, crop_fundus
from retina_jax.datasets.manifest import read_manifest
from retina_jax.quality import cases
from retina_jax.quality.checker import CHECKS
from retina_jax.quality.faults import add_lesions
from retina_jax.quality.train import evaluate, train_and_evaluate

# A real photograph from a camera that the model was not trained on.
CROP = crop_fundus(skimage.data.retina(), 400)
X = np.linspace(-1, 1, 400)


@pytest.fixture(scope="module")
def checker():
    return retina_jax.load("quality")


def in_field(image):
    return image.clip(0, 1) * CROP.mask[..., None]


@pytest.mark.parametrize("side", [200, 400, 1411, 3000])
def test_a_good_photograph_passes_at_any_resolution(checker, side):
    quality = checker.predict(
        np.asarray(Image.fromarray(skimage.data.retina()).resize((side, side)))
    )
    assert (quality.usable, quality.reason, tuple(quality.checks)) == (True, "", CHECKS)
    for name, check in checker.predict(CROP.pixels).checks.items():
        assert quality.checks[name].value == pytest.approx(check.value, rel=0.15)


@pytest.mark.parametrize(
    ("image", "check", "advice"),
    [
        (CROP.image * 0.15, "illumination", "Raise the flash"),
        (CROP.image + 0.6, "illumination", "Lower the flash"),
        (cv2.GaussianBlur(CROP.image, (0, 0), 9), "sharpness", "Refocus"),
        (CROP.image * np.clip(3 * X + 1, 0.1, 1)[:, None], "readable_ratio", "Centre the camera"),
        (CROP.image[..., [1, 1, 1]], "content", "colour fundus"),
    ],
    ids=["dark", "bright", "blurred", "shadow", "grey"],
)
def test_each_fault_gets_its_own_advice(checker, image, check, advice):
    quality = checker.predict(in_field(image))
    assert not quality.usable
    assert advice in quality.checks[check].reason
    assert advice in quality.reason


def test_readable_ratio_is_the_share_of_the_field(checker):
    image = in_field(np.where(X[:, None] < 0, 0.97, CROP.image))
    assert checker.predict(image).checks["readable_ratio"].value == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "astronaut",
        "coffee",
        "chelsea",
        "rocket",
        "moon",
        "brick",
        "immunohistochemistry",
        "colorwheel",
        "logo",
    ],
)
def test_ordinary_pictures_are_rejected_even_in_a_round_frame(checker, name):
    picture = retina_jax.FundusPhoto(getattr(skimage.data, name)()).pixels
    assert not checker.predict(picture).usable
    assert not checker.predict(in_field(cv2.resize(picture, (400, 400)) / 255)).usable


def test_oct_scans_are_rejected(checker, scan):
    assert not any(checker.predict(bscan).usable for bscan in scan.volume.voxels)


def test_real_scans_and_other_cameras(checker, real_data):
    for row in read_manifest(real_data / "diagnoses.csv")[::10]:
        assert not checker.predict(row.read_fundus()).usable, row.where
    masked = [row for row in read_manifest(real_data / "framing.csv") if row.text("mask")]
    assert sum(checker.predict(row.read_fundus()).usable for row in masked) >= 12  # Of 13.


def test_disease_is_not_taken_for_poor_quality(checker, real_data):
    """The shipped weights never saw this eye, which has laser scars."""
    assert checker.predict(
        retina_jax.read_fundus(real_data / "fundus/framing/hrf_03_dr.jpg")
    ).usable
    rng = np.random.default_rng(0)
    assert all(checker.predict(in_field(add_lesions(CROP.image, rng))).usable for _ in range(10))


def test_trains_on_a_manifest_and_reports(tmp_path):
    lines = ["Path;Quality"]
    for case in cases.simulated_cases("train", 24):
        Image.fromarray(case.read().pixels).save(tmp_path / f"{case.name}.jpg")
        lines.append(f"{case.name}.jpg;{case.grade.upper()}")
    (manifest := tmp_path / "graded.csv").write_text("\n".join(lines))
    config, workdir = get_config(), tmp_path / "run"
    config.update(
        {"num_steps": 2, "batch_size": 4, "model": {"stages": 3}, "preprocessing": {"size": 96}}
    )
    config.data.update({"manifest": str(manifest), "test_share": 0.5})
    figures = train_and_evaluate(config, workdir)
    rows = list(csv.DictReader((workdir / "predictions.csv").open()))
    expected = balanced_accuracy_score(
        [r["reference"] == "good" for r in rows], [r["usable"] == "True" for r in rows]
    )
    assert figures["balanced_accuracy_percent"] == pytest.approx(100 * expected)
    assert expected > 0.8
    assert evaluate(config, workdir)["n"] == figures["n"] == 12
    manifest.write_text("\n".join([*lines, "a.jpg;2"]))
    with pytest.raises(InputError, match="line 26: quality is '2'"):
        train_and_evaluate(config, tmp_path / "other")

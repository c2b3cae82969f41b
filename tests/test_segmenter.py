"""The shipped segmenter, and whole segmentation runs."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from retina_jax.configs.retina import get_config

import retina_jax
from retina_jax import InputError, OctVolume
from retina_jax.datasets.manifest import read_manifest
from retina_jax.retina import cases, metrics, segmenter
from retina_jax.retina.train import evaluate, train_and_evaluate


@pytest.fixture(scope="module")
def model():
    return retina_jax.load("retina")


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """Six simulated B-scans with masks; the first is binary, in black and white."""
    folder = tmp_path_factory.mktemp("traced")
    lines = ["Path;Mask;Patient;Source;Axial spacing um"]
    for number, load in enumerate(cases.simulated_cases("train", 6)):
        case = load()
        labels = case.labels[0] if number else (case.labels[0] == 1) * np.uint8(255)
        Image.fromarray(case.volume.voxels[0]).save(folder / f"{number}.png")
        Image.fromarray(labels).save(folder / f"mask{number}.png")
        lines.append(f"{number}.png;mask{number}.png;p{number};<b>;3,9")
    (folder / "masks.csv").write_text("\n".join(lines))
    return folder / "masks.csv"


def configured(preset="", **fields):
    config = get_config(preset)
    config.update_from_flattened_dict({k.replace("__", "."): v for k, v in fields.items()})
    return config


def test_shipped_model_is_small_and_segments_simulated_eyes(model):
    folder = retina_jax.training.weights.folder_of("retina")
    assert (folder / "weights.npz").stat().st_size < 5e6
    eyes = [load() for load in cases.simulated_cases("test", 12)]
    scores = [metrics.score(e.labels[0], model.predict(e.volume).mask[0], 3.9) for e in eyes]
    assert metrics.summarize(scores)["mean_iu_percent"] > 97
    assert not model.simulated


def test_result_is_in_the_scans_own_voxels_and_units(model, scan):
    retina = model.predict(scan.volume)
    assert (retina.mask.shape, retina.mask.dtype) == (scan.volume.shape, bool)
    np.testing.assert_allclose(retina.mask.sum(1), np.nan_to_num(retina.thickness_px + 1), atol=1)
    bscan, row, col = scan.fovea
    assert retina.ilm_row[round(bscan), round(col)] == pytest.approx(row, abs=5)
    assert 150 < np.nanmedian(retina.thickness_um) < 400
    assert model.predict(scan.volume.voxels[0]).thickness_um is None


@pytest.mark.parametrize(("axial", "lateral"), [(2, 0.5), (0.5, 2), (1.3, 1)])
def test_thickness_does_not_depend_on_resolution_or_bit_depth(model, scan, axial, lateral):
    bscan = scan.volume.bscan(7)
    resized = cv2.resize(bscan.voxels[0], None, fx=lateral, fy=axial).astype(np.uint16) * 200
    other = OctVolume(resized, (None, 3.9 / axial, 11.5 / lateral))
    before, after = (np.nanmean(model.predict(v).thickness_um) for v in (bscan, other))
    assert after == pytest.approx(before, abs=4)


def test_wedges_noise_and_blank_scans_are_not_retina(model, scan):
    image = scan.volume.voxels[7].copy()
    wedge = np.arange(300)[:, None] > np.linspace(250, 290, 400)
    wedge[:25], wedge[:, :20] = True, True
    image[wedge] = 255
    noise = np.random.default_rng(0).integers(0, 80, image.shape)
    mask = model.predict(np.stack([image, noise, 0 * image, 0 * image + 255])).mask
    assert mask[0, :, 30:].any(0).mean() > 0.9
    wedge[:, 16:20] = False  # The network's columns are 4 pixels wide.
    assert not mask[0][wedge].any()
    assert not mask[1:].any()


def test_scans_of_many_sizes_share_few_compilations(model):
    rng, before = np.random.default_rng(0), segmenter._boundaries._cache_size()
    for _ in range(12):
        shape = rng.integers(1, 4), rng.integers(260, 512), rng.integers(8, 1500)
        assert model.predict(rng.random(shape)).mask.shape == shape
    assert segmenter._boundaries._cache_size() - before <= 2


def test_boundaries_lie_on_the_ones_that_heidelberg_stored(model, real_data):
    """This checks the half-row inset. The scan is in the training set, so it shows no accuracy."""
    path = real_data / "formats/heidelberg_vol/line_scan.vol"
    stored = np.fromfile(path, "<f4", 2 * 768, offset=2048 + 768 * 768 + 256).reshape(2, 768)
    retina, traced = model.predict(retina_jax.read_oct(path)), (stored < 496).all(0)
    for ours, theirs in zip((retina.ilm_row, retina.bruch_row), stored, strict=True):
        assert np.nanmean(ours[0, traced] - theirs[traced]) == pytest.approx(0, abs=0.35)


def test_finds_a_retina_of_plausible_thickness_on_every_source(model, real_data):
    for row in read_manifest(real_data / "diagnoses.csv")[::12]:
        thickness = model.predict(row.read_oct()).thickness_px
        assert np.isfinite(thickness).mean() > 0.75, row.path
        assert 40 < np.nanmedian(thickness) < 220, row.path


@pytest.mark.long
def test_default_config_learns_from_the_simulator(tmp_path):
    config = configured(num_steps=200, evaluation__simulated_eyes=10)
    figures = train_and_evaluate(config, tmp_path)
    assert figures["mean_iu_percent"] > 92 > figures["baseline/morphological/mean_iu_percent"]
    assert figures["simulated"]
    assert retina_jax.load(tmp_path).simulated


def test_fine_tuning_resuming_and_evaluating(traced, tmp_path):
    config = configured(
        init_from="retina",
        num_steps=2,
        batch_size=4,
        data__manifest=str(traced),
        optimizer__learning_rate=1e-5,
        evaluation__baselines=False,
    )
    figures = train_and_evaluate(config, tmp_path)
    assert figures == json.loads((tmp_path / "metrics.json").read_text())
    assert figures["n"] == 1
    assert figures["mean_iu_percent"] > 95
    assert figures["ilm_error_um"] == pytest.approx(3.9 * figures["ilm_error_px"])
    assert "<b>" not in (tmp_path / "report.html").read_text()
    assert train_and_evaluate(config, tmp_path)["resumed_from_step"] == 2
    assert evaluate(get_config(), tmp_path)["mean_iu_percent"] == figures["mean_iu_percent"]
    [row] = csv.DictReader((tmp_path / "eval" / "predictions.csv").read_text().splitlines())
    assert float(row["morphological/mean_iu_percent"]) > 50


def test_a_narrow_fcn_learns_and_predicts_at_the_scans_size(traced, tmp_path, scan):
    config = configured(
        "fcn8s",
        num_steps=60,
        batch_size=4,
        model__width=1 / 16,
        preprocessing__size=64,
        optimizer__name="muon",
        optimizer__learning_rate=5e-3,
        data__manifest=str(traced),
        evaluation__baselines=False,
    )
    figures = train_and_evaluate(config, tmp_path)
    assert figures["mean_iu_percent"] > figures["baseline/all_background/mean_iu_percent"] + 10
    assert retina_jax.load(tmp_path).predict(scan.volume).mask.shape == scan.volume.shape


@pytest.mark.parametrize("number", range(0, 6, 2))
def test_a_mask_of_the_wrong_size_stops_the_run_before_it_writes(traced, tmp_path, number):
    folder = shutil.copytree(traced.parent, tmp_path / "data")
    Image.new("L", (256, 256)).save(folder / f"mask{number}.png")
    message = rf"line {number + 2}: the mask .*mask{number}\.png is \(1, 256, 256\)"
    with pytest.raises(InputError, match=message):
        train_and_evaluate(configured(data__manifest=str(folder / traced.name)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_masks_with_no_retina_and_another_tasks_weights_are_refused(traced, tmp_path):
    folder = shutil.copytree(traced.parent, tmp_path / "data")
    for mask in folder.glob("mask*.png"):
        Image.new("L", (512, 496)).save(mask)
    with pytest.raises(InputError, match="no training mask has any retina"):
        train_and_evaluate(configured(data__manifest=str(folder / traced.name)), tmp_path / "run")
    with pytest.raises(InputError, match="its task is fovea"):
        train_and_evaluate(configured(init_from="fovea"), tmp_path / "run")

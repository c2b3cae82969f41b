"""Runs of the regressor: a small one for the mechanics, and real files end to end."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from retina_jax.configs import axial_length, choroid
from scipy import ndimage, special
from sklearn.metrics import mean_absolute_error, r2_score

import retina_jax
from retina_jax import InputError
from retina_jax.biometry.objective import Huber
from retina_jax.biometry.train import evaluate, train_and_evaluate
from retina_jax.datasets.fundus_simulator import random_biometry, simulate_photo
from retina_jax.networks.layers import he_normal_variables
from retina_jax.networks.regressor import Regressor
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.weights import export_weights

LENGTH, THICKNESS = BOTH = "axial_length_mm", "choroidal_thickness_um"


def small(config=None, **data):
    config = config or axial_length.get_config()
    config.update(
        {
            "num_steps": 2,
            "batch_size": 4,
            "frozen_stages": 1,
            "model": {"stages": 2},
            "preprocessing": {"size": 128},
            "data": {"simulated_eyes": 24, **data},
            "evaluation": {"simulated_eyes": 6, "occlusion_photos": 24},
        }
    )
    return config


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Sixty patients. Every fifth lacks one target, and three more rows cannot be used."""
    folder = tmp_path_factory.mktemp("photos")
    lines = [f"path,patient,split,{LENGTH},{THICKNESS}"]
    for patient in range(60):
        part = ("train", "train", "train", "validation", "validation", "test")[patient % 6]
        for eye in range(2):
            Image.fromarray(simulate_photo(patient, eye, 200).pixels).save(
                folder / f"{patient}_{eye}.png"
            )
            length, thickness = random_biometry(patient, eye)
            lines.append(
                f"{patient}_{eye}.png,p{patient},{part},{length},{thickness if patient % 5 else ''}"
            )
    Image.new("RGB", (99, 99)).save(folder / "=<b>black.png")
    Image.fromarray(simulate_photo(99).pixels // 6).save(folder / "dark.png")
    shutil.copy(folder / "0_0.png", folder / "unmeasured.png")
    lines += ["=<b>black.png,a,test,23,200", "dark.png,b,train,23,200", "unmeasured.png,c,train,,"]
    (folder / "photos.csv").write_text("\n".join(lines))
    return folder / "photos.csv"


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    config = small(manifest=str(photos), target=",".join(BOTH))
    workdir = tmp_path_factory.mktemp("run")
    return config, workdir, train_and_evaluate(config, workdir)


def test_one_network_learns_both_and_its_figures_match_its_table(run):
    _, workdir, figures = run
    rows = table(workdir / "predictions.csv")
    for target, count in (LENGTH, 20), (THICKNESS, 16):
        used = [r for r in rows if r["target"] == target and r["measured"] and r["estimated"]]
        measured, estimated = (
            np.array([float(r[c]) for r in used]) for c in ("measured", "estimated")
        )
        assert figures[f"{target}/n"] == len(used) == count
        assert figures[f"{target}/mae"] == pytest.approx(
            mean_absolute_error(measured, estimated), abs=1e-3
        )
        assert figures[f"{target}/r2"] == pytest.approx(r2_score(measured, estimated), abs=2e-3)
    assert figures[f"{THICKNESS}/mae"] < 0.6 * figures[f"{THICKNESS}/baseline_mae"]
    assert figures[f"{LENGTH}/mae_low"] < figures[f"{LENGTH}/mae"] < figures[f"{LENGTH}/mae_high"]
    assert "there are 8" in figures[f"{THICKNESS}/no_bootstrap_reason"]
    assert (
        sum(figures[f"{LENGTH}/subgroup/{g}/n"] for g in ("under 22", "22 to 26", "26 and over"))
        == 20
    )


def test_exclusions_are_counted_and_listed_as_text(run):
    _, workdir, figures = run
    reasons = {row["path"]: row["reason"] for row in table(workdir / "excluded.csv")}
    assert figures["excluded"] == len(reasons) == 3
    assert "No circular field" in reasons["'=<b>black.png"]
    assert "too dark" in reasons["dark.png"]
    assert "no measurement" in reasons["unmeasured.png"]
    page = (workdir / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;black" in page
    assert page.count("<img") == 2 * 8


def test_intervals_come_from_patients_that_did_not_pick_the_model(run):
    _, workdir, figures = run
    split = json.loads((workdir / "split.json").read_text())
    patients = [{scan["patient"] for scan in scans} for scans in split.values()]
    assert len(set.union(*patients)) == sum(map(len, patients)) == 63
    model, errors = retina_jax.load(workdir), []
    for scan in split["calibration"]:
        patient, eye = map(int, scan["path"].rpartition("/")[2].removesuffix(".png").split("_"))
        estimate = model.predict(retina_jax.read_fundus(scan["path"]))
        errors.append(abs(estimate.value - random_biometry(patient, eye).axial_length_mm))
    # Ten patients of two photographs: 90% of eleven patients' weight needs all twenty.
    assert figures[f"{LENGTH}/interval_radius"] == pytest.approx(max(errors), abs=1e-4)
    assert estimate.interval == pytest.approx(
        estimate.value + np.array([-1, 1]) * max(errors), abs=1e-4
    )


def test_loaded_and_exported_models_predict_as_the_run_did(run, photos, tmp_path):
    _, workdir, _ = run
    row, photo = (
        table(workdir / "predictions.csv")[0],
        retina_jax.read_fundus(photos.with_name("5_0.png")),
    )
    export_weights(workdir, tmp_path)
    assert str(photos.parent) not in (tmp_path / "info.json").read_text()
    model = retina_jax.load(tmp_path)
    estimate = model.predict(photo)
    assert (estimate.value, *estimate.interval) == pytest.approx(
        [float(row[name]) for name in ("estimated", "interval_low", "interval_high")], abs=1e-3
    )
    plain = model.module.apply(model.variables, model.preprocessing(photo).image[None])[0]
    np.testing.assert_allclose(plain, list(estimate.values.values()), rtol=1e-4)
    heat = model.heat_map(photo, THICKNESS)
    assert heat.shape == photo.shape
    assert 0.9 < heat.max() <= 1
    assert not heat[~ndimage.binary_dilation(photo.field.mask(photo.shape), iterations=3)].any()
    dark = model.predict(retina_jax.read_fundus(photos.with_name("dark.png")))
    assert (dark.usable, dark.value, dark.interval) == (False, None, None)


def test_evaluates_and_resumes(run, tmp_path):
    config, workdir, figures = run
    workdir = shutil.copytree(workdir, tmp_path / "moved")
    again = evaluate(axial_length.get_config(), workdir)
    assert again[f"{LENGTH}/mae"] == pytest.approx(figures[f"{LENGTH}/mae"])
    config = small(**config.data)
    config.num_steps = 3
    assert train_and_evaluate(config, workdir)["resumed_from_step"] == 2


def test_an_interval_is_not_lent_to_another_checkpoint(run, tmp_path):
    workdir = shutil.copytree(run[1], tmp_path / "run")
    (workdir / "checkpoints/latest/2/info/metadata").write_text(
        json.dumps(
            {**json.loads((workdir / "checkpoints/latest/2/info/metadata").read_text()), "step": 9}
        )
    )
    assert retina_jax.load(workdir, "latest").radii == [None, None]


def test_a_simulated_model_refuses_files_and_can_start_a_run_on_another_target(photos, tmp_path):
    config = small(choroid.get_config())
    figures = train_and_evaluate(config, tmp_path / "first")
    assert (figures["simulated"], figures["unit"]) == (True, "µm")
    assert "this run has 3" in figures["no_interval_reason"]
    assert "coverage_percent" not in figures
    photo = retina_jax.read_fundus(photos.with_name("0_0.png"))
    with pytest.raises(InputError, match=r"0_0\.png.*allow_simulated"):
        retina_jax.load(tmp_path / "first").predict(photo)
    assert 0 < retina_jax.load(tmp_path / "first", allow_simulated=True).predict(photo).value < 700
    config.data.manifest = str(photos)
    with pytest.raises(InputError, match="allow_simulated=True"):
        evaluate(config, tmp_path / "first")
    config.allow_simulated = True
    assert evaluate(config, tmp_path / "first")["n"] == 96
    config = small()
    config.init_from = str(tmp_path / "first")
    assert train_and_evaluate(config, tmp_path / "second")["mae"] < 3


def test_huber_loss_masks_missing_targets():
    network = Regressor("resnet18", 2, 1)
    variables = he_normal_variables(network, 0, (1, 32, 32))
    variables["units"]["targets"]["scale"] = np.array([2, 100], np.float32)
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    errors = np.array([[1, 300], [-5, np.nan]])
    batch = {"pixels": pixels, "values": network.apply(variables, pixels / 255) - errors}
    expected = np.nansum(special.huber(1, errors / (2, 100)), 1) / 2
    np.testing.assert_allclose(Huber(network).loss(variables, batch), expected, rtol=1e-4)
    gradients = jax.jit(jax.grad(lambda v: Huber(network).loss(v, batch)[1]))(variables)["params"]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert gradients["head"]["bias"].tolist() == [-0.5, 0]


def test_paper_preset_is_the_papers_recipe(tmp_path):
    config = axial_length.get_config("paper")
    assert (config.batch_size, config.preprocessing.size, config.model.stages) == (14, 500, 44)
    settings = config.optimizer
    schedule = make_schedule(settings.schedule, settings.learning_rate, 10)
    sgd, ones = (
        make_optimizer(settings.name, schedule, settings.weight_decay),
        np.ones(1, np.float32),
    )
    assert sgd.update(3 * ones, sgd.init(ones), ones)[0] == pytest.approx(-3e-4)
    assert train_and_evaluate(small(config), tmp_path)["mae"] < 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"target": "age"}, "the simulator has"),
        ({"target": "age", "manifest": True}, f"no column age.*{LENGTH}"),
        ({"target": f"{LENGTH},{LENGTH}"}, "different columns"),
        ({"tfds": "papila", "manifest": True}, "not both"),
    ],
)
def test_bad_settings_write_nothing(photos, tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        train_and_evaluate(
            small(**data | {"manifest": str(photos) * data.get("manifest", 0)}), tmp_path
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["axial_length", "choroid"])
def test_load_explains_how_to_train_what_is_not_shipped(name):
    with pytest.raises(InputError, match=f"retina-jax train --config={name} "):
        retina_jax.load(name)


def test_real_axial_lengths_end_to_end(real_data, tmp_path):
    figures = train_and_evaluate(small(manifest=str(real_data / "axial_length.csv")), tmp_path)
    assert figures["mae"] < 3
    assert {"no_interval_reason", "no_bootstrap_reason"} <= figures.keys()
    assert sum("no measurement" in row["reason"] for row in table(tmp_path / "excluded.csv")) == 2

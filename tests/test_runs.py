"""Whole runs, from a config to a report."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from retina_jax.configs.fovea import PRESETS, get_config

import retina_jax
from retina_jax import InputError
from retina_jax.fovea import sigma_search
from retina_jax.fovea.task import make_task
from retina_jax.fovea.train import evaluate, train_and_evaluate
from retina_jax.training.devices import Replicas
from retina_jax.training.run import Run
from retina_jax.training.step import State, make_step
from retina_jax.training.weights import export_weights

ROOT = Path(__file__).parents[1]
COMMAND = Path(sys.executable).with_name("retina-jax")


def run(*command, cwd=ROOT):
    one_device = {**os.environ, "JAX_NUM_CPU_DEVICES": "1"}
    return subprocess.run(
        command, cwd=cwd, env=one_device, capture_output=True, text=True, check=False
    )


def fine_tuning(manifest):
    config = get_config()
    config.update_from_flattened_dict(
        {
            "data.manifest": str(manifest),
            "init_from": "fovea",
            "num_steps": 4,
            "checkpoint_every": 2,
            "batch_size": 4,
            "optimizer.learning_rate": 1e-4,
        }
    )
    return config


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, manifest):
    folder = tmp_path_factory.mktemp("run")
    train_and_evaluate(fine_tuning(manifest), folder)
    return folder


@pytest.mark.parametrize(
    ("flags", "figure", "least"),
    [
        (
            ["--config.num_steps=300", "--config.evaluation.simulated_eyes=12"],
            "within_750um_percent",
            50,
        ),
        pytest.param([], "within_250um_percent", 95, marks=pytest.mark.long),
    ],
)
def test_default_config_learns_from_the_simulator(tmp_path, flags, figure, least):
    result = run(
        sys.executable, "main.py", "--config=configs/fovea.py", f"--workdir={tmp_path}", *flags
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert figures[figure] >= least
    assert figures["scan_centre_within_750um_percent"] < 10
    assert (figures["simulated"], figures["resumed_from_step"]) == (True, 0)
    assert "SIMULATED" in result.stderr
    assert "simulated data" in (tmp_path / "report.html").read_text()
    assert retina_jax.load(tmp_path).simulated


def test_fine_tuning_starts_from_the_shipped_model_and_tests_on_other_patients(workdir):
    split = json.loads((workdir / "split.json").read_text())
    patients = [
        {scan["patient"] for scan in split[part]} for part in ("train", "validation", "test")
    ]
    assert [len(some) for some in patients] == [4, 1, 1]
    assert len(set.union(*patients)) == 6
    rows = list(csv.DictReader((workdir / "predictions.csv").read_text().splitlines()))
    assert {row["path"] for row in rows} == {Path(scan["path"]).name for scan in split["test"]}
    figures = json.loads((workdir / "metrics.json").read_text())
    assert (figures["n"], figures["off_centre_n"], figures["within_250um_percent"]) == (2, 8, 100)


def test_manifest_text_stays_text(workdir):
    report = (workdir / "report.html").read_text()
    assert "&lt;B&gt;" in report
    assert "<B>" not in report
    assert report.count("data:image/png") == 4
    assert ",'=<B>" in (workdir / "predictions.csv").read_text()


def test_moved_workdir_and_export_predict_alike(workdir, tmp_path, scan):
    shutil.copytree(workdir, tmp_path / "moved")
    export_weights(workdir, tmp_path / "export")
    found = [
        retina_jax.load(path).predict(scan.volume)
        for path in (workdir, tmp_path / "moved", tmp_path / "export")
    ]
    assert found[0].found
    assert found[0] == found[1] == found[2]
    assert "/" not in (tmp_path / "export" / "info.json").read_text()


def test_installed_command_resumes_from_any_folder(workdir, manifest, tmp_path):
    shutil.copytree(workdir, tmp_path / "run")
    fields = (
        f"data.manifest={manifest}",
        "init_from=fovea",
        "num_steps=6",
        "batch_size=4",
        "optimizer.learning_rate=1e-4",
    )
    flags = [f"--config.{field}" for field in fields]
    result = run(COMMAND, "train", "--config", "fovea", "--workdir=run", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["resumed_from_step"] == 4
    assert (tmp_path / "run" / "checkpoints" / "latest" / "6").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config=fovea:Z", "unknown preset 'Z'"),
        ("--config=absent.py", "absent.py"),
        ("--config=fovea --config.steps=3", "steps"),
        ("--config=fovea --config.data.manifest=absent.csv", "absent.csv: No such file"),
    ],
)
def test_command_explains_mistakes_without_a_traceback(tmp_path, flag, message):
    result = run(COMMAND, "train", *flag.split(), "--workdir=run", cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_changed_config_is_refused(workdir, manifest):
    config = fine_tuning(manifest)
    config.model.width = 2.0
    with pytest.raises(InputError, match=r"model\.width: 1\.0 -> 2\.0"):
        train_and_evaluate(config, workdir)


def test_init_from_another_network_is_refused(manifest, tmp_path):
    config = fine_tuning(manifest)
    config.model.network = "A"
    with pytest.raises(InputError, match="init_from fovea: its model is"):
        train_and_evaluate(config, tmp_path)


def test_evaluate_leaves_out_patients_that_the_run_saw(workdir):
    before = (workdir / "metrics.json").read_bytes()
    assert evaluate(get_config(), workdir)["n"] == 2
    assert "10 scans are left out" in (workdir / "eval" / "report.html").read_text()
    assert (workdir / "metrics.json").read_bytes() == before


def test_evaluate_on_other_scans_with_only_a_path_and_label(workdir, manifest, tmp_path):
    with Image.open(manifest.parent / "eye0" / "2.png") as image:
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "2.png")
    (tmp_path / "new.csv").write_text("path,fovea_row,fovea_col\n2.png,40,40")
    config = get_config()
    config.data.manifest = str(tmp_path / "new.csv")
    figures = evaluate(config, workdir)
    assert (figures["n"], figures["n_with_spacing"]) == (1, 0)
    assert "within_250um_percent" not in figures


def test_paper_preset_runs_and_its_chosen_sigma_is_loaded(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(sigma_search, "GRID_UM", [(50.0, 1.25, 5.0), (150.0, 1.25, 5.0)])
    config = get_config("paper")
    config.update_from_flattened_dict(
        {
            "data.manifest": str(manifest),
            "num_steps": 2,
            "batch_size": 4,
            "model.width": 1 / 16,
            "evaluation.sigma_search_volumes": 1,
            "evaluation.off_centre_crops": 0,
        }
    )
    assert train_and_evaluate(config, tmp_path)["n"] == 2
    assert retina_jax.load(tmp_path).sigma_um in sigma_search.GRID_UM


def test_paper_preset_is_the_papers_recipe():
    config = get_config("paper")
    assert (config.num_steps, config.batch_size, config.optimizer.learning_rate) == (880, 32, 1e-3)
    assert (config.preprocessing.lateral_um, config.preprocessing.axial_um) == (11.5, 3.9)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_takes_a_step_on_the_device_alone(preset, tmp_path):
    config = get_config(preset)
    config.model.width, config.batch_size, config.num_steps = 1 / 16, 4, 2
    config.dtype = "bfloat16" if preset in ("", "C") else "auto"
    task = make_task(Run(config, tmp_path), [], [])
    state, batch = State.initial(task.variables, task.optimizer), next(task.batches(0, 1))
    batch = jax.tree.map(lambda x: x[:1], batch)
    lowered = jax.jit(make_step(task.objective, task.optimizer, Replicas(), 0)).lower(state, batch)
    assert "callback" not in lowered.as_text()
    after, loss = lowered.compile()(state, batch)
    assert 0 < loss < 100
    first_kernel = [s.variables["params"]["trunk0"]["kernel"] for s in (state, after)]
    assert np.isfinite(first_kernel).all()
    assert (first_kernel[0] != first_kernel[1]).any()

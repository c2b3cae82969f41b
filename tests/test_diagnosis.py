"""The shipped classifier, and whole diagnosis runs and comparisons."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from retina_jax.configs.diagnosis import get_config

import retina_jax
from retina_jax import InputError, OctVolume
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.diagnosis import cases
from retina_jax.diagnosis.comparison import compare
from retina_jax.diagnosis.preprocessing import METHODS, Preprocessing
from retina_jax.diagnosis.train import evaluate, train_and_evaluate
from retina_jax.training import transfer
from retina_jax.training.weights import export_weights, folder_of

CLASSES = ["AMD", "DME", "NORMAL"]


@pytest.fixture(scope="module")
def model():
    return retina_jax.load("diagnosis")


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    """Four simulated patients of each class and of ERM, each with a volume of two B-scans."""
    folder = tmp_path_factory.mktemp("diagnosed")
    lines = ["path,diagnosis,patient,volume,source,axial_spacing_um"]
    for number, case in enumerate(cases.simulated_cases("train", 32, [*CLASSES, "ERM"])):
        image = np.round(255 * case.read().voxels[0, :, ::2]).astype(np.uint8)
        Image.fromarray(image).save(folder / f"{number}.png")
        label = case.label.lower().replace("normal", "Nor")
        lines.append(f"{number}.png,{label},p{number % 16},left,<b>,5.2")
    (folder / "diagnoses.csv").write_text("\n".join(lines))
    return folder / "diagnoses.csv"


def small(manifest, preset="", **fields):
    config = get_config(preset)
    config.update_from_flattened_dict(
        {
            "data.manifest": str(manifest),
            "num_steps": 2,
            "batch_size": 4,
            "model.stages": 2,
            "frozen_stages": 1,
            "preprocessing.size": (48, 64),
            "scspm.atoms": 32,
        }
        | {name.replace("__", "."): value for name, value in fields.items()}
    )
    return config


def test_shipped_model_is_small_and_its_probabilities_sum_to_one(model, scan):
    assert (folder_of("diagnosis") / "weights.npz").stat().st_size < 20e6
    assert "research use only" in (folder_of("diagnosis") / "README.md").read_text()
    result = model.predict(scan.volume)
    assert result.label == "NORMAL"
    assert list(result.probabilities) == [*CLASSES, "OTHER"]
    assert sum(result.probabilities.values()) == pytest.approx(1)
    assert result.bscan_probabilities.shape == (15, 4)


@pytest.mark.parametrize(("count", "label"), [(3, "UNCERTAIN"), (6, "DME")])  # 200 µm apart.
def test_a_few_abnormal_bscans_outweigh_a_healthy_majority(model, scan, count, label):
    edema = simulate_volume(3, (1, 300, 400), diagnosis="DME").volume.voxels
    voxels = np.concatenate([scan.volume.voxels, *[edema] * count, scan.volume.voxels])
    result = model.predict(OctVolume(voxels, scan.volume.spacing_um))
    assert result.bscan_labels.count("NORMAL") > 20
    assert result.label == label


def test_pictures_with_no_retina_are_uncertain(model):
    noise = np.random.default_rng(0).integers(0, 256, (496, 512))
    for image in noise, noise * 0, noise[:8, :8], np.indices((300, 300)).sum(0):
        result = model.predict(image)
        assert result.label == "UNCERTAIN"
        assert sum(result.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_each_preprocessing_keeps_the_retina(model, scan, method):
    preprocessing = Preprocessing(method, (40, 60), model.preprocessing.segmenter)
    bscan = scan.volume.voxels[7]
    crop, blank = preprocessing.crops(OctVolume([bscan, 0 * bscan], scan.volume.spacing_um))
    assert 0.75 < crop.max() <= 1
    assert not blank.any()
    assert (crop.shape == bscan.shape) == (method in ("none", "mask"))
    assert (crop[:2] == 0).all() == (method in ("mask", "flatten", "morphological"))
    for image in map(preprocessing.network_input, (crop, blank)):
        assert image.shape == (40, 60)
        assert np.isfinite(image).all()


def test_a_network_learns_from_the_simulator(tmp_path):
    fields = {"model__stages": 5, "frozen_stages": 3, "preprocessing__size": (96, 128)}
    config = small("", num_steps=120, batch_size=8, evaluation__simulated_eyes=60, **fields)
    figures = train_and_evaluate(config, tmp_path)
    assert figures["balanced_accuracy_percent"] > 60
    assert figures["simulated"]


def test_a_run_is_calibrated_self_contained_and_leaves_frozen_stages_alone(
    diagnosed, tmp_path, scan
):
    export_weights("retina", tmp_path / "mine")
    config, workdir = (
        small(diagnosed, preprocessing__segmenter=str(tmp_path / "mine")),
        tmp_path / "run",
    )
    figures = train_and_evaluate(config, workdir)
    assert (figures["n"], figures["n_other"], figures["majority_vote/n"]) == (6, 2, 3)
    assert figures["source/<b>/n"] == 6
    assert "<b>" not in (workdir / "report.html").read_text()

    shutil.rmtree(tmp_path / "mine")
    assert train_and_evaluate(config, workdir) == figures | {"resumed_from_step": 2}
    assert evaluate(get_config(), workdir)["correct_percent"] == figures["correct_percent"]
    export_weights(workdir, tmp_path / "export")
    assert "/" not in (tmp_path / "export" / "info.json").read_text()
    trained, exported = map(retina_jax.load, (workdir, tmp_path / "export"))
    assert trained.temperature == exported.temperature != 1
    bscan = scan.volume.bscan(7)
    assert trained.predict(bscan).probabilities == exported.predict(bscan).probabilities

    start = transfer.pretrained_variables(trained.module)["params"]["backbone"]
    end = trained.variables["params"]["backbone"]
    assert (start["conv1"]["kernel"] == end["conv1"]["kernel"]).all()
    assert (start["layer1.0.conv1"]["kernel"] != end["layer1.0.conv1"]["kernel"]).any()


def test_paper_preset_runs(diagnosed, tmp_path):
    config = small(diagnosed, "paper", preprocessing__size=(75, 75))
    assert train_and_evaluate(config, tmp_path)["n"] == 6
    assert retina_jax.load(tmp_path).outputs == CLASSES


def test_scspm_trains_saves_and_predicts_what_it_reported(diagnosed, tmp_path):
    config = small(diagnosed, "scspm")
    figures = train_and_evaluate(config, tmp_path)
    assert train_and_evaluate(config, tmp_path) == figures | {"resumed_from_step": 1}
    row = next(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    volume = retina_jax.read_oct(diagnosed.with_name(row["path"]), (None, 5.2, None))
    ours = retina_jax.load(tmp_path).predict(volume).probabilities["AMD"]
    assert ours == pytest.approx(float(row["probability_AMD"]), abs=0.02)


def test_comparison_runs_every_protocol_and_resumes(diagnosed, tmp_path, monkeypatch):
    header, *lines = diagnosed.read_text().splitlines()
    (first := diagnosed.with_name("first.csv")).write_text(
        "\n".join([header, *(line for n, line in enumerate(lines) if n % 16 < 12)])
    )
    config = small(
        first,
        comparison__methods=("flatten",),
        comparison__repeats=2,
        comparison__epochs=1,
        comparison__test_manifest=str(diagnosed),
    )
    rows = compare(config, tmp_path)
    overall = {
        (row["protocol"], row["classifier"], row["unit"]): row["n"]
        for row in rows
        if row["class"] == "overall"
    }
    for name in "scspm", "resnet18":
        tested = [
            overall[p, name, "volumes"] for p in ("quarter", "half", "leave_three_out", "other_set")
        ]
        assert tested == [6, 3, 9, 3]
    assert len((tmp_path / "comparison.csv").read_text().splitlines()) == 1 + len(rows)
    assert "their patients train" in (tmp_path / "comparison.html").read_text()

    monkeypatch.setattr("retina_jax.diagnosis.comparison.Crops", None)
    assert compare(config, tmp_path) == rows
    config.seed = 1
    with pytest.raises(InputError, match="differs in seed"):
        compare(config, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.png,dme", "1.png,dem", "line 3: the diagnosis 'dem' is not one of"),
        (",dme,", ",amd,", "no training scan .* DME"),
        ("1.png,dme", "1.png,amd", "this volume is both"),
        ("\n5.png", "\nabsent.png", r"line 7: .*absent\.png"),
    ],
)
def test_a_bad_manifest_stops_the_run_before_it_writes(diagnosed, tmp_path, old, new, message):
    bad = diagnosed.with_name("bad.csv")
    bad.write_text(diagnosed.read_text().replace(old, new, -1 if old[0] == "," else 1))
    with pytest.raises(InputError, match=message):
        train_and_evaluate(small(bad), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model.classes", ("AMD", "amd")),
        ("model.network", "vgg"),
        ("model.stages", 99),
        ("preprocessing.size", (8, 8)),
        ("preprocessing.method", "fcn"),
        ("preprocessing.segmenter", "fovea"),
    ],
)
def test_a_bad_field_is_named(diagnosed, tmp_path, field, value):
    with pytest.raises(InputError, match=field):
        train_and_evaluate(small(diagnosed, **{field: value}), tmp_path)


def test_shipped_info_names_no_path():
    for name in "retina", "diagnosis":
        assert "/" not in json.dumps(json.loads((folder_of(name) / "info.json").read_text()))

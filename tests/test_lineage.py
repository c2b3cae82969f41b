"""No test patient has trained a model or its ancestors, and a resume compares content."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from every_task import SHARED, TASKS
from PIL import Image
from processes import saved
from retina_jax.configs import fovea, retina

from retina_jax import InputError
from retina_jax.datasets.fingerprints import fingerprint_images
from retina_jax.datasets.manifest import read_manifest
from retina_jax.fovea import train as fovea_task
from retina_jax.retina.train import evaluate, train_and_evaluate
from retina_jax.training.weights import export_weights, read_lineage

HEADER = "path,patient,mask,axial_spacing_um,lateral_spacing_um"


def write_data(directory, labelled, name="{}", order=range(15), extra_lines=()):
    """Copies the scans under new names, which are also their patients'."""
    directory.mkdir()
    lines = []
    for index in order:
        stem = name.format(index)
        shutil.copy(labelled / f"{index}.png", directory / f"{stem}.png")
        shutil.copy(labelled / f"mask{index}.png", directory / f"{stem}_mask.png")
        lines.append(f"{stem}.png,{stem},{stem}_mask.png,5.2,23")
    (directory / "m.csv").write_text("\n".join([HEADER, *lines, *extra_lines]))
    return directory / "m.csv"


def make_config(manifest="", **fields):
    config = retina.get_config()
    config.update_from_flattened_dict(SHARED | TASKS["retina"] | {"data.manifest": str(manifest)})
    config.update_from_flattened_dict({"num_steps": 1, "data.test_share": 0.3} | fields)
    return config


def read_split(workdir):
    """Each part's scans, by their index in `labelled`."""
    split = json.loads((workdir / "split.json").read_text())
    return {
        part: {int("".join(filter(str.isdigit, entry["patient"]))) for entry in split.get(part, [])}
        for part in ("train", "validation", "test", "excluded")
    }


@pytest.fixture(scope="module")
def parent(tmp_path_factory, labelled):
    directory = tmp_path_factory.mktemp("lineage")
    manifest = write_data(directory / "data", labelled, "secret{}")
    train_and_evaluate(make_config(manifest), directory / "run")
    return directory / "run"


def test_descendants_test_only_on_patients_that_no_ancestor_saw(parent, labelled, tmp_path):
    first = read_split(parent)
    export_weights(parent, export := tmp_path / "export")
    assert not any(b"secret" in file.read_bytes() for file in export.iterdir())
    manifest = write_data(tmp_path / "data", labelled, "renamed{}")
    config = make_config(manifest, init_from=str(export), seed=1)
    metrics = train_and_evaluate(config, tmp_path / "child")
    child = read_split(tmp_path / "child")
    assert (child["test"], child["validation"]) == (first["test"], first["validation"])
    assert metrics["seen_patients"] == 15 - len(first["test"])
    assert "patients are kept out of the test set" in (tmp_path / "child/report.html").read_text()

    # The grandchild trains on other scans, and outlives both of its ancestors.
    held_out = sorted(first["test"])
    manifest = write_data(tmp_path / "few", labelled, "few{}", held_out[:1])
    config = make_config(manifest, init_from=str(tmp_path / "child"))
    train_and_evaluate(config, tmp_path / "grandchild")
    for directory in export, tmp_path / "child":
        shutil.rmtree(directory)
    config = make_config(write_data(tmp_path / "again", labelled, "again{}"))
    metrics = evaluate(config, tmp_path / "grandchild")
    assert (metrics["n"], metrics["seen_patients"]) == (len(held_out) - 1, 16 - len(held_out))


def test_a_given_test_split_loses_seen_patients_and_copies(parent, labelled, tmp_path):
    first = read_split(parent)
    seen, (unseen, trained, *_) = min(first["train"]), sorted(first["test"])
    manifest = write_data(tmp_path / "data", labelled, "new{}", [trained, seen, unseen])
    Image.open(labelled / f"{trained}.png").save(manifest.with_name("copy.bmp"))
    header, *lines = manifest.read_text().splitlines()
    lines.append(f"copy.bmp,other99,new{trained}_mask.png,5.2,23")
    parts = "split", "train", "test", "test", "test"
    manifest.write_text("\n".join(map(",".join, zip([header, *lines], parts, strict=True))))
    metrics = train_and_evaluate(make_config(manifest, init_from=str(parent)), tmp_path / "run")
    assert (metrics["n"], metrics["excluded_scans"]) == (1, 2)
    assert read_split(tmp_path / "run")["excluded"] == {seen, 99}


def test_resume_is_bit_exact_after_the_data_moves_and_is_sorted(parent, labelled, tmp_path):
    moved = write_data(tmp_path / "data", labelled, "moved{}", range(14, -1, -1))
    moved.write_text(moved.read_text().replace("5.2,", "5.20,"))
    for name, manifest in ("same", parent.with_name("data") / "m.csv"), ("moved", moved):
        shutil.copytree(parent, tmp_path / name)
        metrics = train_and_evaluate(make_config(manifest, num_steps=2), tmp_path / name)
        assert metrics["resumed_from_step"] == 1
    for actual, expected in zip(
        saved(tmp_path / "moved")[1], saved(tmp_path / "same")[1], strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("edit", ["mask", "pixels", "spacing", "patient", "row", "simulator"])
def test_resume_refuses_changed_data(parent, labelled, tmp_path, edit):
    manifest = write_data(tmp_path / "data", labelled)
    text = manifest.read_text()
    if edit in ("mask", "pixels"):
        path = manifest.with_name("3_mask.png" if edit == "mask" else "3.png")
        pixels = np.array(Image.open(path))
        pixels[0, 0] ^= 1
        Image.fromarray(pixels).save(path)
    edits = {
        "spacing": text.replace("\n3.png,3,3_mask.png,5.2", "\n3.png,3,3_mask.png,5.3"),
        "patient": text.replace("\n3.png,3", "\n3.png,4"),
        "row": text.rpartition("\n")[0],
    }
    manifest.write_text(edits.get(edit, text))
    causes = {
        "patient": "other patients",
        "row": "has 14 rows",
        "simulator": "not on the simulator",
    }
    config = make_config("" if edit == "simulator" else manifest, num_steps=2)
    with pytest.raises(InputError, match=causes.get(edit, "line 5: its scan, labels or spacing")):
        train_and_evaluate(config, shutil.copytree(parent, tmp_path / "run"))


def test_a_workdir_of_0_5_0_resumes_after_a_move_and_gains_fingerprints(parent, labelled, tmp_path):
    workdir = shutil.copytree(parent, tmp_path / "run")
    split = json.loads((workdir / "split.json").read_text())
    old_split = {
        part: [{name: entry[name] for name in ("patient", "path")} for entry in split[part]]
        for part in ("train", "validation", "test")
    }
    (workdir / "split.json").write_text(json.dumps(old_split))
    (workdir / "lineage.json").unlink()
    moved = write_data(tmp_path / "data", labelled, "secret{}", range(14, -1, -1))
    assert evaluate(make_config(moved), workdir)["n"] == len(split["test"])
    export_weights(workdir, tmp_path / "export")
    evaluate(make_config(moved), tmp_path / "export")
    assert "has no record of some scans" in (tmp_path / "export/eval/report.html").read_text()
    train_and_evaluate(make_config(moved), workdir)
    assert read_lineage(workdir).anonymize() == read_lineage(parent).anonymize()
    assert read_lineage(workdir).anonymize().is_complete


def test_evaluate_takes_a_shipped_models_name(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = fovea.get_config()
    config.update_from_flattened_dict(
        {"data.manifest": str(manifest), "evaluation.off_centre_crops": 0}
    )
    for _ in range(2):  # The second time, a directory has that name too.
        assert fovea_task.evaluate(config, "fovea")["n"] == 12
    assert Path("fovea/eval/report.html").exists()


@pytest.mark.parametrize(
    ("name", "table"),
    [("fovea", "fovea"), ("retina", "masks"), ("diagnosis", "diagnoses"), ("quality", "papila")],
)
def test_shipped_models_know_their_training_images(real_data, name, table):
    seen = read_lineage(name).train.fingerprints
    for row in read_manifest(real_data / f"{table}.csv")[::20]:
        scan = row.read_fundus() if name == "quality" else row.read_oct()
        assert seen >= set(fingerprint_images(scan)) != set()

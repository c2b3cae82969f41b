"""`retina-jax prepare`, and the public sets' builders on small look-alike downloads."""

import io
import json
import os
import shutil

import numpy as np
import pytest
import scipy.io
import tensorflow_datasets as tfds
from every_task import SHARED, TASKS
from PIL import Image
from retina_jax.configs import diagnosis

from retina_jax import InputError, cli, read_oct
from retina_jax.datasets import builder
from retina_jax.datasets.manifest import read_manifest
from retina_jax.datasets.read import read_data
from retina_jax.datasets.tfds import prepare, read_tfds
from retina_jax.diagnosis.train import evaluate, train_and_evaluate

RNG = np.random.default_rng(0)
BSCAN = RNG.integers(256, size=(24, 16), dtype=np.uint8)


@pytest.fixture(autouse=True)
def own_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


def prepared(source, folder):
    prepare(str(source), str(folder))
    return read_tfds(str(folder))


def assert_same_scans(records, rows):
    for record, row in zip(records, rows, strict=True):
        ours, theirs = record.read_oct(), row.read_oct()
        np.testing.assert_array_equal(ours.voxels, theirs.voxels, strict=True)
        for fact in "spacing_um", "eye", "first_bscan", "from_file":
            assert getattr(ours, fact) == getattr(theirs, fact)
        assert (record.patient, record.text("diagnosis")) == (row.patient, row.text("diagnosis"))


def test_volumes_come_back_whole_from_several_shards_that_tfds_opens(
    manifest, tmp_path, monkeypatch
):
    monkeypatch.setattr(builder, "_SHARD_BYTES", 150_000)
    cli.prepare([str(manifest), f"--output={tmp_path / 'made'}"])
    moved = (tmp_path / "made").rename(tmp_path / "moved")
    assert len(list(moved.glob("*.array_record-*"))) > 2
    assert_same_scans(read_tfds(str(moved)), read_manifest(manifest))
    record = tfds.builder_from_directory(moved).as_data_source("train")[3]
    assert json.loads(record["cells"])["path"] == "eye3"
    assert np.load(io.BytesIO(record["voxels"])).shape == (5, 100, 140)


def test_masks_and_photographs_come_back_whole(labelled, tmp_path):
    records, rows = (
        prepared(labelled / "bscans.csv", tmp_path / "b"),
        read_manifest(labelled / "bscans.csv"),
    )
    assert_same_scans(records, rows)
    np.testing.assert_equal(*([row.read_mask() for row in some] for some in (records, rows)))
    records, rows = (
        prepared(labelled / "photos.csv", tmp_path / "p"),
        read_manifest(labelled / "photos.csv"),
    )
    np.testing.assert_equal(
        *([row.read_fundus().pixels for row in some] for some in (records, rows))
    )
    with pytest.raises(InputError, match="p: has no column mask"):
        read_data({"manifest": "", "tfds": str(tmp_path / "p")}, ["mask"])


def test_a_real_export_keeps_its_geometry(real_data, tmp_path):
    [export] = (real_data / "formats/heyex_xml_real").glob("*.xml")
    (tmp_path / "eyes.csv").write_text(f"path\n{export}")
    records = prepared(tmp_path / "eyes.csv", tmp_path / "made")
    assert_same_scans(records, read_manifest(tmp_path / "eyes.csv"))
    assert (records[0].eye, records[0].first_bscan) == ("OS", "inferior")


def test_a_run_on_prepared_data_equals_one_on_its_manifest(labelled, tmp_path):
    prepare(str(labelled / "bscans.csv"), str(tmp_path / "made"))
    figures = []
    for field, source in ("manifest", labelled / "bscans.csv"), ("tfds", tmp_path / "made"):
        config = diagnosis.get_config()
        config.update_from_flattened_dict(
            SHARED | TASKS["diagnosis"] | {f"data.{field}": str(source)}
        )
        figures.append(train_and_evaluate(config, tmp_path / field))
    assert figures[0] == figures[1]
    assert not figures[1]["simulated"]
    assert evaluate(diagnosis.get_config(), tmp_path / "tfds")["n"] == 5


def test_a_bad_file_is_named_and_leaves_nothing_and_a_used_folder_is_kept(labelled, tmp_path):
    data = shutil.copytree(labelled, tmp_path / "data")
    os.truncate(data / "9.png", 300)
    with pytest.raises(InputError, match=r"line 11: .*9\.png: cannot be read"):
        prepare(str(data / "bscans.csv"), str(tmp_path / "made"))
    assert list(tmp_path.iterdir()) == [data]
    with pytest.raises(InputError, match="data: is not empty"):
        prepare(str(data / "photos.csv"), str(data))
    with pytest.raises(InputError, match="neither a folder made by"):
        read_tfds(str(data))
    with pytest.raises(InputError, match=r"name prepared data in data\.tfds"):
        read_manifest(data)
    with pytest.raises(InputError, match=r"data\.download needs data\.tfds"):
        read_data({"manifest": "", "tfds": "", "download": str(data)})


@pytest.mark.parametrize("damage", ["cut shard", "flipped byte", "sorted index", "short index"])
def test_damaged_data_is_never_read_as_other_data(labelled, tmp_path, damage):
    prepare(str(labelled / "photos.csv"), str(made := tmp_path / "made"))
    [shard], index = made.glob("*.array_record-*"), made / builder.INDEX
    content, lines = bytearray(shard.read_bytes()), index.read_text().splitlines(True)
    content[5000] ^= damage == "flipped byte"
    shard.write_bytes(content[:9000] if damage == "cut shard" else content)
    index.write_text(
        "".join({"sorted index": sorted(lines), "short index": lines[1:]}.get(damage, lines))
    )
    with pytest.raises(InputError, match=r"made.*prepare it again"):
        [row.read_fundus() for row in read_tfds(str(made))]


def write_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(BSCAN).save(folder / name)


def test_srinivasan(tmp_path):
    eyes = "AMD1", "DME10", "NORMAL2"
    names = [f"Publication_Dataset/{e}/TIFFs/8bitTIFFs/{n}.tif" for e in eyes for n in (10, 9)]
    write_images(tmp_path / "d", *names, "Publication_Dataset/AMD1/TIFFs/8bitTIFFs/._9.tif")
    rows = read_tfds("duke_srinivasan", str(tmp_path / "d"))
    assert [(row.cells["volume"], row.cells["diagnosis"], row.path.name) for row in rows[:3]] == [
        ("AMD1", "AMD", "9.tif"),
        ("AMD1", "AMD", "10.tif"),
        ("DME10", "DME", "9.tif"),
    ]
    assert (len(rows), len({row.patient for row in rows})) == (6, 3)
    np.testing.assert_array_equal(rows[5].read_oct().voxels[0], BSCAN)
    write_images(tmp_path / "d/copy", names[0])
    with pytest.raises(InputError, match="name one copy's folder"):
        read_tfds("duke_srinivasan", str(tmp_path / "d"))


def test_kermany_joins_a_patient_across_its_split_and_leaves_out_chests(tmp_path):
    write_images(
        tmp_path / "d",
        "OCT/train/CNV/CNV-77-1.jpeg",
        "OCT/test/CNV/CNV-77-1.jpeg",
        "OCT/test/DRUSEN/DRUSEN-77-2.jpeg",
        "OCT/train/NORMAL/NORMAL-5-1.jpeg",
        "__MACOSX/OCT/train/DME/._DME-6-1.jpeg",
        "chest_xray/train/NORMAL/NORMAL-8-0001.jpeg",
        "chest_xray/train/PNEUMONIA/VIRUS-9-0001.jpeg",
    )
    cli.prepare(["kermany", f"--download={tmp_path / 'd'}", f"--output={tmp_path / 'made'}"])
    assert [(row.patient, row.cells["diagnosis"]) for row in read_tfds(str(tmp_path / "made"))] == [
        ("kermany77", "AMD"),
        ("kermany77", "AMD"),
        ("kermany5", "NORMAL"),
    ]


@pytest.mark.parametrize(
    ("name", "file", "variable", "label"),
    [
        ("duke_chiu", "2015_BOE_Chiu/Subject_01.mat", "manualLayers1", "DME"),
        (
            "duke_farsiu",
            "Control/Farsiu_Ophthalmology_2013_Control_Subject_1001.mat",
            "layerMaps",
            "NORMAL",
        ),
    ],
)
def test_duke_boundaries_become_masks(tmp_path, name, file, variable, label):
    images = RNG.integers(256, size=(24, 16, 3), dtype=np.uint8)
    traced = np.full((3, 16, 8 if name == "duke_chiu" else 3), np.nan)
    traced[1, 4:10] = np.linspace(6, 15, traced.shape[2])
    (path := tmp_path / "d" / file).parent.mkdir(parents=True)
    scipy.io.savemat(
        path, {"images": images, variable: traced.T if name == "duke_chiu" else traced}
    )
    [row] = read_tfds(name, str(tmp_path / "d"))
    expected = np.full((3, 24, 16), 255)
    expected[1, :, 4:10], expected[1, 5:14, 4:10] = 0, 1
    np.testing.assert_array_equal(row.read_mask(), expected)
    np.testing.assert_array_equal(row.read_oct().voxels[2], images[..., 2])
    assert row.cells["diagnosis"] == label
    scipy.io.savemat(path, {"images": images})
    with pytest.raises(InputError, match=rf"\.mat: has no 2D or 3D variable '{variable}'"):
        read_tfds(name, str(tmp_path / "d"))


def test_a_cut_mat_file_is_refused_by_name(tmp_path):
    scipy.io.savemat(path := tmp_path / "eye.MAT", {"images": BSCAN}, do_compression=True)
    content = path.read_bytes()
    assert read_oct(path).shape == (1, 24, 16)
    for length in range(0, len(content) - 8, 7):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"eye\.MAT"):
            read_oct(path)

"""The PAPILA builder, on a look-alike download and on the real spreadsheets."""

import shutil

import numpy as np
import openpyxl
import pytest
from PIL import Image
from test_biometry import small

import retina_jax
from retina_jax import InputError
from retina_jax.biometry.train import evaluate, train_and_evaluate
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.manifest import read_manifest
from retina_jax.datasets.tfds import read_tfds


@pytest.fixture(autouse=True)
def own_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


def write_sheets(folder, length=23.5):
    for eye in "od", "os":
        book = openpyxl.Workbook()
        header = [None, "Age", "Pachymetry", "Axial_Length"]
        rows = [[f"#{n:03}", 50, None, length + n / 10] for n in range(1, 9)]
        for line in header, header, ["ID"], *rows:
            book.active.append(line)
        book.save(folder / "ClinicalData" / f"patient_data_{eye}.xlsx")


@pytest.fixture
def download(tmp_path):
    folder = tmp_path / "download" / "PapilaDB"
    for name in "ClinicalData", "FundusImages":
        (folder / name).mkdir(parents=True)
    write_sheets(folder)
    for patient in range(1, 8):
        for eye, side in enumerate(["OD", "OS"]):
            image = Image.fromarray(simulate_photo(patient, eye, 200).pixels)
            image.save(folder / "FundusImages" / f"RET{patient:03}{side}.jpg")
    (folder / "Opht_cont_RET001OD.jpg").write_text("a picture of the contours")
    return folder


def test_one_command_trains_from_a_download(download, tmp_path, caplog):
    config = small(tfds="papila", download=str(download.parent))
    figures = train_and_evaluate(config, tmp_path / "run")
    assert (figures["simulated"], figures["n"], figures["patients"]) == (False, 2, 1)
    assert "lacks 2 photographs: RET008OD.jpg" in caplog.text
    assert evaluate(small(), tmp_path / "run")["mae"] == pytest.approx(figures["mae"])


def test_photographs_are_unchanged_and_a_corrected_download_is_read_again(download):
    row = read_tfds("papila", str(download))[1]
    assert (row.patient, row.eye, row.number("axial_length_mm")) == ("ret001", "OS", 23.6)
    assert row.number("pachymetry_um") is None
    original = retina_jax.read_fundus(download / "FundusImages/RET001OS.jpg")
    np.testing.assert_array_equal(row.read_fundus().pixels, original.pixels)
    write_sheets(download, 24.5)
    assert read_tfds("papila", str(download))[1].number("axial_length_mm") == 24.6


def test_bad_downloads_are_named(download):
    sheet = download / "ClinicalData/patient_data_os.xlsx"
    book = openpyxl.load_workbook(sheet)
    book.active["D5"] = "long"
    book.save(sheet)
    with pytest.raises(InputError, match=r"os\.xlsx, line 5: axial_length is 'long'"):
        read_tfds("papila", str(download))
    sheet.write_text("not a spreadsheet")
    with pytest.raises(InputError, match=r"os\.xlsx: cannot be read"):
        read_tfds("papila", str(download))
    for folder, cause in (
        (sheet, "unzip"),
        (download / "FundusImages", "no patient_data"),
        ("", "data.download"),
    ):
        with pytest.raises(InputError, match=cause):
            read_tfds("papila", str(folder))


def test_real_sheets_give_the_known_lengths(real_data, tmp_path):
    shutil.copytree(
        real_data / "formats/papila_sheets",
        tmp_path / "d/ClinicalData",
        copy_function=shutil.copyfile,
    )
    shutil.copytree(
        real_data / "fundus/papila", tmp_path / "d/FundusImages", copy_function=shutil.copyfile
    )

    def facts(rows):
        return [
            (r.path.name, r.patient, r.eye, r.number("axial_length_mm"), r.number("age"))
            for r in rows
        ]

    assert facts(read_tfds("papila", str(tmp_path / "d"))) == facts(
        read_manifest(real_data / "axial_length.csv")
    )

"""Images that are not one upright macular scan get no unflagged result."""

import gzip
import re

import cv2
import exports
import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

import retina_jax
from retina_jax import OctVolume, read_oct
from retina_jax.analysis.models import Models
from retina_jax.analysis.thickness_review import find_discontinuity
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.manifest import read_manifest
from retina_jax.datasets.tfds import prepare, read_tfds
from retina_jax.fovea.cases import load_case
from retina_jax.retina.cases import read_labels
from retina_jax.retina.screening import screen_volume
from retina_jax.scans.formats.vol import grey_levels

SPACING = 200, 3.9, 11.5
LOCALIZER = simulate_photo(0).pixels[130:-130, 130:-130, 1]


@pytest.fixture(scope="module")
def analyze(tmp_path_factory):
    models = Models([], allow_simulated=False)

    def analyze_path(path, **options):
        return retina_jax.analyze(
            path, output=tmp_path_factory.mktemp("out"), models=models, **options
        )

    return analyze_path


@pytest.fixture(scope="module")
def healthy(real_data):
    return read_oct(real_data / "oct/spectralis/healthy_subject2").voxels


def save_image(pixels, path):
    Image.fromarray(np.ascontiguousarray(pixels)).save(path)
    return path


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize(("caption_rows", "is_left"), [(100, True), (60, False), (0, True)])
def test_a_clinic_picture_is_cropped_to_its_bscan(
    tmp_path, scan, caption_rows, is_left, is_inverted
):
    bscan = scan.volume.voxels[7]
    picture = exports.make_clinic_picture(
        ~bscan if is_inverted else bscan, LOCALIZER, caption_rows, is_left
    )
    volume = read_oct(save_image(picture, tmp_path / "a.png"))
    np.testing.assert_array_equal(volume.voxels[0], bscan)
    assert volume.file_window.to_file(2, 0) == (300 if is_left else 0)


def test_clinic_pictures_stack_and_keep_the_files_pixels(tmp_path, scan, analyze):
    pictures = [exports.make_clinic_picture(bscan, LOCALIZER) for bscan in scan.volume.voxels]
    exports.folder(tmp_path / "pictures", pictures, "eye_{:03}.png")
    exports.folder(tmp_path / "plain", scan.volume.voxels)
    actual, expected = analyze(tmp_path, spacing_um=SPACING)
    assert (actual["bscans"], actual["C0_um"]) == (15, expected["C0_um"])
    assert actual["fovea_col"] == pytest.approx(expected["fovea_col"] + 300)


def test_labels_on_clinic_pictures_follow_the_crop_also_when_prepared(tmp_path, scan):
    pictures = [exports.make_clinic_picture(bscan, LOCALIZER) for bscan in scan.volume.voxels[6:8]]
    exports.folder(tmp_path / "eye", pictures)
    mask = np.zeros((400, 700), np.uint8)
    mask[100:120, 350] = 1
    exports.folder(tmp_path / "masks", [mask] * 2)
    (manifest := tmp_path / "m.csv").write_text(
        "path,mask,bscan_spacing_um,fovea_bscan,fovea_row,fovea_col\n"
        "eye,masks,200,0,100,350\neye/0.png,masks/0.png,,0,100,350"
    )
    prepare(str(manifest), str(tmp_path / "prepared"))
    for row in *read_manifest(manifest), *read_tfds(str(tmp_path / "prepared")):
        case = load_case(row)
        assert case.fovea.tolist() == [0, 100, 50]
        assert np.argwhere(read_labels(row, case.volume))[0].tolist() == [0, 100, 50]


def test_other_images_are_rejected_and_get_no_diagnosis(tmp_path, scan, analyze):
    page = np.full((900, 700), 255, np.uint8)
    for line in range(6):
        cv2.putText(
            page,
            "Signal strength 8/10, see the attached report",
            (20, 300 + 24 * line),
            0,
            0.8,
            0,
            2,
        )
    with gzip.open(cbook.get_sample_data("s1045.ima.gz", asfileobj=False)) as file:
        brain = np.frombuffer(file.read(), ">u2").reshape(256, 256).astype(np.uint16)
    bscan, other = scan.volume.voxels[7], np.roll(scan.volume.voxels[2], 40, 0)
    images = [
        (page, "no retina"),
        (255 - page, "no retina"),
        (brain, "no retina"),
        (np.vstack([bscan, other]), "more than one B-scan"),
        (np.hstack([bscan, other]), "more than one B-scan"),
        (bscan[::-1], "upside down"),
    ]
    paths = [save_image(image, tmp_path / f"{n}.png") for n, (image, _) in enumerate(images)]
    diagnoser = retina_jax.load("diagnosis")
    for row, (_, cause) in zip(analyze(paths), images, strict=True):
        assert (row["status"], cause in row["reason"]) == ("rejected", True), row["reason"]
        assert diagnoser.predict(read_oct(row["path"])).label == "UNCERTAIN"


@pytest.mark.parametrize("cause", ["atrophy", "oedema"])
def test_a_wrong_axial_spacing_is_flagged(tmp_path, scan, analyze, cause):
    voxels = scan.volume.voxels[7]
    voxels = voxels[::2] if cause == "atrophy" else voxels.repeat(2, 0)
    [row] = analyze(save_image(voxels, tmp_path / "a.png"), spacing_um=(None, 3.9, 11.5))
    assert f"implausible without severe {cause}. The axial spacing" in row["review"]


def test_an_empty_central_subfield_is_flagged(tmp_path, scan, analyze):
    np.save(path := tmp_path / "a.npy", scan.volume.voxels[6:9])
    [row] = analyze(path, spacing_um=SPACING, centre="scan")
    assert row["C0_um"] is None
    assert "central subfield is empty: it leaves the scanned area" in row["review"]


def test_visits_and_small_stacks_are_never_merged_silently(tmp_path, scan, analyze):
    rng, bscan = np.random.default_rng(0), scan.volume.voxels[7]
    repeats = [np.uint8((bscan + rng.normal(0, 5, bscan.shape)).clip(0, 255)) for _ in range(13)]
    visits = exports.folder(tmp_path / "visits", repeats[:4], "visit{}.png")
    assert [row["bscans"] for row in analyze(visits, spacing_um=SPACING)] == [1] * 4
    assert "names count visits" in read_oct(visits, SPACING).warnings[0]
    for count, doubt in (4, "too few"), (13, "order is not evident"):
        [row] = analyze(exports.folder(tmp_path / str(count), repeats[:count]), spacing_um=SPACING)
        assert doubt in row["review"]
    assert not read_oct(exports.folder(tmp_path / "volume", scan.volume.voxels)).warnings


def test_the_colour_scale_extends_to_a_thick_retina(tmp_path, scan):
    np.save(tmp_path / "a.npy", scan.volume.voxels[6:9])
    np.save(tmp_path / "b.npy", scan.volume.voxels[6:9].repeat(3, 1))
    retina_jax.analyze(tmp_path, output=tmp_path / "out", spacing_um=SPACING)
    tops = re.findall(
        r"<figcaption>Thickness, 150 to (\d+) µm", (tmp_path / "out/report.html").read_text("utf-8")
    )
    low, high = sorted(map(int, tops))
    assert low == 550 < high


def test_real_bscans_are_accepted_upright_and_rejected_upside_down(real_data):
    volumes = [row.read_oct() for row in read_manifest(real_data / "diagnoses_extended.csv")[::30]]
    assert not any(volume.notes for volume in volumes)  # None is cropped or inverted.
    assert sum(screen_volume(volume).is_diagnosable for volume in volumes) >= len(volumes) - 1
    reasons = [screen_volume(OctVolume(volume.voxels[:, ::-1])).rejection for volume in volumes]
    assert all(reasons)
    assert sum("upside down" in reason for reason in reasons) >= len(volumes) - 2


def test_a_real_circle_scan_and_a_cut_off_retina(tmp_path, real_data, healthy, analyze):
    content = (real_data / "formats/heidelberg_vol/circle_scan_no_fovea.vol").read_bytes()
    cols, _, rows = np.frombuffer(content, "<i4", 3, 12)
    circle = grey_levels(np.frombuffer(content[-4 * cols * rows :], "<f4").reshape(rows, cols))
    [row] = analyze(save_image(circle, tmp_path / "circle.png"))
    assert (row["diagnosis"], "circle scan" in row["review"]) == (None, True)
    for top in 195, 215:
        [row] = analyze(save_image(healthy[24, top:], tmp_path / "cut.png"))
        assert "cut off at the top" in (row["reason"] or row["review"])
        assert row["diagnosis"] is None


def test_two_real_eyes_in_one_stack_are_flagged(tmp_path, real_data, healthy, analyze):
    other = read_oct(real_data / "oct/spectralis/healthy_subject1").voxels
    exports.folder(tmp_path, [*healthy[10:24:2], *other[24:38:2]])
    rows = analyze(tmp_path, spacing_um=(245, 3.9, 11.5))
    assert "after B-scan 6; the scan may join two eyes" in rows[0]["review"]
    volume = OctVolume(healthy[::2])
    assert find_discontinuity(volume, retina_jax.load("retina").edges(volume)) is None

"""Scanners' exports. Ours are written from the formats' layouts; the real ones are the check."""

import functools
import struct
import zlib

import exports
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from retina_jax import InputError, UnsuitableScan, read_fundus, read_oct
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.scans.volume import ESTIMATED

VOXELS = np.random.default_rng(0).integers(0, 256, (12, 40, 36), np.uint8)
SPACING = 120, 3.9, 11.5
LINES = exports.raster(12, 36, SPACING)
RADIAL = [(-np.cos(a), -np.sin(a), np.cos(a), np.sin(a)) for a in np.arange(12) * np.pi / 12]
UNEVEN = exports.raster(13, 36, SPACING)[np.arange(13) != 6]
partial = functools.partial


def e2e(path, voxels, spacing_um, lines=LINES, scan_type=1, **options):
    return exports.e2e(path, [(voxels, "R", lines, scan_type)], spacing_um[1], **options)


def npy(path, voxels, spacing_um):
    np.save(path, voxels)
    return path


# The writer, and the spacing, eye and direction that its format holds.
KNOWN, NO_SIDES = (SPACING, "OD", "inferior"), (SPACING, None, None)
FORMATS = {
    "a.VOL": (exports.vol, KNOWN),
    "a.E2E": (partial(e2e, lines=LINES / 0.29), KNOWN),  # A degree is about 0.29 mm.
    "a.fda": (exports.topcon, (SPACING, "OD", None)),
    "a.fds": (exports.topcon, (SPACING, "OD", None)),
    "a.dcm": (partial(exports.dicom, lines=LINES), KNOWN),
    "IM0001": (exports.dicom, (SPACING, "OD", None)),
    "rle.dcm": (partial(exports.dicom, lines=LINES, syntax=uid.RLELossless), KNOWN),
    "j2k.dcm": (partial(exports.dicom, lines=LINES, syntax=uid.JPEG2000Lossless), KNOWN),
    "a.nii": (exports.nifti, NO_SIDES),
    "a.nii.gz": (partial(exports.nifti, axes=(0, 1, 2), unit="micron"), NO_SIDES),
    "b.nii": (partial(exports.nifti, axes=(1, 2, 0), unit="unknown"), NO_SIDES),
    "a.mhd": (exports.metaimage, NO_SIDES),
    "a.mha": (partial(exports.metaimage, pack=zlib.compress), NO_SIDES),
    "a.npy": (npy, ((None,) * 3, None, None)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_volume(tmp_path, name):
    write, (spacing_um, eye, first_bscan) = FORMATS[name]
    volume = read_oct(write(tmp_path / name, VOXELS, SPACING))
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    assert volume.spacing_um == pytest.approx(spacing_um, abs=1e-3)
    assert (volume.eye, volume.first_bscan) == (eye, first_bscan)
    origins = {fact: "header" for fact, value in volume.facts.items() if value}
    if name == "a.E2E":
        origins |= dict.fromkeys(["bscan_spacing_um", "lateral_spacing_um"], ESTIMATED)
    assert volume.origins == origins
    assert read_oct(tmp_path / name, eye="OS").origins["eye"] == "given"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMATS)
def test_fuzzed_files_give_a_volume_or_an_error_that_names_no_patient(tmp_path, name):
    path, rng = FORMATS[name][0](tmp_path / name, VOXELS, SPACING), np.random.default_rng(1)
    whole = path.read_bytes()
    words = [struct.pack("<I", n) for n in (0, 1, 2**31 - 1, 2**32 - 1, 0x7FF80000, 70000)]
    refusals = []
    for trial in range(150):
        content = bytearray(whole)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(min(len(whole), rng.choice([130, 1200, len(whole)])))
            content[at : at + 4] = words[rng.integers(6)] if trial % 2 else rng.bytes(4)
        path.write_bytes(content)
        try:
            assert read_oct(path).voxels.size <= 8 * VOXELS.size
        except InputError as error:
            refusals.append(str(error))
    for share in 0, *rng.uniform(0, 0.9, 12):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError) as refusal:
            read_oct(path)
        refusals.append(str(refusal.value))
    for message in refusals:
        assert path.stem in message
        assert not any(secret in message for secret in exports.SECRETS)


@pytest.mark.parametrize(
    ("name", "offset", "claim"),
    [("a.VOL", 16, 2**30), ("a.fds", 91, 2**30), ("a.fda", 99, 2**30), ("a.nii", 42, 0x7FFF7FFF)],
)
def test_a_huge_claim_is_refused_by_the_limit(tmp_path, name, offset, claim):
    path = FORMATS[name][0](tmp_path / name, VOXELS, SPACING)
    content = bytearray(path.read_bytes())
    offset += {"a.fds": 14, "a.fda": 14}.get(name, 0)
    struct.pack_into("<I", content, offset, claim)
    path.write_bytes(content)
    with pytest.raises(InputError, match="over the limit"):
        read_oct(path)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.VOL", {"pattern": 2}, "circle"),
        ("a.VOL", {"lines": RADIAL}, "radial"),
        ("a.VOL", {"lines": UNEVEN}, "unevenly spaced"),
        ("a.VOL", {"lines": LINES[[0] * 12]}, "repeat one line"),
        ("a.E2E", {"scan_type": 2}, "circle"),
        ("a.E2E", {"lines": RADIAL}, "radial"),
        ("a.fda", {"mode": 3}, "radial"),
        ("a.fda", {"fixation": 1}, "an optic disc"),
        ("a.dcm", {"lines": RADIAL}, "radial"),
        ("a.dcm", {"lines": np.ones((12, 72))}, "circle"),
        ("IM0001", {"positions": UNEVEN[:, [0, 0, 1]]}, "unevenly spaced"),
    ],
)
def test_other_patterns_are_rejected_by_name(tmp_path, name, options, cause):
    with pytest.raises(UnsuitableScan, match=cause):
        read_oct(FORMATS[name][0](tmp_path / name, VOXELS, SPACING, **options))


@pytest.mark.parametrize("omit", [0, 5, 11])
def test_a_missing_e2e_slice_is_not_dropped(tmp_path, omit):
    with pytest.raises(InputError, match="12 B-scans are missing"):
        read_oct(e2e(tmp_path / "a.e2e", VOXELS, SPACING, omit=[omit]))


def test_each_series_can_be_read(tmp_path):
    series = [(VOXELS, "R", LINES, 1), (VOXELS[:3], "L", LINES[::-1], 1)]
    path = exports.e2e(tmp_path / "a.e2e", series)
    with pytest.raises(InputError, match="holds 2 OCT series"):
        read_oct(path)
    volume = read_oct(path, series_index=1)
    assert (volume.shape[0], volume.eye, volume.first_bscan) == (3, "OS", "superior")


@pytest.mark.parametrize(
    ("columns", "sides"),
    [
        ([0, 1, 2, 3], ("inferior", "temporal")),
        ([2, 1, 0, 3], ("inferior", "nasal")),
        ([1, 0, 3, 2], ("nasal", "superior")),
        ([3, 2, 1, 0], ("nasal", "inferior")),
    ],
)
def test_mirrored_and_vertical_rasters_know_their_sides(tmp_path, columns, sides):
    volume = read_oct(exports.vol(tmp_path / "a.vol", VOXELS, SPACING, lines=LINES[:, columns]))
    assert volume.first_sides[::-1] == sides


@pytest.mark.parametrize(
    ("start", "step", "first"), [(3, -0.2, "superior"), (-3, 0.2, "inferior"), (0, 0.2, None)]
)
def test_dicom_positions_beat_the_slice_thickness(tmp_path, start, step, first):
    positions = [(0, 0, start + step * index) for index in range(12)]
    volume = read_oct(exports.dicom(tmp_path / "a.dcm", VOXELS, SPACING, positions=positions))
    assert (volume.spacing_um.bscan, volume.first_bscan) == (pytest.approx(200), first)


def test_a_dicom_series_of_single_frames_is_one_volume(tmp_path):
    for index, bscan in enumerate(VOXELS):
        values = {"SeriesInstanceUID": "1.2.3", "InstanceNumber": index + 1}
        exports.dicom(tmp_path / f"{5 * index % 12}.dcm", bscan[None], SPACING, **values)
    np.testing.assert_array_equal(read_oct(tmp_path).voxels, VOXELS)
    (tmp_path / "3.dcm").unlink()
    with pytest.raises(InputError, match="missing or repeated"):
        read_oct(tmp_path)


@pytest.mark.parametrize(
    ("name", "spacing_um", "kept"),
    [
        ("a.nii", (1000, 1000, 1000), None),
        ("a.mhd", (1000, 1000, 1000), None),
        ("a.nii.gz", (1, 1, 1), None),
        ("IM0001", (50, 10, 10), None),
        ("IM0001", (4, 2, 2), None),
        ("IM0001", (200, 20, 20), None),
        ("IM0001", (20, 15, 15), None),
        ("IM0001", (50, 3.87, 10), 3.87),
    ],
)
def test_placeholder_spacings_stay_unknown(tmp_path, name, spacing_um, kept):
    volume = read_oct(FORMATS[name][0](tmp_path / name, VOXELS, spacing_um))
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    assert volume.spacing_um == pytest.approx((None, kept, None))
    assert volume.origins["lateral_spacing_um"] == "placeholder ignored"


def test_without_a_spacing_the_layers_show_which_axis_is_depth(tmp_path, scan):
    path = exports.nifti(tmp_path / "a.nii", scan.volume.voxels, (1000,) * 3, axes=(1, 2, 0))
    np.testing.assert_array_equal(read_oct(path).voxels, scan.volume.voxels)


def test_a_zeiss_cube_has_its_own_shape_or_is_refused(tmp_path):
    stored = np.zeros((200, 1024, 200), np.uint8)
    stored[3, 1000, 150] = 9
    stored.tofile(path := tmp_path / "P1_Macular Cube 200x200_1-2-2020_OS_sn1_cube_z.img")
    volume = read_oct(path)
    assert (volume.shape, volume.voxels[3, 23, 49]) == (stored.shape, 9)
    assert volume.spacing_um == pytest.approx((30, 1.953, 30), rel=1e-3)
    assert (volume.eye, volume.origins["eye"]) == ("OS", "file name")
    for name, cause in ("Macular Cube 512x128", "67,108,864"), ("Optic Disc Cube", "optic disc"):
        with pytest.raises(InputError, match=cause):
            read_oct(path := path.rename(tmp_path / f"{name}.img"))


def test_a_compressed_dicom_photograph(tmp_path):
    pixels = simulate_photo(0, size=128).pixels
    photo = read_fundus(exports.dicom_photo(tmp_path / "a.dcm", pixels, "OS"))
    assert photo.eye == "OS"
    assert np.abs(photo.pixels.astype(int) - pixels).mean() < 3
    with pytest.raises(UnsuitableScan, match="is a photograph"):
        read_oct(tmp_path / "a.dcm")


def test_real_exports(real_data):
    formats = real_data / "formats"
    line = read_oct(formats / "heidelberg_vol/line_scan.vol")
    assert (line.eye, line.spacing_um) == ("OD", pytest.approx((None, 3.872, 11.46), abs=5e-3))
    exported = np.asarray(Image.open(real_data / "oct/line_scans/eye01.png"), int)
    assert np.abs(line.voxels[0] - exported).max() <= 1
    with pytest.raises(UnsuitableScan, match="circle"):
        read_oct(formats / "heidelberg_vol/circle_scan_no_fovea.vol")
    shapes = {
        "heidelberg_vol/synthetic_10_bscans.vol": (10, 40, 50),
        "heidelberg_e2e/e2e_minimized.E2E": (1, 496, 512),
        "topcon/fda_minimized.fda": (1, 650, 512),
        "topcon/fds_minimized.fds": (4, 3, 2),
    }
    assert {name: read_oct(formats / name).shape for name in shapes} == shapes


@pytest.mark.parametrize(("mode", "expected"), [(2, ("temporal", None)), (6, (None, None))])
def test_topcon_raster_mode_gives_the_column_direction(tmp_path, mode, expected):
    path = exports.topcon(tmp_path / "a.fds", VOXELS, SPACING, mode=mode)
    assert read_oct(path).first_sides == expected


def test_default_slice_spacing_is_unknown_beside_a_true_pixel_size(tmp_path):
    path = exports.nifti(tmp_path / "a.nii", VOXELS, (1000, 3.9, 11.5))
    assert read_oct(path).spacing_um == pytest.approx((None, 3.9, 11.5))


def test_images_that_contradict_their_xml_are_an_error(tmp_path, real_data):
    for file in (real_data / "formats/heyex_xml_real").iterdir():
        if file.suffix == ".tif":
            Image.new("L", (512, 248)).save(tmp_path / file.name)
        else:
            (tmp_path / file.name).write_bytes(file.read_bytes())
    with pytest.raises(InputError, match="XML says 496 rows, but its images have 248"):
        read_oct(tmp_path)


@pytest.mark.parametrize("name", ["a.mhd", "a.mha"])
def test_more_voxels_than_the_header_says_is_an_error(tmp_path, name):
    path = FORMATS[name][0](tmp_path / name, VOXELS, SPACING)
    path.write_bytes(path.read_bytes().replace(b"36 40 12", b"36 20 12"))
    with pytest.raises(InputError, match="DimSize"):
        read_oct(path)

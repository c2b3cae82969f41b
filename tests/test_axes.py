"""The axes and directions of NIfTI and MetaImage volumes."""

import itertools

import exports
import nibabel
import numpy as np
import pytest

import retina_jax
from retina_jax import read_oct
from retina_jax.retina.etdrs import SECTORS

SPACING = 200, 3.9, 11.5
FLIPS = list(itertools.product([1, -1], repeat=3))


def make_image(voxels, spacing_um=SPACING):
    """Columns run to the patient's left, rows to the back, and B-scans to the head."""
    bscan, axial, lateral = np.divide(spacing_um, 1000)
    return nibabel.Nifti1Image(voxels.T, np.diag([-lateral, -axial, bscan, 1]))


def save_image(image, path, axes=(0, 1, 2), flips=(1, 1, 1)):
    nibabel.save(image.as_reoriented(np.column_stack([axes, flips])), path)
    return path


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_any_storage_order_gives_the_same_anatomy(tmp_path, scan, axes):
    voxels = scan.volume.voxels
    for flips in FLIPS:
        volume = read_oct(save_image(make_image(voxels), tmp_path / "a.nii", axes, flips), eye="OD")
        first_column, first_bscan = volume.first_sides
        assert {first_column, first_bscan} <= {"temporal", "nasal", "inferior", "superior"}
        bscan_step, col_step = (
            1 if s else -1 for s in (first_bscan == "inferior", first_column == "temporal")
        )
        np.testing.assert_array_equal(volume.voxels[::bscan_step, :, ::col_step], voxels)
        assert volume.spacing_um == pytest.approx(SPACING)


def test_flips_change_positions_and_masks_but_no_sector(tmp_path, scan):
    image = make_image(scan.volume.voxels)
    flips = (1, 1, 1), (-1, 1, -1), (1, -1, 1)
    paths = [save_image(image, tmp_path / f"{n}.nii", flips=f) for n, f in enumerate(flips)]
    plain, mirrored, inverted = retina_jax.analyze(paths, output=tmp_path, eye="OD", save=["masks"])
    assert abs(plain["N1_um"] - plain["T1_um"]) > 5
    for row, sector in itertools.product((mirrored, inverted), SECTORS):
        assert row[f"{sector}_um"] == pytest.approx(plain[f"{sector}_um"], abs=2)
    assert mirrored["fovea_col"] == pytest.approx(399 - plain["fovea_col"], abs=3)
    assert inverted["fovea_row"] == pytest.approx(299 - plain["fovea_row"])
    masks = [read_oct(tmp_path / row["mask_file"]).voxels for row in (plain, inverted)]
    np.testing.assert_array_equal(masks[0], masks[1][:, ::-1])


def test_a_vertical_raster_needs_the_eye_for_its_first_bscan(tmp_path, scan):
    affine = np.array([[0, 0, -0.2, 0], [0, -0.0039, 0, 0], [0.0115, 0, 0, 0], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(scan.volume.voxels.T, affine), path := tmp_path / "a.nii")
    assert read_oct(path).first_sides == ("inferior", None)
    assert read_oct(path, eye="OD").first_sides == ("inferior", "temporal")
    assert read_oct(path, eye="OS").first_sides == ("inferior", "nasal")


@pytest.mark.parametrize("writer", ["nibabel", "no affine", "ITK", "dcm2niix"])
def test_a_writers_default_gives_no_direction(tmp_path, scan, writer):
    image = make_image(voxels := scan.volume.voxels)
    if writer == "nibabel":
        image = nibabel.Nifti1Image(voxels.T, np.abs(image.affine))
    elif writer == "no affine":
        image.set_sform(None, 0)
    else:
        image = image.as_reoriented([[0, 1], [1, -1 if writer == "dcm2niix" else 1], [2, 1]])
        image.set_qform(image.affine, "scanner")
    nibabel.save(image, tmp_path / "a.nii")
    volume = read_oct(tmp_path / "a.nii", eye="OD")
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert volume.first_sides == (None, None)


@pytest.mark.parametrize(
    ("matrix", "offset", "expected"),
    [
        ("1 0 0 0 1 0 0 0 1", "0 0 0", (None, None)),
        ("1 0 0 0 1 0 0 0 1", "-3 0 -3", ("temporal", "inferior")),
        ("-1 0 0 0 1 0 0 0 1", "0 0 0", ("nasal", "inferior")),
        ("0 0 1 0 1 0 -1 0 0", "0 0 0", ("inferior", "nasal")),  # Each axis's vector in turn.
        ("0.7 0 0.7 0 1 0 -0.7 0 0.7", "0 0 0", (None, None)),
    ],
)
def test_metaimage_directions(tmp_path, scan, matrix, offset, expected):
    fields = {"TransformMatrix": matrix, "Offset": offset}
    path = exports.metaimage(tmp_path / "a.mha", scan.volume.voxels, SPACING, **fields)
    assert read_oct(path, eye="OD").first_sides == expected


def test_a_dense_raster_keeps_its_slice_axis(tmp_path, scan):
    voxels = scan.volume.voxels[6:9].repeat(20, 0)
    volume = read_oct(save_image(make_image(voxels, (6, 3.9, 11.5)), tmp_path / "a.nii"))
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert (volume.spacing_um.bscan, volume.first_bscan) == (pytest.approx(6), "inferior")


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0)])
def test_a_square_cube_is_flagged_and_names_no_side(tmp_path, scan, axes):
    shifts = np.random.default_rng(0).integers(-4, 5, 50)  # The eye moves between B-scans.
    voxels = np.stack([np.roll(scan.volume.voxels[7, :, ::8], shift, 0) for shift in shifts])
    path = save_image(make_image(voxels, (60, 3.9, 62)), tmp_path / "a.nii", axes)
    volume = read_oct(path, eye="OD", first_bscan="inferior")
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert volume.first_sides == (None, None)
    assert "was guessed" in volume.warnings[0]


def test_scaled_and_version_2_files(tmp_path, scan):
    image = nibabel.Nifti2Image(scan.volume.voxels.T, make_image(scan.volume.voxels).affine)
    image.header.set_slope_inter(0.5, 3)
    nibabel.save(image, path := tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(read_oct(path).voxels, nibabel.load(path).get_fdata().T)

"""DICOM as clinics export it."""

import exports
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet
from pydicom.sr.codedict import codes

import retina_jax
from retina_jax import InputError, UnsuitableScan, read_fundus, read_oct
from retina_jax.analysis.inputs import Finder
from retina_jax.datasets.fundus_simulator import simulate_photo

VOXELS = np.random.default_rng(0).integers(0, 256, (6, 40, 36), np.uint8)
SPACING = 120, 3.9, 11.5
STUDY = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4"}


def make_item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def write_object(path, sop_class, pixels=None, **fields):
    dataset = make_item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), **STUDY | fields)
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2", 8)
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def list_rows(*paths):
    return [(one.name.rpartition("/")[2], len(one.files)) for one in Finder().in_paths(paths)]


def test_one_series_with_both_eyes_is_split(tmp_path):
    for index, bscan in enumerate(VOXELS):
        eye, fields = ("OD", "OS")[index // 3], STUDY | {"InstanceNumber": index + 1}
        exports.dicom(tmp_path / f"{index}.dcm", bscan[None], SPACING, eye, **fields)
    volumes = [one.read() for one in Finder().in_paths([tmp_path])]
    assert [volume.eye for volume in volumes] == ["OD", "OS"]
    np.testing.assert_array_equal(np.concatenate([volume.voxels for volume in volumes]), VOXELS)


def test_a_few_files_with_no_positions_or_spacing_are_a_doubtful_volume(tmp_path):
    for index, bscan in enumerate(VOXELS[:2]):
        fields = STUDY | {"InstanceNumber": index + 1}
        exports.dicom(tmp_path / f"{index}.dcm", bscan[None], (0, 3.9, 11.5), **fields)
    assert "one scan of one eye" in read_oct(tmp_path).warnings[0]


def test_one_file_with_both_eyes_is_split(tmp_path):
    dataset = pydicom.dcmread(path := exports.dicom(tmp_path / "a.dcm", VOXELS, SPACING))
    dataset.ImageLaterality = "B"
    for frame, side in zip(dataset.PerFrameFunctionalGroupsSequence, "RRLLLL", strict=True):
        frame.FrameAnatomySequence = [make_item(FrameLaterality=side)]
    dataset.save_as(path)
    left_eye = read_oct(path, series_index=1)
    assert (left_eye.eye, list_rows(tmp_path)) == ("OS", [("a.dcm", 1)] * 2)
    np.testing.assert_array_equal(left_eye.voxels, VOXELS[2:])


def test_files_and_frames_are_sorted_by_position(tmp_path):
    order = [3, 0, 5, 1, 4, 2]
    positions = [(-3, 0, -3 + 0.2 * index) for index in order]
    (tmp_path / "files").mkdir()
    for number, (index, position) in enumerate(zip(order, positions, strict=True)):
        fields = STUDY | {"InstanceNumber": number, "positions": [position]}
        exports.dicom(tmp_path / f"files/{number}.dcm", VOXELS[index, None], SPACING, **fields)
    exports.dicom(tmp_path / "frames.dcm", VOXELS[order], SPACING, positions=positions)
    for name in "files", "frames.dcm":
        volume = read_oct(tmp_path / name)
        np.testing.assert_array_equal(volume.voxels, VOXELS)
        assert (volume.spacing_um.bscan, volume.first_bscan) == (pytest.approx(200), "inferior")


@pytest.mark.parametrize("localizer_directory", [".", "an earlier series"])
def test_a_heidelberg_export_is_one_row(tmp_path, localizer_directory):
    exports.dicom(tmp_path / "volume", VOXELS, SPACING, **STUDY)
    photography = uid.OphthalmicPhotography8BitImageStorage
    localizer = tmp_path / localizer_directory / "localizer"
    write_object(localizer, photography, VOXELS[0], Modality="OP")
    raw_data = write_object(tmp_path / "raw", uid.RawDataStorage, Modality="OPT")
    write_object(tmp_path / "report", uid.EncapsulatedPDFStorage, Modality="DOC")
    np.testing.assert_array_equal(read_oct(tmp_path).voxels, VOXELS)
    assert list_rows(tmp_path) == [("volume", 1)]
    assert list_rows(tmp_path, localizer, raw_data) == [("volume", 1), ("localizer", 1), ("raw", 1)]
    with pytest.raises(UnsuitableScan, match="is a DICOM Raw Data object"):
        read_oct(raw_data)
    write_object(tmp_path / "other", photography, VOXELS[0], Modality="OP", StudyInstanceUID="9.9")
    assert list_rows(tmp_path) == [("volume", 1), ("other", 1)]


def test_a_dicomdir_gives_its_scans_in_any_letter_case(tmp_path):
    fields = {"StudyID": "1", "StudyDate": "20000101", "StudyTime": "000000", "SeriesNumber": 1}
    media = FileSet()
    for index, bscan in enumerate(VOXELS):
        fields |= STUDY | {"InstanceNumber": index + 1}
        media.add(exports.dicom(tmp_path / f"{index}.dcm", bscan[None], SPACING, **fields))
    media.write(directory := tmp_path / "media")
    for path in sorted(directory.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.lower()))
    for path in directory, directory / "dicomdir":
        np.testing.assert_array_equal(read_oct(path).voxels, VOXELS)
        assert [count for _, count in list_rows(path)] == [6]


@pytest.mark.parametrize("is_implicit", [True, False])
@pytest.mark.parametrize("preamble", [bytes(128), None])
def test_a_file_without_a_transfer_syntax(tmp_path, is_implicit, preamble):
    dataset = pydicom.dcmread(path := exports.dicom(tmp_path / "IM1", VOXELS, SPACING))
    dataset.preamble, dataset.file_meta = preamble, pydicom.dataset.FileMetaDataset()
    dataset.save_as(path, implicit_vr=is_implicit, little_endian=True)
    np.testing.assert_array_equal(read_oct(path).voxels, VOXELS)


def test_secondary_captures_are_told_apart_by_their_pixels(tmp_path, scan):
    photo, bscan = simulate_photo(0).pixels, scan.volume.voxels[round(scan.fovea[0])]
    picture = exports.make_clinic_picture(bscan, photo[130:-130, 130:-130, 1])
    for name, pixels in {"a": photo, "b": bscan, "c": picture}.items():
        write_object(tmp_path / name, uid.SecondaryCaptureImageStorage, pixels, Modality="OT")
    write_object(tmp_path / "d", uid.MRImageStorage, bscan, Modality="MR")
    rows = retina_jax.analyze(tmp_path, output=tmp_path / "out")
    assert [row["kind"] for row in rows] == ["photo", "oct", "oct", None]
    assert rows[2]["fovea_col"] == pytest.approx(rows[1]["fovea_col"] + 300)
    assert (rows[3]["status"], "not an OCT scan" in rows[3]["reason"]) == ("rejected", True)
    np.testing.assert_array_equal(read_fundus(tmp_path / "a").pixels, photo)


@pytest.mark.parametrize(
    ("keyword", "code", "cause"),
    [
        ("ScanPatternTypeCodeSequence", codes.DCM.CircleBScanPattern, "circle"),
        ("ScanPatternTypeCodeSequence", codes.DCM.RadialBScanPattern, "radial"),
        ("ScanPatternTypeCodeSequence", codes.DCM.LineBScanPattern, "repeated line"),
        ("ScanPatternTypeCodeSequence", codes.DCM.CubeBScanPattern, None),
        ("AnatomicRegionSequence", codes.SCT.OpticNerveHead, "optic disc"),
        ("AnatomicRegionSequence", codes.SCT.Retina, None),
    ],
)
def test_coded_patterns_and_regions(tmp_path, keyword, code, cause):
    fields = {keyword: [make_item(CodeValue=code.value)]}
    path = exports.dicom(tmp_path / "a.dcm", VOXELS, SPACING, **fields)
    if cause:
        with pytest.raises(UnsuitableScan, match=cause):
            read_oct(path)
    else:
        assert read_oct(path).shape == VOXELS.shape


def test_zeiss_scrambling_is_named_and_plain_zeiss_files_are_read(tmp_path):
    fields = {"syntax": uid.JPEG2000Lossless, "Manufacturer": "Carl Zeiss Meditec"}
    dataset = pydicom.dcmread(path := exports.dicom(tmp_path / "a.dcm", VOXELS, SPACING, **fields))
    np.testing.assert_array_equal(read_oct(path).voxels, VOXELS)
    frames = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=6)
    dataset.PixelData = pydicom.encaps.encapsulate([frame[::-1] for frame in frames])
    dataset.save_as(path)
    with pytest.raises(InputError, match=r"Zeiss's scrambled JPEG 2000.*\.img"):
        read_oct(path)


@pytest.mark.parametrize("syntax", [None, uid.JPEG2000Lossless])
def test_pixels_that_contradict_the_header_are_an_error(tmp_path, syntax):
    path = exports.dicom(tmp_path / "a.dcm", VOXELS, SPACING, syntax=syntax)
    (dataset := pydicom.dcmread(path)).Rows = 20
    dataset.save_as(path)
    with pytest.raises(InputError, match="its header says"):
        read_oct(path)

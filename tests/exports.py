"""Writes volumes as scanners do, each with a made-up patient in its header."""

import io
import struct

import nibabel
import numpy as np
import pydicom
from PIL import Image, ImageDraw
from pydicom import uid

SECRETS = "Zzyzx", "19510203", "MRN778899"
_SECRET = " ".join(SECRETS).encode()


def raster(count, cols, spacing_um, first="inferior"):
    """(B-scan, 4) starts and ends in mm, on a fundus image whose y runs down."""
    y = 1 + np.arange(count)[:: -1 if first == "inferior" else 1] * spacing_um[0] / 1000
    return np.column_stack([1 + 0 * y, y, 1 + cols * spacing_um[2] / 1000 + 0 * y, y])


def _linear(voxels):
    return (voxels / 255.0) ** 4


def vol(path, voxels, spacing_um, eye="OD", lines=None, pattern=3):
    count, rows, cols = voxels.shape
    step, axial, lateral = np.divide(spacing_um, 1000)
    lines = raster(count, cols, spacing_um) if lines is None else lines
    fields = cols, count, rows, lateral, step, axial, 4, 4, 0.01, 0.01, 30, 0.0, eye.encode(), 0
    header = struct.pack("<12s3i3d2i2did4sq2i", b"HSF-OCT-103", *fields, pattern, 256) + _SECRET
    parts = [header.ljust(2048, b"\0"), bytes(16)]
    for bscan, line in zip(voxels, lines, strict=True):
        parts.append(struct.pack("<12si4d", b"HSF-BS-103", 256, *line).ljust(256, b"\0"))
        parts.append(_linear(bscan).astype("<f4").tobytes())
    path.write_bytes(b"".join(parts))
    return path


def e2e(path, series, axial_um=3.9, omit=()):
    """`series` holds (voxels, side, lines in degrees, scan type). Chunks are shuffled."""

    def chunk(number, index, kind, content):
        fields = 0, 0, 0, len(content), 0, 7, 8, number, index, 1, 0, kind, 0
        return struct.pack("<12s5I4i2H2I", b"MDbData", *fields) + content

    chunks = [chunk(-1, -1, 9, _SECRET)]
    for number, (voxels, side, lines, scan_type) in enumerate(series):
        count, rows, cols = voxels.shape
        chunks.append(chunk(number, -1, 11, bytes(14) + side.encode() + bytes(12)))
        chunks.append(chunk(number, -1, 2**30, struct.pack("<5I", 4, 33620481, 4, 2, 2) + bytes(4)))
        for index in sorted(set(range(count)) - set(omit)):
            fraction, exponent = np.frexp(np.maximum(_linear(voxels[index]), 2.0**-60))
            codes = ((exponent + 62) * 1024 + (2 * fraction - 1) * 1024).round().astype("<u2")
            size = struct.pack("<5I", 0, 35652097, rows * cols, rows, cols)
            facts = 0, rows, cols, *lines[index], axial_um / 1000, cols, count, index, scan_type
            chunks.append(chunk(number, 2 * index, 2**30, size + codes.tobytes()))
            chunks.append(chunk(number, 2 * index, 10004, struct.pack("<3I4f8xf20x4I", *facts)))
    order = np.random.default_rng(0).permutation(len(chunks))
    path.write_bytes(b"CMDb".ljust(88, b"\0") + b"".join(chunks[index] for index in order))
    return path


def topcon(path, voxels, spacing_um, eye="OD", mode=2, fixation=2):
    count, rows, cols = voxels.shape
    if path.suffix.lower() == ".fds":
        raw = voxels.astype("<u2").tobytes()
        header = struct.pack("<B4IBI", mode, cols, rows, 16, count, 0, len(raw))
        image = {"@IMG_SCAN_03": header + raw}
    else:
        content = struct.pack("<B6I", mode, 0, 0, cols, rows, count, 0)
        for bscan in voxels:
            Image.fromarray(bscan).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
            content += struct.pack("<I", stream.tell()) + stream.getvalue()
        image = {"@IMG_JPEG": content}
    extent = cols * spacing_um[2] / 1000, count * spacing_um[0] / 1000, spacing_um[1]
    chunks = {
        "@PATIENT_INFO_02": _SECRET,
        "@CAPTURE_INFO_02": bytes([eye == "OS", 0]),
        **image,
        "@PARAM_SCAN_04": struct.pack("<3xB8x3d", fixation, *extent),
    }
    parts = [
        struct.pack(f"<B{len(k)}sI", len(k), k.encode(), len(v)) + v for k, v in chunks.items()
    ]
    path.write_bytes(b"FOCTFDA" + bytes(8) + b"".join(parts) + b"\0")
    return path


def _item(**values):
    item = pydicom.Dataset()
    item.update(values)
    return item


def _dicom(pixels, modality, eye, **values):
    header = _item(Modality=modality, ImageLaterality={"OD": "R", "OS": "L"}[eye], **values)
    header.PatientName, header.PatientBirthDate, header.PatientID = SECRETS
    header.SOPClassUID = uid.OphthalmicTomographyImageStorage
    colour = "RGB" if modality == "OP" else "MONOCHROME2"
    header.set_pixel_data(pixels, colour, 8 * pixels.itemsize)
    return header


def dicom(path, voxels, spacing_um, eye="OD", lines=None, positions=None, syntax=None, **values):
    step, axial, lateral = (round(value / 1000, 7) for value in spacing_um)
    header = _dicom(voxels.squeeze(), "OPT", eye, **values)
    measures = _item(PixelSpacing=[axial, lateral], SliceThickness=step)
    axes = _item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    header.SharedFunctionalGroupsSequence = [
        _item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[axes])
    ]
    header.PerFrameFunctionalGroupsSequence = frames = [_item() for _ in voxels]
    for index, frame in enumerate(frames):
        if lines is not None:
            points = (100 * np.reshape(lines[index], (-1, 2))[:, ::-1]).ravel().tolist()
            frame.OphthalmicFrameLocationSequence = [_item(ReferenceCoordinates=points)]
        if positions is not None:
            point = np.round(positions[index], 5).tolist()
            frame.PlanePositionSequence = [_item(ImagePositionPatient=point)]
    if syntax:
        header.compress(syntax)
    header.save_as(path, enforce_file_format=True)
    return path


def dicom_photo(path, pixels, eye="OD"):
    header = _dicom(pixels, "OP", eye)
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=95)
    header.PixelData = pydicom.encaps.encapsulate([jpeg.getvalue()])
    header["PixelData"].is_undefined_length = True
    header.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    header.PhotometricInterpretation = "YBR_FULL_422"
    header.save_as(path, enforce_file_format=True)
    return path


def nifti(path, voxels, spacing_um, axes=(2, 1, 0), unit="mm"):
    zooms = np.divide(spacing_um, {"mm": 1000, "meter": 1e6}.get(unit, 1))[list(axes)]
    image = nibabel.Nifti1Image(voxels.transpose(axes), np.diag([*zooms, 1]))
    image.header.set_xyzt_units(unit)
    image.header["descrip"] = _SECRET
    nibabel.save(image, path)
    return path


def metaimage(path, voxels, spacing_um, pack=lambda content: content, **more_fields):
    content = pack(raw := voxels.astype(">u2").tobytes())
    fields = {
        "Comment": _SECRET.decode(),
        "NDims": 3,
        "DimSize": " ".join(map(str, voxels.shape[::-1])),
        "ElementSpacing": " ".join(str(value / 1000) for value in spacing_um[::-1]),
        "BinaryDataByteOrderMSB": True,
        "CompressedData": content != raw,
        "ElementType": "MET_USHORT",
        **more_fields,
        "ElementDataFile": "LOCAL" if path.suffix == ".mha" else path.with_suffix(".raw").name,
    }
    header = "".join(f"{name} = {value}\r\n" for name, value in fields.items()).encode()
    path.write_bytes(header + content * (path.suffix == ".mha"))
    if path.suffix != ".mha":
        path.with_suffix(".raw").write_bytes(content)
    return path


def folder(path, images, pattern="{}.png"):
    path.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(path / pattern.format(index))
    return path


def make_clinic_picture(bscan, localizer, caption_rows=100, is_localizer_left=True):
    """RGB pixels: a square localizer with its scan lines, the B-scan, and a caption below."""
    rows, cols = bscan.shape
    picture = Image.new("RGB", (rows + cols, rows + caption_rows))
    localizer_col, bscan_col = (0, rows) if is_localizer_left else (cols, 0)
    picture.paste(Image.fromarray(localizer).resize((rows, rows)), (localizer_col, 0))
    picture.paste(Image.fromarray(bscan), (bscan_col, 0))
    draw, left, right = ImageDraw.Draw(picture), localizer_col + 50, localizer_col + rows - 50
    draw.rectangle((left, 50, right, rows - 50), outline="lime")
    draw.line((left, rows // 2, right, rows // 2), "lime", 2)
    draw.text((10, rows + 20), "OD, IR&OCT 30 ART", "white", font_size=16)
    return np.asarray(picture)

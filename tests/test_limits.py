"""Small files that would unpack to gigabytes are refused in bounded memory."""

import gzip
import struct
import subprocess
import sys
import zlib

import exports
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid

from retina_jax import read_oct

VOXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)
SPACING = 120, 3.9, 11.5
READ_UNDER_LIMIT = """
import resource, sys
import retina_jax
from retina_jax.scans.formats import dicom, metaimage, nifti
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
for path in sys.argv[1:]:
    try:
        retina_jax.read_oct(path)
    except retina_jax.InputError as error:
        print(error)
"""


def deflate_with_zeros(content, zero_bytes=2**32):
    """A raw deflate stream. Each full flush is independent, so one block of zeros is repeated."""
    stream = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start = stream.compress(content) + stream.flush(zlib.Z_FULL_FLUSH)
    zeros = stream.compress(bytes(2**24)) + stream.flush(zlib.Z_FULL_FLUSH)
    return start + zeros * (zero_bytes >> 24) + stream.flush()


def write_deflated_dicom(path):
    """Returns the file's preamble and meta information, and its inflated data set."""
    dataset = pydicom.dcmread(exports.dicom(path, VOXELS, SPACING))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    content = path.read_bytes()
    end = 144 + struct.unpack_from("<I", content, 140)[0]
    return content[:end], zlib.decompress(content[end:], -zlib.MAX_WBITS)


def test_a_valid_deflated_dicom_is_read(tmp_path):
    write_deflated_dicom(path := tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_oct(path).voxels, VOXELS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_decompression_bombs_are_refused_within_256_mb(tmp_path):
    meta, dataset = write_deflated_dicom(tmp_path / "after.dcm")
    (tmp_path / "after.dcm").write_bytes(meta + deflate_with_zeros(dataset))
    private = struct.pack("<2H2s2xI", 9, 0x1000, b"OB", 2**32 - 2)
    (tmp_path / "before.dcm").write_bytes(meta + deflate_with_zeros(private))
    header = "DimSize = 1024 1024 1024\nCompressedData = True\nElementType = MET_DOUBLE\n"
    content = f"{header}ElementDataFile = LOCAL\n".encode() + b"x\x9c" + deflate_with_zeros(b"")
    (tmp_path / "doubles.mha").write_bytes(content)
    for name, shape, offset in ("floats", (1024, 1024, 1024), 352), ("offset", (16, 16, 2), 2**31):
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        header.set_data_offset(offset)
        content = gzip.compress(b"")[:10] + deflate_with_zeros(header.binaryblock)
        (tmp_path / f"{name}.nii.gz").write_bytes(content)
    paths = sorted(tmp_path.iterdir())
    output = subprocess.check_output([sys.executable, "-c", READ_UNDER_LIMIT, *paths], text=True)
    for path, message in zip(paths, output.splitlines(), strict=True):
        assert message.startswith(str(path))
        assert "over the limit" in message

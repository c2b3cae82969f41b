import numpy as np
import pytest
import tifffile
from PIL import Image

from retina_jax import InputError, OctVolume, read_oct


def voxels(count=12, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 20, 30), np.uint8)


def save_all(folder, images, names):
    for image, name in zip(images, names, strict=True):
        Image.fromarray(image).save(folder / name)


@pytest.mark.parametrize("pattern", ["{}.png", "scan_{}.TIF", "{:03}.bmp", "v1.2 ({}).png"])
def test_folder_is_read_in_natural_order_without_its_clutter(tmp_path, pattern):
    save_all(tmp_path, voxels(), map(pattern.format, range(12)))
    for name in "Thumbs.db", "._0.png", "notes.xml":
        (tmp_path / name).write_bytes(b"clutter")
    volume = read_oct(tmp_path)
    np.testing.assert_array_equal(volume.voxels, voxels())
    assert (volume.spacing_um, volume.eye, volume.first_bscan) == ((None,) * 3, None, None)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P"])
def test_image_modes_give_the_same_grey(tmp_path, mode):
    Image.fromarray(voxels(1)[0]).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_oct(tmp_path / "a.png").voxels, voxels(1))


@pytest.mark.parametrize(("dtype", "name"), [(np.uint16, "a.png"), (np.float32, "a.tif")])
def test_deep_images_are_not_clipped(tmp_path, dtype, name):
    deep = voxels(1).astype(dtype) * 200
    save_all(tmp_path, deep, [name])
    np.testing.assert_array_equal(read_oct(tmp_path / name).voxels, deep)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_of_numpys_own_floats(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", voxels() / 255, compression=compression)
    np.testing.assert_allclose(read_oct(tmp_path / "a.tif").voxels, voxels() / 255, rtol=1e-6)


def test_every_page_of_a_tiff_is_read(tmp_path):
    first, *rest = map(Image.fromarray, voxels())
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(read_oct(tmp_path / "a.tif").voxels, voxels())


def test_bad_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.png: no such file"):
        read_oct(tmp_path / "absent.png")
    with pytest.raises(InputError, match="holds no images"):
        read_oct(tmp_path)
    save_all(tmp_path, [voxels()[0], voxels()[0].T], ["1.png", "2.png"])
    with pytest.raises(InputError, match=r"2\.png: is \(30, 20\)"):
        read_oct(tmp_path)
    (tmp_path / "2.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"2\.png: cannot be read"):
        read_oct(tmp_path)
    (tmp_path / "a.oct").touch()
    with pytest.raises(InputError, match=r"a\.oct: unsupported format"):
        read_oct(tmp_path / "a.oct")


@pytest.mark.parametrize(
    ("spacing_um", "message"),
    [
        ((0.12, 0.0039, 0.0115), "bscan spacing of 0.12 µm .* in mm, write 120"),
        ((11.5, 120, 3.9), "axial spacing .* the order"),
        ((120, 3.9, float("nan")), "lateral spacing"),
        ((120, 0, 11.5), "axial spacing"),
        ((3.9, 11.5), r"is \(B-scan, axial, lateral\)"),
    ],
)
def test_implausible_spacing_is_refused(spacing_um, message):
    with pytest.raises(InputError, match=f"eye7: .*{message}"):
        OctVolume(voxels(), spacing_um, source="eye7")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((2, 20, 20), np.nan), "NaN"),
        (np.zeros((200, 300, 3)), "at least 8"),
        (np.broadcast_to(np.uint8(0), (2000, 1024, 1024)), "over the limit"),
    ],
)
def test_unusable_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        OctVolume(array)


def write_export(folder, lines, side="R"):
    """A HEYEX export of B-scans along `lines`, each (x0, y0, x1, y1) in mm."""
    names = [f"{(7 * index) % 11:X}.tif" for index in range(len(lines))]
    save_all(folder, voxels(len(lines)), names)
    images = "".join(
        f"<Image><Laterality>{side}</Laterality><ImageType><Type>OCT</Type></ImageType>"
        "<OphthalmicAcquisitionContext><ScaleX>0.0122</ScaleX><ScaleY>0.0039</ScaleY>"
        f"<Start><Coord><X>{x0}</X><Y>{y0}</Y></Coord></Start>"
        f"<End><Coord><X>{x1}</X><Y>{y1}</Y></Coord></End></OphthalmicAcquisitionContext>"
        f"<ImageData><ExamURL>file:///C:\\Export\\{name.upper()}</ExamURL></ImageData></Image>"
        for name, (x0, y0, x1, y1) in zip(names, lines, strict=True)
    )
    (folder / "e.xml").write_text(f"<HEDX><Series>{images}</Series></HEDX>")
    return folder / "e.xml"


@pytest.mark.parametrize(
    ("line", "side", "first"),
    [
        (lambda t: (1, 5 - t, 1.364, 5 - t), "R", "inferior"),
        (lambda t: (1, t, 1.364, t), "L", "superior"),
        (lambda t: (t, 1, t, 1.364), "R", "temporal"),
        (lambda t: (t, 1, t, 1.364), "L", "nasal"),
    ],
)
def test_heyex_export_gives_order_spacing_and_direction(tmp_path, line, side, first):
    export = write_export(tmp_path, [line(0.12 * index) for index in range(5)], side)
    for volume in read_oct(export), read_oct(tmp_path):
        np.testing.assert_array_equal(volume.voxels, voxels(5))
        np.testing.assert_allclose(volume.spacing_um, (120, 3.9, 364 / 30))
        assert (volume.eye, volume.first_bscan) == ({"R": "OD", "L": "OS"}[side], first)
    assert read_oct(export, (None, 3.87, None)).spacing_um[:2] == pytest.approx((120, 3.87))


def test_heyex_exports_that_are_not_volumes_are_refused(tmp_path):
    with pytest.raises(InputError, match="radial"):
        read_oct(write_export(tmp_path, [(0, 1, 2, 1), (1, 0, 1, 2)]))
    with pytest.raises(InputError, match="unevenly spaced"):
        read_oct(write_export(tmp_path, [(0, y, 2, y) for y in (0, 0.1, 0.2, 0.4)]))
    export = write_export(tmp_path, [(0, y, 2, y) for y in (0, 0.1)])
    (tmp_path / "7.tif").unlink()
    with pytest.raises(InputError, match=r"e\.xml: 1 of its B-scans are missing, first number 1"):
        read_oct(export)
    export.write_text("<HEDX><Series>")
    with pytest.raises(InputError, match=r"e\.xml: is not valid XML"):
        read_oct(export)


def test_real_heyex_exports(real_data):
    volume = read_oct(real_data / "formats/heyex_xml_real/F8342C30.xml")
    assert (volume.shape, volume.eye, volume.first_bscan) == ((49, 496, 512), "OS", "inferior")
    np.testing.assert_allclose(volume.spacing_um, (129.4, 3.9, 12.13), rtol=1e-3)
    synthetic = read_oct(real_data / "formats/heyex_xml_synthetic")
    assert (synthetic.shape[0], synthetic.eye) == (10, "OD")

"""Reading photographs, finding their field, and cropping it."""

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageDraw
from scipy import ndimage

from retina_jax import FundusPhoto, InputError, crop_fundus, read_fundus
from retina_jax.datasets.fundus_simulator import draw_fundus, random_biometry, simulate_photo
from retina_jax.datasets.manifest import read_manifest
from retina_jax.scans import fundus

PIXELS = simulate_photo(1).pixels
RETINA = Image.fromarray(draw_fundus(random_biometry(0), np.random.default_rng(0), 256))


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def awkward_photo(seed):
    """An image and its true field, with a random mix of the ways that cameras frame one."""
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(250, 800))
    cols = int(rows * rng.uniform(0.9, 1.5))
    high = min(rows, cols) * rng.uniform(0.33, 0.6)
    wide = high * (rng.uniform(0.7, 1.3) if rng.random() < 0.3 else 1)
    row, col = np.array([rows, cols]) * rng.normal(0.5, 0.015, 2)
    y, x = np.mgrid[:rows, :cols] + 0.5
    mask = np.hypot((y - row) / high, (x - col) / wide) < 1
    if rng.random() < 0.4:
        mask &= np.abs(y - row) < high * rng.uniform(0.75, 0.92)
    if rng.random() < 0.15:
        mask &= np.abs(x - col) < wide * rng.uniform(0.85, 0.95)
    notch = np.hypot(y - row + 0.7 * high, x - col - 0.72 * wide) < high * 0.06 * rng.integers(2)
    background = rng.choice([0, 0, 6, 128, 255])
    gain = rng.uniform(0.15, 1.2) if background == 0 else rng.uniform(0.6, 1.1)
    retina = np.asarray(RETINA.resize((cols, rows))) * gain
    pixels = np.where((mask | notch)[..., None], retina, background) + rng.normal(
        0, 1, retina.shape
    )
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        colour = "black" if background > 100 else "white"
        ImageDraw.Draw(image).text((2, 2), "ID 1234\n2020-01-01", colour, font_size=rows // 25)
    return np.asarray(image), mask


@pytest.mark.parametrize("seed", range(60))
def test_field_is_found_in_any_framing(seed):
    pixels, mask = awkward_photo(seed)
    assert iou(FundusPhoto(pixels).field.mask(mask.shape), mask) > 0.98


def test_real_framings(real_data):
    scores = []
    for row in read_manifest(real_data / "framing.csv"):
        photo = row.read_fundus()
        assert crop_fundus(photo).mask.mean() > 0.45, row.where
        if row.text("mask"):
            truth = np.asarray(Image.open(row.file("mask")).convert("L")) > 127
            scores.append(iou(photo.field.mask(photo.shape), truth))
    assert len(scores) == 13
    assert min(scores) >= 0.98


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((300, 400, 3), np.uint8),
        np.full((300, 400), 200, np.uint8),
        np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8),
        np.pad(PIXELS[150:270, 150:270], [(60, 60), (90, 90), (0, 0)]),
        np.ones((40, 4000, 3)),
    ],
    ids=["black", "flat", "noise", "square", "strip"],
)
def test_no_circle_is_a_stated_rejection(pixels):
    with pytest.raises(InputError, match=r"scan\.png: no circular field"):
        crop_fundus(FundusPhoto(pixels, source="scan.png"))


def test_crop_is_a_circle_on_black_in_0_to_1():
    stretched = np.asarray(Image.fromarray(PIXELS).resize((500, 700)))
    crop = crop_fundus(np.where(stretched.any(2, keepdims=True), stretched, np.uint8(255)))
    assert crop.image.shape == (500, 500, 3)
    assert 0.5 < crop.image.max() <= 1
    assert not crop.pixels[~crop.mask].any()
    inner = ndimage.binary_erosion(crop.mask, iterations=12)
    assert np.corrcoef(crop.image[inner][:, 1], crop_fundus(PIXELS).image[inner][:, 1])[0, 1] > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_a_point_goes_back_to_where_it_came_from(seed):
    pixels, mask = awkward_photo(seed)
    pixels = pixels.copy()
    row, col = (np.array(mask.shape) * np.random.default_rng(seed).uniform(0.4, 0.6, 2)).astype(int)
    pixels[row - 4 : row + 5, col - 4 : col + 5] = 0, 0, 255
    crop = crop_fundus(pixels, 640)
    back = crop.to_photo(np.maximum(crop.image[..., 2] - crop.image[..., 0] - 0.2, 0))
    assert back.shape == mask.shape
    np.testing.assert_allclose(ndimage.center_of_mass(back), (row, col), atol=0.5)


def save_rgba(path):
    alpha = 255 * PIXELS.any(2, keepdims=True)
    junk = np.random.default_rng(0).integers(256, size=PIXELS.shape)
    Image.fromarray(np.dstack([np.where(alpha, PIXELS, junk), alpha]).astype(np.uint8)).save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.PNG", Image.fromarray(PIXELS).save),
        ("a.bmp", Image.fromarray(PIXELS).save),
        ("rgba.png", save_rgba),
        ("16.tif", lambda path: tifffile.imwrite(path, PIXELS * np.uint16(257))),
        ("12.tif", lambda path: tifffile.imwrite(path, PIXELS * np.uint16(16))),
        (
            "zip.tif",
            lambda path: tifffile.imwrite(path, PIXELS * np.uint16(16), compression="zlib"),
        ),
    ],
)
def test_any_encoding_gives_the_same_pixels(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_allclose(read_fundus(tmp_path / name).pixels, PIXELS, atol=1)


@pytest.mark.parametrize("scale", [1 / 255, 1.0, np.uint16(257), np.int64(1)])
def test_arrays_of_any_depth(scale):
    np.testing.assert_array_equal(FundusPhoto(PIXELS * scale).pixels, PIXELS)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, suffix, orientation, turns):
    upright = np.asarray(Image.fromarray(PIXELS).resize((1300, 1001)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(upright, turns)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    photo = read_fundus(path)
    assert photo.shape == (1001, 1300)
    assert np.abs(photo.pixels.astype(int) - upright).mean() < 3
    assert np.abs(crop_fundus(photo).image - crop_fundus(upright).image).mean() < 0.015


def test_a_small_field_in_a_large_jpeg_keeps_its_detail(tmp_path):
    Image.fromarray(np.pad(PIXELS, [(300, 300), (400, 400), (0, 0)])).save(tmp_path / "a.jpg")
    photo = read_fundus(tmp_path / "a.jpg")
    assert np.abs(crop_fundus(photo).image - crop_fundus(photo.pixels).image).mean() < 0.005


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_bad_files_are_named(tmp_path, suffix, monkeypatch):
    Image.fromarray(PIXELS).save(whole := tmp_path / f"whole.{suffix}")
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:4000])
    (tmp_path / "text").write_text("hello")
    for name, cause in {
        "cut": "truncated",
        "text": "not a JPEG",
        "absent": "No such",
        "": "directory",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_fundus(tmp_path / name)
    monkeypatch.setattr(fundus, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=r"whole.*at most 1,000"):
        read_fundus(whole)


@pytest.mark.parametrize(
    "pixels", [np.zeros((3, 99, 99)), np.full((99, 99), np.nan), -np.ones((99, 99)), "a.jpg"]
)
def test_bad_arrays_are_refused(pixels):
    with pytest.raises(InputError):
        crop_fundus(pixels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_crop_or_a_clear_error(tmp_path, suffix):
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).resize((80, 70)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for _ in range(100):
        damaged = whole.copy()
        damaged[rng.integers(200, size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged)
        try:
            assert crop_fundus(read_fundus(path), 32).pixels.shape == (32, 32, 3)
        except InputError:
            refused += 1
    assert refused

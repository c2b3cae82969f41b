"""Which of a folder's images are a volume."""

import exports
import numpy as np
import pytest
from PIL import Image

from retina_jax import InputError, UnsuitableScan, read_oct
from retina_jax.analysis.inputs import Finder
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.oct_simulator.imaging import simulate_volume
from retina_jax.scans import stacks
from retina_jax.scans.images import files_in


def found(folder):
    return [
        (one.name.removeprefix(f"{folder}"), len(one.files)) for one in Finder().in_paths([folder])
    ]


@pytest.mark.parametrize(
    ("name", "size"), [("b0.png", 384), ("localizer.png", 384), ("SLO.TIF", (400, 300))]
)
def test_a_localizer_changes_nothing(tmp_path, scan, name, size):
    exports.folder(tmp_path, scan.volume.voxels, "b1{:02}.png")
    localizer = Image.fromarray(simulate_photo(0, size=384).pixels[90:-90, 90:-90, 1])
    localizer.resize(np.broadcast_to(size, 2).tolist()).save(tmp_path / name)
    np.testing.assert_array_equal(read_oct(tmp_path).voxels, scan.volume.voxels)
    assert found(tmp_path) == [("", 15)]


def test_a_missing_or_stray_bscan_is_an_error(tmp_path, scan):
    exports.folder(tmp_path, scan.volume.voxels)
    (tmp_path / "9.png").rename(tmp_path / "9 - Copy.png")
    with pytest.raises(InputError, match=r"Copy\.png: is a B-scan that is not numbered"):
        read_oct(tmp_path)
    (tmp_path / "9 - Copy.png").unlink()
    with pytest.raises(InputError, match=r"missing between 8\.png and 10\.png"):
        read_oct(tmp_path, (200, 3.9, 11.5))


def test_unrelated_bscans_are_not_a_volume(tmp_path):
    eyes = [simulate_volume(seed, (1, 160, 200), (120, 7.8, 23)) for seed in range(8)]
    exports.folder(tmp_path, [eye.volume.voxels[0] for eye in eyes])
    with pytest.raises(UnsuitableScan, match="unrelated"):
        read_oct(tmp_path)
    assert read_oct(tmp_path, (120, None, None)).shape[0] == 8
    assert found(tmp_path) == [(f"/{index}.png", 1) for index in range(8)]


def test_two_volumes_and_a_photograph_in_one_folder(tmp_path, scan):
    exports.folder(tmp_path, scan.volume.voxels, "eye1_{}_of_15.png")
    exports.folder(tmp_path, scan.volume.voxels[::-1], "eye2_{}_of_15.png")
    exports.folder(tmp_path, [simulate_photo(0, size=128).pixels], "photo{}.jpg")
    assert found(tmp_path) == [
        ("/eye1_0_of_15.png", 15),
        ("/eye2_0_of_15.png", 15),
        ("/photo0.jpg", 1),
    ]
    assert (read_oct(tmp_path, series_index=1).voxels == scan.volume.voxels[::-1]).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp"])
def test_a_damaged_image_never_stops_the_search(tmp_path, scan, suffix):
    exports.folder(tmp_path, scan.volume.voxels[6:9, ::5, ::5], "{}." + suffix)
    path, rng = tmp_path / f"0.{suffix}", np.random.default_rng(0)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(60):
        damaged = whole.copy()
        damaged[rng.integers(180, size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged)
        assert sum(count for _, count in found(tmp_path)) >= 2


def test_links_are_followed_but_not_round_a_loop(tmp_path, scan):
    exports.folder(tmp_path / "a", scan.volume.voxels[:1])
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to(tmp_path / "a")
    assert found(tmp_path) == [("/a/0.png", 1), ("/b/0.png", 1)]


def test_real_volumes_are_told_from_real_collections(real_data):
    folders = [path for path in (real_data / "oct").glob("*/*/") if path.name != "extra"]
    assert [path for path in folders if not stacks.is_one_volume(files_in(path))] == []
    for name in "bioptigen", "duke/extra", "kermany", "line_scans", "neh", "nr206", "octdl":
        assert not stacks.is_one_volume(files_in(real_data / "oct" / name)), name


def test_an_export_without_its_xml_has_no_order(tmp_path, scan):
    for index, bscan in enumerate(scan.volume.voxels):
        Image.fromarray(bscan).save(tmp_path / f"{(0xFFB2A0 + 0xC35 * index) % 2**24:X}.tif")
    with pytest.raises(InputError, match="names give no order"):
        read_oct(tmp_path, (200, 3.9, 11.5))
    assert len(found(tmp_path)) == 15

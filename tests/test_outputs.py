"""`analyze` loses no earlier output and skips no scan."""

from pathlib import Path

import exports
import numpy as np
import pytest
from PIL import Image

import retina_jax
from retina_jax.analysis.models import Models

MODELS = Models([], allow_simulated=False)


@pytest.fixture(autouse=True)
def two_scans(tmp_path, scan, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, index in ("a.png", 7), ("b.png", 3):
        Image.fromarray(scan.volume.voxels[index]).save(name)


def analyze(*paths, **options):
    return retina_jax.analyze(paths, output="out", models=MODELS, **options)


def read_backups(name):
    return [path.read_bytes() for path in sorted(Path("out/backups").glob(f"*/{name}"))]


def test_a_replaced_table_is_kept_and_an_unchanged_one_is_not(caplog):
    analyze("a.png", "b.png")
    analyze("a.png", "b.png")
    assert not Path("out/backups").exists()
    edited = Path("out/results.csv").read_bytes().replace(b"\n", b",my column\n")
    Path("out/results.csv").write_bytes(edited)
    report = Path("out/report.html").read_bytes()
    analyze("a.png", "b.png")
    both = Path("out/results.csv").read_bytes()
    assert len(analyze("a.png")) == 1
    assert (read_backups("results.csv"), read_backups("report.html")) == ([edited, both], [report])
    for directory in Path("out/backups").iterdir():
        assert f"kept in {directory}." in caplog.text


def test_more_output_leaves_an_edited_mask_in_place():
    [row] = analyze("a.png", save=["masks"])
    (mask := Path("out", row["mask_file"])).write_bytes(b"edited")
    [later] = analyze("a.png", save=["thickness_maps"])
    assert (later["mask_file"], mask.read_bytes()) == (row["mask_file"], b"edited")
    assert Path("out", later["thickness_file"]).exists()


def test_the_mask_of_a_changed_or_failed_scan_moves_to_a_backup():
    mask = Path("out", name := analyze("a.png", save=["masks"])[0]["mask_file"])
    first = mask.read_bytes()
    Path("b.png").replace("a.png")
    analyze("a.png")
    assert (second := mask.read_bytes()) != first
    Path("a.png").write_bytes(b"truncated")
    assert analyze("a.png")[0]["mask_file"] is None
    assert (mask.exists(), read_backups(name)) == (False, [first, second])


def test_only_own_files_are_skipped_in_an_earlier_output():
    analyze("a.png", save=["masks", "flattened", "thickness_maps"])
    Path("b.png").replace("a.png")
    analyze("a.png")
    Path("a.png").replace("out/pictures/mine.png")
    rows = retina_jax.analyze(".", output="other", models=MODELS)
    assert [row["path"] for row in rows] == ["out/pictures/mine.png"]


def test_a_named_file_has_one_row_even_if_its_directory_is_named_too(scan):
    exports.folder(Path("eye"), scan.volume.voxels)
    Path("eye/notes.txt").touch()
    for paths in ("eye", "eye/1.png", "eye/notes.txt"), ("eye/notes.txt", "eye/1.png", "eye"):
        rows = {row["path"]: row["bscans"] for row in analyze(*paths)}
        assert rows == {"eye": 15, "eye/1.png": 1, "eye/notes.txt": None}
    assert [row["path"] for row in analyze("a.png", ".", "./a.png")] == ["a.png", "b.png", "eye"]


def test_record_numbers_are_not_copied_to_the_results():
    Path("m.csv").write_text("path,MRN\na.png,778899001")
    assert analyze(manifest="m.csv")[0]["patient"] is None
    assert b"778899001" not in Path("out/report.html").read_bytes()


def test_a_flag_replaces_an_estimated_spacing(scan):
    lines = exports.raster(2, 400, (200, 3.9, 11.5)) / 0.29
    exports.e2e(Path("a.e2e"), [(scan.volume.voxels[7:9], "R", lines, 1)])
    [row] = analyze("a.e2e", spacing_um=(None, 5, 12))
    assert np.allclose(
        [row[f"{a}_spacing_um"] for a in ("bscan", "axial", "lateral")], (200, 3.9, 12)
    )
    origins = [row[f"{axis}_spacing_um_from"] for axis in ("bscan", "axial", "lateral")]
    assert origins == ["estimated from degrees", "header", "flag"]

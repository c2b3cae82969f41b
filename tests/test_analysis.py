"""`retina-jax analyze`, from files to the table."""

import csv
import importlib.metadata
import json
import shutil
import signal
import subprocess
import sys
import time

import exports
import jax
import numpy as np
import pytest
from PIL import Image
from processes import ROOT

import retina_jax
from retina_jax import InputError, read_oct
from retina_jax.analysis import study
from retina_jax.datasets.fundus_simulator import simulate_photo
from retina_jax.datasets.manifest import read_manifest
from retina_jax.retina.etdrs import SECTORS
from retina_jax.scans.volume import SPACINGS
from retina_jax.training.weights import export_weights

SPACING = 200, 3.9, 11.5
COMMAND = sys.executable, "-c", "from retina_jax.cli import main; main()"
HOSTILE = "=1+1<img src=x onerror=alert(1)>&.png"


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def by_path(output):
    return {row["path"]: row for row in table(output / "results.csv")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def measured(monkeypatch):
    """The scans that were measured, and not taken from an earlier run."""
    names, real = [], study._Batch._measure
    monkeypatch.setattr(study._Batch, "_measure", lambda *a: [names.append(a[1].name), real(*a)][1])
    return names


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, scan):
    """The command, run once on a folder of everything."""
    root, voxels = tmp_path_factory.mktemp("study"), scan.volume.voxels
    exports.folder(root / "stack", voxels, "{}.PNG")
    (root / "stack/Thumbs.db").touch()
    (root / "stack/._0.PNG").touch()
    whole = exports.vol(root / "os.vol", voxels, SPACING, "OS").read_bytes()
    (root / "cut.vol").write_bytes(whole[:99999])
    (root / "cut.dcm").write_bytes(
        exports.dicom(root / "a.dcm", voxels[7:8], SPACING).read_bytes()[:900]
    )
    lines = exports.raster(2, 400, SPACING)
    exports.e2e(root / "two.e2e", [(voxels[7:8], "R", lines, 1), (voxels[:1], "L", lines, 2)])
    Image.fromarray(voxels[7]).save(root / HOSTILE)
    Image.fromarray(voxels[7, ::-1]).save(root / "flipped.png")
    Image.fromarray(voxels[7].T).save(root / "turned.png")
    Image.fromarray(0 * voxels[7]).save(root / "blank.png")
    exports.dicom_photo(root / "photo.dcm", pixels := simulate_photo(0).pixels)
    Image.fromarray(pixels // 12).save(root / "dark.jpg")
    before = contents(root)
    flags = "--spacing_um=200,3.9,11.5", "--eye=od", "--masks", "--flattened", "--thickness_maps"
    ended = subprocess.run(
        [*COMMAND, "analyze", ".", "--output=out", *flags], cwd=root, capture_output=True, text=True
    )
    assert {p: c for p, c in contents(root).items() if "out" not in p.parts[-3:]} == before
    return root / "out", ended


def test_each_scan_has_a_row_and_bad_ones_stop_nothing(mixed):
    output, ended = mixed
    rows = table(output / "results.csv")
    expected = [
        (f"'{HOSTILE}", "ok", ""),
        ("a.dcm", "ok", ""),
        ("blank.png", "rejected", "no retina"),
        ("cut.dcm", "error", "truncated"),
        ("cut.vol", "error", "truncated"),
        ("dark.jpg", "rejected", "too dark"),
        ("flipped.png", "rejected", "upside down"),
        ("os.vol", "ok", ""),
        ("photo.dcm", "ok", ""),
        ("turned.png", "rejected", "layers run down"),
        ("two.e2e", "ok", ""),
        ("two.e2e", "rejected", "circle"),
        ("stack", "ok", ""),
    ]
    assert [(row["path"], row["status"]) for row in rows] == [one[:2] for one in expected]
    assert all(one[2] in row["reason"] for one, row in zip(expected, rows, strict=True))
    assert ended.returncode == 1
    assert "13/13" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert [row["column"] for row in table(output / "results_key.csv")] == list(rows[0])
    run = json.loads((output / "run.json").read_text())
    assert run["models"]["fovea"]["sha256"] == retina_jax.load("fovea").sha256


def test_flags_fill_gaps_and_sides_follow_the_eye(mixed, scan):
    rows = by_path(mixed[0])
    left, right = rows["os.vol"], rows["stack"]
    assert (left["eye"], left["eye_from"], right["eye_from"]) == ("OS", "header", "flag")
    found = [float(left[f"fovea_{axis}"]) for axis in ("bscan", "row", "col")]
    assert np.linalg.norm(np.subtract(found, scan.fovea) * SPACING) < 150
    assert float(left["central_thickness_um"]) < float(left["C0_um"])
    for ours, theirs in ("C0", "C0"), ("T1", "right1"), ("N1", "left1"), ("I1", "first1"):
        for unit in "um", "coverage_percent":
            assert left[f"{ours}_{unit}"] == right[f"{theirs}_{unit}"]
    assert left["T1_um"] != left["N1_um"]
    for sector in SECTORS:
        assert bool(left[f"{sector}_um"]) == (float(left[f"{sector}_coverage_percent"]) >= 70)
    assert not any(right[f"{sector}_um"] for sector in SECTORS[1:])
    assert left["T1_um"]
    assert not left["right1_um"]
    assert "first_bscan" in right["notes"]


def test_saved_files_match_the_python_interface(mixed, scan):
    output, row = mixed[0], by_path(mixed[0])["stack"]
    retina = retina_jax.load("retina").predict(scan.volume)
    np.testing.assert_array_equal(read_oct(output / row["mask_file"]).voxels > 0, retina.mask)
    with Image.open(output / row["thickness_file"]) as image:
        assert np.nanmax(np.abs(np.asarray(image) - retina.thickness_um)) < 0.01
    assert read_oct(output / row["flattened_file"]).shape[::2] == (15, 400)
    alone = retina_jax.load("diagnosis").predict(scan.volume)
    assert row["diagnosis"] == alone.label
    assert float(row["probability_NORMAL"]) == pytest.approx(
        alone.probabilities["NORMAL"], abs=1e-3
    )


def test_no_header_detail_or_markup_gets_out(mixed):
    output, ended = mixed
    everything = b"".join(contents(output).values()) + (ended.stdout + ended.stderr).encode()
    assert not any(secret.encode() in everything for secret in exports.SECRETS)
    assert "<img src=x" not in (output / "report.html").read_text(encoding="utf-8")


def test_bit_depth_and_colour_mode_change_nothing(tmp_path, scan):
    bscan = scan.volume.voxels[round(scan.fovea[0])]
    images = {"a.png": bscan, "b.PNG": bscan * np.uint16(257), "c.tif": bscan / np.float32(255)}
    images |= {"d.bmp": np.dstack([bscan] * 3), "e.png": np.dstack([*[bscan] * 3, 0 * bscan + 255])}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    np.save(tmp_path / "f.npy", images["e.png"].astype(">f8"))
    first, *rest = retina_jax.analyze(sorted(tmp_path.iterdir()), output=tmp_path / "out")
    assert first["central_thickness_px"]
    assert first["central_thickness_um"] is None
    for row in rest:
        for column in "fovea_col", "central_thickness_px", "probability_NORMAL":
            assert row[column] == pytest.approx(first[column], abs=0.01)


def test_a_manifest_overrides_and_its_bad_rows_are_errors(tmp_path, mixed):
    stack = mixed[0].parent / "stack"
    rows = [
        f"{stack};@p;L;200;3,9;11,5;7;199,5",
        f"{stack};p;;200;;;99;1",
        "gone;p",
        ";p",
        "x;;;;;;;;1",
    ]
    header = ";".join(["Path;Patient;Eye", *SPACINGS, "fovea_bscan;fovea_col"])
    (tmp_path / "m.csv").write_text("\n".join([header, *rows]))
    given, *bad = retina_jax.analyze(manifest=tmp_path / "m.csv", output=tmp_path)
    [centred] = retina_jax.analyze(stack, output=tmp_path / "b", centre="scan", spacing_um=SPACING)
    assert (given["fovea_from"], given["fovea_col"], given["eye"]) == ("manifest", 199.5, "OS")
    assert given["C0_um"] == centred["C0_um"]
    assert table(tmp_path / "results.csv")[0]["patient"] == "'@p"
    causes = "fovea_bscan 99 is outside", "no such file", "path is empty", "more cells"
    for row, cause in zip(bad, causes, strict=True):
        assert (row["status"], cause in row["reason"]) == ("error", True)


def test_only_what_changed_is_measured_again(tmp_path, scan, measured, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scan.volume.voxels[7]).save("a.bmp")
    Image.fromarray(simulate_photo(0).pixels).save("b.jpg")

    def redone(**options):
        measured.clear()
        retina_jax.analyze(".", output="out", **options)
        return sorted(measured)

    assert redone(save=["masks"]) == ["a.bmp", "b.jpg"]
    first = (tmp_path / "out/results.csv").read_bytes()
    assert (redone(), (tmp_path / "out/results.csv").read_bytes()) == ([], first)
    Image.fromarray(scan.volume.voxels[8]).save("a.bmp")  # Of the same size.
    assert redone() == ["a.bmp"]
    export_weights("fovea", "model", half=True)
    assert redone(models=["model"]) == ["a.bmp"]
    next(tmp_path.glob("out/pictures/*photo.jpg")).unlink()
    assert redone(models=["model"]) == ["b.jpg"]


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_batch_continues(tmp_path, scan, measured, stop):
    files = [exports.vol(tmp_path / f"{n}.vol", scan.volume.voxels, SPACING) for n in range(12)]
    process = subprocess.Popen([*COMMAND, "analyze", *files, f"--output={tmp_path}/out"])
    while process.poll() is None and not list(tmp_path.glob("out/.*/*.json")):
        time.sleep(0.05)
    process.send_signal(stop)
    assert process.wait() in (130, -9)
    rows = retina_jax.analyze(files, output=tmp_path / "out")
    assert 0 < len(measured) < 12
    assert len({row["C0_um"] for row in rows}) == 1


def test_other_volumes_from_one_scanner_compile_nothing(tmp_path, scan):
    def analyze(count):
        np.save(path := tmp_path / f"{count}.npy", scan.volume.voxels[:count])
        return retina_jax.analyze(path, output=tmp_path / "out", spacing_um=SPACING)[0]["status"]

    def listen(event, *_, **__):
        events.append(event)

    analyze(15)
    events = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    statuses = analyze(14), analyze(13)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert statuses == ("ok", "ok")
    assert [event for event in events if "backend_compile" in event] == []


def test_help_imports_no_numerical_library():
    code = "import sys, retina_jax.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_of_the_users_is_overwritten(tmp_path, mixed):
    (tmp_path / "results.csv").write_text("path\na.png")
    for inputs, output, cause in [
        ({"manifest": tmp_path / "results.csv"}, tmp_path, "would be overwritten"),
        ({"paths": mixed[0].parent / "stack"}, tmp_path, "has a results.csv of its own"),
        ({"paths": tmp_path}, tmp_path, "is an input"),
    ]:
        with pytest.raises(InputError, match=cause):
            retina_jax.analyze(**inputs, output=output)
    assert contents(tmp_path) == {tmp_path / "results.csv": b"path\na.png"}


def test_an_estimator_adds_its_figures_and_heat_maps(tmp_path):
    workdir = shutil.copytree(ROOT / "tests/checkpoints/format1_biometry", tmp_path / "model")
    Image.fromarray(simulate_photo(0).pixels).save(path := tmp_path / "a.png")
    with pytest.raises(InputError, match="--allow_simulated"):
        retina_jax.analyze(path, output=tmp_path, models=[workdir])
    [row] = retina_jax.analyze(path, output=tmp_path, models=[workdir], allow_simulated=True)
    model = retina_jax.load(workdir, allow_simulated=True)
    estimate, name = model.predict(retina_jax.read_fundus(path)), model.names[0]
    assert row[name] == pytest.approx(estimate.value)
    assert (row[f"{name}_low"], row[f"{name}_high"]) == (estimate.interval or (None, None))
    assert len(list(tmp_path.glob(f"pictures/*heat_{name}.jpg"))) == 1


def test_a_change_of_eye_within_a_stack_is_flagged(tmp_path, scan):
    swollen = np.repeat(scan.volume.voxels, 4, 1)[:, ::3][:, :300]
    np.save(tmp_path / "a.npy", np.concatenate([scan.volume.voxels[6:9], swollen[6:8]]))
    [row] = retina_jax.analyze(tmp_path / "a.npy", output=tmp_path)
    assert "jumps after B-scan 2" in row["review"]


def test_sectors_agree_with_heidelbergs_own(tmp_path, real_data):
    """None of these four eyes was in the segmenter's training set."""
    manifest = real_data / "vendor_etdrs.csv"
    rows = retina_jax.analyze(manifest=manifest, output=tmp_path, centre="scan")
    differences = [
        ours[f"{sector}_um"] - theirs.number(f"{sector.lower()}_um")
        for ours, theirs in zip(rows, read_manifest(manifest), strict=True)
        for sector in SECTORS
    ]
    assert np.abs(differences).mean() <= 8
    assert np.abs(differences).max() <= 20
    assert rows[0]["total_mm3"] == pytest.approx(8.401, rel=0.05)  # From its XML.


def test_version_is_the_installed_one():
    expected = f"retina-jax {importlib.metadata.version('retina-jax')}\n"
    for command in COMMAND, (sys.executable, ROOT / "main.py"):
        assert subprocess.check_output([*command, "--version"], text=True) == expected

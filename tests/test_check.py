import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from retina_jax import cli
from retina_jax.analysis.check import check_manifest


def test_every_problem_is_listed_with_its_line(tmp_path, manifest, monkeypatch, capsys):
    shutil.copytree(manifest.parent / "eye0", tmp_path / "eye")
    Image.open(tmp_path / "eye/2.png").save(tmp_path / "copy.bmp")
    Image.fromarray(np.eye(9, dtype=np.uint8)).save(tmp_path / "small.png")
    (tmp_path / "cut.vol").write_bytes(b"HSF-OCT")
    rows = {
        "eye,a,train,R,300,2,50,": [],
        "copy.bmp,b,test,,,,,": ["duplicate of an image in eye, which line 2"],
        "gone.png,,train,both,0.3,,x,": [
            "patient is empty",
            "if that is in mm",
            "eye must be",
            "fovea_col is 'x'",
            "no such file",
        ],
        "eye,a,test,,300,5,140,small.png": [
            "fovea_bscan 5 is outside",
            "fovea_col 140 is outside",
            "the mask small.png is",
            "both train and test",
        ],
        "cut.vol,c,trian,,,,,": ["truncated", "split is 'trian'"],
        ",d,train,,,,,": ["path is empty"],
        "eye,e,train,,300,,,": ["line 2 gives this file to another patient"],
    }
    path = tmp_path / "m.csv"
    header = "path,patient,split,eye,bscan_spacing_um,fovea_bscan,fovea_col,mask"
    path.write_text("\n".join([header, *rows]))
    monkeypatch.setattr(sys, "argv", ["retina-jax", "check", str(path)])
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    *printed, summary = capsys.readouterr().out.splitlines()
    expected = [(line, cause) for line, causes in enumerate(rows.values(), 2) for cause in causes]
    for problem, (line, cause) in zip(printed, expected, strict=True):
        assert problem.startswith(f"{path}, line {line}: ")
        assert cause in problem
    assert summary == "Rows: 7. Problems: 14."


def test_sound_manifests_have_no_problem(manifest, labelled):
    assert check_manifest(manifest) == (12, [], [])
    assert check_manifest(labelled / "bscans.csv") == (15, [], [])
    assert check_manifest(labelled / "photos.csv") == (15, [], [])


def test_a_missing_patient_column_is_a_note_and_not_a_problem(tmp_path, labelled):
    (path := tmp_path / "m.csv").write_text(f"path\n{labelled}/0.png")
    count, problems, [note] = check_manifest(path)
    assert (count, problems) == (1, [])
    assert "has no patient column" in note

import collections
import random
import unicodedata

import openpyxl
import pytest

from retina_jax import InputError
from retina_jax.datasets.manifest import read_manifest, unchecked_rows
from retina_jax.datasets.splits import split_by_patient
from retina_jax.fovea import cases


def rows_of(tmp_path, text, required=()):
    (tmp_path / "m.csv").write_text(text, encoding="utf-8", newline="")
    return read_manifest(tmp_path / "m.csv", required)


@pytest.mark.parametrize(
    "text",
    [
        "path,patient,axial_spacing_um\na/b.png,P1,3.9\n",
        "\ufeffPath;Patient ID;Axial Spacing (µm)\r\na\\b.png;p1;3,9\r\n;;\r\n",
        "Our eyes, 2026\n\nPATH\tPATIENT\tAXIAL_SPACING_UM\n\n a/b.png \tP1\t3.9",
        'notes, path, patient, axial_spacing_um,,\n"x; y", a/b.png, P1, "3,9",,\n',
    ],
)
def test_manifests_as_users_save_them(tmp_path, text):
    (row,) = rows_of(tmp_path, text)
    assert (row.path, row.patient) == (tmp_path / "a" / "b.png", "p1")
    assert row.number("axial_spacing_um") == 3.9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x\na,1", "no header with a 'path' column"),
        ("path\na", "has no column x"),
        ("path,x\n", "has no rows"),
        ("path,x,X\na,1,2", "more than one column x"),
        ("path,x\na,1\nb,3,9", "line 3: has more cells"),
        ("path,x\n\na,", "line 3: x is empty"),
        ("path,x,patient\na,1,", "line 2: patient is empty"),
        ("path,x,axial_spacing_mm\na,1,0.0039", "give it in µm, as axial_spacing_um"),
        ("path,x,patient\na,1,p\n./a,1,q", "line 3: line 2 gives this file to another patient"),
        ('path,x,notes\na,1,"poor\nb,2,\nc,3,', "line 2: a cell opens a quote"),
        ('path,x,notes\na,1,\nb,2,"poor\nc,3,a 5"\nd,4,', "line 3: a cell opens a quote"),
        ('path;x;notes\na;1;"poor', "line 2: a cell opens a quote"),
        pytest.param('path,x\na,"1\n' + "b,2\n" * 50_000, "line 2: a cell opens", id="long quote"),
        ("path,x\na,left", "line 2: x is 'left'"),
        ("path;x\na;1,024", "line 2: x is '1,024', where the comma"),
    ],
)
def test_bad_manifests_name_the_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        rows_of(tmp_path, text, ["x"])[0].unambiguous_number("x")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("eye0,5,10,10,", "fovea_bscan 5 is outside .*eye0, where it runs from 0 to 4"),
        ("eye0,1,10,-1,", "fovea_col -1 is outside"),
        ("eye0,,10,10,", "has 5 B-scans, so it needs fovea_bscan"),
        ("eye0,1,10,10,0.0039", "eye0: the axial spacing of 0.0039 µm is implausible"),
        ("gone,1,10,10,", "gone: no such file"),
    ],
)
def test_bad_rows_name_the_line_and_file(tmp_path, manifest, cells, message):
    header = "path,fovea_bscan,fovea_row,fovea_col,axial_spacing_um"
    (row,) = rows_of(tmp_path, f"{header}\n{manifest.parent}/{cells}")
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        cases.load_case(row)


def test_split_is_by_patient_and_ignores_row_order(tmp_path):
    rows = rows_of(tmp_path, "path,patient\n" + "".join(f"{i},p{i % 50}\n" for i in range(130)))
    split = split_by_patient(rows, 0.1, 0.2, seed=0)
    assert collections.Counter(split.values()) == {"train": 35, "validation": 5, "test": 10}
    assert split == split_by_patient(random.Random(0).sample(rows, len(rows)), 0.1, 0.2, seed=0)
    assert split != split_by_patient(rows, 0.1, 0.2, seed=1)
    assert sorted(split_by_patient(rows[:2], 0.1, 0.2, 0).values()) == ["test", "train"]


def test_split_column_is_followed_but_may_not_divide_a_patient(tmp_path):
    rows = rows_of(tmp_path, "path,patient,split\na,p,Train\nb,q,val\nc,P,test")
    assert split_by_patient(rows[:2], 0.1, 0.2, 0) == {"p": "train", "q": "validation"}
    with pytest.raises(InputError, match="line 4: this patient is in both train and test"):
        split_by_patient(rows, 0.1, 0.2, 0)


def test_a_workbook_reads_like_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes, on a sheet of their own"])
    sheet = book.create_sheet()
    for cells in ["Our eyes"], [], [None, "Path", "Patient ID", "Eye", "Axial spacing (µm)"], []:
        sheet.append(cells)
    sheet.append([None, "a\\b.png", 1007, "r", 3.9])
    book.save(path := tmp_path / "M.XLSX")
    [row] = read_manifest(path)
    assert (row.line, row.path, row.patient) == (5, tmp_path / "a" / "b.png", "1007")
    assert (row.eye, row.spacing_um) == ("OD", [None, 3.9, None])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="2 sheets have a 'path' column"):
        read_manifest(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"M\.XLSX: is damaged"):
        read_manifest(path)


def test_a_note_may_span_lines_and_hold_quotes(tmp_path):
    rows = rows_of(
        tmp_path, 'path,patient,notes\na,p,"poor,\nretake"\nb,q,a 5" cyst\nc,r,"big" PED'
    )
    assert [(row.line, row.patient) for row in rows] == [(2, "p"), (4, "q"), (5, "r")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_any_usual_encoding_gives_the_same_cells(tmp_path, encoding):
    rng = random.Random(0)
    for _ in range(100):
        cells = [
            ["".join(rng.choices("abcde1éèüßÅøñç°µ€œ", k=rng.randint(1, 9))) for _ in range(2)]
            for _ in range(rng.randint(1, 4))
        ]
        lines = ["path\tnotes", *map("\t".join, cells)]
        (path := tmp_path / "m.txt").write_bytes("\r\n".join(lines).encode(encoding))
        assert [list(row.cells.values()) for row in unchecked_rows(path)] == cells


@pytest.mark.parametrize(("on_disk", "in_manifest"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_and_patients_match_in_any_unicode_form(tmp_path, on_disk, in_manifest):
    (file := tmp_path / unicodedata.normalize(on_disk, "Zürich/été.png")).parent.mkdir()
    file.touch()
    line = unicodedata.normalize(in_manifest, "Zürich/été.png,MÜLLER")
    other = unicodedata.normalize(on_disk, "b.png,Müller")
    first, second = rows_of(tmp_path, f"path,patient\n{line}\n{other}")
    assert first.path.samefile(file)
    assert first.patient == second.patient


@pytest.mark.parametrize(
    "heading",
    ["Patient No", "Patient #", "PatientNumber", "Pt ID", "PID", "Case", "ID patient", "MRN"],
)
def test_other_headings_name_the_patient(tmp_path, heading):
    [row] = rows_of(tmp_path, f"path,patient age,{heading}\na.png,61,7")
    assert (row.patient, row.has_private_patient) == ("7", heading == "MRN")


def test_the_most_specific_patient_heading_wins(tmp_path):
    [row] = rows_of(tmp_path, "path,case,MRN,Subject ID\na.png,1,2,3")
    assert (row.patient, row.has_private_patient) == ("3", False)

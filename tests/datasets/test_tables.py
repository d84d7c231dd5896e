"""Tables as challenges publish them."""

import logging
from pathlib import Path

import pytest

from demur.datasets import read_labelled_images
from demur.datasets.columns import TableOptions
from demur.datasets.labels import read_labels
from demur.errors import DataError


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for name in ("part_1/ISIC_1.jpg", "part_2/deep/ISIC_2.v2.png", "part_2/ISIC_1_mask.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def run(*lines, **options):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        entries = read_labelled_images(tmp_path / "table.csv", table=TableOptions(**options))
        return [(entry.source.relative_to(tmp_path).as_posix(), entry.label, entry.group) for entry in entries]

    return run


FIRST, SECOND = "part_1/ISIC_1.jpg", "part_2/deep/ISIC_2.v2.png"


def test_ham10000(read, caplog):
    rows = read("lesion_id,image_id,dx,dx_type,age", "HAM_1,ISIC_1,nv,histo,50", "HAM_2,ISIC_2.v2,mel,histo,")
    assert rows == [(FIRST, "nv", "ham_1"), (SECOND, "mel", "ham_2")]
    assert "taking images from image_id, labels from dx and groups from lesion_id" in caplog.text


def test_isics_one_hot_form(read):
    rows = read("image,MEL,NV,UNK", "ISIC_1,0.0,1.0,0.0", "deep/ISIC_2.v2,1.0,0.0,0.0")
    assert rows == [(FIRST, "NV", None), (SECOND, "MEL", None)]


def test_nih(read):
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,OriginalImage[Width,Height],"
    assert read(header, "ISIC_1.jpg,No Finding,0,7,58,2682,2749,") == [(FIRST, "No Finding", "7")]


def test_a_column_of_patients_that_goes_unused_is_warned_of(read, caplog):
    lines = ("image_name,patient_id,lesion_id,target", "ISIC_1,P1,L1,0")
    assert read(*lines) == [(FIRST, "0", "p1")]
    assert "lesion_id is not used" in caplog.text
    assert read(*lines, group_column="none") == [(FIRST, "0", None)]
    assert "patient_id is not used" in caplog.text


def test_flags_name_any_columns_and_folders(read, tmp_path):
    (tmp_path / "ISIC_1.jpg").touch()
    options = {"path_column": "bild", "label_column": "Befund", "group_column": "Nr.", "images": [tmp_path / "part_1"]}
    assert read("Nr.;Bild;Befund", "4;ISIC_1;gut", **options) == [(FIRST, "gut", "4")]
    with pytest.raises(DataError, match=r"could be .* or .*--images"):
        read("path,label", "ISIC_1,a")


def test_a_missing_file_is_not_taken_from_another_folder(read):
    assert read("path,label", "part_2/ISIC_1.jpg,a") == [("part_2/ISIC_1.jpg", "a", None)]


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (["image_name,diagnosis,target", "a,b,1"], {}, "diagnosis and target. Say which is meant with --label-column"),
        (["image_id,filename,dx", "a,b,c"], {}, "--path-column"),
        (["image,age,site", "a,3,arm"], {}, "no column of labels among image, age and site"),
        (["path,label", "a,b"], {"group_column": "patient"}, "no column 'patient' for --group-column"),
        (["path,label", "a,b"], {"images": [Path("nowhere")]}, "not a folder"),
        (["Image Index,Finding Labels", "a,Mass|Nodule", "b,Mass", "c,Edema|Hernia"], {}, "multi-label: 2 rows of 3"),
        (["image,A,B", "a,1,0", "b,1,1"], {}, "multi-label: 1 row of 2"),
        (["image,A,B", "a,1,0", "b,0,0"], {}, "line 3 has no label"),
        *(
            (["path,label", "a,no finding", f"b,{odd}"], {}, "Spell each")
            for odd in ("No_Finding", "no finding.", "\uff4eo finding", "no-finding")
        ),
    ],
)
def test_doubt_names_the_candidates_and_the_flag(read, lines, options, cause):
    with pytest.raises(DataError, match=cause):
        read(*lines, **options)


def test_signs_tell_classes_apart(read):
    assert len({label for _, label, _ in read("path,label", "a,HER2+", "b,HER2-", "c,1.5", "d,15", "e,-1", "f,1")}) == 6


def test_the_folders_are_walked_once(read, monkeypatch):
    walks, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: walks.append(folder) or iterdir(folder))
    read("image,dx", *["ISIC_1,a"] * 300)
    assert len(walks) == len(set(walks)) == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "cat\n dog \n\n"), ("a.json", '["cat", "dog"]'), ("a.json", '{"1": "dog", "0": "cat"}')],
)
def test_a_file_of_labels(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16")
    assert read_labels(tmp_path / name) == ("cat", "dog")

"""Tables and folders as Label Studio, CVAT, Roboflow, pandas and CheXpert write them."""

import csv
import json
import logging
import zipfile
from pathlib import Path

import numpy as np
import pytest

from demur.datasets import ImageSet, read_labelled_images
from demur.datasets.columns import TableOptions
from demur.datasets.labels import read_labels
from demur.errors import DataError
from demur.images import Preprocessing
from support import encode, noise


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


@pytest.fixture
def files(tmp_path):
    def make(*names):
        for seed, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(encode(noise(16, 16, seed=seed)))
        return tmp_path

    return make


@pytest.fixture
def table(tmp_path):
    def read(rows, labels=None, saved_as="utf-8", **options):
        with (tmp_path / "t.csv").open("w", newline="", encoding=saved_as) as file:
            csv.writer(file).writerows(rows)
        return read_labelled_images(tmp_path / "t.csv", labels, TableOptions(**options))

    return read


@pytest.fixture
def labels_read(table):
    def read(*cells, **options):
        rows = [("path", "label"), *((f"{number}.png", cell) for number, cell in enumerate(cells))]
        return [image.label for image in table(rows, **options)]

    return read


def warnings_in(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


@pytest.mark.parametrize(
    "cell",
    [
        *('{"choices": ["a", "b"]}', '["a","b"]', "['a', 'b']", "['a' 'b']", "('a', 'b')", "[a, b]", "[0 1]"),
        *("(0, 1)", "{0, 1}", "[np.int64(0), np.int64(1)]", "a,b", "a; b"),
        *('c("a", "b")', "{a,b}", "array(['a', 'b'], dtype=object)", "a\N{IDEOGRAPHIC COMMA}b"),
    ],
)
def test_a_list_is_no_class(labels_read, cell):
    with pytest.raises(DataError, match=r"multi-label: 1 row of 3 .* line 4"):
        labels_read("a", "b", cell)


def test_a_list_of_one_is_its_item(labels_read):
    cells = ["['a']", json.dumps({"choices": ["złośliwy"]}), '[{"taxonomy": [["a"]]}]', "[3]", '["it\'s"]']
    assert labels_read(*cells) == ["a", "złośliwy", "a", "3", "it's"]
    cells = ['[{"taxonomy":[["Animal","Cat"]]}]', '[{"rating":3}]', "b'a'", "tensor(1)"]
    assert labels_read(*cells) == ["Cat", "3", "a", "1"]
    assert labels_read("[np.int64(1)]", "np.str_('a')", "(2,)", "(0, 10]") == ["1", "a", "2", "(0, 10]"]


def test_a_taxonomy_in_another_script(labels_read):
    assert labels_read(json.dumps([{"taxonomy": [["опухоль", "злая"]]}])) == ["злая"]


@pytest.mark.parametrize("cells", [["[0,10]", "(10,20]"], ["#1", "#1/2", "#FF0000", "#POS", "#2 TUMOUR", "c(1)"]])
def test_what_only_looks_like_a_list_or_an_error_is_a_class(labels_read, caplog, cells):
    assert labels_read(*cells) == cells
    assert not warnings_in(caplog)


@pytest.mark.parametrize("column", ["label", "labels"])
def test_grades_in_halves_are_classes_with_a_warning(table, caplog, column):
    grades = ["1", "1,5", "4", "4,5", "5"]
    assert [image.label for image in table([("path", column), *enumerate(grades)])] == grades
    assert "'1,5' may name several" in warnings_in(caplog)


@pytest.mark.parametrize("column", ["label", "labels"])
def test_lists_with_no_item_that_stands_alone_are_warned_of(table, caplog, column):
    table([("path", column), ("1", "a;b"), ("2", "a;c"), ("3", "b;c")])
    assert "'a;b' may name several" in warnings_in(caplog)


def test_label_studios_task_id_and_data_are_not_the_file_and_the_label(files, table):
    folder = files("0.png", "1.png", "2.png")
    header = ("annotation_id", "category", "choice", "id", "photo")
    images = table([header, (7, "x", "a", 1, "0.png"), (8, "y", "b", 2, "1.png")])
    assert [(image.source, image.label) for image in images] == [(folder / "0.png", "a"), (folder / "1.png", "b")]


def test_an_id_still_finds_the_images_beside_a_column_of_masks(files, table, caplog):
    folder = files("0.png", "0_mask.png")
    assert table([("id", "mask", "label"), (0, "0_mask.png", "a")])[0].source == folder / "0.png"
    assert "If mask names them" in warnings_in(caplog)


@pytest.mark.parametrize(
    ("header", "taken", "other"),
    [
        (("image", "label", "choice", "annotation_id"), "label", "choice"),
        (("image", "diagnosis", "choice", "annotation_id"), "choice", "diagnosis"),
        (("image", "diagnosis", "choice", "not_from_label_studio"), "diagnosis", "choice"),
    ],
)
def test_label_studios_choice_beside_other_labels_is_never_passed_over_in_silence(table, caplog, header, taken, other):
    assert table([header, ("0.png", f"of {header[1]}", "of choice", 1)])[0].label == f"of {taken}"
    assert f"If {other} holds them" in warnings_in(caplog)


def test_a_tensors_device_and_type_are_no_class(labels_read):
    assert labels_read("tensor(1, device='cuda:0')", "tensor([0], dtype=torch.int32)") == ["1", "0"]


@pytest.mark.parametrize(
    "name", ["without_label", "non-labelled", "bottle no label", "unsorted cells", "untagged fish"]
)
def test_a_class_whose_name_only_mentions_labels_is_kept(labels_read, caplog, name):
    assert labels_read("a", name) == ["a", name]
    assert f"{name!r} is taken as a class" in warnings_in(caplog)


def test_a_column_that_may_hold_patients_is_named(table, caplog):
    table([("path", "label", "MRN"), ("1", "a", 5), ("2", "b", 5)])
    assert "The column MRN is not used" in warnings_in(caplog)


def test_sites_above_the_classes_are_warned_of(files, caplog):
    read_labelled_images(files("north/a/1.png", "north/b/2.png", "south/a/3.png", "south/b/4.png"))
    assert "each holds the folders 'a' and 'b'" in warnings_in(caplog)


@pytest.mark.parametrize("cell", ["a b", "a+b", "a and b", "a, mild"])
def test_what_may_be_a_list_is_warned_of_unless_it_is_a_known_label(labels_read, caplog, cell):
    assert labels_read("a", "b", cell, labels=["a", "b", cell])[-1] == cell
    assert not warnings_in(caplog)
    assert labels_read("a", "b", cell)[-1] == cell
    assert f"{cell!r} may name several" in warnings_in(caplog)


@pytest.mark.parametrize(
    "cell",
    [
        *("", "nan", "NaN", "<NA>", "NA", "N/A", "NULL", "[]", '{"choices": []}', "(blank)"),
        *("#N/A", "#NV", "#Н/Д", "#¡VALOR!", "#DIV/0!", "#HIÁNYZIK"),  # noqa: RUF001
    ],
)
def test_a_blank_is_no_class(labels_read, caplog, cell):
    with pytest.raises(DataError, match=r"line 3 has no label .*--blank"):
        labels_read("1.0", cell, "0.0")
    assert labels_read("1.0", cell, "0.0", blank="0") == ["1.0", "0.0", "0.0"]
    assert labels_read("1.0", cell, "0.0", blank="skip") == ["1.0", "0.0"]
    assert "Leaving out 1 row" in warnings_in(caplog)


@pytest.mark.parametrize(
    "labels",
    [("a", "None"), ("a", "?"), ("a", "masks"), ("a", "test_set"), ("a", "patient001"), ("0.0", "1.0", "-1.0")],
)
def test_a_class_that_may_mean_no_label_is_announced(labels_read, caplog, labels):
    assert tuple(labels_read(*labels)) == labels
    assert f"{labels[-1]!r} is taken as a class" in warnings_in(caplog)


@pytest.mark.parametrize(
    "name",
    [
        *("no_label", "unlabelled", "Unlabeled", "_unlabeled", "to-label", "UnlabeledImages"),
        *("to_be_labelled", "not_yet_labelled"),
    ],
)
def test_a_folder_of_unlabelled_images_is_no_class(files, caplog, name):
    folder = files("a/1.png", "b/2.png", f"{name}/3.png")
    for known in (None, ["a", "b"]):
        assert [image.label for image in read_labelled_images(folder, known)] == ["a", "b"]
    assert f"1 image under {name!r}" in warnings_in(caplog)
    assert len(read_labelled_images(folder, ["a", "b", name])) == 3


def test_pandas_floats_are_the_models_numbers(labels_read):
    assert labels_read("0.0", "1.0", labels=["0", "1"]) == ["0", "1"]
    assert labels_read("0", "1", labels=["0.0", "1.0"]) == ["0.0", "1.0"]
    assert labels_read("0,0", "1,0", labels=["0", "1"]) == ["0", "1"]
    with pytest.raises(DataError, match=r"\['1.5'\]"):
        labels_read("0.0", "1.5", labels=["0", "1"])


def test_two_labels_for_one_file_are_named(files, table, caplog):
    folder = files("x/1.png", "x/2.png")
    with pytest.raises(DataError, match=r"1 file: 'x/1.png' is 'a' on line 2 and 'b' on line 5"):
        table([("path", "label"), ("x/1.png", "a"), ("2", "b"), ("2", "b"), ("1", "b")])

    (folder / "y").mkdir()
    (folder / "y/9.png").write_bytes((folder / "x/1.png").read_bytes())
    ImageSet(read_labelled_images(folder, ["x", "y"]), Preprocessing(size=16))
    assert "'x/1.png' is 'x', and 'y/9.png' is 'y'" in warnings_in(caplog)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("/data/upload/3/0a1b2c3d-scan.png", "upload/3/0a1b2c3d-scan.png"),
        ("http://localhost:8080/data/upload/3/0a1b2c3d-my%20scan.png", "originals/my scan.png"),
        ("/data/upload/3/0a1b2c3d-scan_1.png", "originals/scan (1).png"),
        ("7.0", "cells/7.png"),
        ("/data/local-files/?d=study/day%201/scan.png", "day 1/scan.png"),
        ("s3://bucket/cells/scan.png?X-Amz-Expires=60", "cells/scan.png"),
        ("C:\\Users\\lab\\cells\\scan.png", "cells/scan.png"),
        ("CheXpert-v1.0-small/train/patient00001/study1/view1.jpg", "train/patient00001/study1/view1.jpg"),
    ],
)
def test_a_path_from_another_machine_is_found(files, table, written, stored):
    folder = files(stored, "other/scan.jpg")
    assert table([("image", "choice"), (written, "a")])[0].source == folder / stored


def test_it_is_never_taken_for_another_file(files, table):
    folder = files("1.png", "cat/2.png")
    assert not table([("path", "label"), ("/old/cat/1.png", "a")])[0].source.exists()
    with pytest.raises(DataError, match=r"line 3: both '/old/b/1.png' and '/old/a/1.png'"):
        table([("path", "label"), ("/old/a/1.png", "a"), ("/old/b/1.png", "a")], images=[folder])


def roboflow_name(stem, copy=0):
    return f"{stem}_jpg.rf.{copy:032x}.jpg"


def test_roboflows_export_is_read_and_its_copies_are_one_picture(files):
    names = {"train": [roboflow_name("x"), roboflow_name("x", 1), roboflow_name("y")], "valid": [roboflow_name("z")]}
    folder = files(*(f"{part}/{name}" for part in names for name in names[part]))
    with pytest.raises(DataError, match="begin with no class"):
        read_labelled_images(folder)

    marks = {"x": "0, 1, 0", "y": "1, 0, 0", "z": "0, 0, 1"}
    for part, its_names in names.items():
        lines = ["filename, Unlabeled, sick, well", *(f"{name}, {marks[name[0]]}" for name in its_names)]
        (folder / part / "_classes.csv").write_text("\n".join(lines))
    images = ImageSet(read_labelled_images(folder), Preprocessing(size=16))
    assert [(image.label, image.part) for image in images.entries] == [*[("sick", "train")] * 2, ("well", "val")]
    assert images.units[0] == images.units[1] != images.units[2]


@pytest.mark.parametrize(
    "names",
    [
        ["1.2.840.1.dcm", "1.2.840.2.dcm"],
        ["2024.01.05.png", "2024.01.06.png", "2025.01.06.png"],
        ["slide1.ome.tif", "slide2.ome.tif"],
        ["IMG_1.v2.png", "IMG_2.v2.png"],
    ],
)
def test_the_start_of_a_name_is_not_always_a_class(files, names):
    with pytest.raises(DataError, match="begin with no class"):
        read_labelled_images(files(*names))


def test_classes_from_names_or_folders_are_announced_where_they_may_be_none(files, caplog):
    folder = files("type1.0.png", "type1.1.png", "type2.0.png", "type2.1.png")
    (folder / "metadata.csv").touch()
    assert len(read_labelled_images(folder)) == 4
    assert "'type1' and 'type2'" in warnings_in(caplog)
    assert "metadata.csv holds the labels" in warnings_in(caplog)


@pytest.mark.parametrize("form", ["train/patient{:05}/study{}/view.jpg", "sub-{:02}_ses-{}.png", "Patient {}/{}.png"])
def test_a_patient_in_the_path_is_a_group(table, form):
    rows = [("path", "label"), *((form.format(number // 2, number), "a") for number in range(4))]
    groups = [image.group for image in table(rows)]
    assert groups[0] == groups[1] != groups[2] == groups[3]
    assert {image.group for image in table(rows, group_column="none")} == {None}


@pytest.mark.parametrize(
    "form",
    [
        "files/p{}/{}.jpg",
        "a/C{}P61_cell_{}.png",
        "{}_left{}.png",
        "p10/p{}/s{}/view.jpg",
        "2024_P{}_{}.png",
        "TCGA-A2-A{}M_{}.png",
        "img{1}_P00{0}.png",
        "a1b2c3d{}-view{}.png",
        "/data/upload/1/{1:07}a-P00{0}_{1}.png",
        "P00{0}_{1}_png.rf.{1:032}.jpg",
    ],
)
def test_what_may_be_a_patient_in_the_path_is_warned_of(table, caplog, form):
    table([("path", "label"), *((f"a/img_{number}.png", "a") for number in range(20))])
    table([("path", "label"), *((f"a/2024051{number // 4}_{number}.png", "a") for number in range(20))])
    assert not warnings_in(caplog)
    table([("path", "label"), *((form.format(number // 4, number), "a") for number in range(20))])
    assert "one patient" in warnings_in(caplog)


def test_a_patients_folder_counts_though_the_table_leaves_it_out(files, table):
    files(*(f"patient 9/scans/patient{number // 2}/{number}.png" for number in range(4)))
    images = table([("path", "label"), *((f"{number}.png", "a") for number in range(4))])
    assert [image.group for image in images] == ["patient0", "patient0", "patient1", "patient1"]


def test_the_patient_as_written_comes_before_the_folder_that_it_is_found_in(files, table):
    names = [f"patient{number // 2}_{number}.png" for number in range(6)]
    files(*(f"person{number % 2}/{name}" for number, name in enumerate(names)))
    assert len({image.group for image in table([("path", "label"), *((name, "a") for name in names)])}) == 3


def test_where_a_link_points_names_no_patient(files):
    folder = files("person1/0.png", "person1/1.png", "person2/2.png", "person2/3.png")
    (folder / "data").mkdir()
    for label, target in {"a": "person1", "b": "person2"}.items():
        (folder / "data" / label).symlink_to(folder / target)
    assert [image.group for image in read_labelled_images(folder / "data")] == [None] * 4


def test_folders_of_classes_are_no_patients(files, table, caplog):
    rows = [(f"{kind}_img{number}.png", label) for label, kind in enumerate("vwxyz") for number in range(20)]
    folder = files(*(f"{name[0]}/{name}" for name, _ in rows))
    table([("path", "label"), *rows])
    read_labelled_images(Path(f"/{folder}"), list("vwxyz"))
    assert "patient" not in warnings_in(caplog)


@pytest.mark.parametrize("text", ["Filename:,Label\n0.png,a\n", 'path,note,label\n0.png,"two\nlines" ,a\n'])
def test_a_colon_in_a_heading_and_a_space_after_a_quote_are_no_faults(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert [image.label for image in read_labelled_images(tmp_path / "t.csv")] == ["a"]


@pytest.mark.parametrize("name", ["target", "lesion", "image"])
def test_each_of_roboflows_columns_is_a_class_whatever_its_name(files, name):
    folder = files("train/0.png", "train/1.png", "train/2.png")
    lines = [f"filename, normal, sickle, {name}", "0.png, 1, 0, 0", "1.png, 0, 1, 0", "2.png, 0, 0, 1"]
    (folder / "train/_classes.csv").write_text("\n".join(lines))
    assert [image.label for image in read_labelled_images(folder)] == ["normal", "sickle", name]


def test_a_heading_may_hold_a_line_break_and_a_title_a_name(table):
    [image] = table(
        [("Name:", "Dr X"), ("Age\n(years)", "path", "label"), (40, "0.png", "a")], subgroup_columns=["age"]
    )
    assert (image.label, image.attributes) == ("a", {"Age (years)": "40"})


def test_japanese_as_excel_writes_it(labels_read):
    assert labels_read("悪性①", "良性", saved_as="cp932", encoding="shift_jis") == ["悪性①", "良性"]


def test_names_of_patients_are_told_from_kinds_of_a_class(table, caplog):
    def read(*words):
        table([("path", "label"), *((f"{word}_{number}.png", "a") for word in words for number in range(3))])

    read("BNE", "SNE", "NEUTROPHIL")
    assert not warnings_in(caplog)
    read("kowalska", "Müller", "sato", "okafor")
    assert "one patient" in warnings_in(caplog)


def test_labels_are_not_taken_from_dummy_columns_in_silence(table, caplog):
    rows = [(f"{number}.png", number % 2, 1 - number % 2, f"seen at {number}") for number in range(6)]
    table([("path", "male", "female", "note"), *rows])
    assert not warnings_in(caplog)
    table([("path", "male", "female", "note", "Befund"), *((*row, "xy"[row[1]]) for row in rows)])
    assert "If Befund holds them, pass --label-column" in warnings_in(caplog)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Title\n\npath,label,note\n1,a,"two\nlines"\n\n2,,"and\nthree\nlines"\n', "line 7 has no label"),
        ('path,label,note\n1,a,"two\r\nlines"\n2,b,"never\n3,a,x\n', "line 4 opens a quote"),
        ('path,label\n1,"a\n2,b"\n3,a\n', "line 2 begins a cell that spans"),
        ("path,label,split\n1,a,train\n\n2,b,\n", "line 4: 2 has no split"),
        ('path,label\n1,a\n2,"b\n' + "3,a\n" * 50_000, "line 3 is not valid CSV"),
        ('path,label,note\n1,a,\n2,a,"5 cm\n3,b,\n4,b,"fine"\n', "line 3 is not valid CSV"),
        ('path,label,"note\n(optional)"\n1,a,\n2,,\n', "line 4 has no label"),
        ('path,label,note,more\n1,a,,"see again\n2,b,,\n3,b,"small",\n', "line 2 is not valid CSV"),
    ],
    ids=range(8),
)
def test_an_error_names_the_line_on_which_its_row_begins(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text, newline="")
    with pytest.raises(DataError, match=cause):
        read_labelled_images(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1250", ["złośliwy", "łagodny"]), ("windows-1251", ["рак", "норма"]), ("shift-jis", ["悪性", "良性、軽度"])],
)
def test_another_encoding_is_never_misread_in_silence(labels_read, tmp_path, caplog, encoding, labels):
    assert labels_read(*labels, saved_as=encoding, encoding=encoding) == labels
    (tmp_path / "labels.txt").write_text("\n".join(labels), encoding)
    assert list(read_labels(tmp_path / "labels.txt", encoding)) == labels
    assert not warnings_in(caplog)
    try:
        labels_read(*labels, saved_as=encoding)
        said = warnings_in(caplog)
    except DataError as error:
        said = str(error)
    assert "Windows-1252" in said and "--encoding" in said


@pytest.mark.parametrize("labels", [["≥5 mm", "<5 mm"], ["IgG", "Igκ"], ["Grade Ⅱ", "Grade Ⅲ"], ["○", "△"]])
def test_utf_8_is_read_as_that_however_odd_its_letters(labels_read, caplog, labels):
    assert labels_read(*labels * 6) == labels * 6
    assert not warnings_in(caplog)


def test_a_wrong_encoding_is_named(labels_read):
    assert labels_read("é", saved_as="utf-8-sig", encoding="utf-8-sig") == ["é"]
    with pytest.raises(DataError, match="no encoding 'polish'"):
        labels_read("a", encoding="polish")
    with pytest.raises(DataError, match="not text in utf-8"):
        labels_read("é", saved_as="cp1252", encoding="utf-8")


def test_a_damaged_archive_is_refused_in_one_line(tmp_path):
    file = tmp_path / "set.npz"
    np.savez_compressed(file, train_images=noise(40, 8, 8) // 32, train_labels=np.arange(40) % 2)
    whole = file.read_bytes()
    refused = 0
    for start in range(0, len(whole), 13):
        file.write_bytes(whole[:start] + b"\xff" * 9 + whole[start + 9 :])
        try:
            assert len(read_labelled_images(file)) == 40
        except DataError as error:
            refused += 1
            assert "\n" not in str(error)
    assert refused > 50

    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("train_images.npy", "w") as member:
            np.save(member, noise(2, 8, 8))
        with archive.open("train_labels.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<i8", "fortran_order": False, "shape": (10**10,)})
    with pytest.raises(DataError, match="claims the shape"):
        read_labelled_images(file)


def test_a_split_or_ids_that_would_be_misread_are_warned_of(table, caplog):
    table([("path", "label", "subset", "patient"), ("1", "a", "Train", "1.23457E+11"), ("2", "b", "test", "7")])
    assert "subset is not used" in warnings_in(caplog) and "rounded ids" in warnings_in(caplog)

"""Tables of findings."""

from collections import Counter

import pytest

from demur.datasets import ImageSet
from demur.datasets.columns import TableOptions
from demur.datasets.findings import read_findings
from demur.datasets.labels import Labels
from demur.datasets.splits import split_for_training
from demur.errors import DataError
from demur.images import Preprocessing
from support.scenes import write_scenes, write_table


@pytest.fixture
def read(tmp_path):
    def read(text, names=None, **options):
        (tmp_path / "t.csv").write_text(text)
        found = read_findings(tmp_path / "t.csv", TableOptions(**options), Labels(names))
        return found.labels, [image.findings for image in found.images]

    return read


def test_a_blank_or_minus_one_is_unknown(read):
    text = "Path,Sex,Age,No Finding,Mass,Effusion\na,1,0,,1.0,\nb,0,1,1,-1.0,0\nc,1,1,,no,TRUE\nd,0,0,,NaN,-1\n"
    known = [{"Mass": True}, {"Effusion": False}, {"Mass": False, "Effusion": True}, {}]
    assert read(text) == (("Mass", "Effusion"), known)
    assert read(text, blank="skip")[1] == known[:3]
    assert read(text, blank="absent")[1][::3] == [{"Mass": True, "Effusion": False}, {"Mass": False}]
    assert read(text, ("effusion",)) == (("effusion",), [{}, {"effusion": False}, {"effusion": True}, {}])


@pytest.mark.parametrize("both", ["Effusion|Mass", '"Mass, Effusion"', "Mass;Effusion", "\"['Mass', 'Effusion']\""])
@pytest.mark.parametrize("neither", ["No Finding", "no_finding", "[]", "none"])
def test_lists(read, both, neither):
    names, known = read(f"Image Index,Finding Labels,Follow-up #\na,{both},0\nb,{neither},1\nc,Mass,2\nd,,3\ne,-1,4\n")
    assert names == ("Effusion", "Mass")
    assert [[each.get(name) for name in names] for each in known] == [
        *([True, True], [False, False], [False, True]),
        *([None, None], [None, None]),
    ]


def test_numbers_as_spreadsheets_write_them_and_a_column_that_is_left_out(read, caplog):
    text = "path;a;b\nx;1,00;1\ny;\N{FULLWIDTH DIGIT ZERO};2\nz;\N{MINUS SIGN}1;0\n"
    assert read(text) == (("a",), [{"a": True}, {"a": False}, {}])
    assert "neither yes nor no: b" in caplog.text


@pytest.mark.parametrize(
    ("cells", "given", "present"),
    [
        (["16 0", "7 0", "5"], None, [{"16", "0"}, {"7", "0"}, {"5"}]),
        (["a b", "a", "b"], None, [{"a", "b"}, {"a"}, {"b"}]),
        (["Mass Effusion", "No Finding"], ("Mass", "Effusion"), [{"Mass", "Effusion"}, set()]),
        (["Pleural Effusion", "Pleural Other", "Healthy"], None, [{"Pleural Effusion"}, {"Pleural Other"}, set()]),
        (['"Fracture, rib|Mass"', '"Fracture, rib"'], None, [{"Fracture, rib", "Mass"}, {"Fracture, rib"}]),
        (
            ["left a", "right a", "left b", "right b", "a"],
            None,
            [{"left a"}, {"right a"}, {"left b"}, {"right b"}, {"a"}],
        ),
        (["a b", "b?", "c", "a c"], ("a", "b"), [{"a", "b"}, set(), set(), {"a"}]),
        (["a|b", '"a, b?"'], None, [{"a", "b"}, {"a"}]),
        (["a|b", '"a, b"'], None, [{"a", "b"}] * 2),
    ],
)
def test_a_column_has_one_separator(read, cells, given, present):
    _, known = read("path,tags\n" + "".join(f"f{line},{cell}\n" for line, cell in enumerate(cells)), given)
    assert [{name for name in each if each[name]} for each in known] == present


@pytest.mark.parametrize("doubted", ["Mass?", "?Mass", "? Mass", "Mass (?)", "Mass ??"])
def test_a_question_mark_makes_one_finding_unknown(read, doubted):
    assert read(f"path,labels\na,{doubted}|Edema\nb,Mass\n")[1] == [{"Edema": True}, {"Edema": False, "Mass": True}]


@pytest.mark.parametrize(("yes", "no"), [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("VERDADERO", "FALSO"), ("t", "f")])
def test_true_and_false_as_other_programs_save_them(read, yes, no):
    known = read(f"path;sex;a;b\nx;F;{yes};{no}\ny;F;{no};{no}\n")[1]
    assert known == [{"a": True, "b": False}, {"a": False, "b": False}]


def test_other_ways_to_say_yes_and_columns_that_are_no_findings(read):
    text = "path,a,b,c,is_test,male,Unlabeled\nx,Y,negative,x,1,0,0\ny,N,positive,#REF!,0,1,1\nz,N,,,0,1,0\n"
    assert read(text, blank="absent")[1] == [
        {"a": True, "b": False, "c": True},
        {"a": False, "b": True},
        {"a": False, "b": False, "c": False},
    ]


def test_a_table_of_ones_and_blanks_is_pointed_out(read, caplog):
    read("path,a,b\nx,1,0\ny,,1\n")
    assert "No image is marked as without a. If a blank means absent" in caplog.text


def test_one_finding_is_enough(read):
    assert read("path,label\na,1\nb,0\n") == (("label",), [{"label": True}, {"label": False}])


def test_a_finding_that_the_model_lacks_is_pointed_out(read, caplog):
    assert read("path,labels\na,Mas|Effusion\nb,mass\n", ("Mass",))[1] == [{"Mass": False}, {"Mass": True}]
    assert "Ignoring Effusion and Mas" in caplog.text


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("path,a,b\n" + "".join(f"{n},1,0\n" for n in range(20)) + "x,maybe,0\n", None, "line 22: a is 'maybe'"),
        ("path,a,b\nx,2,0\n", ("a", "b"), "line 2: a is '2'"),
        ("path,a\nx,1\n", ("a", "b"), "no column for b"),
        ("path,labels\nx,No Finding|Mass\n", None, "both 'No Finding' and 'Mass'"),
        ("path,labels\nx,Mass\ny,mass|b\n", None, "Spell each class one way"),
        ("path,labels\nx,cat\n", ("Mass",), "names none of the findings"),
        ("path,a,b\nx,1,0\nx,1,1\n", None, "two labels"),
        ("path,dx,a,b\nx,cat,1,0\n", None, "may give its findings in dx, or in a and b"),
        ('path,target\nx,"[1, 0, 0]"\n', None, "no list of names"),
        ('path,findings\nx,"{""Mass"": true}"\n', None, "no list of names"),
        ('path,target\nx,"[False, True]"\ny,"[True, False]"\n', None, "no list of names"),
        ("path,labels\nx,011\ny,100\n", None, "'(011|100)', which is no list of names"),
        ("path,labels\nx,0\ny,101\nz,11\n", None, "no list of names"),
        ("path,labels\nx,Mass\ny,mass?\n", None, "Spell each class one way"),
        ("path,a,b\nx,X,0\ny,1,0\n", ("a", "b"), "a is 'X'"),
        ("path,labels\nx,Mass|-1\n", None, "lists '-1'"),
        ("path,a,a\nx,1,0\n", None, "two columns named a"),
        ("path,finding,present\nx,Mass,0\n", None, "in finding and present together"),
        ("path,finding,finding 2\nx,Mass,Edema\n", None, "in finding and finding 2 together"),
        ("path,note\nx,hello\n", None, "neither columns of 0 and 1 nor"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, names, message):
    with pytest.raises(DataError, match=message):
        read(text, names)


def test_rare_sets_of_findings_reach_every_part(tmp_path):
    write_scenes(tmp_path, 200)
    rows = [(f"{number}.png", f"own{number}" if number % 2 else "No Finding") for number in range(200)]
    found = read_findings(write_table(tmp_path / "rare.csv", [("path", "labels"), *rows]), TableOptions(), Labels())
    images = ImageSet(found.images, Preprocessing(size=16))
    parts, _ = split_for_training(images, 0, [0.7, 0.1, 0.1, 0.1])
    assert Counter(images.labels[parts["calibration"]])["No Finding"] in range(4, 17)


def test_a_named_column_of_lists_needs_no_other(read):
    assert read("path,finding,present\nx,Mass,0\n", label_column="finding")[1] == [{"Mass": True}]

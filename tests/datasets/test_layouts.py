import numpy as np
import pytest

from demur.datasets import ImageSet, read_labelled_images
from demur.errors import DataError
from demur.images import Preprocessing
from support import encode, noise

CLEAN = "path,label,group,split\ncells/a 1.png,bénin,p1,train\nb.png,malin,p2,test\n"
EXPECTED = [("cells/a 1.png", "bénin", "p1", "train"), ("b.png", "malin", "p2", "test")]


def touch(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(noise(4, 4, seed=seed)))
    return root


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat/1.png", "dog/deep/2", "cat/.DS_Store", "cat/Thumbs.db", "notes.txt"], [("cat", None), ("dog", None)]),
        (["cat.0.jpg", "dog.12.jpg", "._cat.0.jpg"], [("cat", None), ("dog", None)]),
        (
            ["train/cat/1.png", "Validation/cat/2.png", "test/dog.3.png"],
            [("cat", "val"), ("dog", "test"), ("cat", "train")],
        ),
        (["test/1.png", "control/2.png"], [("control", None), ("test", None)]),
        (["be\u0301nin/1.png"], [("bénin", None)]),
    ],
)
def test_folders(tmp_path, names, expected):
    assert [(entry.label, entry.part) for entry in read_labelled_images(touch(tmp_path, *names))] == expected


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        ("Study 7, all cases\n,,,\n" + CLEAN.replace("\n", ",,\n\n") + ",,,\n").encode(),
        CLEAN.replace(",", " , ").replace("path", "Path").replace("train", "Train").replace("/", "\\").encode(),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")[::-1]) for line in CLEAN.splitlines()).encode(),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    entries = read_labelled_images(tmp_path / "labels.csv")
    assert [(c.source.relative_to(tmp_path).as_posix(), c.label, c.group, c.part) for c in entries] == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("what,kind\na.png,x", "--path-column"),
        ("", "columns path and label"),
        ("path,label\n", "no labelled images"),
        ("path,label\na.png,x\nb.png,", "line 3 has no label"),
        ("path,label\na,b.png,x", "line 2 has more cells"),
        ("path,label,label\na.png,x,y", "two columns named label"),
        ('path,label\na.png,"x\nb.png,y\n', "never closed"),
        ("path,label,split\na.png,x,holdout", "'holdout'"),
        ("path,label,split\na.png,x,train\nb.png,x,", "b.png has no split"),
        ("path,label\na.png,Cat\nb.png,cat", "'Cat' and 'cat'"),
        ("path,label\na.png,1\nb.png,1.0", "Spell each class one way"),
    ],
)
def test_a_bad_csv_names_the_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(DataError, match=cause):
        read_labelled_images(tmp_path / "labels.csv")


def test_medmnist_npz(tmp_path):
    images, file = noise(3, 5, 5, 3), tmp_path / "set.npz"
    np.savez_compressed(
        file, train_images=images, train_labels=[[1], [0], [1]], test_images=images[:1], test_labels=[0]
    )
    entries = read_labelled_images(file, ["no", "yes"])
    assert [(entry.label, entry.part) for entry in entries] == [
        ("yes", "train"),
        ("no", "train"),
        ("yes", "train"),
        ("no", "test"),
    ]
    assert np.array_equal(entries[1].source, images[1])
    assert [entry.label for entry in read_labelled_images(file, ["1", "0"])] == ["1", "0", "1", "0"]

    np.savez(file, train_images=images, train_labels=np.zeros((3, 14)))
    with pytest.raises(DataError, match="one class number for each image"):
        read_labelled_images(file)


def test_labels_that_the_model_lacks_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"\['bird'\]"):
        read_labelled_images(touch(tmp_path, "cat/1.png", "bird/2.png"), ["cat", "dog"])


def test_unreadable_images_are_listed_and_the_cache_is_bounded(tmp_path, caplog):
    touch(tmp_path, *(f"a/{number}.png" for number in range(6)))
    (tmp_path / "a/2.png").write_bytes(b"")
    entries, preprocessing = read_labelled_images(tmp_path), Preprocessing(size=4)
    whole, bounded = ImageSet(entries, preprocessing), ImageSet(entries, preprocessing, cache_bytes=2 * 3 * 4 * 4 * 4)
    assert [entry.name for entry, _ in whole.unreadable] == ["a/2.png"]
    assert "a/2.png" in caplog.text
    assert len(bounded._cache) == 2
    assert np.array_equal(bounded.pixels(range(5)), whole.pixels(range(5)))

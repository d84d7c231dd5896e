"""Masks as people have them."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageFilter, PngImagePlugin

from demur.datasets import ImageSet
from demur.datasets.columns import TableOptions
from demur.datasets.labels import Labels
from demur.datasets.masks import read_masks
from demur.errors import DataError
from demur.images import Preprocessing
from demur.images.masks import COLOURS, as_rejected, mask_as_png
from support import noise
from support.scenes import write_table

ONE = np.zeros((20, 24), np.uint8)
ONE[4:14, 3:12] = 1
TWO = ONE.copy()
TWO[6:18, 14:22] = 2


def greys(*values, dtype=np.uint8):
    return lambda mask: Image.fromarray(np.array([0, *values], dtype)[mask])


def colours(*table):
    return lambda mask: Image.fromarray(np.array(table, np.uint8)[mask])


def palette(*table, order=(0, 1, 2)):
    def paint(mask):
        picture = Image.fromarray(np.array(order, np.uint8)[mask])
        picture.putpalette([value for colour in table for value in colour])
        return picture

    return paint


def lay_out(folder, masks, *, names=("images", "masks"), mask_name="{}.png"):
    for number, mask in enumerate(masks):
        for name in names:
            (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(20, 24, seed=number)).save(folder / names[0] / f"{number}.jpg")
        if mask:
            mask.save(folder / names[1] / mask_name.format(number))
    return folder


def read(data, names=None, values=(), **options):
    return read_masks(data, TableOptions(**options), Labels(names, mask_values=values))


def arrays(found):
    return np.array([image.mask.read() for image in found.images])


BINARY = {
    "0 and 1": greys(1),
    "0 and 255": greys(255),
    "one bit": lambda mask: Image.fromarray(mask > 0),
    "16 bits": greys(65535, dtype=np.uint16),
    "white in RGB": colours((0, 0, 0), (255, 255, 255)),
    "red": colours((0, 0, 0), (200, 0, 0)),
    "red on nothing": colours((255, 255, 255, 0), (200, 0, 0, 128)),
    "black on nothing": colours((0, 0, 0, 0), (0, 0, 0, 255)),
    "a palette": palette((0, 0, 0), (128, 0, 0)),
    "a palette of black": palette((0, 0, 0), (0, 0, 0)),
    "a palette that begins with white": palette((255, 255, 255), (0, 0, 0), order=(1, 0)),
}


@pytest.mark.parametrize("form", BINARY)
def test_one_outline_in_any_form_and_empty_masks(tmp_path, form):
    truth = [ONE, 0 * ONE, ONE[::-1]]
    found = read(lay_out(tmp_path, map(BINARY[form], truth)))
    assert found.labels == ("background", "foreground")
    assert (arrays(found) == truth).all()


@pytest.mark.parametrize(
    ("paint", "values"),
    [
        (greys(1, 2), ("1", "2")),
        (greys(1, 4), ("1", "4")),
        (greys(128, 255), ("128", "255")),
        (colours((0, 0, 0), (0, 255, 0), (255, 0, 0)), ("#00ff00", "#ff0000")),
        (palette((0, 0, 0), (128, 0, 0), (0, 128, 0)), ("1", "2")),
    ],
)
def test_several_classes_keep_their_values_where_later_data_lacks_one(tmp_path, paint, values):
    truth, names = [TWO, ONE, TWO[::-1]], ("background", "a", "b")
    assert read(lay_out(tmp_path / "all", map(paint, truth))).labels == ("background", *values)
    found = read(tmp_path / "all", names)
    assert found.mask_values == values and (arrays(found) == truth).all()
    assert (arrays(read(lay_out(tmp_path / "later", [paint(2 * ONE)]), names, values)) == 2 * ONE).all()


def test_each_file_may_have_a_palette_of_its_own(tmp_path):
    black, green, red = (0, 0, 0), (0, 255, 0), (255, 0, 0)
    masks = [palette(black, green, red)(TWO), palette(black, red, green, order=(0, 2, 1))(TWO)]
    assert (arrays(read(lay_out(tmp_path, masks))) == TWO).all()


def test_ones_and_whites_may_be_mixed(tmp_path):
    assert (arrays(read(lay_out(tmp_path, [greys(1)(ONE), greys(255)(ONE)]))) == ONE).all()


def test_demurs_own_masks_name_their_labels(tmp_path):
    lay_out(tmp_path, [None])
    (tmp_path / "masks/0.png").write_bytes(mask_as_png(2 * ONE, ["background", "b", "ä"]))
    assert read(tmp_path).labels == ("background", "b", "ä")
    assert (arrays(read(tmp_path, ("background", "ä", "b"), ("2", "5"))) == ONE).all()


@pytest.mark.parametrize("paint", [greys(1), greys(255), colours((0, 0, 0), COLOURS[0]), None])
def test_demurs_own_masks_beside_some_that_were_drawn_anew(tmp_path, paint):
    own = mask_as_png(ONE, ["background", "head"])
    lay_out(tmp_path, [None, paint and paint(ONE[::-1])])
    (tmp_path / "masks/0.png").write_bytes(own)
    if paint is None:  # by an editor that keeps the palette and the notes
        rejected, notes = Image.open(BytesIO(as_rejected(own))), PngImagePlugin.PngInfo()
        for key, text in rejected.text.items():
            notes.add_text(key, text)
        rejected.transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(tmp_path / "masks/1.png", pnginfo=notes)
    found = read(tmp_path)
    assert found.labels == ("background", "head") and (arrays(found) == [ONE, ONE[::-1]]).all()
    assert [image.random_sample for image in found.images] == [False, True]


def halved(mask):
    large = np.roll(np.kron(255 * mask, np.ones((2, 2), np.uint8)), 1, axis=0)
    large[9, 7] = large[9:11, 9] = 0
    return Image.fromarray(large).reduce(2)


def feathered(mask):
    picture = Image.new("RGBA", mask.shape[::-1], "red")
    picture.putalpha(greys(255)(mask).filter(ImageFilter.GaussianBlur(1)))
    return picture


@pytest.mark.parametrize(
    "soften", [halved, feathered, lambda mask: greys(255)(mask).filter(ImageFilter.GaussianBlur(2.5))]
)
def test_soft_edges_are_cut_at_half(tmp_path, soften):
    found = read(lay_out(tmp_path, [soften(ONE)] * 2))
    assert len(found.labels) == 2 and (arrays(found) == ONE).mean() > 0.94


def test_one_soft_mask_does_not_empty_the_others(tmp_path):
    soft = greys(255)(ONE).filter(ImageFilter.GaussianBlur(0.5))
    assert (arrays(read(lay_out(tmp_path, [greys(1)(ONE), greys(1)(ONE), soft]))) == ONE).all()


def test_a_faint_mask_among_soft_ones_is_named(tmp_path, caplog):
    speck = 0 * ONE
    speck[5:7, 5:7] = 1
    found = read(lay_out(tmp_path, [greys(255)(each).filter(ImageFilter.GaussianBlur(1.2)) for each in (ONE, speck)]))
    assert not arrays(found)[1].any() and "'masks/1.png' is so faint" in caplog.text


def test_pale_paint_survives_beside_a_soft_brush(tmp_path):
    picture = feathered(ONE)
    picture.paste((0, 0, 255, 110), (14, 6, 22, 18))
    assert ((arrays(read(lay_out(tmp_path, [picture] * 2))) == 1) == (TWO == 2)).all()


@pytest.mark.parametrize("paint", [greys(100, 100), greys(128, 128), greys(100, 200), greys(128, 255)])
@pytest.mark.parametrize("resampling", [Image.Resampling.BILINEAR, Image.Resampling.BOX, Image.Resampling.LANCZOS])
def test_the_soft_edges_of_grey_outlines_are_not_taken_for_classes(tmp_path, paint, resampling):
    resized = paint(TWO).resize((192, 160), Image.Resampling.NEAREST).rotate(10).resize((48, 40), resampling)
    with pytest.raises(DataError, match=r"'masks/0\.png'.* some values lie only along edges"):
        read(lay_out(tmp_path, [resized] * 3))


def test_lines_and_specks_of_other_classes_are_no_soft_edge(tmp_path):
    lines, specks = np.zeros_like(ONE), ONE.copy()
    lines[3], lines[9] = 1, 2
    specks[0, 1], specks[0, 5] = 2, 3
    assert (arrays(read(lay_out(tmp_path / "a", [greys(100, 200)(lines)] * 2))) == lines).all()
    assert (arrays(read(lay_out(tmp_path / "b", [greys(1, 2, 3)(specks)] * 2))) == specks).all()


def test_thin_grey_classes_are_no_soft_edge(tmp_path):
    stripes = np.tile(np.array([*range(11), 0], np.uint8).repeat(2), (20, 1))
    assert (arrays(read(lay_out(tmp_path, [Image.fromarray(20 * stripes)] * 2))) == stripes).all()


def test_many_classes_with_a_border_are_not_taken_for_soft_edges(tmp_path):
    many = np.tile(np.array([*range(11), 255] * 2, np.uint8), (20, 1))
    with pytest.raises(DataError, match="hold the value 255"):
        read(lay_out(tmp_path, [Image.fromarray(many)] * 2))


def test_an_inverted_mask_is_pointed_out(tmp_path, caplog):
    read(lay_out(tmp_path, map(greys(255), [ONE, ONE, 1 - ONE])))
    assert "corners are marked in 1 mask, such as 'masks/2.png'" in caplog.text


@pytest.mark.parametrize(("image", "mask"), [("img_0", "mask_{}.png"), ("case0_0000", "case{}.png")])
def test_an_images_name_may_have_an_affix_too(tmp_path, image, mask):
    lay_out(tmp_path, [greys(1)(ONE)], mask_name=mask)
    (tmp_path / "images/0.jpg").rename(tmp_path / f"images/{image}.jpg")
    assert (arrays(read(tmp_path)) == ONE).all()


def test_jpeg_masks_are_cut_at_half(tmp_path, caplog):
    assert (arrays(read(lay_out(tmp_path, [greys(255)(ONE)] * 2, mask_name="{}.jpg"))) == ONE).all()
    assert "Soft edges in 2 masks" in caplog.text


@pytest.mark.parametrize("paint", [greys(1, 2), greys(128, 255)])
def test_jpeg_masks_of_several_classes_are_refused(tmp_path, paint):
    with pytest.raises(DataError, match="is a JPEG"):
        read(lay_out(tmp_path, [paint(TWO)] * 2, mask_name="{}.jpg"))


@pytest.mark.parametrize("names", [None, ("background", "head")])
@pytest.mark.parametrize(("usual", "stray"), [(255, 7), (255, 128), (1, 2), (1, 255)])
def test_a_value_that_fits_no_class_is_named(tmp_path, names, usual, stray):
    masks = [greys(usual)(ONE)] * 3 + [greys(usual, stray)(TWO)]
    with pytest.raises(DataError, match=f"'masks/3.png' holds the value {stray}, which fits no class"):
        read(lay_out(tmp_path, masks), names)


def test_a_border_of_255_is_not_taken_for_a_class(tmp_path):
    bordered = TWO.copy()
    bordered[0, 5:9] = 3
    with pytest.raises(DataError, match="hold the value 255"):
        read(lay_out(tmp_path, [greys(1, 2, 255)(bordered)] * 3))


def test_a_mask_of_another_size_is_named(tmp_path):
    found = read(lay_out(tmp_path, [greys(1)(ONE), greys(1)(ONE.T)]))
    with pytest.raises(DataError, match=r"'masks/1\.png' is 20 x 24, but 'images/1\.jpg' is 24 x 20"):
        ImageSet(found.images, Preprocessing(size=8))


def test_a_damaged_or_missing_mask_is_named(tmp_path):
    lay_out(tmp_path, [greys(1)(ONE), None])
    with pytest.raises(DataError, match=r"No mask for 1 image: 'images/1\.jpg'"):
        read(tmp_path)
    assert len(read(tmp_path, blank="skip").images) == 1
    assert (arrays(read(tmp_path, blank="empty")) == [ONE, 0 * ONE]).all()
    (tmp_path / "masks/1.png").write_bytes((tmp_path / "masks/0.png").read_bytes()[:50])
    with pytest.raises(DataError, match=r"Cannot read the mask .*1\.png"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("names", "mask_name", "part"),
    [
        (("Images", "Ground Truth"), "{}_mask.png", None),
        (("JPEGImages", "SegmentationClass"), "{}.jpg.png", None),
        (("scans", "annotations"), "mask_{}.tif", None),
        (("validation/images", "validation/labels"), "{}.png", "val"),
        (("images/test", "masks/test"), "{}_segmentation.bmp", "test"),
    ],
)
def test_parallel_folders(tmp_path, names, mask_name, part):
    truth = [ONE, ONE[::-1]]
    found = read(lay_out(tmp_path, map(greys(255), truth), names=names, mask_name=mask_name))
    assert (arrays(found) == truth).all()
    assert {image.part for image in found.images} == {part}


def test_a_folder_with_a_table_keeps_its_patients(tmp_path):
    lay_out(tmp_path, [greys(1)(ONE), greys(1)(ONE[::-1])])
    write_table(
        tmp_path / "labels.csv",
        [("Image", "Mask path", "Patient"), ("0.jpg", "masks/1.png", "A"), ("1.jpg", "masks/0.png", "B")],
    )
    found = read(tmp_path)
    assert [image.group for image in found.images] == ["a", "b"]
    assert (arrays(found) == [ONE[::-1], ONE]).all()

"""The mathematics of masks, against plain implementations, and their geometry."""

import itertools
import tracemalloc

import numpy as np
import onnx
import pydicom
import pytest
import torch
from PIL import Image
from scipy.special import expit, softmax

from demur import Predictor
from demur.bundle import load_bundle
from demur.images import masks
from demur.runtime import sigmoid
from demur.runtime.options import SamplerOptions
from demur.runtime.outlines import OutlineSums
from demur.sampling.compiling import checked_network, probe_inputs, trace
from demur.sampling.folding import FoldedPointwise
from demur.tasks import mask as mask_task
from demur.tasks.mask import dice
from demur.training.augment import AUGMENTATIONS, augment_with_masks
from support import encode
from support.scenes import decoded, draw_blob, plain_dice


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("chunk", [1, 4, 11])
def test_running_sums_give_what_all_samples_at_once_do(outputs, chunk):
    rng = np.random.default_rng(outputs)
    logits = (rng.normal(0, 3, (1, outputs, 36)) + rng.normal(0, 1, (11, outputs, 36))).astype(np.float32)
    sums = OutlineSums("sigmoid" if outputs == 1 else "softmax")
    for start in range(0, 11, chunk):
        sums.add(logits[start : start + chunk])
    found = sums.outline()

    probabilities = expit(np.concatenate([-logits, logits], 1)) if outputs == 1 else softmax(logits, axis=1)
    mean, drawn = probabilities.mean(0), probabilities.argmax(1)
    agreements, expected = [], []
    for label in range(1, len(mean)):
        pairs = list(itertools.combinations(drawn == label, 2))
        agreements.append(sum(2 * (a & b).sum() for a, b in pairs) / sum(a.sum() + b.sum() for a, b in pairs))
        inside = mean.argmax(0) == label
        expected.append(2 * mean[label][inside].sum() / (inside.sum() + mean[label].sum()))
    assert found.mean.reshape(len(mean), -1) == pytest.approx(mean, abs=1e-5)
    assert found.variance.ravel() == pytest.approx(probabilities.var(0).max(0), abs=1e-5)
    assert (found.agreement, found.expected_dice) == pytest.approx((min(agreements), min(expected)), abs=1e-5)
    assert sums.shares == pytest.approx(np.array([np.bincount(each, minlength=len(mean)) / 36 for each in drawn]))


def test_the_stored_sigmoid_is_one_node_and_right():
    made = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> sigmoid (float[n] x) => (float[n] y) {y = Sigmoid(x)}'
    )
    assert onnx.load(sigmoid.GRAPH) == made
    logits = np.linspace(-100, 100, 20_000, dtype=np.float32).reshape(2, -1)
    found = sigmoid.sigmoid(logits)
    assert found == pytest.approx(expit(logits), abs=1e-6) and found.min() >= 0 and found.max() <= 1 + 1e-6


def test_an_empty_answer_is_as_sure_as_the_share_of_empty_samples():
    logits = np.full((10, 1, 16), -9, np.float32)
    logits[:3, 0, 5] = 9
    sums = OutlineSums("sigmoid")
    sums.add(logits)
    assert (sums.outline().agreement, sums.outline().expected_dice) == pytest.approx((0.7, 0.7), abs=1e-3)


@pytest.mark.parametrize(("activation", "value"), [("sigmoid", np.nan), ("softmax", np.inf), ("none", 1.5)])
def test_outputs_that_are_no_probabilities_show(activation, value):
    outputs, sums = np.full((4, 2 if activation == "softmax" else 1, 16), 0.2, np.float32), OutlineSums(activation)
    outputs[2, 0, 3] = value
    sums.add(outputs)
    assert np.isnan(sums.shares).all()


def test_dice_is_that_of_the_worst_label():
    truth = np.array([[1, 1, 1, 1, 1, 1, 2, 2]], np.uint8)
    assert dice(np.array([[1, 1, 1, 1, 1, 1, 2, 0]], np.uint8), truth) == pytest.approx(2 / 3)
    assert dice(np.array([[1, 1, 1, 1, 1, 3, 2, 2]], np.uint8), truth) == 0
    assert (dice(0 * truth, 0 * truth), dice(0 * truth, truth), dice(truth, 0 * truth)) == (1, 0, 0)


def test_a_mask_is_enlarged_as_torch_would_also_in_strips(monkeypatch):
    logits = np.random.default_rng(0).normal(0, 2, (3, 8, 8)).astype(np.float32)
    expected = torch.nn.functional.interpolate(torch.tensor(logits)[None], (45, 70), mode="bilinear")[0].argmax(0)
    monkeypatch.setattr(masks, "STRIP_PIXELS", 500)
    assert (masks.draw_mask(softmax(logits, axis=0), 70, 45) != expected.numpy()).sum() <= 2


def test_the_mask_fits_the_blob_and_the_areas_fit_the_mask(outliner):
    image, truth = draw_blob(np.random.default_rng(1))
    found = outliner.predict(image)
    drawn = decoded(found.mask.png)
    assert (found.task, found.label, found.classes) == ("mask", None, [])
    assert drawn.shape == decoded(found.mask.variance_png).shape == (40, 48)
    assert set(np.unique(drawn)) == {0, 1} and plain_dice(drawn, truth) > 0.85
    assert dict(found.mask.areas["blob"]) == {"pixels": drawn.sum(), "mm2": None}
    assert decoded(found.mask.variance_png).max() > 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_mask_lies_on_the_upright_picture(outliner, orientation):
    image = draw_blob(np.random.default_rng(2))[0]
    turn, exif = Image.Transpose, Image.Exif()
    undo = [
        None,
        turn.FLIP_LEFT_RIGHT,
        turn.ROTATE_180,
        turn.FLIP_TOP_BOTTOM,
        turn.TRANSPOSE,
        turn.ROTATE_90,
        turn.TRANSVERSE,
        turn.ROTATE_270,
    ][orientation - 1]
    exif[0x0112] = orientation
    stored = encode(image if undo is None else image.transpose(undo), exif=exif)
    assert outliner.predict(stored).mask.png == outliner.predict(image).mask.png


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_a_large_file_gets_a_mask_of_its_own_size_though_it_is_decoded_smaller(outliner, kind):
    image, truth = (each.resize((2401, 1999)) for each in draw_blob(np.random.default_rng(3)))
    assert plain_dice(decoded(outliner.predict(encode(image, kind)).mask.png), np.asarray(truth) > 127) > 0.8


def dicom_of(image, **fields):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(np.asarray(image), "MONOCHROME2", 8)
    dataset.update(fields)
    file = pydicom.filebase.DicomBytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def region(centimetres, kind=1, units=3):
    directions = {"PhysicalUnitsXDirection": units, "PhysicalUnitsYDirection": 3}
    return item(RegionSpatialFormat=kind, PhysicalDeltaX=centimetres, PhysicalDeltaY=centimetres, **directions)


@pytest.mark.parametrize(
    ("fields", "pixel_mm2"),
    [
        ({"PixelSpacing": [0.5, 0.2]}, 0.1),
        ({"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 3])])]}, 6),
        ({"SequenceOfUltrasoundRegions": [region(0.03), region(0.5, kind=3, units=4)]}, 0.09),
        ({"SequenceOfUltrasoundRegions": [region(0.03), region(0.04)]}, None),
        ({"ImagerPixelSpacing": [0.1, 0.1]}, None),
        ({"PixelSpacing": [0, 0]}, None),
        ({"PixelSpacing": [0.5]}, None),
        ({}, None),
    ],
)
def test_areas_in_square_millimetres(outliner, fields, pixel_mm2):
    area = outliner.predict(dicom_of(draw_blob(np.random.default_rng(4))[0], **fields)).mask.areas["blob"]
    assert area.pixels > 100
    assert area.mm2 == (pixel_mm2 and pytest.approx(pixel_mm2 * area.pixels))


@pytest.mark.parametrize("views", [(), ("flip",), ("flip", "turn")])
def test_chunks_views_and_engines_agree(outliner_model, monkeypatch, views):
    bundle, (image, truth) = load_bundle(outliner_model).with_manifest(views=views), draw_blob(np.random.default_rng(5))
    predictor = Predictor(bundle)
    [whole] = predictor.assess([predictor.read(image)]).outlines
    monkeypatch.setattr(mask_task, "CHUNK_OUTPUTS", 1)
    literal = Predictor(bundle, options=SamplerOptions(device="cpu", engine="replicate"))
    [chunked] = literal.assess([predictor.read(image)]).outlines
    assert chunked.mean == pytest.approx(whole.mean, abs=1e-4)
    assert chunked.variance == pytest.approx(whole.variance, abs=1e-4)
    assert plain_dice(decoded(predictor.predict(image).mask.png), truth) > 0.85


def test_no_more_than_a_chunk_of_maps_is_held_however_many_samples_there_are(outliner_model, monkeypatch):
    monkeypatch.setattr(mask_task, "CHUNK_OUTPUTS", 50 * 32 * 32)
    predictor = Predictor(outliner_model, samples=5000)
    pixels = predictor.read(draw_blob(np.random.default_rng(6))[0])
    tracemalloc.start()
    predictor.assess([pixels])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 16 * 16 * 4 / 4


def test_the_dropout_of_the_unet_folds_into_its_last_layer(outliner_model):
    example = probe_inputs((3, 32, 32))
    split = trace(checked_network(load_bundle(outliner_model).network(), example, features=True), example)
    assert isinstance(split.sampled.folded, FoldedPointwise)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation_keeps_a_mask_on_its_image(name):
    marked = torch.zeros(64, 1, 24, 24)
    marked[:, :, 3:11, 5:20] = 1
    images, moved = augment_with_masks((0.2 + 0.6 * marked).repeat(1, 3, 1, 1), marked, [name])
    brighter = images.mean(1, keepdim=True) > (images.amin((1, 2, 3), True) + images.amax((1, 2, 3), True)) / 2
    assert plain_dice(brighter, moved > 0.5) > 0.95
    assert torch.equal(moved, marked) == (name not in ("flip", "turn", "shift", "warp"))

"""Graphs as other tools write them, each against ONNX Runtime on the untouched file."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from demur import Predictor
from demur.bundle import load_bundle
from demur.compiling.quantise import quantization
from demur.runtime.anatomy import Site
from demur.runtime.engine import onnxruntime
from demur.runtime.masks import draw_masks
from support import noise, run_cli

RNG = np.random.default_rng(0)
WEIGHTS = {
    "k": 0.3 * RNG.normal(size=(32, 3, 3, 3)),
    "w": RNG.normal(size=(32, 3)),
    "v": RNG.normal(size=(32, 32)) / 4,
    "order": np.eye(3)[[2, 0, 1]],
    "rate": np.array(0.4),
    "gain": np.array(1 / 0.6),
    "zero": np.array(0),
    "bias": np.array([3, -2, 1]),
}
WEIGHTS["wt"] = WEIGHTS["w"].T
TRUNK = "c = Conv(x, k) r = Relu(c) g = GlobalAveragePool(r) f = Flatten(g)"
PLAIN = "y = MatMul(f, w)"
IMAGE = noise(8, 8, 3) // np.uint8([1, 2, 4])
PIXELS = (IMAGE.transpose(2, 0, 1)[None] / 255).astype(np.float32)


@pytest.fixture
def write(tmp_path):
    def write(head=PLAIN, *, kind="float", inputs="", before="", functions="", metadata=None, shape="[N, 3]"):
        source = "x" if not before else "raw"
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "own": 1]>
            net ({"uint8" if before else kind}[N, 3, 8, 8] {source}{inputs}) => ({kind}{shape} y)
            {{ {before} {TRUNK} {head} }} {functions}""")
        dtype = {"float": np.float32, "float16": np.float16, "double": np.float64}[kind]
        model.graph.initializer.extend(numpy_helper.from_array(v.astype(dtype), name) for name, v in WEIGHTS.items())
        onnx.helper.set_model_props(model, metadata or {})
        onnx.save(model, tmp_path / "net.onnx")
        return tmp_path / "net.onnx"

    return write


def imported(file, *flags):
    done = run_cli("import", file, "--out", file.parent / "model", "--force", *(flags or ("--labels", "a,b,c")))
    assert done.code == 0, done.err
    return Predictor(file.parent / "model")


def refusal(file):
    done = run_cli("import", file, "--labels", "a,b,c", "--out", file.parent / "model")
    assert done.code == 1 and not (file.parent / "model").exists()
    return done.err.splitlines()[-1]


def untouched(file, pixels=PIXELS):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(file, options)
    return session.run(None, {session.get_inputs()[0].name: pixels})[0].astype(float)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def plain_draws(rate, order=slice(None)):
    windows = np.lib.stride_tricks.sliding_window_view(PIXELS[0], (3, 3), axis=(1, 2))
    features = np.einsum("chwij,ocij->ohw", windows, WEIGHTS["k"]).clip(0).mean((1, 2))
    [masks] = draw_masks([Site(rate, (32,), 0)], 0, 0, 50)
    return softmax((features * masks) @ WEIGHTS["w"])[:, order]


def draws_of(predictor):
    return predictor.assess([predictor.read(IMAGE)]).draws[0]


BRANCHES = (
    "then_branch = t () => (float[N, 32] a) { a = Dropout(f, rate, training) }, "
    "else_branch = e () => (float[N, 32] b) { b = Identity(f) }"
)
COINS = "u = RandomUniformLike(f) keep = GreaterOrEqual(u, rate) s = Mul(f, gain)"
DROPOUTS = {
    "value_float": {"head": "p = Constant<value_float = 0.4>() d = Dropout(f, p)"},
    "behind Identity and Cast": {"head": "i = Identity(rate) p = Cast<to = 1>(i) d = Dropout(f, p)"},
    "computed": {"head": "p = Add(rate, zero) d = Dropout(f, p)"},
    "function": {
        "head": "d = own.Head(f, rate)",
        "functions": '<domain: "own", opset_import: ["": 17]> Head (a, p) => (b) { b = Dropout(a, p) }',
    },
    "training as an input": {"head": "d = Dropout(f, rate, training)", "inputs": ", bool training"},
    "in a branch": {"head": f"d = If(training) <{BRANCHES}>", "inputs": ", bool training"},
    "by hand, with Where": {"head": f"{COINS} d = Where(keep, s, zero)"},
    "by hand, with Mul": {"head": f"{COINS} m = Cast<to = 1>(keep) d = Mul(m, s)"},
    "by hand, scaled last": {"head": f"{COINS} m = Cast<to = 1>(keep) e = Mul(f, m) d = Mul(e, gain)"},
    "by hand, with scaled coins": {"head": f"{COINS} m = Cast<to = 1>(keep) e = Mul(gain, m) d = Mul(f, e)"},
}


@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_however_it_is_written(write, name):
    form = DROPOUTS[name]
    predictor = imported(write(**form | {"head": f"{form['head']} y = MatMul(d, w)"}))
    np.testing.assert_allclose(draws_of(predictor), plain_draws(0.4), atol=1e-5)


@pytest.mark.filterwarnings("ignore")  # the exporter's, of training mode
@pytest.mark.parametrize("any_batch", [False, True])
def test_a_dropout_of_whole_channels_as_torch_exports_it(tmp_path, any_batch):
    trunk = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    head = nn.Sequential(nn.Flatten(), nn.Linear(8 * 6 * 6, 3), nn.Softmax(1))
    network, example = nn.Sequential(trunk, nn.Dropout2d(0.3), head), torch.zeros(1 + any_batch, 3, 8, 8)
    sizes = [{0: "batch"}] if any_batch else None
    torch.onnx.export(network, (example,), tmp_path / "net.onnx", dynamic_shapes=sizes, verbose=False)

    [masks] = draw_masks([Site(0.3, (8, 1, 1), 0)], 0, 0, 50)
    expected = head(trunk(torch.from_numpy(PIXELS)) * torch.from_numpy(masks)).detach()
    np.testing.assert_allclose(draws_of(imported(tmp_path / "net.onnx")), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "order"),
    [
        ('y = Einsum<equation = "bf,fc->bc">(f, w)', [0, 1, 2]),
        ("t = Transpose(f) z = MatMul(wt, t) y = Transpose(z)", [0, 1, 2]),
        ("z = MatMul(f, w) y = MatMul(z, order)", [1, 2, 0]),
        ("z = MatMul(f, w) p = Softmax(z) y = MatMul(p, order)", [1, 2, 0]),
        ("y = MatMul(f, w) unused = MatMul(f, v)", [0, 1, 2]),
        ("z = MatMul(f, w) y = LogSoftmax(z)", [0, 1, 2]),
        ("z = MatMul(f, w) l = LogSoftmax(z) y = Exp(l)", [0, 1, 2]),
        ("z = MatMul(f, w) e = Exp(z) n = ReduceL1<axes = [1]>(e) y = Div(e, n)", [0, 1, 2]),
        ("z = MatMul(f, w) p = Softmax(z) y = Clip(p, zero)", [0, 1, 2]),
    ],
)
def test_added_dropout_goes_before_the_real_last_layer_and_softmax_is_taken_once(write, head, order):
    np.testing.assert_allclose(draws_of(imported(write(head))), plain_draws(0.2, order), atol=1e-5)


def test_each_of_two_heads_gets_dropout(write):
    predictor = imported(write("h = MatMul(f, v) a = MatMul(h, w) b = MatMul(f, w) y = Add(a, b)"))
    assert len(predictor.sampler.anatomy.sites) == 2


def test_sigmoid_scores_are_told_from_small_logits(write):
    assert imported(write("z = MatMul(f, w) s = Sigmoid(z) y = Add(s, zero)")).manifest.activation == "none"
    assert imported(write("z = MatMul(f, w) y = Clip(z, zero, rate)")).manifest.activation == "softmax"


ONE_COIN = "u = RandomUniform<shape = [1, 1]>() keep = Less(u, rate)"
BY_PRODUCT_AND_MEAN = """a = Constant<value_ints = [1]>() u = Unsqueeze(f, a) m = Mul(u, wt)
    y = ReduceMean<axes = [2], keepdims = 0>(m)"""


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (BY_PRODUCT_AND_MEAN, "a Mul node"),
        ("u = RandomNormalLike(f) d = Mul(f, u) y = MatMul(d, w)", "random numbers in a RandomNormalLike"),
        (f"{ONE_COIN} d = Where(keep, f, zero) y = MatMul(d, w)", "random numbers in a RandomUniform"),
        ("z = MatMul(f, w) p = Softmax(z) h = Constant<value_float = 100.0>() y = Mul(p, h)", "percentages"),
    ],
)
def test_what_cannot_be_sampled_faithfully_is_refused(write, head, cause):
    assert cause in refusal(write(head))


class Examples(quantization.CalibrationDataReader):
    def __init__(self, first=PIXELS):
        others = np.random.default_rng(0).random((4, 1, 3, 8, 8), "f")
        self.feeds = ({"x": pixels} for pixels in [first, *others])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("ending", ["Softmax", "Identity"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_graph(write, tmp_path, form, ending):
    file, quantised = write(f"z = MatMul(f, w) y = {ending}(z)"), tmp_path / "int8.onnx"
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(file, quantised, **unsigned)
    else:
        kind = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(file, quantised, Examples(), **kind, **unsigned)
    predictor, theirs = imported(quantised), untouched(quantised)
    expected = theirs if ending == "Softmax" else softmax(theirs)
    beside_another = predictor.without_dropout(np.concatenate([PIXELS, 1 - PIXELS]))
    np.testing.assert_allclose(beside_another[:1], expected, atol=0.01)
    assert np.array_equal(beside_another[:1], predictor.without_dropout(PIXELS))
    assert np.abs(draws_of(predictor) - plain_draws(0.2)).mean() < 0.03


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic", "in Constant nodes"])
def test_signed_weights_give_the_right_answer_also_where_they_would_overflow(write, tmp_path, form):
    """Without VNNI, white pixels overflow. On any processor, the stored graph must have no such weights left."""
    file, quantised, white = write(), tmp_path / "int8.onnx", np.ones_like(PIXELS)
    if form == "dynamic":
        quantization.quantize_dynamic(file, quantised, per_channel=True)
    else:
        kind = quantization.QuantFormat.QOperator if form == "QOperator" else quantization.QuantFormat.QDQ
        unsigned = {"activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(file, quantised, Examples(white), quant_format=kind, per_channel=True, **unsigned)
    if form == "in Constant nodes":  # as torch writes them
        model = onnx.load(quantised)
        while model.graph.initializer:
            tensor = model.graph.initializer.pop()
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
        onnx.save(model, quantised)
    exact, found = untouched(file, white), imported(quantised).sampler.without_dropout(white)
    np.testing.assert_allclose(found, exact, atol=0.02 * np.abs(exact).max())
    stored = onnx.load_from_string(load_bundle(tmp_path / "model").files["graph"]).graph.initializer
    kinds = {each.data_type for each in stored if len(each.dims) > 1}
    assert onnx.TensorProto.UINT8 in kinds and onnx.TensorProto.INT8 not in kinds


def test_nor_do_weights_that_are_quantised_as_the_graph_loads(write, tmp_path):
    file, white, as_floats = write(), np.ones_like(PIXELS), {"AddQDQPairToWeight": True}
    quantization.quantize_static(
        file, tmp_path / "int8.onnx", Examples(white), per_channel=True, extra_options=as_floats
    )
    exact, found = untouched(file, white), imported(tmp_path / "int8.onnx").sampler.without_dropout(white)
    np.testing.assert_allclose(found, exact, atol=0.02 * np.abs(exact).max())


def test_batch_normalisation_exported_in_training_mode_uses_its_stored_statistics(write):
    constants = "one = Constant<value_floats = [1.0, 1.0, 1.0]>() variance = Constant<value_floats = [4.0, 1.0, 9.0]>()"
    normalising = "y, new_mean, new_variance = BatchNormalization<training_mode = 1>(z, one, one, bias, variance)"
    expected = (untouched(write()) - WEIGHTS["bias"]) / [2, 1, 3] + 1
    predictor = imported(write(f"z = MatMul(f, w) {constants} {normalising}"))
    np.testing.assert_allclose(predictor.sampler.without_dropout(PIXELS), expected, atol=1e-4)


def test_a_graph_that_was_quantised_while_it_dropped_units(write, tmp_path):
    """Its scales before and after the Dropout differ."""
    file = write("on = Constant<value = bool {1}>() d = Dropout(f, rate, on) y = Gemm(d, w, bias)")
    quantization.quantize_static(file, tmp_path / "int8.onnx", Examples())
    exact = untouched(write("y = Gemm(f, w, bias)"))
    found = imported(tmp_path / "int8.onnx").sampler.without_dropout(PIXELS)
    # Rounding twice costs 1 to 3%, by the units that were dropped. A bias left in the wrong scale costs far more.
    np.testing.assert_allclose(found, exact, atol=0.05 * np.abs(exact).max())


def test_half_precision_and_bytes(write):
    half = imported(write("d = Dropout(f, rate) y = MatMul(d, w)", kind="float16"))
    np.testing.assert_allclose(draws_of(half), plain_draws(0.4), atol=0.005)
    scaling = "as_float = Cast<to = 1>(raw) white = Constant<value_float = 255.0>() x = Div(as_float, white)"
    np.testing.assert_allclose(draws_of(imported(write(before=scaling))), plain_draws(0.2), atol=1e-5)


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'ant', 2: 'fly', 1: 'bee'}"},
        {"id2label": '{"2": "fly", "0": "ant", "1": "bee"}'},
        {"label2id": '{"bee": 1, "ant": 0, "fly": 2}'},
        {"classes": "3", "Labels": "ant, bee, fly"},
        {"class_names": '["ant", "bee", "fly"]'},
        {"classes": "[np.str_('ant'), np.str_('bee'), np.str_('fly')]"},
        {"classes": "dict_keys(['ant', 'bee', 'fly'])"},
        {"classes": "[ant, bee, fly]"},
        {"labels": '["LABEL_0", "LABEL_1", "LABEL_2"]', "label2id": '{"old": 0, "head": 1}', "names": "ant;bee;fly"},
    ],
    ids=str,
)
def test_its_metadata_names_its_classes(write, metadata):
    assert imported(write(metadata=metadata), "--seed", 0).info.labels == ["ant", "bee", "fly"]


@pytest.mark.parametrize(
    ("metadata", "as_fed"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8"}, PIXELS[:, ::-1]),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, 2 * PIXELS - 1),
        ({"image.nominalpixelrange": "NominalRange_16_235"}, 16 + 219 * PIXELS),
        ({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}, 255 * PIXELS[:, ::-1]),
        (
            {"channel_order": "BGR", "mean": "[100, 110, 120]", "std": "[50, 50, 50]"},
            (255 * PIXELS[:, ::-1] - np.float32([100, 110, 120])[:, None, None]) / 50,
        ),
        ({"mean": "tensor([0.5000, 0.5000, 0.5000])", "std": "array([0.5], dtype=float32)"}, 2 * PIXELS - 1),
        ({"Image.NominalPixelRange": "NominalRange_0_255", "mean": "0", "std": "1"}, 255 * PIXELS),
    ],
    ids=range(7),
)
def test_its_metadata_says_how_to_feed_it(write, metadata, as_fed):
    file = write(metadata=metadata)
    predictor = imported(file)
    found = predictor.sampler.without_dropout(predictor.manifest.preprocessing.normalise(predictor.read(IMAGE)[None]))
    np.testing.assert_allclose(found, untouched(file, as_fed.copy()), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("metadata", [{"mean": "as ImageNet's"}, {"Image.NominalPixelRange": "0-255"}], ids=str)
def test_flags_stand_in_for_metadata_that_cannot_be_read(write, metadata):
    assert "Pass --mean and --std" in refusal(write(metadata=metadata))
    predictor = imported(write(metadata=metadata), "--labels", "a,b,c", "--mean", 0, "--std", 1)
    np.testing.assert_allclose(draws_of(predictor), plain_draws(0.2), atol=1e-5)


@pytest.mark.parametrize(
    "head",
    [
        "s = Squeeze(f) y = MatMul(s, w)",
        "z = MatMul(f, w) y = Squeeze(z)",
        "z = MatMul(f, w) first = Constant<value_int = 0>() row = Gather(z, first) y = Softmax(row)",
    ],
)
def test_a_graph_that_loses_its_batch_answers_one_image_and_several(write, head):
    predictor = imported(write(head, shape="[3]"))
    np.testing.assert_allclose(draws_of(predictor), plain_draws(0.2), atol=1e-5)
    several = predictor.assess([predictor.read(image) for image in (255 - IMAGE, IMAGE, IMAGE // 2)]).draws
    np.testing.assert_allclose(several[1], plain_draws(0.2), atol=1e-5)


def test_a_branch_that_does_more_than_drop_is_caught_by_the_check(write):
    branches = BRANCHES.replace("a = Dropout(f,", "s = Mul(f, gain) a = Dropout(s,")
    file = write(f"d = If(training) <{branches}> y = MatMul(d, w)", inputs=", bool training")
    assert "not the one that ONNX Runtime runs: on a plain picture" in refusal(file)


def test_a_file_of_labels_may_repeat_a_name(write, tmp_path):
    (tmp_path / "names.txt").write_text("crane\nstork\ncrane\n")
    predictor = imported(write(), "--labels-file", tmp_path / "names.txt")
    assert predictor.info.labels == ["crane (0)", "stork", "crane (2)"]


def test_faulty_names_are_not_passed_over_for_placeholders(write):
    file = write(metadata={"labels": '["LABEL_0", "LABEL_1", "LABEL_2"]', "id2label": '{"0": "a", "2": "b", "3": "c"}'})
    done = run_cli("import", file, "--out", file.parent / "model")
    assert done.code == 1 and "own list of labels" in done.err

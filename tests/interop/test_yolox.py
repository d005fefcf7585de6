"""`jaxnet import` against the original in ONNX Runtime, and against OpenCV's reader of Darknet's files."""

import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import jaxnet
from jaxnet.cli.main import main
from jaxnet.network.calibration import candidates_after_calibration
from tests.interop.support import assert_branches_change_no_box
from tests.interop.tiny_yolox import CLASSES, Style, cell_grid, tiny_yolox

PLAIN = Style()
FEEDS = {
    "bgr": lambda rgb: rgb[..., ::-1],
    "normalised-rgb": lambda rgb: (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "rgb": lambda rgb: rgb / 255,
}


def original_predictions(path, images, trained_on="bgr"):
    """Relative boxes, objectness and scores of an export without decoding, for RGB images."""
    _, height, width, _ = images.shape
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    fed = FEEDS[trained_on](images).transpose(0, 3, 1, 2).astype(np.float32)
    rows = np.concatenate([session.run(None, {name: image[None]})[0] for image in fed])
    corners, strides = cell_grid(height, width)
    pixels = np.concatenate([rows[..., :2] + corners, np.exp(rows[..., 2:4])], axis=2) * strides
    return pixels / [width, height, width, height], rows[..., 4], rows[..., 4:5] * rows[..., 5:]


def assert_same_predictions(model, path, images, trained_on="bgr"):
    boxes, _, scores = original_predictions(path, images, trained_on)
    found = candidates_after_calibration(model, images)  # the import has compiled this
    assert scores.std() > 1e-3
    np.testing.assert_allclose(found.cxcywh, boxes, atol=2e-3)
    np.testing.assert_allclose(found.scores, scores, atol=2e-3)


def opencv_rows(stem, image):
    net = cv2.dnn.readNetFromDarknet(f"{stem}.cfg", f"{stem}.weights")
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    return np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))


def load_imported(stem):
    return jaxnet.load(f"{stem}.cfg", f"{stem}.weights")


def noise_images():
    return np.random.default_rng(0).integers(256, size=(2, PLAIN.height, PLAIN.width, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The stem of a tiny YOLOX's ONNX file, and of the cfg and weights that the command made of it."""
    stem = tmp_path_factory.mktemp("yolox") / "tiny-0.1"
    onnx.save(tiny_yolox(PLAIN), f"{stem}.onnx")
    assert main(["import", f"{stem}.onnx", "--out", str(stem)]) == 0
    return stem


def test_a_dense_yolox_gives_its_boxes_in_jaxnet_and_opencv(tiny):
    images = noise_images()
    assert_same_predictions(load_imported(tiny), f"{tiny}.onnx", images)
    boxes, objectness, _ = original_predictions(f"{tiny}.onnx", images)
    rows = opencv_rows(tiny, images[0])
    np.testing.assert_allclose(rows[:, :4], boxes[0], atol=2e-3)
    np.testing.assert_allclose(rows[:, 4], objectness[0], atol=2e-3)


def test_the_cfg_is_ready_to_train(tiny):
    spec = load_imported(tiny).spec
    assert spec.options.input_shape == (PLAIN.height, PLAIN.width, 3)
    assert spec.letter_box
    assert spec.classes == CLASSES
    assert not spec.training_problems + spec.training_notices
    predictions = [spec.layers[head.site.index - 1].site.sources for head in spec.detectors]
    for sources in predictions:
        assert [spec.layers[index].out_shape.channels for index in sources] == [4, 1, CLASSES]
    convolutions = [layer for layer in spec.layers if layer.kind == "convolutional"]
    assert [layer.site.index for layer in convolutions if not layer.batch_normalize] == sorted(
        sum(predictions, ())
    )


@pytest.mark.parametrize(
    "style",
    [
        Style(opset=17, batch="any", verbose=True, decoded=True),
        pytest.param(Style(opset=9, batch=2, activation="Relu"), marks=pytest.mark.slow),
        pytest.param(Style(activation="LeakyRelu", depth=3, reach=12), marks=pytest.mark.slow),
    ],
    ids=["unfused and decoded", "old opset", "deeper with far centres"],
)
def test_other_exports(style, tmp_path):
    onnx.save(
        tiny_yolox(style), tmp_path / "net.onnx", save_as_external_data=style.verbose, convert_attribute=True
    )
    onnx.save(tiny_yolox(replace(style, batch=1, decoded=False)), tmp_path / "plain.onnx")
    jaxnet.import_model(tmp_path / "net.onnx", tmp_path / "net")
    assert_same_predictions(load_imported(tmp_path / "net"), tmp_path / "plain.onnx", noise_images())


def refusal(model, folder, capsys):
    """The message with which the command refuses a model or a file's content. It must leave nothing."""
    (folder / "net.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    assert main(["import", str(folder / "net.onnx"), "--out", str(folder / "out" / "net")]) == 1
    assert [path.name for path in folder.iterdir()] == ["net.onnx"]
    return capsys.readouterr().err


def last_node(model, operator):
    return [node for node in model.graph.node if node.op_type == operator][-1]


@pytest.mark.parametrize(
    ("activation", "operator", "new_operator", "attributes", "cause"),
    [
        ("Relu", "Relu", "Softsign", {}, "has no counterpart"),
        ("Relu", "Relu", "LeakyRelu", {"alpha": 0.2}, "has the slope 0.2"),
        ("Relu", "Add", "Mul", {}, "is a product other than SiLU's"),
        ("SiLU", "Resize", "Resize", {"mode": "linear"}, "does not enlarge by repeating"),
        ("SiLU", "Transpose", "Softmax", {}, "is no part of YOLOX's decoding"),
    ],
)
def test_a_foreign_node_is_refused_by_name(
    activation, operator, new_operator, attributes, cause, tmp_path, capsys
):
    model = tiny_yolox(Style(activation=activation))
    node = last_node(model, operator)
    node.CopyFrom(helper.make_node(new_operator, node.input, node.output, "culprit", **attributes))
    del model.graph.output[0].type.tensor_type.shape.dim[:]
    assert f"({new_operator} 'culprit') {cause}" in refusal(model, tmp_path, capsys)


@pytest.mark.parametrize("verbose", [False, True], ids=["fused", "unfused"])
def test_a_net_for_normalised_pixels_is_not_taken_for_one_for_bgr(verbose, tmp_path, capsys):
    model = tiny_yolox(Style(pixel_spread=2, verbose=verbose))
    assert "--trained-on normalised-rgb" in refusal(model, tmp_path, capsys)


@pytest.mark.parametrize(("trained_on", "pixel_spread"), [("normalised-rgb", 2), ("rgb", 0.5)])
def test_a_net_for_other_pixels_gives_its_boxes_once_they_are_named(trained_on, pixel_spread, tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(tiny_yolox(Style(pixel_spread=pixel_spread)), path)
    assert main(["import", str(path), "--out", str(tmp_path / "net"), "--trained-on", trained_on]) == 0
    model = load_imported(tmp_path / "net")
    assert not model.spec.training_problems + model.spec.training_notices
    assert_same_predictions(model, path, noise_images(), trained_on)


def test_another_decoding_fails_the_check(tmp_path, capsys):
    model = tiny_yolox(Style(decoded=True))
    last_node(model, "Add").op_type = "Mul"
    assert "differs from the original" in refusal(model, tmp_path, capsys)


def test_a_file_that_is_no_yolox_is_refused(tmp_path, capsys):
    whole = tiny_yolox(PLAIN).SerializeToString()
    for content in (b"", b"<html>Not found</html>", whole[: len(whole) // 2]):
        assert "no ONNX model, or it is cut short" in refusal(content, tmp_path, capsys)
    backbone = tiny_yolox(PLAIN)
    backbone.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=last_node(backbone, "MaxPool").output[0]))
    assert "this is no YOLOX" in refusal(backbone, tmp_path, capsys)


def test_the_extra_is_named_if_it_is_missing(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "[onnx]" in refusal(tiny_yolox(PLAIN), tmp_path, capsys)


@pytest.mark.parametrize("name", ["net.cfg", "net.weights"])
def test_no_file_is_replaced(name, tiny, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert main(["import", f"{tiny}.onnx", "--out", str(tmp_path / "net.cfg")]) == 1
    assert "exists already" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.slow
def test_yolox_nano(shared, tmp_path, optimized):
    original = shared / "models/yolox-nano/yolox_nano.onnx"
    jaxnet.import_model(original, tmp_path / "nano")
    model = load_imported(tmp_path / "nano")
    photos = sorted((shared / "coco-sample/images").rglob("*.jpg"))[:2]
    images = np.stack([cv2.resize(jaxnet.read_image(photo), (416, 416)) for photo in photos])
    assert_same_predictions(model, original, images)

    # OpenCV's batch norm has another epsilon than Darknet's.
    boxes, objectness, _ = original_predictions(original, images)
    rows = opencv_rows(tmp_path / "nano", images[0])
    is_object = objectness[0] > 0.1
    assert is_object.any()
    np.testing.assert_allclose(rows[is_object, :4], boxes[0, is_object], atol=2e-3)
    np.testing.assert_allclose(rows[:, 4], objectness[0], atol=5e-3)
    assert_branches_change_no_box(model, images[0], tmp_path)

    scores = jaxnet.evaluate(model, shared / "coco-sample/coco.data", devices=1)
    assert scores["coco_ap"] >= 0.31

"""Exports of nets with keypoints, oriented boxes or masks."""

import re
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

import jaxnet
from jaxnet.export.int8 import distortion, quantize
from jaxnet.export.int8_calibration import FloatNet
from jaxnet.export.nms import append_nms
from jaxnet.interop.onnx_session import open_session
from jaxnet.layers.heads.shapes import OrientedBoxHead
from jaxnet.shapes import shapes_of_net
from tests.support import ROOT, SHAPE_KINDS, run_onnx, shape_model

pytestmark = pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")

THRESHOLD = 0.2
OUTPUTS = {"pose": "keypoints", "obb": "corners", "segment": "masks"}


@pytest.fixture(scope="module", params=SHAPE_KINDS)
def net(request, tmp_path_factory):
    """A model, its plain export, which is checked against it, and what it detects in a stretched photo."""
    folder = tmp_path_factory.mktemp(request.param)
    model = shape_model(request.param, folder)
    model.export(folder / "plain.onnx")
    noise = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
    cv2.imwrite(str(folder / "photo.png"), cv2.resize(noise, (150, 90)))
    found = model.detect(folder / "photo.png", THRESHOLD)
    assert len(found) > 5
    return SimpleNamespace(task=request.param, folder=folder, model=model, found=found)


@pytest.fixture
def unchecked(net, monkeypatch):
    monkeypatch.setattr("jaxnet.export.graph.check_export", lambda *arguments: None)


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def assert_same_shapes(found, expected):
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.02)
    assert found.shapes.kind == expected.shapes.kind
    for name in expected.shapes.row_fields:
        tolerance = 1e-3 if name == "patches" else 0.02
        np.testing.assert_allclose(
            getattr(found.shapes, name), getattr(expected.shapes, name), atol=tolerance
        )


@pytest.mark.parametrize(
    "form",
    [{}, {"with_nms": True}, {"with_nms": True, "batch": 3}, {"raw_heads": True, "batch": 3}],
    ids=lambda form: "-".join(form),
)
def test_each_form_gives_jaxnets_shapes(net, unchecked, form, tmp_path):
    path = tmp_path / "net.onnx"
    net.model.export(path, THRESHOLD, **form)
    onnx.checker.check_model(path, full_check=True)
    assert metadata_of(path)["jaxnet_format"] == "3"
    photo = jaxnet.read_image(net.folder / "photo.png")
    other, found = jaxnet.detect_all(jaxnet.load(path), [photo[::-1] // 4, photo], THRESHOLD)
    assert_same_shapes(found, net.found)
    assert_same_shapes(other, jaxnet.load(net.folder / "plain.onnx").detect(photo[::-1] // 4, THRESHOLD))
    if "batch" in form:
        graph = onnx.load(path).graph
        assert all(side.dim_value for output in graph.output for side in output.type.tensor_type.shape.dim)
        assert not {"Shape", "Range"} & {node.op_type for node in graph.node}


def test_an_image_without_objects_gets_zeros(net, unchecked, tmp_path):
    net.model.export(tmp_path / "net.onnx", 0.999, max_detections=4)
    session = open_session(tmp_path / "net.onnx")
    rows, shapes = session.run(["detections", OUTPUTS[net.task]], {"images": np.zeros((2, 3, 64, 64), "f")})
    assert shapes.shape[:2] == (2, 4)
    assert not rows.any()
    assert not shapes.any()
    assert len(jaxnet.load(tmp_path / "net.onnx").detect(net.folder / "photo.png").shapes) == 0


def test_shapes_follow_their_boxes_through_diou_nms(net, unchecked, tmp_path):
    """Oriented boxes take no DIoU, and so may have a letterbox with it."""

    def with_keys(**keys):
        model = jaxnet.load(net.folder / "net.cfg", overrides=keys)
        return replace(model, variables=net.model.variables)

    keys = {"nms_kind": "greedynms", "letter_box": int(net.task == "obb")}
    with_keys(**keys).export(tmp_path / "plain.onnx", THRESHOLD)
    with_keys(**keys).export(tmp_path / "nms.onnx", THRESHOLD, with_nms=True)
    plain, with_nms = (
        jaxnet.load(tmp_path / name).detect(net.folder / "photo.png") for name in ("plain.onnx", "nms.onnx")
    )
    assert len(plain) > 5
    assert_same_shapes(with_nms, plain)


def snippets():
    """The functions that the manual defines for ONNX Runtime."""
    manual = (ROOT / "docs" / "export.md").read_text()
    section = manual[manual.index("### ONNX Runtime") : manual.index("### OpenCV")]
    names = {}
    for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
        exec(block.partition("\nsession = ")[0], names)
    return SimpleNamespace(**names)


def test_the_manuals_code_gives_jaxnets_shapes(net, unchecked, tmp_path):
    net.model.export(tmp_path / "net.onnx", THRESHOLD, with_nms=True)
    find = getattr(snippets(), f"find_{OUTPUTS[net.task]}")
    objects, shapes = find(str(net.folder / "photo.png"), open_session(tmp_path / "net.onnx"))
    assert len(objects) == len(net.found)
    # OpenCV interpolates in steps of 1/32, which may swap two boxes that score alike.
    places = np.array([[*box, 100 * int(name)] for name, _, box in objects])
    expected_places = np.column_stack([net.found.xyxy, 100 * net.found.class_ids])
    order = np.abs(expected_places[:, None] - places[None]).max(axis=2).argmin(axis=1)
    shapes, expected = np.array(shapes)[order], getattr(net.found, OUTPUTS[net.task])
    if net.task == "segment":
        assert (
            0.1 < expected.sum() / np.prod(net.found.xyxy[:, 2:] - net.found.xyxy[:, :2], axis=1).sum() < 0.9
        )
        assert (shapes != expected).sum() < 0.01 * expected.sum()
    else:
        np.testing.assert_allclose(shapes, expected, atol=0.1)


@pytest.mark.parametrize("net", ["segment"], indirect=True)
def test_the_manuals_code_makes_patches_of_the_plain_export(net):
    images = np.random.default_rng(0).random((1, 64, 64, 3))
    (boxes,), _, (entries,), (prototypes,) = run_onnx(net.folder / "plain.onnx", images)
    masks = shapes_of_net(SHAPE_KINDS["segment"], boxes, entries, prototypes.transpose(1, 2, 0))
    make_patch = snippets().make_patch
    patches = [make_patch(*slot, prototypes) for slot in zip(boxes, entries, strict=True)]
    np.testing.assert_allclose(patches, masks.finished().patches, atol=5e-3)


def test_half_keeps_the_shapes_near(net, unchecked, tmp_path):
    net.model.export(tmp_path / "half.onnx", half=True)
    images = {"images": np.random.default_rng(0).random((1, 3, 64, 64), np.float32)}
    half, exact = (
        open_session(path).run(None, images) for path in (tmp_path / "half.onnx", net.folder / "plain.onnx")
    )
    for found, expected in zip(half, exact, strict=True):
        assert found.dtype == np.float32
        assert np.isclose(found, expected, atol=0.02).mean() > 0.97  # an angle may pass its limit


def test_int8_leaves_the_branches_ends_float_and_sees_a_shape_change(net):
    proto = onnx.load(net.folder / "plain.onnx")
    int8_outputs = {layer.output for layer in FloatNet(proto).layers}
    assert not [name for name in int8_outputs if name.startswith(("head_", "branch_"))]
    exact = run_onnx(net.folder / "plain.onnx", np.random.default_rng(0).random((1, 64, 64, 3)))
    kind = SHAPE_KINDS[net.task]
    assert distortion(exact, exact, kind) == pytest.approx(0, abs=1e-9)
    assert distortion([*exact[:-1], exact[-1] + 0.2], exact, kind) > 1e-3


@pytest.mark.slow
def test_int8_keeps_the_shapes_near(net, tmp_path):
    images = np.random.default_rng(0).random((4, 64, 64, 3), np.float32)
    kind = SHAPE_KINDS[net.task]
    proto = quantize(onnx.load(net.folder / "plain.onnx"), list(images), net.model.spec.file, kind)
    assert "QuantizeLinear" in {node.op_type for node in proto.graph.node}
    onnx.save(proto, tmp_path / "int8.onnx")
    found, expected = (run_onnx(path, images) for path in (tmp_path / "int8.onnx", net.folder / "plain.onnx"))
    assert 0 < distortion(found, expected, kind) < 0.015


ROTATED = """
<ir_version: 7, opset_import: ["" : 13]>
net (float[batch, n, 4] given_boxes, float[batch, n, 2] given_scores, float[batch, n, 4, 2] given_corners)
    => (float[batch, n, 4] boxes, float[batch, n, 2] scores, float[batch, n, 4, 2] corners) {
    boxes = Identity (given_boxes)
    scores = Identity (given_scores)
    corners = Identity (given_corners)
}
"""


@pytest.mark.parametrize("limit", [0.07, 0.45])
@pytest.mark.parametrize("step", [0, 45], ids=["any", "with-edges-in-common"])
def test_rotated_nms_keeps_what_opencvs_overlap_keeps(limit, step):
    rng = np.random.default_rng(0)
    rectangles = rng.uniform([0, 0, 3, 3, 0], [60, 60, 40, 20, 180], (2, 80, 5))
    if step:
        rectangles = np.ceil(rectangles / [8, 8, 8, 8, 90]) * [8, 8, 8, 8, 90]
    corners = np.float32([[cv2.boxPoints((r[:2], r[2:4], r[4])) for r in image] for image in rectangles])
    scores = rng.random((2, 80, 2), np.float32) * np.float32([1, 0.4])[:, None, None]

    def iou(first, second):
        shared, _ = cv2.intersectConvexConvex(first.round(3), second.round(3))
        return shared / (cv2.contourArea(first) + cv2.contourArea(second) - shared)

    proto = onnx.parser.parse_model(ROTATED)
    append_nms(proto, 200, 0.3, limit, shape_head=OrientedBoxHead(SHAPE_KINDS["obb"], (), ()))
    stretch = np.float32([0.01, 0.017])
    given = {
        "given_boxes": np.ones((2, 80, 4), "f"),
        "given_scores": scores,
        "given_corners": corners * stretch,
    }
    all_rows, all_corners = open_session(proto.SerializeToString()).run(None, given)
    for image, (rows, found) in enumerate(zip(all_rows, all_corners, strict=True)):
        kept = []
        for box, class_id in sorted(np.argwhere(scores[image] > 0.3), key=lambda pair: -scores[image, *pair]):
            rivals = [corners[image, other] for other, its_class in kept if its_class == class_id]
            if all(iou(corners[image, box], rival) <= limit for rival in rivals):
                kept.append((box, class_id))
        boxes, class_ids = np.transpose(kept)
        assert rows[rows[:, 4] > 0, 5].tolist() == class_ids.tolist()
        np.testing.assert_allclose(found[: len(kept)], corners[image, boxes] * stretch)
        assert not found[len(kept) :].any()

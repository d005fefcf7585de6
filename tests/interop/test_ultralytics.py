"""Generated files with the layouts and metadata of Ultralytics' exports."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.formats.onnx_outline import Outline
from jaxnet.image.video_writing import writing_video

pytestmark = pytest.mark.usefixtures("in_own_folder")

CELLS = 126  # of an input 96 wide and 64 high, at strides 8, 16 and 32
# In that input, an image of 192 x 64 has half its size, below a bar of 16 rows.
IMAGE = np.zeros((64, 192, 3), np.uint8)
IN_INPUT = np.array([[10, 20, 30, 40], [50, 24, 90, 44]])
IN_IMAGE = np.array([[20, 8, 60, 48], [100, 16, 180, 56]])
SCORES = [0.75, 0.5]
V5 = {"stride": 32}
V8 = {"author": "Ultralytics", "task": "detect", "stride": 32, "batch": 1, "imgsz": [64, 96]}


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_of(classes):
    return {class_id: f"it's {class_id}" for class_id in range(classes)}


def rows_of(layout, classes, xyxy=IN_INPUT, scores=SCORES, class_ids=None, extras=0, extra=17, count=None):
    """One image's output. By default the first box has the last class, and the second the first."""
    class_ids = np.array([classes - 1, 0] if class_ids is None else class_ids)
    xyxy, scores = np.array(xyxy), np.array(scores)[:, None]
    cxcywh = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
    by_class = scores * np.eye(classes)[class_ids]
    columns, usual_count = {
        "v5": ([cxcywh, np.full_like(scores, 0.875), by_class / 0.875], 3 * CELLS),
        "v8": ([cxcywh, by_class], CELLS),
        "final": ([xyxy, scores, class_ids[:, None]], 300),
    }[layout]
    rows = np.hstack([*columns, np.full((len(xyxy), extras), extra)])
    rows = np.pad(rows, [(0, (count or usual_count) - len(rows)), (0, 0)])
    return rows.T if layout == "v8" else rows


def save(nodes, constants, outputs, metadata, shape, dtype=np.float32, path="best.onnx"):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "main_graph",
        [helper.make_tensor_value_info("images", kind, shape)],
        [helper.make_tensor_value_info(name, kind, lengths) for name, lengths in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def constant_file(output, metadata, further=(), shape=(1, 3, 64, 96), dtype=np.float32, name="output0"):
    """A file that gives this output for any image, and the `further` ones."""
    values = {name: output[None]} | {f"output{n}": each for n, each in enumerate(further, 1)}
    nodes = [helper.make_node("Identity", [f"stored {key}"], [key]) for key in values]
    constants = {f"stored {key}": value.astype(dtype) for key, value in values.items()}
    return save(nodes, constants, {key: each.shape for key, each in values.items()}, metadata, shape, dtype)


def assert_built_boxes(model, classes):
    found = model.detect(IMAGE)
    assert model.classes == classes
    assert found.class_ids.tolist() == [classes - 1, 0]
    np.testing.assert_allclose(found.xyxy, IN_IMAGE, atol=1e-3)
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-3)


# With 121 classes a YOLOv8's output would also fit a YOLOv5, and with 374 the other way round.
@pytest.mark.parametrize("classes", [1, 2, 3, 80, 121, 374])
@pytest.mark.parametrize(
    ("layout", "metadata"),
    [
        ("v5", V5),
        ("v8", V8),
        ("final", V8),  # YOLOv10
        ("final", V8 | {"end2end": True, "args": {"nms": False}}),
        ("final", V8 | {"end2end": False, "args": {"nms": True, "opset": None}}),
    ],
)
def test_each_layout_gives_the_boxes_that_it_was_built_to_give(layout, metadata, classes):
    model = jaxnet.load(constant_file(rows_of(layout, classes), metadata | {"names": names_of(classes)}))
    assert model.names == tuple(names_of(classes).values())
    assert_built_boxes(model, classes)


@pytest.mark.parametrize("classes", [1, 2, 80])
@pytest.mark.parametrize("layout", ["v5", "v8"])
def test_a_file_without_metadata_goes_by_its_shapes(layout, classes):
    raw_heads = (
        [np.zeros((1, 3, 64 // s, 96 // s, 5 + classes)) for s in (8, 16, 32)] if layout == "v5" else []
    )
    model = jaxnet.load(constant_file(rows_of(layout, classes), {}, raw_heads, name="output"))
    assert_built_boxes(model, classes)
    assert model.class_names[0] == ("person" if classes == 80 else "0")


def test_final_boxes_without_names_need_some():
    path = constant_file(rows_of("final", 3), {})
    with pytest.raises(jaxnet.JaxnetError, match="give --names"):
        jaxnet.load(path)
    with pytest.raises(jaxnet.JaxnetError, match="gives the class 2, but has 2 names"):
        jaxnet.load(path, names=["a", "b"])
    Path("three.names").write_text("a\nb\nc\n")
    assert_built_boxes(jaxnet.load(path, names="three.names"), 3)


def test_a_yolox_is_left_to_the_importer():
    assert not jaxnet.is_export(constant_file(rows_of("v5", 80, count=CELLS), {}, name="output"))


@pytest.mark.parametrize(
    ("layout", "metadata", "options"),
    [
        ("v8", V8, {"shape": ("batch", 3, "height", "width")}),
        ("v8", V8 | {"imgsz": [50, 70]}, {"shape": ("batch", 3, "height", "width")}),
        ("v8", V8, {"dtype": np.float16}),
        ("v8", V8 | {"channels": 1}, {"shape": (1, 1, 64, 96)}),
        ("v5", V5 | {"names": ["a", "b"]}, {}),
        ("v8", V8 | {"names": '{"1": "b", "0": "a"}'}, {}),
    ],
)
def test_other_inputs_and_spellings(layout, metadata, options):
    model = jaxnet.load(constant_file(rows_of(layout, 2), {"names": {0: "a", 1: "b"}} | metadata, **options))
    assert model.names == ("a", "b")
    assert_built_boxes(model, 2)


@pytest.mark.parametrize("layout", ["v5", "v8", "final"])
def test_segmentation_gives_masks(layout):
    metadata = (V5 if layout == "v5" else V8) | {"names": names_of(2), "task": "segment"}
    prototypes = np.zeros((1, 32, 16, 24))
    prototypes[0, 5] = np.where(np.arange(16) < 8, 1, -1)[:, None]  # the upper half of the input
    model = jaxnet.load(constant_file(rows_of(layout, 2, extras=32), metadata, [prototypes]))
    assert_built_boxes(model, 2)
    expected = np.zeros((2, 64, 192), bool)
    expected[0, 8:32, 20:60] = expected[1, 16:32, 100:180] = True
    np.testing.assert_array_equal(model.detect(IMAGE).masks, expected)


@pytest.mark.parametrize(
    ("layout", "point"), [("v8", [20, 30, 0.5]), ("v8", [20, 30]), ("final", [20, 30, 1])]
)
def test_pose_gives_keypoints(layout, point):
    metadata = V8 | {"names": names_of(2), "task": "pose", "kpt_shape": [17, len(point)]}
    model = jaxnet.load(constant_file(rows_of(layout, 2, extras=17 * len(point), extra=point * 17), metadata))
    assert_built_boxes(model, 2)
    expected = np.tile([40, 28, [*point, 1][2]], (2, 17, 1))
    np.testing.assert_allclose(model.detect(IMAGE).keypoints, expected, atol=1e-3)


@pytest.mark.parametrize("layout", ["v8", "final"])
def test_obb_gives_corners(layout):
    rows = rows_of(layout, 2, extras=1, extra=0.5)
    if layout == "final":
        rows[:2, :4] = [[20, 30, 20, 20], [70, 34, 40, 20]]
    found = jaxnet.load(constant_file(rows, V8 | {"names": names_of(2), "task": "obb"})).detect(IMAGE)
    expected = np.roll(cv2.boxPoints(((140, 36), (80, 40), np.degrees(0.5))), -1, axis=0)
    np.testing.assert_allclose(found.corners[1], expected, atol=1e-3)
    np.testing.assert_allclose(found.xyxy[1, ::2], np.sort(expected[:, 0])[[0, -1]], atol=1e-3)


@pytest.mark.parametrize(
    ("output", "entries", "message"),
    [
        (np.ones(2), {"task": "classify"}, "gives no boxes"),
        (np.ones((300, 6)), {"description": "Ultralytics rtdetr-l model"}, "RT-DETR"),
        (rows_of("final", 2, IN_INPUT / 96), {}, "not in pixels"),
        (np.full((300, 6), 0.5), {}, "300 x 6 is that of no YOLO of 2 classes"),
        (rows_of("v8", 2, scores=[7, 3]), {}, "not in 0..1"),
        (rows_of("v8", 2) * np.nan, {}, "not finite"),
        (np.zeros((3, 8, 12, 7)), {}, "no decoded boxes"),
        (rows_of("v8", 2), {"names": "open('ran', 'w')"}, "no valid `names`"),
        (rows_of("v8", 2), {"names": {0: "a", 2: "b"}}, "no valid `names`"),
        (rows_of("v8", 2), {"imgsz": [0, 64]}, "no valid `imgsz`"),
    ],
)
def test_what_would_give_wrong_numbers_is_refused(output, entries, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        jaxnet.load(constant_file(output, V8 | {"names": names_of(2)} | entries))
    assert not Path("ran").exists()


def pixel_file(batch):
    """Final boxes, one for each value of the input: 2 pixels wide, with the value as its score."""
    planes, tops, lefts = np.mgrid[:3, :32, :64].reshape(3, -1)
    rows = np.stack([lefts - 1, tops - 1, lefts + 1, tops + 1, 0 * planes, planes], axis=1)
    constants = {
        "shape": np.array([batch, -1, 1]),
        "score": np.eye(6, dtype=np.float32)[4],
        "rows": rows.astype(np.float32),
    }
    nodes = [
        helper.make_node("Reshape", ["images", "shape"], ["values"]),
        helper.make_node("Mul", ["values", "score"], ["scores"]),
        helper.make_node("Add", ["scores", "rows"], ["output0"]),
    ]
    metadata = V8 | {"names": ["red", "green", "blue"], "end2end": True}
    return save(nodes, constants, {"output0": (batch, len(rows), 6)}, metadata, (batch, 3, 32, 64))


@pytest.mark.parametrize("batch", [1, 3])
def test_the_net_sees_opencvs_letterbox(batch):
    # The image's size, its size in the input, and the bars at the top, bottom, left and right.
    cases = [
        ((301, 97), (64, 21), (5, 6, 0, 0)),
        ((90, 170), (17, 32), (0, 0, 23, 24)),
        ((13, 9), (46, 32), (0, 0, 9, 9)),
        ((64, 32), (64, 32), (0, 0, 0, 0)),
    ]
    rng = np.random.default_rng(0)
    images = [rng.integers(1, 256, (height, width, 3), np.uint8) for (width, height), _, _ in cases]
    results = jaxnet.detect_all(jaxnet.load(pixel_file(batch)), images, 0)
    for image, found, (size, inner_size, bars) in zip(images, results, cases, strict=True):
        expected = cv2.copyMakeBorder(
            cv2.resize(image, inner_size), *bars, cv2.BORDER_CONSTANT, value=(114, 114, 114)
        )
        top, _, left, _ = bars
        # A box that the image's edge has not cut gives away its pixel. So does one cut only at the far edges.
        is_uncut = (found.xyxy[:, 2:] < np.array(size) - 1e-3).all(axis=1)
        places = found.xyxy[:, 2:] * inner_size / size + (left, top) - 1
        columns, rows = places[is_uncut].T
        np.testing.assert_allclose(places, np.rint(places), atol=1e-3)
        values = expected[np.rint(rows).astype(int), np.rint(columns).astype(int), found.class_ids[is_uncut]]
        assert len(values) == 3 * (inner_size[0] - 1) * (inner_size[1] - 1)
        np.testing.assert_allclose(found.scores[is_uncut], values / 255, atol=1e-6)
        # The first row or column of a bar reaches into the image, past its far edge.
        if any(bars):
            assert np.isclose(found.scores[~is_uncut], 114 / 255).sum() >= 3 * min(inner_size)


@pytest.mark.parametrize(("layout", "kept"), [("v5", 1), ("v8", 2), ("final", 2)])
def test_the_limit_of_nms_is_its_makers(layout, kept):
    overlapping = [[10, 20, 50, 40], [20, 20, 60, 40]]  # by an IoU of 0.6
    model = jaxnet.load(constant_file(rows_of(layout, 1, overlapping), V8 | {"names": ["a"]}))
    assert len(model.detect(IMAGE)) == kept
    if layout == "final":
        with pytest.raises(jaxnet.JaxnetError, match="leave out nms"):
            model.detect(IMAGE, nms=0.3)
    else:
        assert len(model.detect(IMAGE, nms=0.3)) == 1


def test_boxes_are_cut_to_the_image_after_nms():
    in_input = [[10, 0, 30, 24], [10, 14, 30, 24], [50, 0, 60, 10]]  # the last lies in the bar
    output = rows_of("v8", 1, in_input, [0.9, 0.8, 0.7], [0, 0, 0])
    found = jaxnet.load(constant_file(output, V8 | {"names": ["a"]})).detect(IMAGE)
    np.testing.assert_allclose(found.xyxy, [[20, 0, 60, 16]] * 2, atol=1e-3)


def labelled_set():
    """The built boxes as labels, with the classes in another order than the model's `a`, `b`."""
    Image.fromarray(IMAGE).save("one.png")
    cxcywh = np.array([[40, 28, 40, 40], [140, 36, 80, 40]]) / [[192, 64, 192, 64]]
    np.savetxt("one.txt", np.column_stack([[0, 1], cxcywh]), "%g")
    Path("set.names").write_text("b\na\n")
    Path("valid.txt").write_text("one.png\n")
    Path("set.data").write_text("classes = 2\nvalid = valid.txt\nnames = set.names\n")
    return "set.data"


def test_a_box_is_scored_under_every_class_and_detected_under_its_best():
    output = rows_of("v8", 2)
    output[4 + 1, 1] = 0.625  # the second box is an `a`, and looks more like a `b`
    model = jaxnet.load(constant_file(output, V8 | {"names": ["a", "b"]}))
    assert model.detect(IMAGE).names == ("b", "b")
    assert jaxnet.evaluate(model, labelled_set())["coco_ap"] == pytest.approx(1)


def test_what_the_graph_drops_is_told():
    metadata = V8 | {"names": ["a", "b"], "args": {"nms": True}}
    with pytest.warns(jaxnet.JaxnetWarning, match=r"no score below 0\.50.*conf=0\.001"):
        jaxnet.evaluate(jaxnet.load(constant_file(rows_of("final", 2), metadata)), labelled_set())
    full = rows_of("final", 2, [IN_INPUT[0]] * 300, [0.5] * 300, [0] * 300)
    with pytest.warns(jaxnet.JaxnetWarning, match="max_det=600"):
        jaxnet.load(constant_file(full, metadata)).detect(IMAGE)


WITHOUT_JAX = """
import sys
from jaxnet.cli.main import main
for command in (
    "detect one.png",
    "detect one.png --tile --out tiles",
    "detect one.png --save-labels darknet --out drafts",
    "detect clip.mp4 --track --out tracks",
    "evaluate --data set.data --json scores.json --report report",
):
    assert main([*command.split(), "--model", "best.onnx"]) == 0, command
assert "jax" not in sys.modules
"""


def test_the_commands_run_it_without_jax():
    constant_file(rows_of("v8", 2), V8 | {"names": ["a", "b"]})
    labelled_set()
    with writing_video(Path("clip.mp4"), 5) as write:
        write(IMAGE)
    done = subprocess.run([sys.executable, "-c", WITHOUT_JAX], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    (result,) = json.loads(Path("predictions/result.json").read_text())
    assert [each["name"] for each in result["objects"]] == ["b", "a"]
    assert json.loads(Path("scores.json").read_text())["map50"] == pytest.approx(1)
    assert len(next(Path("drafts").rglob("one.txt")).read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --model best.onnx --data obj.data", "can only detect and be scored"),
        ("new obj.data --out new --model best.onnx", "can only detect and be scored"),
        ("export --model best.onnx --onnx again.onnx", "can only detect and be scored"),
        ("import best.onnx --out other", "only YOLOX can be imported"),
        ("detect obj/a.png --model best.onnx --set width=96", "leave out overrides"),
        ("detect obj/a.png --model best.pt", "yolo export model=best.pt format=onnx"),
        ("detect obj/a.png --cfg best.pt --weights best.pt", "yolo export"),
        ("evaluate --cfg yolo.cfg --weights best.pt --data obj.data", "yolo export"),
        ("new obj.data --out new --weights best.pt", "yolo export"),
        ("new obj.data --out new --base best.pt", "yolo export"),
        ("import best.pt --out other", "yolo export"),
        ("detect yolo.cfg best.pt obj/a.png", "yolo export"),
    ],
)
def test_commands_that_cannot_use_a_file_say_why(project, capsys, command, message):
    constant_file(rows_of("v8", 2), V8 | {"names": ["a", "b"]})
    Path("best.pt").write_bytes(b"PK\3\4")
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


def test_the_outline_is_what_onnx_reads_and_damage_gives_an_empty_one():
    shape = ("batch", 3, 640, "width")
    content = Path(constant_file(rows_of("v8", 2, count=4), V8, shape=shape)).read_bytes()
    outline = Outline.parse(content)
    assert (outline.inputs, outline.outputs) == ((("images", shape),), (("output0", (1, 6, 4)),))
    assert outline.metadata == {key: str(value) for key, value in V8.items()}
    assert Outline.parse(content[:100]) == Outline((), (), {})
    rng = np.random.default_rng(0)
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        assert Outline.parse(damaged.tobytes()).is_from_ultralytics in (True, False)

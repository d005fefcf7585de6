"""The shipped net on the demo set, briefly. `experiments/` has the long runs."""

import cv2
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.data.demo import write_demo
from jaxnet.formats.cfg import find_cfg

STEPS = 250
SHORT = {"batch": 8, "burn_in": 30, "max_batches": STEPS, "steps": STEPS - 70, "scales": 0.1}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"))


@pytest.mark.parametrize("precision", [pytest.param("bfloat16", marks=pytest.mark.slow), "float16"])
def test_a_tiny_detector_learns_its_images_in_half_precision(project, precision):
    updates = []
    model = jaxnet.load(
        "net.cfg", precision=precision, overrides={"max_batches": 40, "steps": 40, "scales": 1}
    )
    jaxnet.fit(model, "obj.data", devices=1, on_update=updates.append)
    assert updates[-1].loss < updates[0].loss / 5


@pytest.mark.slow
@pytest.mark.usefixtures("optimized")
def test_the_demo_net_learns_in_float16(demo):
    updates = []
    jaxnet.fit(
        jaxnet.load("yolo.cfg", precision="float16", overrides=SHORT),
        demo,
        devices=1,
        on_update=updates.append,
    )
    assert np.mean([update.loss for update in updates[-20:]]) < updates[0].loss / 10
    assert updates[-1].scores["map50"] > 0.15


@pytest.mark.slow
@pytest.mark.usefixtures("optimized")
def test_other_programs_find_the_same_boxes_with_our_weights(demo, tmp_path):
    model, cfg = jaxnet.fit(jaxnet.load("yolo.cfg", overrides=SHORT), demo, devices=1), find_cfg("yolo.cfg")
    model.save(tmp_path / "net.weights")
    images = [tmp_path / f"{n}.png" for n in range(3)]
    for n, image in enumerate(images):
        Image.open(demo.parent / f"valid/{n:04}.jpg").resize((128, 128)).save(image)
    ours = [jaxnet.detect(model, image, 0.25, nms=1) for image in images]
    assert sum(map(len, ours)) >= 5

    opencv = cv2.dnn.readNetFromDarknet(str(cfg), str(tmp_path / "net.weights"))
    for image, found in zip(images, ours, strict=True):
        opencv.setInput(cv2.dnn.blobFromImage(jaxnet.read_image(image), 1 / 255))
        rows = np.concatenate(opencv.forward(opencv.getUnconnectedOutLayersNames()))
        boxes, class_ids = np.nonzero(rows[:, 5:] > 0.25)
        order = np.argsort(-rows[boxes, 5 + class_ids])
        np.testing.assert_array_equal(found.class_ids, class_ids[order])
        np.testing.assert_allclose(found.scores, rows[boxes, 5 + class_ids][order], atol=1e-3)
        np.testing.assert_allclose(found.relative_cxcywh, rows[boxes[order], :4], atol=1e-3)

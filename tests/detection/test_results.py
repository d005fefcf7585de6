"""What a user does with `Detections`, and with the methods of a model."""

import io
import json
import os
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import jaxnet
from tests.detection.blobs import HEIGHT, WIDTH, BlobDetector, detections, paint
from tests.support import lively


@pytest.fixture
def pixels(tmp_path, monkeypatch):
    """A red square around (40, 50), and a blue one around (100, 80). They are also in `scene.png`."""
    monkeypatch.chdir(tmp_path)
    (frame,) = paint([(0, 0, [(40, 50)]), (2, 0, [(100, 80)])])
    Image.fromarray(frame).save("scene.png")
    return frame.copy()


@pytest.mark.parametrize("kind", ["path", "array", "pillow", "bytes", "open file"])
def test_the_result_draws_and_crops_its_image_though_the_caller_has_reused_it(pixels, kind):
    with open("scene.png", "rb") as file:
        content = file.read()
    buffer = pixels.copy()
    stream = io.BytesIO(content)
    images = {
        "path": "scene.png",
        "array": buffer,
        "pillow": Image.fromarray(pixels),
        "bytes": content,
        "open file": stream,
    }
    found = BlobDetector().detect(images[kind])
    buffer[:] = 0
    stream.close()
    images["pillow"].paste(0, (0, 0, WIDTH, HEIGHT))
    os.chdir("..")

    found = pickle.loads(pickle.dumps(found))
    assert found.draw() == jaxnet.draw_boxes(pixels, found)
    assert [crop.getcolors() for crop in found.crops()] == [[(400, (230, 0, 0))], [(400, (0, 0, 230))]]
    assert [one.crops()[0] for one in found] == found.crops()


@pytest.mark.parametrize(
    "detect",
    [
        jaxnet.detect,
        lambda model, image: model.detect(image, keep_image=False),
        lambda model, image: next(jaxnet.detect_all(model, [image])),
        lambda model, image: next(jaxnet.detect_video(model, [image])),
    ],
)
def test_results_that_may_pile_up_hold_no_pixels(pixels, detect):
    image = pixels.copy()
    is_held = weakref.ref(image)
    found = detect(BlobDetector(), image)
    del image
    assert is_held() is None
    assert len(pickle.dumps(found)) < 2000
    with pytest.raises(jaxnet.JaxnetError, match=r"found\.draw\(image\)"):
        found.draw()
    assert found.draw(pixels) == jaxnet.draw_boxes(pixels, found)


def test_a_file_is_read_again_unless_it_has_changed(pixels):
    (found,) = jaxnet.detect_all(BlobDetector(), iter(["scene.png"]))
    kept = jaxnet.detect(BlobDetector(), "scene.png", keep_image=True)
    assert found.draw() == jaxnet.draw_boxes(pixels, found)
    Image.new("RGB", (WIDTH, HEIGHT)).save("scene.png")
    with pytest.raises(jaxnet.JaxnetError, match="has changed"):
        found.draw()
    assert kept.draw() == jaxnet.draw_boxes(pixels, found)


def test_each_box_has_a_crop_even_outside_the_image(pixels):
    found = detections([(-10, -10, 5, 8, 0.9, 0), (WIDTH + 5, 0, WIDTH + 9, 4, 0.8, 0), (7, 7, 7, 7, 0.7, 1)])
    assert [crop.size for crop in found.crops(pixels)] == [(5, 8), (1, 4), (1, 1)]
    assert found.counts() == {"red": 2, "green": 1}


def test_json_and_supervision_have_the_same_boxes():
    found = replace(detections([(1, 2, 30.5, 40, 0.5, 2)]), track_ids=np.array([7]))
    assert json.loads(found.to_json()) == [
        {"name": "blue", "class_id": 2, "score": 0.5, "xyxy": [1, 2, 30.5, 40], "track_id": 7}
    ]
    theirs = found.to_supervision()
    assert (theirs.area.tolist(), theirs.confidence.tolist()) == ([29.5 * 38], [0.5])
    assert (theirs.class_id[0], theirs.tracker_id[0], theirs.data["class_name"][0]) == (2, 7, "blue")
    assert len(found[:0].to_supervision()) == 0


def test_tiles_have_a_threshold_of_their_own(project):
    model = lively(jaxnet.load("net.cfg", "net.weights"))

    def scores(threshold=None, *, tile, **own):
        return replace(model, **own).detect("obj/a.png", threshold, tile=tile).scores.tolist()

    middle = float(np.median(scores(0.01, tile=True)))
    assert scores(tile=True, threshold=None, tile_threshold=middle) == scores(middle, tile=True) != []
    untiled = replace(model, threshold=0.001)
    assert untiled.detect("obj/a.png", tile=True).scores.tolist() == scores(0.25, tile=True)
    assert len(untiled.detect("obj/a.png")) > len(scores(tile=False, tile_threshold=0.001))


def test_the_methods_of_a_model(project):
    model = jaxnet.load("net.cfg", "net.weights", "obj.names")
    scores = model.evaluate("obj.data", json="scores.json", devices=1)
    assert json.loads((project / "scores.json").read_text()) == scores
    assert scores.keys() <= jaxnet.Scores.__annotations__.keys()
    with pytest.raises(jaxnet.JaxnetError, match="for `detect`"):
        model.predict("obj/a.png")

    model.export("net.onnx", with_nms=True)
    exported = jaxnet.load("net.onnx")
    expected = model.detect("obj/a.png", threshold=0.01)[:5]
    np.testing.assert_allclose(
        exported.detect("obj/a.png", threshold=0.01).xyxy[:5], expected.xyxy, atol=0.02
    )
    for needs_layers in (jaxnet.predict, jaxnet.export_onnx, jaxnet.generate, jaxnet.fit):
        with pytest.raises(jaxnet.JaxnetError, match="Only `detect` and `evaluate`"):
            needs_layers(exported, "obj.data")

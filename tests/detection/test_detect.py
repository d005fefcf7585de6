"""`detect_all` against `detect`."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from tests.support import FAULTS, lively

PROJECT = FAULTS / "clean"
FILES = sorted((PROJECT / "obj").glob("*.png"))
WITH_OBJECTS = PROJECT / "obj/a.png"


@pytest.fixture(scope="module")
def model():
    return jaxnet.load(PROJECT / "net.cfg", PROJECT / "net.weights", PROJECT / "obj.names")


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.names == theirs.names
        assert ours.image_size == theirs.image_size
        np.testing.assert_allclose(ours.xyxy, theirs.xyxy, atol=1e-3)
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)


@pytest.mark.parametrize("devices", [1, None])
def test_a_generator_of_any_images_gives_what_detect_gives_in_order(model, devices):
    """Seven images of different sizes: on four devices, the second batch is not full."""
    pixels = jaxnet.read_image(WITH_OBJECTS)
    images = [*FILES[:3], str(WITH_OBJECTS), pixels[:-3], Image.fromarray(pixels[:, 5:]), pixels[7:]]
    found = list(jaxnet.detect_all(model, (image for image in images), devices=devices))
    assert any(found)
    assert_same(found, [jaxnet.detect(model, image) for image in images])


def test_the_options_are_those_of_detect(model):
    large = np.tile(jaxnet.read_image(WITH_OBJECTS), (2, 3, 1))
    stack = np.stack([large, large[:, ::-1]])
    found = list(jaxnet.detect_all(model, stack, 0.05, nms=0.9, tile=True))
    assert_same(found, [jaxnet.detect(model, image, 0.05, nms=0.9, tile=True) for image in stack])
    assert len(found[0]) != len(jaxnet.detect(model, large))


def test_an_endless_source_is_read_only_on_demand_and_a_little_ahead(model):
    drawn = []

    def endless():
        for number in itertools.count():
            drawn.append(number)
            yield WITH_OBJECTS

    results = jaxnet.detect_all(model, endless(), devices=1)
    assert not drawn
    assert all(itertools.islice(results, 20))
    assert len(drawn) < 30


@pytest.mark.parametrize("tile", [False, True])
def test_no_images_give_no_results(model, tile):
    assert list(jaxnet.detect_all(model, [], tile=tile)) == []
    assert list(jaxnet.detect_all(model, iter([]), tile=tile)) == []


def test_a_missing_image_is_named_after_the_results_before_it(model):
    results = jaxnet.detect_all(model, [WITH_OBJECTS, "absent.png"], devices=1)
    assert next(results)
    with pytest.raises(jaxnet.JaxnetError, match=r"absent\.png"):
        next(results)


@pytest.mark.parametrize(
    "image",
    [
        "a.png",
        Path("a.png"),
        Image.new("RGB", (8, 8)),
        np.zeros((8, 8, 3), np.uint8),
        np.zeros((8, 8), np.uint8),
    ],
    ids=["str", "Path", "Pillow", "RGB array", "grey array"],
)
def test_one_image_in_place_of_an_iterable_is_refused_at_once(model, image):
    with pytest.raises(jaxnet.JaxnetError, match="takes an iterable of images, but got one path or image"):
        jaxnet.detect_all(model, image)


def test_an_image_may_be_its_bytes_or_an_open_file(project):
    model = jaxnet.load("net.cfg", "net.weights")
    expected = jaxnet.detect(model, "obj/c.jpg")
    content = Path("obj/c.jpg").read_bytes()
    with open("obj/c.jpg", "rb") as file:
        for image in (content, bytearray(content), io.BytesIO(content), file):
            found = jaxnet.detect(model, image)
            np.testing.assert_array_equal(found.xyxy, expected.xyxy)
            assert jaxnet.draw_boxes(image, found) == jaxnet.draw_boxes("obj/c.jpg", expected)
    mistakes = [
        (["obj/c.jpg"], "detect_all"),
        (None, "not a NoneType"),
        (file, "closed"),
        (b"?", "not an image"),
    ]
    for image, message in mistakes:
        with pytest.raises(jaxnet.JaxnetError, match=message):
            jaxnet.detect(model, image)


def test_scoring_an_untrained_net_of_many_classes_takes_only_the_best_candidates(project, monkeypatch):
    cfg = Path("net.cfg").read_text().replace("classes=2", "classes=1000")
    Path("many.cfg").write_text(cfg.replace("filters=21", "filters=3015"))
    Path("many.data").write_text("valid = obj/a.png")
    candidates = []

    def count_and_suppress_all(xyxy, scores, *limits):
        candidates.append(np.count_nonzero(scores))
        return scores == scores.max()

    monkeypatch.setattr("jaxnet.detection.selection.non_max_suppression", count_and_suppress_all)
    assert jaxnet.evaluate(lively(jaxnet.load("many.cfg")), "many.data", devices=1)["images"] == 1
    assert len(candidates) == 2  # for Darknet's measure and for COCO's
    assert all(0 < count <= 30_000 for count in candidates)

"""Keypoints, oriented boxes and masks, from a net's outputs to pictures, files, tiles and tracks."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

import jaxnet
from jaxnet import darknet
from jaxnet.compat.measuring import write_results
from jaxnet.data.reading.folder import read_folder
from jaxnet.data.reading.options import Choices
from jaxnet.detection.detector import ClassMap
from jaxnet.detection.selection import Candidates, Thresholds, select, suppress_across_classes
from jaxnet.detection.tiles import Tiled
from jaxnet.image.decoding import read_image
from jaxnet.image.drawing import class_colour
from jaxnet.shapes import Keypoints, Masks, OrientedBoxes, Shapes
from jaxnet.shapes.quadrangles import rotated_iou
from jaxnet.tasks.scoring import COCO
from tests.detection.blobs import BlobDetector, detections, paint, path
from tests.support import SHAPE_KINDS, shape_model

RED = (230, 0, 0)


class ShapeDetector(BlobDetector):
    """Each red patch has its own pixels, its smallest rectangle, or its outermost points as its shape."""

    def __init__(self, task, input_shape=BlobDetector.input_shape):
        self.shape_kind = SHAPE_KINDS[task]
        self.input_shape = input_shape

    def candidates(self, items, read, limits, devices):
        for item in items:
            pixels = read(item, 3, None)
            count, patches, boxes, _ = cv2.connectedComponentsWithStats((pixels[..., 0] > 100).view(np.uint8))
            rows = [(x, y, x + width, y + height, 0.9, 0) for x, y, width, height, _ in boxes[1:]]
            shapes = [self._shape(patches == number, rows[number - 1][:4]) for number in range(1, count)]
            shapes = shapes or [self._shape(np.ones((2, 2), bool), (0, 0, 2, 2))[np.arange(0)]]
            found = replace(detections(rows, pixels.shape[1::-1]), shapes=Shapes.concatenate(shapes))
            yield [Candidates.without_overlaps(found)] * len(limits)

    def _shape(self, mask, xyxy):
        kind = self.shape_kind
        left, top, right, bottom = xyxy
        points = np.argwhere(mask)[:, ::-1].astype(np.float32) + 0.5
        if kind.task == "obb":
            centre, sides, degrees = cv2.minAreaRect(points)
            return OrientedBoxes(kind, cv2.boxPoints((centre, np.add(sides, 1), degrees))[None])
        if kind.task == "pose":  # the first is hidden, and so is one at the image's edge
            ends = points[[0, points[:, 0].argmin(), points[:, 0].argmax()]]
            scores = np.where(((ends > 1) & (ends + 1 < mask.shape[::-1])).all(axis=1), 0.9, 0.1)
            return Keypoints(kind, np.column_stack([ends, scores * (0.2, 1, 1)]).astype(np.float32)[None])
        patch = cv2.resize(mask[top:bottom, left:right].astype(np.float32), (64, 64))
        return Masks(kind, np.array([xyxy], np.float32), patch[None])


def bars(*rectangles, size=(240, 160)):
    """Red rectangles, given as to OpenCV."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for rectangle in rectangles:
        cv2.fillPoly(pixels, [np.rint(cv2.boxPoints(rectangle)).astype(np.int32)], RED)
    return pixels


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def rasterised(parts, width, height):
    polygons = [np.ravel(part).tolist() for part in parts]
    return rle.decode(rle.merge(rle.frPyObjects(polygons, height, width))).astype(bool)


@pytest.mark.parametrize(("letterbox_size", "expected"), [(None, (150, 37.5)), ((64, 64), (150, 25))])
def test_shapes_follow_their_boxes_into_the_image(letterbox_size, expected):
    cxcywh = np.array([[0.2, 0.5, 0.1, 0.1], [0.75, 0.375, 0.1, 0.1], [0.75, 0.375, 0.1, 0.11]], np.float32)
    scores = np.array([[0.6, 0], [0.7, 0.9], [0.5, 0.1]], np.float32)
    at_centres = np.repeat(cxcywh[:, None, :3], 3, axis=1)
    limits = Thresholds(0.25, 0.45)
    shapes = Keypoints(SHAPE_KINDS["pose"], at_centres)
    offer = Candidates.of_net(cxcywh, scores, limits, (200, 100), letterbox_size, None, shapes)
    found = select(offer, limits, "ab")
    assert found.class_ids.tolist() == [1, 0, 0]
    np.testing.assert_allclose(found.keypoints[0, 0, :2], expected)
    np.testing.assert_allclose(found.keypoints[:, 0, :2], found.xyxy.reshape(-1, 2, 2).mean(axis=1), 1e-6)


def test_oriented_boxes_that_cross_both_stay_and_are_rectangles():
    turned = [cv2.boxPoints(((0.5, 0.5), (0.8, 0.1), degrees)) for degrees in (45, -45, 46)]
    cxcywh = np.full((3, 4), 0.5, np.float32)
    scores = np.array([[0.9], [0.8], [0.7]], np.float32)
    limits = Thresholds(0.25, 0.45)
    shapes = OrientedBoxes(SHAPE_KINDS["obb"], np.array(turned))
    found = select(Candidates.of_net(cxcywh, scores, limits, (200, 100), None, None, shapes), limits, "a")
    assert found.scores.tolist() == scores[:2, 0].tolist()
    assert len(suppress_across_classes(found, 0.45)) == 2
    diagonals = np.linalg.norm(found.corners[:, :2] - found.corners[:, 2:], axis=2)
    np.testing.assert_allclose(diagonals[:, 0], diagonals[:, 1], 1e-5)


@pytest.mark.slow
def test_a_net_gives_the_same_shapes_at_any_threshold_and_darknet_its_boxes(tmp_path):
    model = shape_model("segment", tmp_path, size=(128, 128))
    image = np.random.default_rng(0).integers(0, 256, (90, 140, 3), np.uint8)
    everything = model.detect(image, 0, nms=1)
    best = model.detect(image, float(everything.scores[20]), nms=1)  # of which fewer are fetched
    np.testing.assert_allclose(best.shapes.frames, best.xyxy, atol=1e-3)
    np.testing.assert_allclose(best.shapes.patches, everything.shapes.patches[: len(best)], atol=1e-5)
    assert model.detect(image, 1).masks.shape == (0, 90, 140)
    assert len(darknet.detect_image(model, "ab", image, float(everything.scores[20]), nms=0)) == len(best)

    photo = tmp_path / "7.png"
    Image.fromarray(image).save(photo)
    assert (
        darknet.predict_image(model, darknet.load_image(photo)).size == model.spec.layers[-1].out_shape.size
    )
    (tmp_path / "valid.txt").write_text(f"{photo}\n")
    (tmp_path / "obj.data").write_text(f"classes = 2\nvalid = valid.txt\neval = coco\nresults = {tmp_path}\n")
    write_results(model, tmp_path / "obj.data", "", None)
    first, *_ = json.loads((tmp_path / "coco_results.json").read_text())
    np.testing.assert_array_equal(rle.decode(first["segmentation"]), best.masks[0])


def test_polygons_and_runs_are_the_mask_with_its_parts_and_holes():
    patch = np.zeros((64, 64), np.float32)
    cv2.circle(patch, (22, 30), 16, 1, 9)
    patch[:, 50:] = 1
    frames = np.array([[10, 5, 130, 95], [-20, -10, 150, 110], [200, 0, 220, 9], [5, 5, 50, 50]], np.float32)
    masks = Masks(SHAPE_KINDS["segment"], frames, np.stack([patch, patch, patch, 0 * patch]))
    pixels = masks.pixels((150, 100))
    for mask, entry in zip(pixels, masks.as_coco((150, 100)), strict=True):
        assert entry["segmentation"]["counts"] == rle.encode(np.asfortranarray(mask))["counts"].decode()
    polygons = masks.polygons((150, 100))
    assert list(map(len, polygons)) == [2, 2, 0, 0]
    for mask, parts in zip(pixels[:2], polygons, strict=False):
        assert iou(mask, rasterised(parts, 150, 100)) > 0.95
        assert sum(map(len, parts)) < 120


@pytest.mark.parametrize("task", SHAPE_KINDS)
def test_json_has_the_shapes_in_pixels_and_result_json_in_fractions(task):
    found = ShapeDetector(task).detect(bars(((80, 60), (90, 20), 30)))
    key = {"pose": "keypoints", "obb": "corners", "segment": "polygons"}[task]
    (entry,) = json.loads(found.to_json())
    (relative,) = found.as_frame(1)["objects"]
    in_pixels = np.array(entry[key])[..., :2]
    np.testing.assert_allclose(
        np.array(relative[f"relative_{key}"])[..., :2] * (240, 160), in_pixels, atol=0.01
    )
    np.testing.assert_allclose(np.sort(in_pixels[..., 0].ravel())[[0, -1]], found.xyxy[0, ::2], atol=1.5)
    assert found[:0].to_json() == "[]"
    assert np.asarray(found[:0].draw()).tobytes() == bars(((80, 60), (90, 20), 30)).tobytes()


def test_pictures_show_each_kind():
    image = bars(((120, 90), (120, 30), 30))
    grey = np.full_like(image, 100)
    found = {task: ShapeDetector(task).detect(image) for task in SHAPE_KINDS}
    drawn = {task: np.asarray(each.draw(grey)) for task, each in found.items()}
    left, _, _, bottom = found["obb"].xyxy[0].astype(int)
    np.testing.assert_allclose(drawn["segment"][90, 120], 0.4 * np.array(class_colour(0)) + 60, atol=1)
    assert (drawn["segment"][bottom - 5 :, : left + 5] == 100).all()  # no upright box
    assert drawn["pose"][bottom, left].tolist() == list(class_colour(0))

    x, y = found["obb"].corners[0, :2].mean(axis=0).astype(int)
    assert (drawn["obb"][y, x] != 100).any() and (drawn["obb"][bottom, left] == 100).all()

    at_centre = np.array([[[100, 80, 0.5], [120, 80, 0.6], [120, 100, 0.6]]], np.float32)
    posed = np.asarray(replace(found["pose"], shapes=Keypoints(SHAPE_KINDS["pose"], at_centre)).draw(grey))
    assert [(posed[80, x] != 100).any() for x in (100, 110, 120)] == [False, False, True]
    assert (grey == 100).all()


def test_the_crop_of_an_oriented_box_is_upright():
    (crop,) = ShapeDetector("obb").detect(bars(((120, 90), (120, 30), 30))).crops()
    np.testing.assert_allclose(sorted(crop.size), (30, 120), atol=3)
    assert (np.asarray(crop)[2:-2, 2:-2] == RED).all()


def test_supervision_draws_the_shapes():
    import supervision as sv

    image = bars(((120, 90), (120, 30), 30))
    found = {task: ShapeDetector(task).detect(image) for task in SHAPE_KINDS}

    def drawn(annotator, converted):
        return annotator.annotate(np.zeros_like(image), converted).any(axis=2)

    assert iou(drawn(sv.MaskAnnotator(), found["segment"].to_supervision()), image[..., 0] > 0) > 0.9
    x, y = found["obb"].corners[0, :2].mean(axis=0).astype(int)
    assert drawn(sv.OrientedBoxAnnotator(), found["obb"].to_supervision())[y, x]
    columns, rows = found["pose"].keypoints[0, :, :2].astype(int).T
    dots = drawn(sv.VertexAnnotator(radius=1), found["pose"].to_supervision_keypoints())
    assert dots[rows, columns].tolist() == [False, True, True]
    for each in found.values():
        assert len(each[:0].to_supervision()) == 0
    assert len(found["pose"][:0].to_supervision_keypoints()) == 0


@pytest.mark.parametrize("task", SHAPE_KINDS)
def test_tiles_join_the_shapes_of_fragments(task):
    class Nearsighted(ShapeDetector):
        def candidates(self, items, read, limits, devices):
            blanked = (each * (each.shape[:2] == (100, 100)) for each in items)  # any reduced image
            return super().candidates(blanked, read, limits, devices)

    degrees = 20 if task == "obb" else 4  # so steep a bar's upright boxes do not line up across a seam
    image = bars(((90, 55), (150, 12), degrees), ((20, 80), (14, 8), 0), size=(175, 100))
    whole = ShapeDetector(task).detect(image)
    found = jaxnet.detect(ClassMap(Nearsighted(task, (100, 100, 3)), ["bar"], {0: 0}), image, tile=True)
    found = found[np.argsort(found.xyxy[:, 1])]
    np.testing.assert_allclose(found.xyxy, whole.xyxy, atol=1e-3)
    if task == "pose":
        np.testing.assert_allclose(found.keypoints[:, 1:], whole.keypoints[:, 1:])
    elif task == "obb":
        assert rotated_iou(found.corners, whole.corners).diagonal().min() > 0.85
    else:
        assert min(map(iou, found.masks, whole.masks)) > 0.9


def test_scoring_on_tiles_keeps_every_confident_mask():
    image = np.zeros((64, 64, 3), np.uint8)
    image[::4, ::4] = RED
    tiled = Tiled(ShapeDetector("segment", (64, 64, 3)))
    ((found,),) = tiled.detections([image], read_image, [COCO], None)
    assert len(found.shapes) == 16 * 16


def test_tracked_objects_keep_their_shapes_from_the_first_frame_on():
    frames = paint([(0, 0, path((20, 40), (60, 40))), (0, 3, path((200, 120), (172, 120)))])
    tracked = [
        frame.detections for frame in jaxnet.detect_frames(ShapeDetector("segment"), frames, track=True)
    ]
    assert [len(found) for found in tracked] == [1] * 3 + [2] * 7
    for found in tracked:
        np.testing.assert_allclose(found.shapes.frames, found.xyxy, atol=1e-3)


def test_what_cannot_hold_shapes_is_refused(tmp_path):
    Image.fromarray(bars()).save(tmp_path / "a.png")
    with pytest.raises(jaxnet.JaxnetError, match="voc labels cannot hold; choose darknet or coco"):
        jaxnet.save_labels(ShapeDetector("obb"), tmp_path / "a.png", tmp_path / "out", "voc")
    with pytest.raises(jaxnet.JaxnetError, match="only upright boxes"):
        jaxnet.DetectionJob(ShapeDetector("obb"), tmp_path / "a.png", tmp_path / "out", outlines=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", ["darknet", "coco"])
@pytest.mark.parametrize("task", SHAPE_KINDS)
def test_prelabels_are_read_back_as_drafts_with_their_shapes(tmp_path, task, format):
    detector = ShapeDetector(task)
    image = bars(((80, 60), (90, 20), 30), ((225, 120), (60, 25), -40))  # the second leaves the image
    Image.fromarray(image).save(tmp_path / "a.png")
    jaxnet.save_labels(detector, tmp_path / "a.png", tmp_path / "drafts", format)

    choices = Choices().for_shapes(detector.shape_kind)
    (dataset,) = read_folder(tmp_path / "drafts", choices, is_for_adding=True).splits.values()
    (labels,) = dataset.labels
    assert labels.drafted_by == "blobs"
    assert (dataset.shapes.point_names, dataset.shapes.links) == (
        detector.shape_kind.point_names,
        detector.shape_kind.links,
    )
    found = detector.detect(image)
    if task == "pose":
        np.testing.assert_array_equal(labels.keypoints[..., 2], 2 * found.shapes.visible)
        visible = found.shapes.visible
        np.testing.assert_allclose(
            labels.keypoints[visible][:, :2] * (240, 160), found.keypoints[visible][:, :2], atol=0.01
        )
    elif task == "obb":
        np.testing.assert_allclose(labels.corners * (240, 160), found.corners, atol=0.01)
    else:
        for parts, mask in zip(labels.polygons, found.masks, strict=True):
            assert iou(rasterised([part * (240, 160) for part in parts], 240, 160), mask) > 0.95

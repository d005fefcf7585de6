import numpy as np
import pytest

from jaxnet.formats.instances import Ignore, Instances
from jaxnet.image.boxes import pairwise_intersection
from jaxnet.metrics import coco, matching
from tests.metrics.support import (
    detected,
    grid_scene,
    labelled,
    pycocotools_scores,
    random_scenes,
    with_ignored,
)


def coco_scores(found, ground_truth, classes=4):
    return coco.coco_scores(list(map(coco.match_image, found, ground_truth)), classes)


def plain_pycocotools(found, ground_truth, most=100):
    """An ignored region goes to it as a crowd of each class."""

    def record(image_id, class_id, xyxy):
        left, top, right, bottom = xyxy
        box = [left, top, right - left, bottom - top]
        return {"image_id": image_id, "category_id": class_id, "bbox": box, "area": box[2] * box[3]}

    truths = []
    results = []
    for image_id, (detections, labels) in enumerate(zip(found, ground_truth, strict=True)):
        boxes = labels.xyxy_px(detections.image_size).tolist()
        for own_class, xyxy, kind in zip(labels.class_ids.tolist(), boxes, labels.ignore, strict=True):
            for class_id in range(4) if kind == Ignore.REGION else [own_class]:
                truth = record(image_id, class_id, xyxy)
                truths.append({**truth, "id": len(truths) + 1, "iscrowd": int(kind != Ignore.NO)})
        results += [
            {**record(image_id, i, xyxy), "score": score} for i, xyxy, score in detections.clipped().rows()
        ]
    dataset = {
        "images": [{"id": image_id} for image_id in range(len(found))],
        "categories": [{"id": class_id} for class_id in range(4)],
        "annotations": truths,
    }
    return pytest.approx(pycocotools_scores(dataset, results, most), abs=1e-12)


@pytest.mark.parametrize("kinds", [[], [Ignore.CROWD], [Ignore.CROWD, Ignore.REGION]], ids=len)
@pytest.mark.parametrize(("seed", "images"), [(0, 20), (1, 20), (2, 1)])
def test_all_six_scores_are_those_of_pycocotools(seed, images, kinds):
    found, ground_truth = random_scenes(seed, images)
    ground_truth = with_ignored(ground_truth, kinds, seed)
    scores = coco_scores(found, ground_truth)
    assert list(scores)[3:] == ["coco_ap_small", "coco_ap_medium", "coco_ap_large"]
    assert list(scores.values()) == plain_pycocotools(found, ground_truth)


def test_so_they_are_past_a_hundred_detections_and_in_small_neighbourhoods(monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 50)
    found, ground_truth = random_scenes(3, images=4, strays=700)
    ground_truth = with_ignored(ground_truth, [Ignore.CROWD], seed=3)
    assert list(coco_scores(found, ground_truth).values()) == plain_pycocotools(found, ground_truth)


@pytest.mark.parametrize("seed", range(3))
def test_equal_overlaps_and_boxes_at_a_limit_go_as_in_pycocotools(seed):
    """Boxes on a coarse lattice overlap equally, and by exactly a half or three quarters."""
    rng = np.random.default_rng(seed)

    def lattice_boxes(count):
        corners = 25 * rng.integers(3, size=(count, 2))
        return np.column_stack([np.zeros(count), corners, corners + 25 * rng.integers(1, 5, (count, 2))])

    found = [detected(*np.column_stack([lattice_boxes(15), rng.random(15)])) for _ in range(6)]
    ground_truth = [labelled(*lattice_boxes(8)) for _ in found]
    assert list(coco_scores(found, ground_truth).values()) == plain_pycocotools(found, ground_truth)


@pytest.mark.parametrize(("better_strays", "ap"), [(99, 0.01), (100, 0)])
def test_only_the_best_hundred_of_a_class_count_and_an_absent_size_has_no_score(better_strays, ap):
    found = [detected(*[(0, 0, 0, 9, 9, 0.9)] * better_strays, (0, 50, 50, 70, 70, 0.5))]
    scores = coco_scores(found, [labelled((0, 50, 50, 70, 70))], 1)
    assert scores["coco_ap_small"] == pytest.approx(ap)
    assert scores["coco_ap_medium"] == scores["coco_ap_large"] == -1


def test_a_crowded_image_counts_in_full_and_the_others_of_its_set_keep_the_cap():
    crowded, crowd_labels = grid_scene(11, jitter=0.1)
    sparse = detected(*[(0, 0, 0, 9, 9, 0.9)] * 100, (0, 50, 50, 70, 70, 0.5))
    ground_truth = [crowd_labels, labelled((0, 50, 50, 70, 70))]
    expected = plain_pycocotools([crowded, sparse[:100]], ground_truth, most=1000)
    assert list(coco_scores([crowded, sparse], ground_truth).values()) == expected


@pytest.mark.parametrize("kind", [Ignore.OBJECT, Ignore.REGION])
def test_finding_many_ignored_objects_pushes_out_none_that_counts(kind):
    found, labels = grid_scene(11)
    is_ignored = np.arange(len(labels)) < 110  # those of the best detections
    labels = Instances.of(0, labels.cxcywh, is_ignored * kind)
    assert coco_scores([found], [labels])["coco_ap"] == 1


def test_thousands_of_boxes_are_compared_only_with_their_neighbours(monkeypatch):
    found, labels = grid_scene(60)
    compared = []

    def counting(first, second):
        compared.append(len(first) * len(second))
        return pairwise_intersection(first, second)

    monkeypatch.setattr(matching, "pairwise_intersection", counting)
    assert coco_scores([found], [labels], 1)["coco_ap"] == 1
    assert sum(compared) < 200 * len(labels)

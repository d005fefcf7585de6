"""COCO's average precision, computed by pycocotools."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import label_ious

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # areas in square pixels
NO_SCORE = -1.0  # pycocotools' AP where there is no ground truth

_ANY_SIZE = (0, 1e10)
_MOST_PER_CLASS = 100  # COCO's protocol ignores an image's further detections
_IOU_COUNT = 10  # from .50 to .95
_IOU_50 = 0
_IOU_75 = 5
_HOPELESS_IOU = 0.49  # safely below the least of them

_silencing = threading.Lock()  # threads that replaced `sys.stdout` at once would each restore the other's


class _Boxes(NamedTuple):
    """Labels or detections, with a row for each."""

    image_ids: np.ndarray
    class_ids: np.ndarray
    xyxy: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["_Boxes"]) -> "_Boxes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "_Boxes":
        return _Boxes(*(column[rows] for column in self))


def coco_scores(
    found: Sequence[Detections], ground_truth: Sequence[Instances], classes: int, by_size: bool = True
) -> dict[str, float]:
    """AP averaged over IoU .50 to .95, AP at .50 and at .75, and AP for each of `SIZES`.

    Args:
        found: Each image's detections.
        ground_truth: Each image's labels.
        by_size: False leaves the sizes out, which saves half of the time.
    """
    labelled, predicted = _all_boxes(found, ground_truth)
    sizes = SIZES if by_size else {}
    areas = [_ANY_SIZE, *sizes.values()]

    # Class by class, since pycocotools would need gigabytes for all the boxes of 5,000 images at once.
    ap = np.full((len(areas), classes, _IOU_COUNT), NO_SCORE)
    for class_id in np.unique(labelled.class_ids):
        ap[:, class_id] = _ap_of_one_class(
            labelled.take(labelled.class_ids == class_id),
            predicted.take(predicted.class_ids == class_id),
            areas,
        )
    any_size, *each_size = ap
    return {
        "coco_ap": _mean(any_size),
        "coco_ap50": _mean(any_size[:, _IOU_50]),
        "coco_ap75": _mean(any_size[:, _IOU_75]),
        **{f"coco_ap_{size}": _mean(values) for size, values in zip(sizes, each_size, strict=True)},
    }


def _mean(values: np.ndarray) -> float:
    scored = values[values != NO_SCORE]
    return float(scored.mean()) if scored.size else NO_SCORE


def _all_boxes(found: Sequence[Detections], ground_truth: Sequence[Instances]) -> tuple[_Boxes, _Boxes]:
    """The labels, and the detections that count.

    Most detections are too far from any label of their class to match it. They are false on any image, so
    they all go to an empty image 0, which spares pycocotools from trying them.
    """
    labelled = []
    predicted = []
    for image_id, (detections, labels) in enumerate(zip(found, ground_truth, strict=True), 1):
        class_ids = labels.class_ids
        xyxy = labels.xyxy_px(detections.image_size)
        labelled.append(_Boxes(np.full(len(labels), image_id), class_ids, xyxy, np.ones(len(labels))))

        counted = detections.clipped()
        for class_id in np.flatnonzero(np.bincount(counted.class_ids) > _MOST_PER_CLASS):
            is_of_class = counted.class_ids == class_id
            counted = counted[~is_of_class | (is_of_class.cumsum() <= _MOST_PER_CLASS)]
        own_ious = label_ious(counted, labels) * (counted.class_ids[:, None] == class_ids)
        image_ids = np.where(own_ious.max(axis=1, initial=0) > _HOPELESS_IOU, image_id, 0)
        predicted.append(_Boxes(image_ids, counted.class_ids, counted.xyxy, counted.scores))
    return _Boxes.joined(labelled), _Boxes.joined(predicted)


def _ap_of_one_class(labelled: _Boxes, predicted: _Boxes, areas: Sequence[tuple[float, float]]) -> np.ndarray:
    """`[areas, IoUs]`."""
    from pycocotools.cocoeval import COCOeval  # only here, so that training runs without it

    # Ranks stand in for the scores, so that equal scores keep the order of their own images.
    ranked = predicted.take(np.argsort(-predicted.scores, kind="stable"))
    ranked = ranked._replace(scores=-np.arange(len(ranked.scores)))
    with _silenced():  # pycocotools prints its progress
        image_ids = [0, *np.unique(labelled.image_ids).tolist()]
        scorer = COCOeval(_coco_dataset(labelled, image_ids), _coco_dataset(ranked, image_ids), "bbox")
        scorer.params.areaRng = areas
        scorer.params.maxDets = [len(ranked.scores)]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"]  # [IoUs, recalls, classes, areas, maxDets]
    return precision[:, :, 0, :, 0].mean(axis=1).T


class _OutputOfOtherThreads:
    """Stands in for `sys.stdout`, and drops only what the thread that made it prints."""

    def __init__(self) -> None:
        self._stream = sys.stdout
        self._silenced_thread = threading.get_ident()

    def write(self, text: str) -> int:
        is_dropped = threading.get_ident() == self._silenced_thread or self._stream is None
        return len(text) if is_dropped else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _silenced() -> Iterator[None]:
    with _silencing, redirect_stdout(_OutputOfOtherThreads()):
        yield


def _coco_dataset(boxes: _Boxes, image_ids: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    rows = zip(boxes.image_ids.tolist(), boxes.xyxy.tolist(), boxes.scores.tolist(), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": 0}],
        "annotations": [
            {
                "id": number,
                "image_id": image_id,
                "category_id": 0,
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "score": score,
                "iscrowd": 0,
            }
            for number, (image_id, (left, top, right, bottom), score) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco

"""Scores a model of keypoints, oriented boxes or masks with pycocotools alone, from its `Detections`.

    python -m experiments.shape_scores PROJECT SET/valid

The folder has `images` and `labels` in YOLO text. Masks are scored at the image's size, and oriented boxes as
masks at four times that. Keypoints have a sigma of 0.05 and their box's area. The final weights are taken.
"""

import argparse
import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxnet

_ENLARGEMENT = 4
_SIGMA = 0.05
_THRESHOLD = 0.001
_NMS = 0.6
_MOST_DETECTIONS = 300  # of an image, as in Ultralytics


def _outline(points: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    width, height = size
    (encoded,) = rle.frPyObjects([points.ravel().tolist()], height, width)
    return {"segmentation": encoded, "area": float(rle.area(encoded))}


def _label(values: np.ndarray, found: jaxnet.Detections) -> dict[str, Any]:
    """A line of the label file, less its class, as the kind of annotation that the model finds."""
    size = np.array(found.image_size)
    if found.keypoints is None:
        size *= 1 if found.corners is None else _ENLARGEMENT
        return _outline(values.reshape(-1, 2) * size, size.tolist())
    centre, sides = values[:4].reshape(2, 2) * size
    points = values[4:].reshape(-1, 3) * (*size, 1)
    box = {"bbox": [*(centre - sides / 2), *sides], "area": sides.prod()}
    return {**box, "keypoints": points.ravel().tolist(), "num_keypoints": np.count_nonzero(points[:, 2])}


def _result(one: jaxnet.Detections) -> dict[str, Any]:
    if one.keypoints is not None:
        return {"keypoints": one.keypoints.ravel().tolist()}
    if one.corners is not None:
        width, height = one.image_size
        return _outline(one.corners * _ENLARGEMENT, (width * _ENLARGEMENT, height * _ENLARGEMENT))
    assert one.masks is not None
    return {"segmentation": rle.encode(np.asfortranarray(one.masks[0], np.uint8))}


def score(model: jaxnet.Model, folder: Path) -> tuple[float, float]:
    """AP and AP50."""
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for image_id, image in enumerate(sorted((folder / "images").iterdir())):
        found = model.detect(image, threshold=_THRESHOLD, nms=_NMS)[:_MOST_DETECTIONS]
        images.append({"id": image_id, "width": found.image_size[0], "height": found.image_size[1]})
        for line in (folder / "labels" / f"{image.stem}.txt").read_text().splitlines():
            class_id, *values = map(float, line.split())
            place = {"id": len(labels) + 1, "image_id": image_id, "category_id": int(class_id), "iscrowd": 0}
            labels.append(place | _label(np.array(values), found))
        for one in found:
            place = {"image_id": image_id, "category_id": int(one.class_ids[0]), "score": one.scores[0]}
            results.append(place | _result(one))

    truth = COCO()
    categories = [{"id": class_id} for class_id in range(model.spec.classes)]
    truth.dataset = {"info": {}, "images": images, "annotations": labels, "categories": categories}
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(
            truth, truth.loadRes(results), "segm" if found.keypoints is None else "keypoints"
        )
        if found.keypoints is not None:
            evaluation.params.kpt_oks_sigmas = np.full(found.keypoints.shape[1], _SIGMA)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    ap, ap50, *_ = evaluation.stats
    return ap, ap50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    (final_weights,) = arguments.project.rglob("*_final.weights")
    ap, ap50 = score(jaxnet.load(arguments.project, final_weights), arguments.folder)
    print(f"AP {ap:.4f}, AP50 {ap50:.4f}")


if __name__ == "__main__":
    main()

"""Exports a detector in each form, and scores the files with OpenCV, ONNX Runtime and pycocotools alone.

    python -m experiments.export_scores PROJECT PROJECT/NAME.data
    python -m experiments.export_scores yolox-nano coco.data --instances instances.json

The ground truth is that of `--instances`, or else of the label file beside each valid image.
"""

import argparse
import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxnet
from jaxnet.formats.datafile import read_data, read_list
from jaxnet.interop.onnx_session import import_runtime

LEAST_SCORE = 0.001
# The options of each export, and the limit of the NMS that follows it unless it has its own.
FORMS: dict[str, tuple[dict[str, Any], float]] = {
    "float32, NMS at 0.6": ({}, 0.6),
    "--with-nms --nms 0.6": ({"with_nms": True, "nms": 0.6}, 0.6),
    "--half, NMS at 0.6": ({"half": True}, 0.6),
    "--int8, NMS at 0.6": ({"int8": True}, 0.6),
    "float32, NMS at 0.45": ({}, 0.45),
    "--with-nms": ({"with_nms": True}, 0.45),
}


def read_labels(images: list[Path], classes: int) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images):
        height, width, _ = read_photo(image).shape
        rows = np.array(image.with_suffix(".txt").read_text().split(), float).reshape(-1, 5)
        for class_id, cx, cy, w, h in rows * (1, width, height, width, height):
            box = {"bbox": [cx - w / 2, cy - h / 2, w, h], "area": w * h, "iscrowd": 0}
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": int(class_id)}
            annotations.append(ids | box)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image_id, "file_name": image.name} for image_id, image in enumerate(images)],
        "categories": [{"id": class_id} for class_id in range(classes)],
        "annotations": annotations,
    }
    truth.createIndex()
    return truth


def read_photo(image: Path) -> np.ndarray:
    return np.asarray(cv2.imread(str(image)))[..., ::-1]


def detect(session: Any, photo: np.ndarray, nms: float) -> np.ndarray:
    """Rows `(left, top, width, height, score, class)` in the photo's pixels."""
    metadata = session.get_modelmeta().custom_metadata_map
    net_size = np.array([json.loads(metadata["width"]), json.loads(metadata["height"])])
    photo_size = np.array(photo.shape[1::-1])
    inner_size = net_size
    if metadata["resize"] == "letterbox":
        inner_size = np.rint(photo_size * (net_size / photo_size).min()).astype(int)
    left, top = bars = (net_size - inner_size) // 2
    canvas = np.full((net_size[1], net_size[0], 3), 127.5, np.float32)
    canvas[top : top + inner_size[1], left : left + inner_size[0]] = cv2.resize(photo, inner_size.tolist())
    outputs = [output[0] for output in session.run(None, {"images": canvas.transpose(2, 0, 1)[None] / 255})]
    rows = outputs[0] if len(outputs) == 1 else suppress(outputs[0], outputs[1], nms)
    rows = rows[rows[:, 4] > 0]
    corners = (rows[:, :4].reshape(-1, 2, 2) * net_size - bars) * photo_size / inner_size
    top_left, bottom_right = corners.clip(0, photo_size).swapaxes(0, 1)
    return np.hstack([top_left, bottom_right - top_left, rows[:, 4:]])


def suppress(cxcywh: np.ndarray, scores: np.ndarray, nms: float) -> np.ndarray:
    """Rows `(x1, y1, x2, y2, score, class)` after OpenCV's NMS."""
    rows = [np.zeros((0, 6))]
    for class_id, class_scores in enumerate(scores.T):
        passing = class_scores > LEAST_SCORE
        centres, sizes = np.hsplit(cxcywh[passing], 2)
        xywh = np.hstack([centres - sizes / 2, sizes])
        kept = list(cv2.dnn.NMSBoxes(xywh.tolist(), class_scores[passing].tolist(), LEAST_SCORE, nms))
        columns = [centres - sizes / 2, centres + sizes / 2, class_scores[passing], [class_id] * len(xywh)]
        rows.append(np.column_stack(columns)[kept])
    return np.concatenate(rows)


def score(file: Path, images: list[Path], truth: COCO, nms: float) -> tuple[float, float]:
    """COCO's AP and AP50."""
    session = import_runtime().InferenceSession(file)
    image_ids = {record["file_name"]: record["id"] for record in truth.dataset["images"]}
    categories = sorted(truth.getCatIds())
    results = [
        {
            "image_id": image_ids[image.name],
            "category_id": categories[int(class_id)],
            "bbox": box,
            "score": value,
        }
        for image in images
        for *box, value, class_id in detect(session, read_photo(image), nms).tolist()
    ]
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[0], scorer.stats[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="as for --model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--instances", type=Path, help="COCO's annotations of the valid images")
    parser.add_argument("--out", type=Path, help="a folder in which to keep the files")
    arguments = parser.parse_args()
    model = jaxnet.load(arguments.model)
    data = read_data(arguments.data)
    images = [Path(image) for image in read_list(data.path("valid"), data)]
    with redirect_stdout(io.StringIO()):
        truth = COCO(arguments.instances) if arguments.instances else read_labels(images, model.spec.classes)
    with tempfile.TemporaryDirectory() as scratch:
        for name, (options, nms) in FORMS.items():
            file = Path(arguments.out or scratch, f"{'-'.join(options) or 'float32'}.onnx")
            jaxnet.export_onnx(model, file, **options, data=arguments.data if "int8" in options else None)
            ap, ap50 = score(file, images, truth, nms)
            print(f"{name:22} AP {ap:.4f}  AP50 {ap50:.4f}  {file.stat().st_size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    main()

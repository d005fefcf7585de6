"""A detector with no net, which finds patches of colour, and generated clips for it."""

from pathlib import Path

import cv2
import numpy as np

from jaxnet.detection.detect import LoadedDetector
from jaxnet.detection.detections import Detections
from jaxnet.detection.selection import Candidates

NAMES = ("red", "green", "blue")
WIDTH, HEIGHT = 240, 160
SIDE = 20  # of an object


def detections(boxes, size=(WIDTH, HEIGHT)):
    """From rows `(left, top, right, bottom, score, class_id)`."""
    rows = np.array(sorted(boxes, key=lambda box: -box[4]), np.float32).reshape(-1, 6)
    class_ids = rows[:, 5].astype(int)
    return Detections(rows[:, :4], rows[:, 4], class_ids, tuple(NAMES[each] for each in class_ids), size)


class BlobDetector(LoadedDetector):
    """Each channel is a class, and a patch's brightness is its score. Patches that touch become one box."""

    file = Path("blobs")
    input_shape = (HEIGHT, WIDTH, 3)
    classes = 3
    names = NAMES

    def candidates(self, items, read, limits, devices):
        for item in items:
            pixels = read(item, 3, None)
            boxes = [(*box, class_id) for class_id in range(3) for box in _patches(pixels[..., class_id])]
            yield [Candidates.without_overlaps(detections(boxes, pixels.shape[1::-1]))] * len(limits)


def _patches(channel):
    _, _, patches, _ = cv2.connectedComponentsWithStats(
        (channel > max(channel.max() / 2, 30)).astype(np.uint8)
    )
    for left, top, width, height, area in patches[1:]:
        if area > 20:
            score = np.median(channel[top : top + height, left : left + width]) / 255
            yield left, top, left + width, top + height, score


def path(*corners, speed=4):
    """The centres, frame by frame, of an object that moves from corner to corner."""
    corners = np.array(corners, float)
    reached = np.cumsum([0, *np.linalg.norm(np.diff(corners, axis=0), axis=1)])
    steps = np.arange(0, reached[-1], speed)
    return np.column_stack([np.interp(steps, reached, corners[:, axis]) for axis in (0, 1)])


def paint(objects):
    """Frames from `(class_id, first frame, centres)` for each object. Later objects hide earlier ones."""
    frames = np.zeros(
        (max(first + len(centres) for _, first, centres in objects), HEIGHT, WIDTH, 3), np.uint8
    )
    for class_id, first, centres in objects:
        for frame, centre in zip(frames[first:], np.rint(centres).astype(int), strict=False):
            colour = np.eye(3)[class_id] * 230
            cv2.rectangle(frame, centre - SIDE // 2, centre + SIDE // 2 - 1, colour.tolist(), cv2.FILLED)
    return frames

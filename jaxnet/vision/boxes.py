"""Boxes: formats, overlap, and non-maximum suppression."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_NMS_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, most confident first.

    Index it with a mask, a slice or positions to keep some: `found[found.scores > 0.5]`.

    Attributes:
        xyxy: float32 `[n, 4]`: left, top, right and bottom in pixels, not clipped to the image.
        scores: float32 `[n]`.
        class_ids: int `[n]`.
        names: The class name of each detection.
        image_size: The image's `(width, height)`.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    names: tuple[str, ...]
    image_size: tuple[int, int]
    _image: Any = field(default=None, repr=False)  # kept only in a notebook

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        names = tuple(self.names[row] for row in rows)
        return replace(
            self, xyxy=self.xyxy[rows], scores=self.scores[rows], class_ids=self.class_ids[rows], names=names
        )

    @property
    def relative_cxcywh(self) -> np.ndarray:
        """`[n, 4]`: centre and size in fractions of the image, as in a label file."""
        return xyxy_to_cxcywh(self.relative_xyxy)

    @property
    def relative_xyxy(self) -> np.ndarray:
        return self.xyxy / np.tile(self.image_size, 2)

    def clipped(self) -> "Detections":
        """With the boxes cut to the image."""
        return replace(self, xyxy=self.xyxy.clip(0, np.array(self.image_size * 2, np.float32)))

    def shown(self) -> "Detections":
        """Without the classes whose names start with `dont_show`, as in Darknet's output."""
        return self[np.array([not name.startswith("dont_show") for name in self.names], bool)]

    def rows(self) -> Iterator[tuple[int, list[float], float]]:
        """Each one's class, xyxy and score, as plain numbers."""
        return zip(self.class_ids.tolist(), self.xyxy.tolist(), self.scores.tolist(), strict=True)

    def as_frame(self, frame_id: int, filename: str | None = None) -> dict[str, Any]:
        """An entry of Darknet's `result.json`."""
        boxes = self.relative_cxcywh.astype(float).round(6).tolist()
        objects = [
            {
                "class_id": class_id,
                "name": name,
                "relative_coordinates": dict(
                    zip(("center_x", "center_y", "width", "height"), box, strict=True)
                ),
                "confidence": round(score, 6),
            }
            for (class_id, _, score), name, box in zip(self.rows(), self.names, boxes, strict=True)
        ]
        return {"frame_id": frame_id, **({"filename": filename} if filename else {}), "objects": objects}

    def _repr_html_(self) -> str:
        from jaxnet.vision import display, drawing

        rows = (
            (name, f"{s:.0%}", *map(round, box))
            for name, (_, box, s) in zip(self.names, self.rows(), strict=True)
        )
        table = display.table_html(("name", "score", "left", "top", "right", "bottom"), rows)
        if self._image is None:
            return table
        return display.picture_html(drawing.draw_boxes(self._image, self)) + display.folded_html(
            f"{len(self)} found", table
        )


def cxcywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def xyxy_to_cxcywh(boxes: np.ndarray) -> np.ndarray:
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[n, m]` overlaps of xyxy boxes `[n, 4]` and `[m, 4]`."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared = width * height
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / np.maximum(union, 1e-30)


def suppress(xyxy: np.ndarray, scores: np.ndarray, limit: float, exponent: float | None = None) -> np.ndarray:
    """Greedy non-maximum suppression, class by class.

    Args:
        xyxy: `[boxes, 4]`.
        scores: `[boxes, classes]`, zero where a box is no candidate for the class.
        limit: A box goes if it overlaps a better one by more than this.
        exponent: With it, overlap is IoU - (centre distance² / enclosing diagonal²) ** exponent.

    Returns:
        `scores` with the suppressed entries set to zero.
    """
    result, (rows, classes) = np.zeros_like(scores), np.nonzero(scores)
    order = np.lexsort((-scores[rows, classes], classes))
    rows, classes = rows[order], classes[order]
    boxes, starts = xyxy[rows], np.flatnonzero(np.diff(classes)) + 1

    def rivals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        close = _too_close(boxes[first], boxes[second], limit, exponent)
        return close & (classes[first, None] == classes[second])

    # Few candidates go in one piece, and many in blocks: an untrained net offers tens of thousands.
    for waiting in np.split(np.arange(len(rows)), starts if len(rows) > _NMS_BLOCK else []):
        while len(waiting):
            block, waiting = waiting[:_NMS_BLOCK], waiting[_NMS_BLOCK:]
            beats, alive = np.triu(rivals(block, block), 1), np.ones(len(block), bool)
            for row in np.flatnonzero(beats.any(axis=1)):
                if alive[row]:
                    alive[beats[row]] = False
            kept = block[alive]
            result[rows[kept], classes[kept]] = scores[rows[kept], classes[kept]]
            if len(waiting):
                waiting = waiting[~rivals(kept, waiting).any(axis=0)]
    return result


def _too_close(first: np.ndarray, second: np.ndarray, limit: float, exponent: float | None) -> np.ndarray:
    iou = pairwise_iou(first, second)
    close = iou > limit
    if exponent is not None:  # the penalty only lowers the overlap, so other pairs need not pay for it
        rows, columns = np.nonzero(close)
        a, b = first[rows], second[columns]
        distance = (a[:, :2] + a[:, 2:] - b[:, :2] - b[:, 2:]) / 2
        diagonal = np.maximum(a[:, 2:], b[:, 2:]) - np.minimum(a[:, :2], b[:, :2])
        penalty = (np.square(distance).sum(axis=1) / np.square(diagonal).sum(axis=1)) ** exponent
        close[rows, columns] = iou[rows, columns] - penalty > limit
    return close

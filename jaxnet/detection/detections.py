"""The bounding boxes that were found in an image."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.extras import require
from jaxnet.image import notebook_html
from jaxnet.image.boxes import xyxy_to_cxcywh
from jaxnet.image.decoding import ImageLike, read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.drawing import draw_labelled_boxes
from jaxnet.shapes import Keypoints, Masks, OrientedBoxes, Shapes

if TYPE_CHECKING:
    import supervision

_JSON_BOX_KEYS = ("center_x", "center_y", "width", "height")
_JSON_DECIMALS = 6
_PIXEL_DECIMALS = 2


class ImageFile(NamedTuple):
    """An image's file as it was when it was searched. Detections keep this, and not its pixels."""

    path: str
    size_and_time: tuple[int, int]

    @classmethod
    def of(cls, image: object) -> "ImageFile | None":
        """None unless the image is the path of a file."""
        if not isinstance(image, str | os.PathLike) or not os.path.isfile(image):
            return None
        status = os.stat(image)
        return cls(os.path.abspath(image), (status.st_size, status.st_mtime_ns))


@dataclass(frozen=True, eq=False)
class Detections:
    """The bounding boxes found in one image, most confident first.

    Index it with a mask, a slice or positions to keep some: `found[found.scores > 0.5]`.

    Attributes:
        xyxy: float32 `[n, 4]`: left, top, right and bottom in pixels, not clipped to the image.
        scores: float32 `[n]`.
        class_ids: int `[n]`.
        names: The class name of each detection.
        image_size: The image's `(width, height)`.
        track_ids: int `[n]`: each object's id in its clip, from 1. None without tracking.
        shapes: What `keypoints`, `corners` or `masks` are made from.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    names: tuple[str, ...]
    image_size: tuple[int, int]
    track_ids: np.ndarray | None = None
    shapes: Shapes | None = field(default=None, repr=False)
    _file: ImageFile | None = field(default=None, repr=False)
    _pixels: np.ndarray | None = field(default=None, repr=False)
    _pixel_range: PixelRange | None = field(default=None, repr=False)  # to draw the image as the net saw it

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, which: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            names=tuple(self.names[row] for row in rows),
            track_ids=None if self.track_ids is None else self.track_ids[rows],
            shapes=None if self.shapes is None else self.shapes[rows],
        )

    @property
    def keypoints(self) -> np.ndarray | None:
        """float32 `[n, points, 3]`: x and y in pixels, and the score of being visible. Or None."""
        return self.shapes.points if isinstance(self.shapes, Keypoints) else None

    @property
    def corners(self) -> np.ndarray | None:
        """float32 `[n, 4, 2]`: the corners of each oriented box in pixels. Or None."""
        return self.shapes.corners if isinstance(self.shapes, OrientedBoxes) else None

    @property
    def tightest_boxes(self) -> np.ndarray:
        """The `corners` if there are any, and otherwise `xyxy`."""
        return self.xyxy if self.corners is None else self.corners

    @cached_property
    def masks(self) -> np.ndarray | None:
        """bool `[n, height, width]`, made when first asked for. Or None."""
        return self.shapes.pixels(self.image_size) if isinstance(self.shapes, Masks) else None

    @property
    def relative_cxcywh(self) -> np.ndarray:
        """`[n, 4]`: centre and size in fractions of the image, as in a label file."""
        return xyxy_to_cxcywh(self.relative_xyxy)

    @property
    def relative_xyxy(self) -> np.ndarray:
        """`[n, 4]`: left, top, right and bottom in fractions of the image."""
        return self.xyxy / np.tile(self.image_size, 2)

    def clipped(self) -> "Detections":
        """A copy whose boxes are cut to the image. Keypoints and corners stay, and masks end there anyway."""
        width, height = self.image_size
        return replace(self, xyxy=self.xyxy.clip(0, np.array([width, height, width, height], np.float32)))

    def shown(self) -> "Detections":
        """A copy without the classes whose names start with `dont_show`, as in Darknet's output."""
        return self[np.array([not name.startswith("dont_show") for name in self.names], bool)]

    def rows(self) -> Iterator[tuple[int, list[float], float]]:
        """Yields `(class_id, xyxy, score)` for each detection, as plain Python numbers."""
        return zip(self.class_ids.tolist(), self.xyxy.tolist(), self.scores.tolist(), strict=True)

    def counts(self) -> dict[str, int]:
        """How many there are of each class, the commonest first."""
        return dict(Counter(self.names).most_common())

    def draw(self, image: ImageLike | None = None, *, font: StrPath | None = None) -> Image.Image:
        """A copy of the image with the boxes, as from `draw_boxes`.

        Args:
            image: Needed only if the image was no file, and its pixels were not kept. See `jaxnet.detect`.
        """
        return draw_boxes(self._own_image() if image is None else image, self, font=font)

    def crops(self, image: ImageLike | None = None) -> list[Image.Image]:
        """The part of the image within each box, of at least one pixel. `image` is as in `draw`.

        An oriented box is turned upright.
        """
        pixels = read_image(self._own_image() if image is None else image, pixel_range=self._pixel_range)
        height, width, _ = pixels.shape
        if isinstance(self.shapes, OrientedBoxes):
            boxes = self.shapes.moved(np.divide((width, height), self.image_size))
            return [Image.fromarray(crop) for crop in boxes.crops(pixels)]
        crops = []
        for left, top, right, bottom in np.rint(self.relative_xyxy * (width, height, width, height)).tolist():
            crops.append(Image.fromarray(pixels[_span(top, bottom, height), _span(left, right, width)]))
        return crops

    def _own_image(self) -> ImageLike:
        if self._pixels is not None:
            return self._pixels
        if self._file is None:
            cure = "pass it, as in found.draw(image), or call model.detect(image), which keeps it"
            raise JaxnetError(f"these detections have not kept their image; {cure}")
        if ImageFile.of(self._file.path) != self._file:
            cause = "has changed or gone since it was searched"
            raise JaxnetError(f"{cause}; pass the image, or detect with keep_image=True", self._file.path)
        return self._file.path

    def to_json(self) -> str:
        """A JSON list of each one's `name`, `class_id`, `score`, `xyxy` in pixels, and any `track_id`.

        A shape is in pixels too: `keypoints` as `[x, y, score]`, `corners` as `[x, y]`, or a mask's
        `polygons`, with a list of `[x, y]` for each of its parts.
        """
        entries = [
            {
                "name": name,
                "class_id": class_id,
                "score": round(score, _JSON_DECIMALS),
                "xyxy": [round(value, _PIXEL_DECIMALS) for value in xyxy],
            }
            for (class_id, xyxy, score), name in zip(self.rows(), self.names, strict=True)
        ]
        if self.shapes is not None:
            _add_key(entries, self.shapes.json_key, self.shapes.as_lists(self.image_size, _PIXEL_DECIMALS))
        return json.dumps(self._with_track_ids(entries))

    def to_supervision(self) -> "supervision.Detections":
        """A copy for the library supervision, with the names as `data["class_name"]`.

        Masks are its `mask`, corners its `data["xyxyxyxy"]`, and keypoints its `data["keypoints"]`.
        """
        shapes: dict[str, Any] = {} if self.shapes is None else self.shapes.for_supervision(self.image_size)
        return require("supervision", "supervision", "to_supervision").Detections(
            xyxy=self.xyxy.copy(),
            mask=shapes.pop("mask", None),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.names, str), **shapes},
        )

    def to_supervision_keypoints(self) -> "supervision.KeyPoints":
        """The keypoints for supervision's annotators, which draw those with a score above a half."""
        if not isinstance(self.shapes, Keypoints):
            raise JaxnetError("these detections have no keypoints; call to_supervision")
        return require("supervision", "supervision", "to_supervision_keypoints").KeyPoints(
            xy=self.shapes.points[..., :2].copy(),
            class_id=self.class_ids.copy(),
            keypoint_confidence=self.shapes.points[..., 2].copy(),
            detection_confidence=self.scores.copy(),
            visible=self.shapes.visible,
            data={"class_name": np.array(self.names, str)},
        )

    def as_frame(self, frame_id: int, filename: str | None = None) -> dict[str, Any]:
        """The detections as an entry of Darknet's `result.json`.

        Shapes are those of `to_json` in fractions of the image, such as `relative_corners`.

        Args:
            frame_id: The number of the image or video frame. Darknet counts from 1.
            filename: The image's path. Without one, the entry has no such key.
        """
        boxes = self.relative_cxcywh.astype(float).round(_JSON_DECIMALS).tolist()
        frame: dict[str, Any] = {"frame_id": frame_id}
        if filename:
            frame["filename"] = filename
        objects = [
            {
                "class_id": class_id,
                "name": name,
                "relative_coordinates": dict(zip(_JSON_BOX_KEYS, box, strict=True)),
                "confidence": round(score, _JSON_DECIMALS),
            }
            for (class_id, _, score), name, box in zip(self.rows(), self.names, boxes, strict=True)
        ]
        if self.shapes is not None:
            in_fractions = self.shapes.moved(np.divide(1, self.image_size))
            _add_key(
                objects, f"relative_{self.shapes.json_key}", in_fractions.as_lists((1, 1), _JSON_DECIMALS)
            )
        return {**frame, "objects": self._with_track_ids(objects)}

    def _with_track_ids(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self.track_ids is not None:
            _add_key(entries, "track_id", self.track_ids.tolist())
        return entries

    def _repr_html_(self) -> str:
        """What a notebook shows: a table, under the annotated image if that was kept."""
        rows = (
            (name, f"{score:.0%}", *map(round, xyxy))
            for name, (_, xyxy, score) in zip(self.names, self.rows(), strict=True)
        )
        table = notebook_html.table_html(("name", "score", "left", "top", "right", "bottom"), rows)
        if self._pixels is None:
            return table
        picture = notebook_html.picture_html(self.draw())
        return picture + notebook_html.folded_html(f"{len(self)} found", table)


def _add_key(entries: list[dict[str, Any]], key: str, values: list[Any]) -> None:
    for entry, value in zip(entries, values, strict=True):
        entry[key] = value


def _span(start: float, end: float, length: int) -> slice:
    """The pixels from `start` to `end` that lie inside the image, or else the nearest one."""
    first = int(min(max(start, 0), length - 1))
    return slice(first, int(min(max(end, first + 1), length)))


def draw_boxes(image: ImageLike, detections: Detections, *, font: StrPath | None = None) -> Image.Image:
    """Returns a copy of the image with each detection outlined and labelled, in a colour for each class.

    A translucent mask or an oriented box takes the place of the upright box, and keypoints show if their
    score is above a half. A tracked object has its id in its label, and a colour of its own.
    As in Darknet, a class whose name starts with `dont_show` is left out.

    Args:
        image: As for `detect`.
        detections: What `detect` found in that image.
        font: A `.ttf`, `.otf` or `.ttc` file for the labels. By default it is that of `JAXNET_FONT`, or else
            DejaVu Sans. A name that it cannot write gets another installed font.
    """
    shown = detections.shown()
    pixels = read_image(image, pixel_range=detections._pixel_range)
    return draw_labelled_boxes(
        pixels,
        shown.xyxy,
        shown.class_ids,
        shown.names,
        shown.scores,
        font,
        shown.track_ids,
        shown.shapes,
    )

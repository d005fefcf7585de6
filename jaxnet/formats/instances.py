"""The ground truth of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

CORNERS_OF_XYXY = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])  # its columns, clockwise from the top left
ANY_CLASS = -1  # the class id of an `Ignore.REGION`

Polygon = tuple[np.ndarray, ...]  # the parts of one object's outline, each `[points, 2]`


class Ignore(IntEnum):
    """Whether an instance counts. One that does not is neither trained as background nor an error.

    Attributes:
        NO: An ordinary object.
        OBJECT: One object that need not be found, as VOC's `difficult`. A detection matches it by IoU.
        CROWD: Many objects of one class, as COCO's `iscrowd`. Any number of that class's detections may
            match it, by their intersection over their own area.
        REGION: The same for all classes, as KITTI's `DontCare`. Its class id is -1.
    """

    NO = 0
    OBJECT = 1
    CROWD = 2
    REGION = 3


@dataclass(frozen=True, eq=False, slots=True)
class Instances:
    """The labelled objects of an image. Positions are in fractions of its width and height.

    `Instances.of`, `from_xyxy` and `from_rows` take lists, and fill in what is left out.

    Attributes:
        class_ids: int32 `[n]`.
        cxcywh: `[n, 4]`, the boxes. Read from a label file, they are its float32 values. Classes of the whole
            image, as a classifier has them, have no box: this is then `[n, 0]`.
        ignore: int8 `[n]`, an `Ignore` for each.
        polygons: An object array `[n]` of each one's outline, which is a tuple of parts `[points, 2]`. Its
            mask is the union of the parts. An object with only a box has no part.
        keypoints: `[n, points, 3]`: x, y and COCO's flag: 0 for no position, 1 for covered, 2 for visible.
        drafted_by: The model that made these labels, unless a person made or corrected them. A draft may be
            empty.
        corners: `[n, 4, 2]`: an oriented box, in order around it.
    """

    class_ids: np.ndarray
    cxcywh: np.ndarray
    ignore: np.ndarray
    polygons: np.ndarray | None = None
    keypoints: np.ndarray | None = None
    drafted_by: str | None = None
    corners: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        class_ids: ArrayLike,
        cxcywh: ArrayLike,
        ignore: ArrayLike = Ignore.NO,
        drafted_by: str | None = None,
    ) -> "Instances":
        """Makes float32 boxes. `class_ids` and `ignore` may each be one value for all."""
        boxes = np.array(cxcywh, np.float32).reshape(-1, 4)
        kinds = np.full(len(boxes), ignore, np.int8)
        ids = np.where(kinds == Ignore.REGION, ANY_CLASS, class_ids).astype(np.int32)
        return cls(ids, boxes, kinds, drafted_by=drafted_by)

    @classmethod
    def from_xyxy(cls, class_ids: ArrayLike, xyxy: ArrayLike, ignore: ArrayLike = Ignore.NO) -> "Instances":
        return cls.of(class_ids, _as_cxcywh(np.reshape(xyxy, (-1, 4))), ignore)

    @classmethod
    def from_rows(cls, rows: ArrayLike) -> "Instances":
        """From the lines of a label file, `(class, cx, cy, w, h)`."""
        table = np.array(rows, np.float32).reshape(-1, 5)  # not by `of`, since this runs for each file
        return cls(table[:, 0].astype(np.int32), table[:, 1:], np.zeros(len(table), np.int8))

    @classmethod
    def of_image(cls, *class_ids: int) -> "Instances":
        """The classes of a whole image, which have no boxes."""
        count = len(class_ids)
        return cls(np.array(class_ids, np.int32), np.empty((count, 0), np.float32), np.zeros(count, np.int8))

    @classmethod
    def concatenate(cls, parts: Sequence["Instances"]) -> "Instances":
        """Joins them in order. The result is a draft if any part is one."""
        drafted_by = next((part.drafted_by for part in parts if part.drafted_by is not None), None)
        filled = [part for part in parts if len(part.class_ids)]
        filled = filled or [next((part for part in parts if part.has_shapes), NO_INSTANCES)]
        return cls(
            np.concatenate([part.class_ids for part in filled]),
            np.concatenate([part.cxcywh for part in filled]),
            np.concatenate([part.ignore for part in filled]),
            _joined([part.polygons for part in filled], "polygons"),
            _joined([part.keypoints for part in filled], "keypoints"),
            drafted_by,
            _joined([part.corners for part in filled], "corners"),
        )

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Instances":
        """Selects by a slice, by indices or by a mask. One index also gives `Instances`."""
        chosen = [index] if isinstance(index, int | np.integer) else index
        return Instances(
            self.class_ids[chosen],
            self.cxcywh[chosen],
            self.ignore[chosen],
            None if self.polygons is None else self.polygons[chosen],
            None if self.keypoints is None else self.keypoints[chosen],
            self.drafted_by,
            None if self.corners is None else self.corners[chosen],
        )

    @property
    def has_boxes(self) -> bool:
        return self.cxcywh.shape[1] > 0

    @property
    def has_shapes(self) -> bool:
        return not (self.polygons is None and self.keypoints is None and self.corners is None)

    @property
    def without_shapes(self) -> "Instances":
        return Instances(self.class_ids, self.cxcywh, self.ignore, drafted_by=self.drafted_by)

    @property
    def sides(self) -> np.ndarray:
        """`[n, 2]`: each box's width and height."""
        return self.cxcywh[:, 2:]

    @property
    def xyxy(self) -> np.ndarray:
        """`[n, 4]`: left, top, right, bottom."""
        centres = self.cxcywh[:, :2]
        half_sides = self.sides / 2
        return np.concatenate([centres - half_sides, centres + half_sides], axis=1)

    @property
    def box_corners(self) -> np.ndarray:
        """`[n, 4, 2]`: the corners of each upright box, clockwise from the top left."""
        return self.xyxy[:, CORNERS_OF_XYXY]

    def xyxy_px(self, image_size: tuple[int, int]) -> np.ndarray:
        """`xyxy` in the pixels of an image of this `(width, height)`."""
        return self.xyxy * np.tile(image_size, 2)

    @property
    def is_ignored(self) -> np.ndarray:
        return self.ignore.astype(bool)

    @property
    def counted(self) -> "Instances":
        """Those that are not ignored."""
        return self[~self.is_ignored] if self.ignore.any() else self

    @property
    def ignored(self) -> "Instances":
        return self[self.is_ignored]

    @property
    def rows(self) -> np.ndarray:
        """float32 `[n, 5]`: `(class, cx, cy, w, h)`, as in a label file, which takes only the `counted`."""
        return np.concatenate([self.class_ids[:, None], self.cxcywh], axis=1, dtype=np.float32)

    def with_classes(self, new_ids: ArrayLike) -> "Instances":
        """Renumbers the classes: `new_ids` has the new id for each old one."""
        class_ids = self.class_ids.copy()
        has_class = class_ids != ANY_CLASS
        class_ids[has_class] = np.asarray(new_ids)[class_ids[has_class]]
        return replace(self, class_ids=class_ids)

    def transformed(self, affine: np.ndarray) -> "Instances":
        """Moves boxes and shapes, in float64. A box that is turned grows to stay around itself.

        Args:
            affine: `[2, 3]`, which takes `(x, y, 1)` to the new `(x, y)`, or `[n, 2, 3]` with one for each.
        """
        maps = np.broadcast_to(np.asarray(affine, float), (len(self), 2, 3))
        linear = maps[:, :, :2]
        shifts = maps[:, :, 2]
        centres = np.einsum("nij,nj->ni", linear, self.cxcywh[:, :2]) + shifts
        sides = np.einsum("nij,nj->ni", np.abs(linear), self.sides)
        polygons = keypoints = corners = None
        if self.polygons is not None:
            moved = map(_moved_polygon, self.polygons, maps)
            polygons = np.fromiter(moved, object, len(self))
        if self.keypoints is not None:
            points = np.einsum("nij,npj->npi", linear, self.keypoints[..., :2]) + shifts[:, None]
            keypoints = np.concatenate([points, self.keypoints[..., 2:]], axis=2)
        if self.corners is not None:
            corners = np.einsum("nij,npj->npi", linear, self.corners) + shifts[:, None]
        cxcywh = np.concatenate([centres, sides], axis=1)
        return Instances(self.class_ids, cxcywh, self.ignore, polygons, keypoints, self.drafted_by, corners)

    def clipped(self, xyxy: ArrayLike = (0, 0, 1, 1)) -> "Instances":
        """Cuts the boxes to these bounds, `[4]` or `[n, 4]`. Shapes stay whole."""
        bounds = np.reshape(xyxy, (-1, 4))
        corners = self.xyxy.clip(bounds[:, [0, 1, 0, 1]], bounds[:, [2, 3, 2, 3]])
        return replace(self, cxcywh=_as_cxcywh(corners))

    def padded(self, slots: int) -> "Instances":
        """Fills up to `slots` with boxes of no size, which no loss trains on.

        Raises:
            ValueError: If there are more instances than slots.
        """
        if len(self) > slots:
            raise ValueError(f"{len(self)} instances do not fit {slots} slots")

        def filled(values: np.ndarray) -> np.ndarray:
            result = np.zeros((slots, *values.shape[1:]), values.dtype)
            if values.dtype == object:
                result.fill(())
            result[: len(values)] = values
            return result

        return Instances(
            filled(self.class_ids),
            filled(self.cxcywh),
            filled(self.ignore),
            None if self.polygons is None else filled(self.polygons),
            None if self.keypoints is None else filled(self.keypoints),
            self.drafted_by,
            None if self.corners is None else filled(self.corners),
        )


def _as_cxcywh(xyxy: np.ndarray) -> np.ndarray:
    top_left = xyxy[:, :2]
    bottom_right = xyxy[:, 2:]
    return np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left], axis=1)


def _moved_polygon(polygon: Polygon, affine: np.ndarray) -> Polygon:
    return tuple(part @ affine[:, :2].T + affine[:, 2] for part in polygon)


def _joined(parts: Sequence[np.ndarray | None], what: str) -> np.ndarray | None:
    present = [part for part in parts if part is not None]
    if 0 < len(present) < len(parts):
        raise ValueError(f"only some of the instances have {what}")
    return np.concatenate(present) if present else None


NO_INSTANCES = Instances.of([], [])

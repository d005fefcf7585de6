"""Tiled inference: cutting an image pyramid into overlapping tiles, and merging their detections.

A seam is an edge of a tile that lies inside the image. A box that ends at a seam is a fragment: it is
probably only a part of its object.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector, Wrapper
from jaxnet.detection.nms import non_max_suppression
from jaxnet.detection.selection import Candidates, Thresholds
from jaxnet.errors import JaxnetError
from jaxnet.formats.instances import CORNERS_OF_XYXY
from jaxnet.image.boxes import pairwise_iou
from jaxnet.image.decoding import ImageReader, Item, read_image
from jaxnet.image.tiling import LEFT_TO_FINER_LEVEL, level_sizes, tile_starts
from jaxnet.shapes import Masks, OrientedBoxes, Shapes, shape_type
from jaxnet.shapes.quadrangles import quadrangle_areas, rotated_intersection

_SEAM_MARGIN = 0.02  # a box that ends within this share of a tile's size from a seam is a fragment
_SAME_OBJECT_IOU = 0.5  # of two fragments, within the region that their tiles share
_COVERED_SHARE = 0.6  # of a fragment's area, above which a complete box can replace it
_MOST_FRAGMENTS = 3000  # of one class; joining them takes quadratic time
_MOST_FAINT_MASKS = 100  # of a tile, in scoring. By the thousand they would take gigabytes for a large image
_INWARDS = (1, 1, -1, -1)  # the direction from each of a tile's xyxy edges to its inside


class Tile(NamedTuple):
    """A crop of one level of the pyramid.

    Attributes:
        pixels: uint8 `[height, width, channels]`.
        level: How often the image was halved.
        xyxy: `[4]`: its place in the full-size image.
        seams: bool `[4]`: which of those four edges lie inside the image.
    """

    pixels: np.ndarray
    level: int
    xyxy: np.ndarray
    seams: np.ndarray

    @property
    def is_whole_image(self) -> bool:
        return not self.seams.any()


class Tiled(Wrapper):
    """Runs another detector on the tiles of each image, and merges what it finds.

    The tiles of all images form one stream, so that batches stay full across images.
    """

    def __init__(self, inner: Detector) -> None:
        if inner.sees_all_scales:
            raise JaxnetError("a cascade already looks at all scales; leave out tile")
        super().__init__(inner)
        self.needs_tiles = False  # it cuts them itself

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        height, width, channels = self.input_shape
        under_way = deque[Tile]()
        if self.shape_kind and shape_type(self.shape_kind) is Masks:
            limits = [each._replace(most_faint=_MOST_FAINT_MASKS) if each.most else each for each in limits]

        def tile_pixels() -> Iterator[np.ndarray]:
            for item in items:
                for tile in cut_tiles(read(item, channels, self.pixel_range), width, height):
                    under_way.append(tile)
                    yield tile.pixels

        tiles: list[Tile] = []  # of the image at hand
        found: list[list[Detections]] = []  # by tile, and then by limit
        for in_tile in self.inner.detections(tile_pixels(), read_image, limits, devices):
            tiles.append(under_way.popleft())
            if self.inner.needs_tiles and tiles[-1].level:
                in_tile = [_without_small_boxes(each, width, height) for each in in_tile]
            found.append(in_tile)
            if tiles[-1].is_whole_image:  # which is the last tile of its image
                by_limit = zip(zip(*found, strict=True), limits, strict=True)
                yield [
                    Candidates.without_overlaps(merge_tiles(tiles, each, limit.nms))
                    for each, limit in by_limit
                ]
                tiles = []
                found = []


def with_tiles(detector: Detector, tile: bool | None = None) -> Detector:
    """The detector on tiles, if `tile` asks for them. By default it uses them if it was trained on them."""
    return Tiled(detector) if detector.uses_tiles(tile) else detector


def _without_small_boxes(found: Detections, tile_width: int, tile_height: int) -> Detections:
    """Trained on tiles, a net knows small objects at full size. In a reduced image it only guesses."""
    sides_px = found.xyxy[:, 2:] - found.xyxy[:, :2]
    return found[(sides_px / (tile_width, tile_height)).max(axis=1) > LEFT_TO_FINER_LEVEL]


def halve(image: np.ndarray) -> np.ndarray:
    """The image at half its size: `imaging.halve` on the host, where a new size needs no compilation."""
    height = image.shape[0] // 2
    width = image.shape[1] // 2
    even = image[: 2 * height, : 2 * width]
    return np.atleast_3d(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA))


def cut_tiles(image: np.ndarray, width: int, height: int) -> Iterator[Tile]:
    """Yields tiles of the net's size from each level that is larger than the net, then the whole image."""
    full_height, full_width = image.shape[:2]
    *cut_levels, _ = level_sizes((full_width, full_height), (width, height))
    for level, (level_width, level_height) in enumerate(cut_levels):
        tops = tile_starts(level_height, height)
        lefts = tile_starts(level_width, width)
        for top, left in itertools.product(tops, lefts):
            right = min(left + width, level_width)
            bottom = min(top + height, level_height)
            xyxy = np.array([left, top, right, bottom], np.float32)
            seams = xyxy != (0, 0, level_width, level_height)
            yield Tile(image[top:bottom, left:right], level, xyxy * 2**level, seams)
        image = halve(image)
    whole = np.array([0, 0, full_width, full_height], np.float32)
    yield Tile(image, len(cut_levels), whole, np.zeros(4, bool))


def merge_tiles(tiles: Sequence[Tile], found: Sequence[Detections], nms: float) -> Detections:
    """Merges the detections of one image's tiles, of which the last is the whole image.

    Fragments that agree across a seam become one box, which is kept only if no tile saw the object whole.
    Their shapes are united too.
    """
    if len(tiles) == 1:
        return found[0]
    # From here on, each array has a row for each box, and a score of 0 marks a box as dropped.
    owners = np.repeat(np.arange(len(tiles)), [len(detections) for detections in found])
    tile_xyxy = np.array([tile.xyxy for tile in tiles])[owners]
    seams = np.array([tile.seams for tile in tiles])[owners]
    levels = np.array([tile.level for tile in tiles])[owners]
    scores = np.concatenate([detections.scores for detections in found])
    class_ids = np.concatenate([detections.class_ids for detections in found])
    names = tuple(name for detections in found for name in detections.names)

    tile_low, tile_high = np.hsplit(tile_xyxy, 2)
    tile_sizes = np.tile(tile_high - tile_low, 2)
    xyxy_in_tile = np.concatenate([detections.relative_xyxy for detections in found])
    xyxy = xyxy_in_tile * tile_sizes + np.tile(tile_low, 2)
    near_edge = (xyxy - tile_xyxy) * _INWARDS < _SEAM_MARGIN * tile_sizes
    is_fragment = (seams & near_edge).any(axis=1)

    _, _, width, height = map(int, tiles[-1].xyxy)
    shapes = _shapes_in_image(tiles, found)
    corners = shapes.corners if isinstance(shapes, OrientedBoxes) else None

    for class_id in np.unique(class_ids):
        rows = np.flatnonzero(class_ids == class_id)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        fragments, excess = np.split(rows[is_fragment[rows]], [_MOST_FRAGMENTS])
        scores[excess] = 0
        for pieces in _join_fragments(xyxy, corners, scores, fragments, tile_xyxy, levels):
            if shapes is not None:
                shapes[pieces[:1]] = shapes[pieces].united()
        boxes = xyxy if corners is None else corners
        _drop_covered_fragments(boxes, scores, fragments, complete=rows[~is_fragment[rows]])
        rows = rows[scores[rows] > 0]
        scores[rows] *= non_max_suppression(boxes[rows], scores[rows], None, nms)

    merged = Detections(xyxy.astype(np.float32), scores, class_ids, names, (width, height), shapes=shapes)
    best_first = np.argsort(-scores, kind="stable")
    return merged[best_first[: np.count_nonzero(scores)]]


def _shapes_in_image(tiles: Sequence[Tile], found: Sequence[Detections]) -> Shapes | None:
    """A copy of the shapes of all tiles, in the pixels of the full-size image."""
    parts = []
    for tile, detections in zip(tiles, found, strict=True):
        if detections.shapes is not None:
            low, high = tile.xyxy.reshape(2, 2)
            parts.append(detections.shapes.moved((high - low) / detections.image_size, low))
    return Shapes.concatenate(parts) if parts else None


def _join_fragments(
    xyxy: np.ndarray,
    corners: np.ndarray | None,
    scores: np.ndarray,
    fragments: np.ndarray,
    tile_xyxy: np.ndarray,
    levels: np.ndarray,
) -> list[np.ndarray]:
    """In place, grows the best fragment of each object to enclose the others, and drops those.

    Args:
        corners: Those of the oriented boxes, if there are any.
        fragments: The rows of one class's fragments, the best first.

    Returns:
        For each object of several fragments their rows, starting with the one that is kept.
    """
    original = xyxy.copy()
    objects = []
    for best in fragments:
        pieces = [best]
        waiting = [best] if scores[best] else []
        while waiting:
            fragment = waiting.pop()
            available = (levels[fragments] == levels[fragment]) & (scores[fragments] > 0)
            others = fragments[available & (fragments != best)]
            joined = _fragments_of_same_object(fragment, others, original, corners, tile_xyxy)
            low, high = np.hsplit(np.vstack([xyxy[best], original[joined]]), 2)
            xyxy[best] = [*low.min(axis=0), *high.max(axis=0)]
            scores[joined] = 0
            waiting.extend(joined)
            pieces.extend(joined)
        if len(pieces) > 1:
            objects.append(np.array(pieces))
    return objects


def _fragments_of_same_object(
    fragment: int, others: np.ndarray, xyxy: np.ndarray, corners: np.ndarray | None, tile_xyxy: np.ndarray
) -> np.ndarray:
    """The rows among `others` that lie in another tile, and match the fragment where the tiles overlap."""
    (iou,) = pairwise_iou(xyxy[fragment, None], xyxy[others])
    in_other_tile = (tile_xyxy[others] != tile_xyxy[fragment]).any(axis=1)
    others = others[(iou > 0) & in_other_tile]
    if corners is None:
        ours = _intersection(xyxy[fragment], tile_xyxy[others])
        theirs = _intersection(xyxy[others], tile_xyxy[fragment])
        our_area, their_area = _area(ours), _area(theirs)
        shared_area = _area(_intersection(ours, theirs))
    else:
        (our_area,) = rotated_intersection(corners[fragment, None], tile_xyxy[others][:, CORNERS_OF_XYXY])
        (their_area,) = rotated_intersection(tile_xyxy[fragment, None][:, CORNERS_OF_XYXY], corners[others])
        (shared_area,) = rotated_intersection(corners[fragment, None], corners[others])
    union_area = our_area + their_area - shared_area
    return others[shared_area > _SAME_OBJECT_IOU * union_area]


def _drop_covered_fragments(
    boxes: np.ndarray, scores: np.ndarray, fragments: np.ndarray, complete: np.ndarray
) -> None:
    """In place, drops each fragment that lies mostly inside a complete box of over half its score."""
    for fragment in fragments[scores[fragments] > 0]:
        share_inside = _shares_inside(boxes[fragment], boxes[complete])
        confident = scores[complete] > scores[fragment] / 2
        if ((share_inside > _COVERED_SHARE) & confident).any():
            scores[fragment] = 0


def _shares_inside(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`[others]`: the share of an upright or oriented box that lies within each of the others."""
    if box.ndim == 1:
        return _area(_intersection(box, others)) / max(float(_area(box)), 1e-9)
    (shared,) = rotated_intersection(box[None], others)
    (area,) = quadrangle_areas(box[None])
    return shared / max(area, 1e-9)


def _intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection of xyxy boxes `[..., 4]`. Boxes that do not meet give a negative width or height."""
    top_left = np.maximum(first, second)[..., :2]
    bottom_right = np.minimum(first, second)[..., 2:]
    return np.concatenate([top_left, bottom_right], axis=-1)


def _area(xyxy: np.ndarray) -> np.ndarray:
    sides = xyxy[..., 2:] - xyxy[..., :2]
    return sides.clip(0).prod(axis=-1)

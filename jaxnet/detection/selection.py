"""From the candidate boxes of one image to its detections: the threshold, NMS and the choice of classes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.nms import non_max_suppression
from jaxnet.errors import JaxnetError, did_you_mean
from jaxnet.formats.class_names import list_names
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.image.resize import input_to_image, undo_letterbox
from jaxnet.shapes import NetShapes, OrientedBoxes

SCORE_THRESHOLD = 0.25
NMS_LIMIT = 0.45

# In image widths. A barely trained net gives boxes larger than this, whose areas would overflow.
_LARGEST_BOX = 1e6

Classes = Collection[str | int] | str | int


class Thresholds(NamedTuple):
    """What decides which candidates count as detections.

    Attributes:
        score: Only scores above it pass.
        nms: The most overlap that a box may have with a better one of its class.
        most: A net offers at most this many of its best scores, which bounds the time of NMS.
        most_faint: After NMS, at most this many with a score up to `SCORE_THRESHOLD` are kept.
    """

    score: float
    nms: float
    most: int | None = None
    most_faint: int | None = None


def require_fractions(threshold: float, nms: float) -> None:
    """Raises unless the score threshold and the NMS limit both lie in 0..1."""
    for name, value in (("threshold", threshold), ("NMS limit", nms)):
        if not 0 <= value <= 1:
            raise JaxnetError(f"the {name} is a fraction from 0 to 1, not {value}")


def has_usable_size(cxcywh: np.ndarray) -> np.ndarray:
    """bool `[n]`: which of a net's boxes can be candidates."""
    return (np.abs(cxcywh) < _LARGEST_BOX).all(axis=1)


@dataclass(frozen=True)
class Candidates:
    """What a `Detector` offers for one image. A box has a row for each class that it may be of.

    Attributes:
        xyxy: `[n, 4]`, in fractions of the image.
        scores, class_ids: `[n]`.
        image_size: `(width, height)`.
        needs_nms: False if the detector has dealt with overlapping boxes itself.
        nms_exponent: See `non_max_suppression`.
        shapes: One for each row, in the image's pixels, if the detector has a `shape_kind`.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    image_size: tuple[int, int]
    needs_nms: bool = True
    nms_exponent: float | None = None
    shapes: NetShapes | None = None

    @classmethod
    def of_net(
        cls,
        cxcywh: np.ndarray,
        scores: np.ndarray,
        limits: Thresholds,
        image_size: tuple[int, int],
        letterbox_size: tuple[int, int] | None,
        nms_exponent: float | None,
        shapes: NetShapes | None = None,
    ) -> Self:
        """Those of a net's outputs that may pass `limits`.

        Args:
            cxcywh, scores: `[boxes, 4]` in fractions of the net's input, and `[boxes, classes]`.
            letterbox_size: The net's `(width, height)` if the image was letterboxed, and None if stretched.
            shapes: One for each box, in fractions of the net's input.
        """
        passing = (scores > limits.score) & has_usable_size(cxcywh)[:, None]
        if limits.most and np.count_nonzero(passing) > limits.most:
            best_left_out = np.partition(scores[passing], -limits.most - 1)[-limits.most - 1]
            passing &= scores > best_left_out
        rows, class_ids = np.divmod(np.flatnonzero(passing), scores.shape[1])
        boxes = undo_letterbox(cxcywh[rows], image_size, letterbox_size) if letterbox_size else cxcywh[rows]
        if shapes is not None:
            shapes = shapes[rows].moved(*input_to_image(image_size, letterbox_size))
        xyxy = cxcywh_to_xyxy(boxes)
        return cls(xyxy, scores[rows, class_ids], class_ids, image_size, True, nms_exponent, shapes)

    @classmethod
    def without_overlaps(cls, found: Detections) -> Self:
        """Boxes that have been merged or suppressed already."""
        xyxy = found.relative_xyxy
        return cls(xyxy, found.scores, found.class_ids, found.image_size, False, shapes=found.shapes)

    @property
    def tightest_boxes(self) -> np.ndarray:
        """What NMS compares: any oriented boxes, or else `xyxy`. No stretch changes their IoU."""
        return self.shapes.corners if isinstance(self.shapes, OrientedBoxes) else self.xyxy

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            xyxy=self.xyxy[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            shapes=None if self.shapes is None else self.shapes[rows],
        )


def select(candidates: Candidates, limits: Thresholds, names: Sequence[str]) -> Detections:
    """The candidates that pass the threshold and survive NMS, given the name of each class."""
    found, shapes = select_unfinished(candidates, limits, names)
    return replace(found, shapes=None if shapes is None else shapes.finished())


def select_unfinished(
    candidates: Candidates, limits: Thresholds, names: Sequence[str]
) -> tuple[Detections, NetShapes | None]:
    """As `select`, but gives the shapes apart, for a caller that needs only some of them."""
    kept = candidates[candidates.scores > limits.score]
    if kept.needs_nms:
        boxes = kept.tightest_boxes
        kept = kept[non_max_suppression(boxes, kept.scores, kept.class_ids, limits.nms, kept.nms_exponent)]
    best_first = np.argsort(-kept.scores, kind="stable")
    if limits.most_faint:
        best_first = best_first[: np.count_nonzero(kept.scores > SCORE_THRESHOLD) + limits.most_faint]
    kept = kept[best_first]
    xyxy = (kept.xyxy * np.tile(kept.image_size, 2).astype(np.float32)).astype(np.float32, copy=False)
    row_names = tuple(names[class_id] for class_id in kept.class_ids.tolist())
    return Detections(xyxy, kept.scores, kept.class_ids, row_names, kept.image_size), kept.shapes


def suppress_across_classes(found: Detections, limit: float) -> Detections:
    """Class-agnostic NMS: drops each box whose IoU with a better one of any class is above `limit`."""
    return found[non_max_suppression(found.tightest_boxes, found.scores, None, limit)]


def choose_classes(wanted: Classes, names: Sequence[str]) -> list[int]:
    """Returns the ids of the wanted classes. A string may list several, with commas between them."""
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in names else [word for word in wanted.split(",") if word.strip()]
    elif not isinstance(wanted, Collection):
        wanted = [wanted]
    if not len(wanted):
        raise JaxnetError("the list of classes is empty; name one, or leave the list out to keep all")
    return sorted({class_id for each in wanted for class_id in _ids_of(each, names)})


def _ids_of(wanted: str | int, names: Sequence[str]) -> list[int]:
    """In a string, a name comes before an id. Letter case counts only where it tells two classes apart."""
    word = str(wanted).strip()
    if isinstance(wanted, str):
        exact = [class_id for class_id, name in enumerate(names) if name == word]
        alike = [class_id for class_id, name in enumerate(names) if _folded(name) == _folded(word)]
        if alike:
            return exact or alike
    if word.isdecimal() and int(word) < len(names):
        return [int(word)]
    raise JaxnetError(f"the model has no class {word!r}, only {list_names(names)}{did_you_mean(word, names)}")


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()

"""The decisions on suspect labels, which the report's page saves and `jaxnet fix` applies.

    {"jaxnet_fixes": 1, "decisions": [
     {"image": "pets-train/7.jpg", "kind": "wrong class", "accepted": true,
      "label": {"class": "cat", "box": [0.5, 0.4, 0.2, 0.3]},
      "becomes": {"class": "dog", "box": [0.5, 0.4, 0.2, 0.3]}}]}

In a set with shapes, `becomes` may have a `"shape"`: the numbers that a label file has for it.

A project keeps the decisions that it has taken in a file of the same format, beside its `.data` file.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import atomic_write, read_text
from jaxnet.formats.instances import Instances
from jaxnet.formats.limits import BULK_BYTES

KEPT_DECISIONS = "kept-decisions.json"

_VERSION = 1
_SAME_LABEL = 1e-4  # a box may be written with fewer digits than its label file has
_SAME_OBJECT_IOU = 0.5
_ROUNDING = 1e-3


class Label(NamedTuple):
    """An object's class by name, and its box as `(cx, cy, w, h)` in fractions of the image.

    Attributes:
        shape: The keypoints, corners or outline that it is to get, as `parse_figure` takes them.
    """

    name: str
    box: tuple[float, ...]
    shape: tuple[float, ...] = ()

    @classmethod
    def of(cls, labels: Instances, row: int, names: Sequence[str]) -> "Label":
        box = tuple(round(value, 6) for value in labels.cxcywh[row].tolist())
        return cls(names[labels.class_ids[row]], box)

    def as_json(self) -> dict[str, object]:
        shape = {"shape": list(self.shape)} if self.shape else {}
        return {"class": self.name, "box": list(self.box), **shape}

    def has_box_of(self, other: "Label", tolerance: float = _SAME_LABEL) -> bool:
        return all(abs(own - value) <= tolerance for own, value in zip(self.box, other.box, strict=True))

    def is_same(self, other: "Label", tolerance: float = _SAME_LABEL) -> bool:
        return self.name == other.name and self.has_box_of(other, tolerance)

    def iou(self, other: "Label") -> float:
        pair = Instances.of([0, 0], [self.box, other.box])
        overlap = pair.xyxy[:, 2:].min(axis=0) - pair.xyxy[:, :2].max(axis=0)
        shared = np.maximum(overlap, 0).prod()
        return float(shared / (pair.sides.prod(axis=1).sum() - shared)) if shared else 0.0

    def is_on(self, other: "Label") -> bool:
        """Whether both mark one object, under whatever class."""
        return self.iou(other) > _SAME_OBJECT_IOU


class Decision(NamedTuple):
    """What a person made of one suspect.

    Attributes:
        image: Its `image_key`.
        kind: That of the suspect. The change follows from `label` and `becomes` alone.
        label: As the report saw it, or None if the object had none.
        becomes: What is to stand in its place, or None to delete it. Of a rejection, what was proposed.
    """

    image: str
    kind: str
    accepted: bool
    label: Label | None
    becomes: Label | None

    def as_json(self) -> dict[str, object]:
        return {
            "image": self.image,
            "kind": self.kind,
            "accepted": self.accepted,
            "label": self.label.as_json() if self.label else None,
            "becomes": self.becomes.as_json() if self.becomes else None,
        }

    def with_classes(self, new_names: Mapping[str, str | None]) -> "Decision | None":
        """The decision after some classes were renamed, or dropped (None). None if nothing is left of it."""

        def renamed(label: Label | None) -> Label | None:
            name = label and new_names.get(label.name, label.name)
            return label._replace(name=name) if label and name else None

        label, becomes = renamed(self.label), renamed(self.becomes)
        is_void = not (label or becomes) or (self.label and not label and not self.accepted)
        return None if is_void else self._replace(label=label, becomes=becomes)


def image_key(image: StrPath, data_file: StrPath) -> str:
    """How a decision names an image: by its path from the folder of the `.data` file."""
    return Path(os.path.relpath(image, Path(data_file).parent)).as_posix()


def read_decisions(path: StrPath) -> list[Decision]:
    cure = "save it again from the report's page"
    try:
        content = json.loads(read_text(path, "file of decisions", BULK_BYTES))
        if (version := content["jaxnet_fixes"]) > _VERSION:
            raise JaxnetError(f"is in format {version}, from a newer jaxnet; upgrade jaxnet to read it", path)
        entries = list(content["decisions"])
    except json.JSONDecodeError as error:
        raise JaxnetError(f"is no JSON: {error.msg}; {cure}", path, error.lineno) from None
    except (LookupError, TypeError, ValueError, RecursionError):
        raise JaxnetError(f"is no file of decisions on labels; {cure}", path) from None

    decisions = []
    for number, entry in enumerate(entries, 1):
        try:
            decisions.append(parse_decision(entry))
        except KeyError as error:
            raise JaxnetError(f"decision {number} lacks {error}; {cure}", path) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise JaxnetError(f"decision {number} is damaged: {error}; {cure}", path) from None
    return decisions


def parse_decision(entry: Any) -> Decision:
    image, accepted = entry["image"], entry["accepted"]
    if not isinstance(image, str) or "\0" in image:
        raise ValueError("its image must be a path")
    if not isinstance(accepted, bool):
        raise ValueError("`accepted` must be true or false")
    label, becomes = _parse_label(entry["label"]), _parse_label(entry["becomes"])
    if not (label or becomes):
        raise ValueError("it has neither a label nor what it becomes")
    return Decision(image, str(entry["kind"]), accepted, label, becomes)


def _parse_label(entry: Any) -> Label | None:
    if entry is None:
        return None
    box = [float(value) for value in entry["box"]]
    if len(box) != 4 or not all(-_ROUNDING <= value <= 1 + _ROUNDING for value in box):
        raise ValueError("a box must be cx, cy, w, h in fractions of the image")
    shape = tuple(float(value) for value in entry.get("shape") or ())
    if not np.isfinite(shape).all():
        raise ValueError("a shape must be finite numbers")
    return Label(str(entry["class"]), tuple(min(max(value, 0.0), 1.0) for value in box), shape)


def write_decisions(path: StrPath, decisions: Iterable[Decision]) -> None:
    """Each gets a line."""
    lines = ",\n".join(json.dumps(decision.as_json()) for decision in decisions)
    with atomic_write(path) as file:
        file.write(f'{{"jaxnet_fixes": {_VERSION}, "decisions": [\n{lines}\n]}}\n'.encode())


class KeptDecisions:
    """The decisions that `jaxnet fix` has taken in the project of a `.data` file, if there are any.

    `jaxnet classes` and `jaxnet add` keep their class names and image paths current.
    """

    def __init__(self, data_file: StrPath) -> None:
        path = Path(data_file).with_name(KEPT_DECISIONS)
        self.all = read_decisions(path) if os.path.isfile(path) else []
        self._by_image = defaultdict[str, list[Decision]](list)
        for decision in self.all:
            self._by_image[decision.image].append(decision)

    def of_image(self, image: str) -> list[Decision]:
        return self._by_image.get(image, [])

    def rejects(self, image: str, label: Label | None, becomes: Label | None) -> bool:
        """Whether a person has already turned this suspect down. The arguments are those of its `Decision`.

        The next model proposes other boxes and classes. So a rejection covers every doubt of its label, or
        every new label on its object. A class that a person has chosen is not doubted again either.
        """
        for earlier in self.of_image(image):
            if label is None:
                proposed = None if earlier.accepted or earlier.label else earlier.becomes
                is_rejected = proposed and becomes and proposed.is_on(becomes)
            elif earlier.accepted:
                changes_class = becomes and becomes.name != label.name
                is_rejected = changes_class and earlier.becomes and earlier.becomes.is_same(label)
            else:
                is_rejected = earlier.label and earlier.label.is_same(label)
            if is_rejected:
                return True
        return False

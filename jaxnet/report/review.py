"""The likely label errors of a set: where each stands in the files, and the change that it proposes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.formats.files import lines_of, read_bytes
from jaxnet.formats.fixes import Decision, KeptDecisions, Label, image_key
from jaxnet.formats.labels import find_label, split_fields
from jaxnet.formats.shape_lines import format_figure
from jaxnet.image.boxes import xyxy_to_cxcywh
from jaxnet.metrics.measures import Measure
from jaxnet.metrics.operating_points import OperatingPoint
from jaxnet.metrics.suspects import SECOND_OBJECT, WRONG_CLASS, SetTraits, Suspect, find_suspects

FIRM_DOUBT = 0.5

_SPLIT_TITLES = {"train": "training images", "valid": "validation images", "test": "test images"}
_LABEL_SUFFIXES = (".txt", ".xml", ".json")


class SuspectImage(NamedTuple):
    """A suspect, with the index of its image in the split, and that image's `(width, height)`."""

    image: int
    image_size: tuple[int, int]
    suspect: Suspect


@dataclass(frozen=True)
class SearchedSplit:
    """A split, and how the model fares on it.

    Attributes:
        name: `train`, `valid` or `test`.
        suspects: The likeliest first.
        point: Precision and recall at the threshold to use.
    """

    name: str
    dataset: Dataset
    suspects: list[SuspectImage]
    point: OperatingPoint

    @property
    def title(self) -> str:
        return _SPLIT_TITLES[self.name]

    @property
    def is_scored(self) -> bool:
        """False if all its labels are drafts."""
        return len(self.dataset.labels.drafts) < len(self.dataset)


def search_split(
    name: str, dataset: Dataset, found: Iterable[Sequence[Measure]], threshold: float
) -> SearchedSplit:
    """Keeps no detections but the suspects', so a split may be of any size. Drafts get no score.

    Args:
        found: For each image, the detections that `detect` would give at `threshold`, and those down to the
            faintest.
    """
    traits = SetTraits.of(dataset.labels.all.counted)
    suspects = []
    hits = 0
    detection_count = 0
    label_count = 0
    for image, ((usual, faintest), labels) in enumerate(zip(found, dataset.labels, strict=True)):
        for suspect in find_suspects(faintest.found, labels, traits):
            if seen := suspect.seen:
                (figure,) = faintest.figures(np.array([seen.row]))
                suspect = suspect._replace(seen=seen._replace(figure=figure))
            suspects.append(SuspectImage(image, faintest.found.image_size, suspect))
        if labels.drafted_by is None:
            is_hit = usual.matching.hits
            hits += int(is_hit.sum())
            detection_count += len(is_hit)
            label_count += len(usual.labels.counted)
    suspects.sort(key=lambda each: -each.suspect.doubt)
    point = OperatingPoint.of(threshold, hits, detection_count, label_count)
    return SearchedSplit(name, dataset, suspects, point)


class Proposal(NamedTuple):
    """A suspect that awaits a decision.

    Attributes:
        image: The index in the split.
        labelled: The class of the suspect's label.
        fix: The decision that accepts it.
        label_file: None unless the image has a file of its own for its labels.
        line: That of the label, if the file has a line for each.
    """

    split: SearchedSplit
    image: int
    suspect: Suspect
    labelled: str | None
    fix: Decision
    label_file: str | None
    line: int | None

    def record(self, names: Sequence[str]) -> dict[str, Any]:
        """Its entry in the `suspects` of `jaxnet.evaluate`."""
        seen = self.suspect.seen
        return {
            "image": self.split.dataset.images.name(self.image),
            "kind": self.suspect.kind,
            "box": [round(value, 1) for value in self.suspect.xyxy.tolist()],
            "split": self.split.name,
            "doubt": round(self.suspect.doubt, 4),
            "labelled": self.labelled,
            "predicted": names[seen.class_id] if seen else None,
            "score": round(seen.score, 4) if seen else None,
            "label_file": self.label_file,
            "line": self.line,
            "fix": self.fix.as_json(),
        }


def open_proposals(splits: Iterable[SearchedSplit], names: Sequence[str], data_file: Path) -> list[Proposal]:
    """The suspects of all the splits, the likeliest first, but for those that were rejected before."""
    kept = KeptDecisions(data_file)
    proposals = [proposal for split in splits for proposal in _proposals(split, names, data_file)]
    undecided = [
        each for each in proposals if not kept.rejects(each.fix.image, each.fix.label, each.fix.becomes)
    ]
    return sorted(undecided, key=lambda proposal: -proposal.suspect.doubt)


def _proposals(split: SearchedSplit, names: Sequence[str], data_file: Path) -> Iterable[Proposal]:
    dataset = split.dataset

    @cache
    def files_of(image: int) -> tuple[str, str | None, list[int]]:
        name = dataset.images.name(image)
        label_file = next(filter(None, (find_label(name, suffix) for suffix in _LABEL_SUFFIXES)), None)
        lines = _label_lines(label_file, len(dataset.labels[image].counted))
        return image_key(name, data_file), label_file, lines

    for image, image_size, suspect in split.suspects:
        key, label_file, lines = files_of(image)
        row = suspect.label
        label = None if row is None else Label.of(dataset.labels[image], row, names)
        to_change = None if suspect.kind == SECOND_OBJECT else label
        fix = Decision(key, suspect.kind, True, to_change, _correction(suspect, label, image_size, names))
        line = lines[row] if row is not None and row < len(lines) else None
        yield Proposal(split, image, suspect, label.name if label else None, fix, label_file, line)


def _correction(
    suspect: Suspect, label: Label | None, image_size: tuple[int, int], names: Sequence[str]
) -> Label | None:
    """What should stand there if the model is right. A label of the wrong class keeps its box and shape."""
    if suspect.seen is None:
        return None
    name = names[suspect.seen.class_id]
    if label and suspect.kind == WRONG_CLASS:
        return label._replace(name=name)
    cxcywh = xyxy_to_cxcywh(suspect.seen.xyxy / np.tile(image_size, 2))
    return Label(name, tuple(cxcywh.round(6).tolist()), tuple(map(float, format_figure(suspect.seen.figure))))


def _label_lines(label_file: str | None, label_count: int) -> list[int]:
    """The line of each label that counts. There are none unless the file has one line for each."""
    if label_file is None or not label_file.lower().endswith(".txt"):
        return []
    lines = []
    for number, line in lines_of(read_bytes(label_file, "label file"), label_file, "label file"):
        fields = split_fields(line.partition("#")[0])
        if len(fields) >= 5 and fields[0][0].isdigit():
            lines.append(number)
    return lines if len(lines) == label_count else []

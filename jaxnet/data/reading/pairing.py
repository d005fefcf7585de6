"""Giving each annotation its image, and each image one annotation."""

import filecmp
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxnet.data.reading.image_index import ImageIndex, narrowed
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices, telling_word
from jaxnet.data.reading.stated_sizes import Labelling
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.class_names import class_key
from jaxnet.formats.datasets import box_lines
from jaxnet.formats.files import clean_path

Matches = dict[Annotation, list[str]]  # the images that each annotation may be of

_SAME_BOX = 5e-3  # in fractions of the image; formats round differently
_SAME_BOX_PX = 2


def find_images(annotations: Sequence[Annotation], index: ImageIndex) -> Matches:
    """A file for one image is matched by its own name first, since the name inside may be out of date."""
    matches: Matches = {}
    for annotation in annotations:
        search = index.in_place_of(annotation.file) if annotation.is_sidecar else None
        matches[annotation] = (
            index.written_in(annotation.file, annotation.image) if search is None else search
        )

    # Where a folder's other files have their images in the matching place, a namesake elsewhere is not meant.
    matched_folders = {
        os.path.dirname(each.file) for each in annotations if each.is_sidecar and matches[each]
    }
    for annotation in annotations:
        if annotation.is_sidecar and os.path.dirname(annotation.file) not in matched_folders:
            matches[annotation] = index.named_after(annotation.file)

    labelled = {image for images in matches.values() for image in images}
    for annotation, images in matches.items():
        if annotation.is_sidecar and annotation.image and not images:
            named = index.written_in(annotation.file, annotation.image)
            matches[annotation] = [image for image in named if image not in labelled]
    return matches


def leave_out_labels_without_images(matches: Matches, log: ReadingLog) -> None:
    """A file that also labels images that are here draws only a warning."""
    serving = {annotation.file for annotation, images in matches.items() if images}
    missing = defaultdict(list)
    for annotation, images in matches.items():
        if not images:
            missing[annotation.file].append(annotation.image)
    log.leave_out(Reason.NO_IMAGE, missing.keys() - serving)
    for file in sorted(missing.keys() & serving):
        warn(f"{len(missing[file])} of its images are not here, such as {missing[file][0]}", file)


def settle_namesakes(
    matches: Matches, wanted: Collection[str], choices: Choices, log: ReadingLog
) -> dict[str, list[Annotation]]:
    """Returns the annotations of each of the `wanted` images. One that could be of two is a fault of both."""
    has_own = {images[0] for images in matches.values() if len(images) == 1}
    annotations = defaultdict(list)
    passed_over = []
    for annotation, namesakes in matches.items():
        images = namesakes
        if len(images) > 1:
            images = _likeliest(annotation, [each for each in images if each in wanted], has_own, choices)
            passed_over += [image for image in namesakes if image not in images]
        if len(images) == 1 and images[0] in wanted:
            annotations[images[0]].append(annotation)
        elif len(images) > 1:
            for image in images:
                log.reject(image, _of_two_images(annotation, images, log))
    log.leave_out(
        Reason.NAMESAKE, (each for each in passed_over if each in wanted and each not in annotations)
    )
    return dict(annotations)


def _likeliest(annotation: Annotation, images: list[str], has_own: set[str], choices: Choices) -> list[str]:
    stated = os.path.basename(clean_path(annotation.image)).lower()
    images = narrowed(images, lambda image: os.path.basename(image).lower() == stated)
    return choices.preferred(narrowed(images, lambda image: image not in has_own))


def _of_two_images(annotation: Annotation, images: list[str], log: ReadingLog) -> JaxnetError:
    one, another, *_ = images
    cause = f"could label {log.shown(one)} or {log.shown(another)}, which have the same stem"
    cure = f"choose, as with `--prefer {telling_word(one, another)}`, or rename one of them"
    return JaxnetError(f"{cause}; {cure}", annotation.file, kind="same stem")


def choose_labelling(image: str, candidates: Sequence[Labelling], log: ReadingLog) -> Labelling:
    """Of several labellings of an image, which must agree, takes the one that says the most."""
    chosen, *others = sorted(candidates, key=_rank)
    for other in others:
        if not _agree(chosen, other):
            one, another = chosen.annotation.file, other.annotation.file
            if one == another:
                raise JaxnetError(
                    f"lists {image} twice, with other boxes; correct that", one, kind="listed twice"
                )
            cause = f"{log.shown(one)} and {log.shown(another)} give it different boxes"
            cure = f"choose, as with `--prefer {telling_word(one, another)}`"
            raise JaxnetError(f"{cause}; {cure}", image, kind="two label files")
    return chosen


def _rank(labelling: Labelling) -> tuple[bool, ...]:
    """The lowest has the task's shapes, then class names, then ignored objects, and is Darknet's."""
    annotation = labelling.annotation
    has_shapes = any(len(figure.points) for figure in labelling.figures)
    return not has_shapes, annotation.is_numbered, not any(annotation.ignore), not annotation.in_fractions


def join_downloads(labellings: Mapping[str, Labelling], log: ReadingLog) -> dict[str, Labelling]:
    """The Open Images toolkit saves an image once for each class, with that class's boxes. Joins these."""
    joined = dict(labellings)
    first_copies: dict[str, str] = {}
    for image, (annotation, rows, _) in labellings.items():
        if annotation.format != box_lines.OPEN_IMAGES:
            continue
        first = first_copies.setdefault(os.path.basename(image), image)
        if first != image and filecmp.cmp(first, image, shallow=False):
            earlier, earlier_rows, _ = joined[first]
            is_new = [name not in earlier.names for name in annotation.names]
            names = [*earlier.names, *itertools.compress(annotation.names, is_new)]
            ignore = [*earlier.ignore, *itertools.compress(annotation.ignore, is_new)]
            joined[first] = Labelling(
                replace(earlier, names=names, ignore=ignore), np.vstack([earlier_rows, rows[is_new]])
            )
            del joined[image]
            log.leave_out(Reason.JOINED, [image, annotation.file])
    return joined


def _counted(labelling: Labelling) -> Labelling:
    annotation, rows, _ = labelling
    counts = ~np.array(annotation.ignore, bool)
    return Labelling(
        replace(annotation, names=list(itertools.compress(annotation.names, counts))), rows[counts]
    )


def _agree(first: Labelling, second: Labelling) -> bool:
    """Whether each box of one is also in the other. Class ids without names may be any class."""
    if len(first.rows) != len(second.rows):  # a conversion may have dropped the ignored objects
        first, second = _counted(first), _counted(second)
    if len(first.rows) != len(second.rows):
        return False
    shorter_side_px = max(min(first.annotation.size), min(second.annotation.size))
    tolerance = max(_SAME_BOX, _SAME_BOX_PX / shorter_side_px if shorter_side_px > 0 else 0)
    names = np.array(list(map(class_key, second.annotation.names)))
    compares_names = first.annotation.is_numbered == second.annotation.is_numbered
    for name, row in zip(first.annotation.names, first.rows, strict=True):
        is_same = (np.abs(second.rows - row[None]) <= tolerance).all(axis=1)
        if not (is_same & (names == class_key(name)) if compares_names else is_same).any():
            return False
    return True

"""A detector's set: the images that have labels or serve as background, with their boxes."""

import os
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cache
from pathlib import Path

from jaxnet.data.dataset import TEST, Dataset, Labels, LooseImages
from jaxnet.data.reading.contents import Contents
from jaxnet.data.reading.given_splits import assign_splits, members_by_folders, members_by_label_files
from jaxnet.data.reading.inventory import is_for_backgrounds, is_for_masks, split_in_path, stem_of
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.reading.pairing import Matches, choose_labelling, join_downloads, settle_namesakes
from jaxnet.data.reading.shapes import in_order_of, kind_of_set, name_the_tasks
from jaxnet.data.reading.stated_sizes import LabelledImage, Labelling, labellings_of, warn_of_omitted
from jaxnet.data.scan import Scan
from jaxnet.data.sources.image_files import refuse_many_unlabelled, warn_of_unlabelled
from jaxnet.errors import JaxnetError
from jaxnet.formats.annotations import Annotation, summarize_formats
from jaxnet.formats.figures import with_figures
from jaxnet.formats.instances import NO_INSTANCES
from jaxnet.image.drawing import is_painted


def read_boxes(
    contents: Contents,
    matches: Matches,
    faults: Mapping[str, JaxnetError],
    choices: Choices,
    log: ReadingLog,
    scan: Scan,
) -> dict[str, Dataset]:
    """Returns `train`, and any other split that the set has. A fault counts only if its image is used."""
    splits = _choose_images(contents, matches, faults, choices, log)
    annotations = settle_namesakes(matches, splits, choices, log)
    for image, candidates in annotations.items():
        annotations[image] = candidates = _preferred(image, candidates, contents, choices)
        for annotation in candidates:
            if annotation.file in faults:
                log.reject(image, faults[annotation.file])
    labellings = join_downloads(_hold_against_images(annotations, choices, log, scan), log)
    splits = {image: split for image, split in splits.items() if image not in log.reasons}

    chosen = [labelling.annotation for labelling in labellings.values()]
    log.use(annotation.file for annotation in chosen)
    log.leave_out(Reason.SUPERSEDED, _files_of(matches, labellings))
    kind = kind_of_set(choices.shape_task, chosen, contents) if choices.shape_task else None
    log.note("Format", summarize_formats(chosen, kind))
    if choices.task is None and (tasks := name_the_tasks(chosen)):
        log.note("Shapes", tasks)
    warn_of_omitted(chosen, contents.source)

    names, class_ids = contents.class_lists.number(chosen, contents.source)
    if names is None:
        log.note("Classes", "numbers, since no list names them; `--names` gives one")
    instances = {}
    for image, (annotation, rows, figures) in labellings.items():
        objects = annotation.instances(rows[:, 1:], class_ids)
        if kind:
            objects = with_figures(objects, [in_order_of(kind, each) for each in figures], kind)
        instances[image] = objects
    background = with_figures(NO_INSTANCES, [], kind)
    positions = _positions_in_label_files(matches)
    datasets = {}
    for split in sorted(set(splits.values())):
        images = [image for image in splits if splits[image] == split]
        images.sort(key=lambda image: positions.get(image, len(matches)))
        if not choices.unlabelled:
            _judge_unlabelled(images, labellings, split)
        labels = Labels(instances.get(image, background) for image in images)
        datasets[split] = Dataset(LooseImages(images), labels, boxes=True, names=names, shapes=kind)
    return datasets


def _positions_in_label_files(matches: Matches) -> dict[str, int]:
    """The order in which files that label a whole set, such as COCO's, name their images."""
    listed = (images for annotation, images in matches.items() if not annotation.is_sidecar)
    return {image: position for position, images in enumerate(listed) for image in images}


def _judge_unlabelled(images: list[str], labelled: Container[str], split: str) -> None:
    """Warns of a few images without a label file, and refuses many. A folder of negatives needs none."""
    expected = [
        image
        for image in images
        if image in labelled or not is_for_backgrounds(os.path.basename(os.path.dirname(image)))
    ]
    refuse_many_unlabelled([image for image in expected if image not in labelled], len(expected))
    warn_of_unlabelled(expected, [image in labelled or None for image in expected], split, ".txt")


def _choose_images(
    contents: Contents, matches: Matches, faulty: Container[str], choices: Choices, log: ReadingLog
) -> dict[str, str]:
    """Returns the split of each image that is to be used."""
    annotations = defaultdict(list)
    for annotation, images in matches.items():
        for image in images:
            annotations[image].append(annotation)
    _leave_out_unlabelled(contents, annotations, choices, log)
    images = [image for image in contents.inventory.of_kind("images") if image not in log.reasons]
    evidence = [
        contents.described,
        contents.listed,
        members_by_label_files(annotations),
        members_by_folders({image: os.path.dirname(image) for image in images}),
        members_by_folders({image: os.path.dirname(own[0].file) for image, own in annotations.items()}),
    ]
    files = {image: [image, *(each.file for each in annotations.get(image, ()))] for image in images}
    with_boxes = {
        image for image, own in annotations.items() if any(each.names or each.file in faulty for each in own)
    }
    return assign_splits(files, evidence, contents.is_described, choices, log, set(images) - with_boxes)


def _leave_out_unlabelled(
    contents: Contents, annotations: Mapping[str, Sequence[Annotation]], choices: Choices, log: ReadingLog
) -> None:
    """Keeps as background the images that lie among others with label files, or that the set asks for."""
    labelled_stems = {os.path.splitext(image)[0] for image in annotations}
    labelled_folders = {os.path.dirname(image) for image in annotations}
    above_labelled = {str(each) for folder in labelled_folders for each in (folder, *Path(folder).parents)}

    @cache
    def holds_masks(folder: str) -> bool:
        own = (each for each in (Path(folder), *Path(folder).parents) if str(each) not in above_labelled)
        return any(is_for_masks(each.name) for each in own)

    with_sidecars = {os.path.dirname(image) for image, own in annotations.items() if own[0].is_sidecar}
    unread = {stem_of(file) for file, reason in log.reasons.items() if reason is Reason.UNKNOWN_LABELS}
    for image in contents.inventory.of_kind("images"):
        if image in annotations:
            continue
        folder = os.path.dirname(image)
        shown_folder = os.path.dirname(log.shown(image))
        is_asked_for = contents.described.splits_of([image]) or is_for_backgrounds(os.path.basename(folder))
        has_unread_labels = not unread.isdisjoint((stem_of(image), os.path.basename(image)))
        usual = (
            "background" if (folder in with_sidecars or is_asked_for) and not has_unread_labels else "skip"
        )
        if holds_masks(folder):
            log.leave_out(Reason.MASK, [image])
        elif is_painted(image):
            log.leave_out(Reason.PAINTED, [image])
        elif os.path.splitext(image)[0] in labelled_stems:
            log.leave_out(Reason.NAMESAKE, [image])
        elif (choices.unlabelled or usual) == "skip":
            log.leave_out(Reason.TEST if split_in_path(shown_folder) == TEST else Reason.UNLABELLED, [image])


def _preferred(
    image: str, candidates: list[Annotation], contents: Contents, choices: Choices
) -> list[Annotation]:
    """Of an image's annotations, those that the user prefers, and then those that a description names."""
    if len(candidates) == 1:
        return candidates
    files = choices.preferred([candidate.file for candidate in candidates])
    candidates = [candidate for candidate in candidates if candidate.file in files]
    named = [each for each in candidates if contents.described.splits_of([each.file])]
    if contents.described.splits_of([image]):  # its whole folder may be named, which prefers no file in it
        named = [each for each in named if not each.is_sidecar]
    return named or candidates


def _hold_against_images(
    annotations: Mapping[str, Sequence[Annotation]], choices: Choices, log: ReadingLog, scan: Scan
) -> dict[str, Labelling]:
    """Returns one labelling for each image that has no fault."""
    sound = [image for image in sorted(annotations) if image not in log.reasons]
    pairs = [LabelledImage(image, annotation) for image in sound for annotation in annotations[image]]
    candidates = defaultdict(list)
    results = labellings_of(pairs, choices.boxes_on, choices.shape_task, scan)
    for pair, result in zip(pairs, results, strict=True):
        if isinstance(result, JaxnetError):
            log.reject(pair.image, result)
        else:
            candidates[pair.image].append(result)
    labellings = {}
    for image in sound:
        try:
            if image not in log.reasons:
                labellings[image] = choose_labelling(image, candidates[image], log)
        except JaxnetError as error:
            log.reject(image, error.detached())
    return labellings


def _files_of(matches: Matches, images: Mapping[str, Labelling]) -> list[str]:
    return [annotation.file for annotation, own in matches.items() if any(image in images for image in own)]

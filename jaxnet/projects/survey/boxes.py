"""A detector's set: the images that have labels or serve as background, with their boxes."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cache
from pathlib import Path

from jaxnet.data.dataset import Dataset, Labels, LooseImages
from jaxnet.data.scan import Scan
from jaxnet.data.sources.stated_sizes import LabelledImage, label_rows, warn_of_omitted
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.instances import NO_INSTANCES
from jaxnet.image.drawing import is_painted
from jaxnet.projects.survey.account import Account, Reason
from jaxnet.projects.survey.choices import Choices
from jaxnet.projects.survey.contents import Contents
from jaxnet.projects.survey.given_splits import assign_splits, members_by_folders, members_by_label_files
from jaxnet.projects.survey.pairing import Claims, settle_namesakes
from jaxnet.projects.survey.path_words import TEST, is_for_backgrounds, is_for_masks, split_in_path, stem_of
from jaxnet.projects.survey.rivals import Labelling, choose_labelling, join_downloads


def read_boxes(
    contents: Contents, claims: Claims, faults: Mapping[str, JaxnetError], choices: Choices, account: Account
) -> dict[str, Dataset]:
    """Returns `train`, and `valid` if the set has one. A fault counts only if its image is used."""
    splits = _choose_images(contents, claims, faults, choices, account)
    annotations = settle_namesakes(claims, splits, choices, account)
    for image, rivals in annotations.items():
        annotations[image] = rivals = _preferred(rivals, contents, choices)
        for annotation in rivals:
            if annotation.file in faults:
                account.reject(image, faults[annotation.file])
    labellings = join_downloads(_hold_against_images(annotations, choices, account), account)
    splits = {image: split for image, split in splits.items() if image not in account.reasons}

    chosen = [labelling.annotation for labelling in labellings.values()]
    account.use(annotation.file for annotation in chosen)
    account.leave_out(Reason.RIVAL, _files_of(claims, labellings))
    _note_formats(chosen, account)
    warn_of_omitted(chosen, contents.source)
    backgrounds = [image for image in splits if image not in labellings]
    if backgrounds and not choices.unlabelled:
        cause = f"no label file for {len(backgrounds)} of the {len(splits)} images, starting with this"
        warn(f"{cause}; they are used as background, unless you add `--unlabelled skip`", backgrounds[0])

    names, class_ids = contents.class_lists.number(chosen, contents.source)
    if names is None:
        account.note("Classes", "numbers, since no list names them; `--names` gives one")
    instances = {image: own.instances(rows[:, 1:], class_ids) for image, (own, rows) in labellings.items()}
    datasets = {}
    for split in sorted(set(splits.values())):
        images = [image for image in splits if splits[image] == split]
        labels = Labels(instances.get(image, NO_INSTANCES) for image in images)
        datasets[split] = Dataset(LooseImages(images), labels, boxes=True, names=names)
    return datasets


def _choose_images(
    contents: Contents, claims: Claims, faulty: Container[str], choices: Choices, account: Account
) -> dict[str, str]:
    """Returns the split of each image that is to be used."""
    annotations = defaultdict(list)
    for annotation, images in claims.items():
        for image in images:
            annotations[image].append(annotation)
    _leave_out_unlabelled(contents, annotations, choices, account)
    images = [image for image in contents.inventory.of_kind("images") if image not in account.reasons]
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
    return assign_splits(files, evidence, contents.is_described, choices, account, set(images) - with_boxes)


def _leave_out_unlabelled(
    contents: Contents, annotations: Mapping[str, Sequence[Annotation]], choices: Choices, account: Account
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
    unread = {stem_of(file) for file, reason in account.reasons.items() if reason is Reason.UNKNOWN_LABELS}
    for image in contents.inventory.of_kind("images"):
        if image in annotations:
            continue
        folder = os.path.dirname(image)
        shown_folder = os.path.dirname(account.shown(image))
        is_asked_for = contents.described.splits_of([image]) or is_for_backgrounds(os.path.basename(folder))
        has_unread_labels = not unread.isdisjoint((stem_of(image), os.path.basename(image)))
        usual = (
            "background" if (folder in with_sidecars or is_asked_for) and not has_unread_labels else "skip"
        )
        if holds_masks(folder):
            account.leave_out(Reason.MASK, [image])
        elif is_painted(image):
            account.leave_out(Reason.PAINTED, [image])
        elif os.path.splitext(image)[0] in labelled_stems:
            account.leave_out(Reason.NAMESAKE, [image])
        elif (choices.unlabelled or usual) == "skip":
            account.leave_out(
                Reason.TEST if split_in_path(shown_folder) == TEST else Reason.UNLABELLED, [image]
            )


def _preferred(rivals: list[Annotation], contents: Contents, choices: Choices) -> list[Annotation]:
    """Of an image's annotations, those that the user prefers, and then those that a description names."""
    if len(rivals) == 1:
        return rivals
    files = choices.preferred([rival.file for rival in rivals])
    rivals = [rival for rival in rivals if rival.file in files]
    named = [each for each in rivals if not each.is_sidecar and contents.described.splits_of([each.file])]
    return named or rivals


def _hold_against_images(
    annotations: Mapping[str, Sequence[Annotation]], choices: Choices, account: Account
) -> dict[str, Labelling]:
    """Returns one labelling for each image that has no fault."""
    sound = [image for image in sorted(annotations) if image not in account.reasons]
    pairs = [LabelledImage(image, annotation) for image in sound for annotation in annotations[image]]
    rivals = defaultdict(list)
    for pair, rows in zip(pairs, label_rows(pairs, choices.boxes_on, Scan()), strict=True):
        if isinstance(rows, JaxnetError):
            account.reject(pair.image, rows)
        else:
            rivals[pair.image].append(Labelling(pair.annotation, rows))
    labellings = {}
    for image in sound:
        try:
            if image not in account.reasons:
                labellings[image] = choose_labelling(image, rivals[image], account)
        except JaxnetError as error:
            account.reject(image, error.detached())
    return labellings


def _files_of(claims: Claims, images: Mapping[str, Labelling]) -> list[str]:
    return [annotation.file for annotation, own in claims.items() if any(image in images for image in own)]


def _note_formats(annotations: Sequence[Annotation], account: Account) -> None:
    counts = Counter(annotation.format for annotation in annotations)
    account.note("Format", ", ".join(f"{name} for {count:,} images" for name, count in counts.most_common()))

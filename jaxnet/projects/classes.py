"""`jaxnet classes`: dropping, merging and renaming a project's classes, in its labels and its weights."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxnet.data.dataset import TRAIN, Dataset
from jaxnet.data.former_classes import FormerClasses, with_new_names
from jaxnet.detection.selection import choose_classes
from jaxnet.errors import JaxnetError, StrPath, printable, warn
from jaxnet.formats.datafile import DataFile, read_data, read_names
from jaxnet.formats.files import atomic_write, unused_paths, write_lines
from jaxnet.formats.fixes import KEPT_DECISIONS, KeptDecisions, write_decisions
from jaxnet.formats.labels import sidecar_path, write_labels
from jaxnet.network.spec import NetSpec
from jaxnet.projects.changing import (
    opened_for_change,
    own_label_file,
    path_within,
    read_all_splits,
    read_own_data,
    with_class_count,
    write_names,
    write_net,
)
from jaxnet.projects.data_files import class_folder_names, link_or_copy
from jaxnet.projects.folder import ProjectFolder, run_files, starting_next_run
from jaxnet.projects.merged_rows import fit_merged_rows
from jaxnet.projects.mirroring import reason_in_names
from jaxnet.projects.revision import OLD_LABELS, retire, revising

_log = logging.getLogger("jaxnet")

NewNames = Sequence[str | None]  # for each present class its new name, or None if it is dropped


class ClassCount(NamedTuple):
    """A class, and for each split the number of its boxes or, in a classifier, of its images."""

    name: str
    by_split: dict[str, int]


def count_classes(project: ProjectFolder) -> list[ClassCount]:
    spec = project.manifest.read_cfg(project.cfg)
    data = read_data(project.data)
    counts = {split: _counts(dataset) for split, dataset in read_all_splits(data, spec).items()}
    names = data.class_names(spec.named_classes) or map(str, range(spec.named_classes))
    return [
        ClassCount(name, {split: each[class_id] for split, each in counts.items()})
        for class_id, name in enumerate(names)
    ]


def _counts(dataset: Dataset) -> Counter[int]:
    return Counter(dataset.labels.all.counted.class_ids.tolist())


def change_classes(
    path: StrPath, drop: Sequence[str], merge: Mapping[str, Sequence[str]], rename: Mapping[str, str]
) -> None:
    """See `Project.change_classes`."""
    with opened_for_change(path) as project:
        spec = project.manifest.read_cfg(project.cfg)
        data = read_own_data(project, spec)
        names = read_names(data.path("names"), spec.named_classes)
        new_names = _new_names(names, drop, merge, rename)
        if new_names == list(names):
            _log.info("The classes are so already, and the project is unchanged")
        elif None in new_names or len(set(new_names)) < len(names):
            _renumber(project, spec, data, names, new_names)
        else:
            _rename(project, spec, data, names, list(filter(None, new_names)))


def _new_names(
    names: Sequence[str], drop: Sequence[str], merge: Mapping[str, Sequence[str]], rename: Mapping[str, str]
) -> list[str | None]:
    """All of the requests speak of the classes as they are before any of them."""
    requests: list[tuple[Sequence[str], str | None]] = [(drop, None)] if drop else []
    requests += [(members, _checked(new)) for new, members in merge.items()]
    requests += [([old], _checked(new)) for old, new in rename.items()]
    changes: dict[int, str | None] = {}
    for members, new in requests:
        for class_id in choose_classes(members, names):
            if changes.setdefault(class_id, new) != new:
                raise JaxnetError(f"the class {names[class_id]!r} is to change in two ways; choose one")
    new_names = [changes.get(class_id, name) for class_id, name in enumerate(names)]

    merged = set(map(_checked, merge))
    for name, count in Counter(filter(None, new_names)).items():
        if count > 1 and name not in merged:
            cure = "choose another name for one (its id stands for it), or merge them with --merge"
            raise JaxnetError(f"{count} classes would be called {name!r}; {cure}")
    return new_names


def _checked(new_name: str) -> str:
    name = new_name.strip()
    if not name or printable(name) != name:
        raise JaxnetError(f"{new_name!r} cannot name a class; give one line of text")
    return name


def _rename(
    project: ProjectFolder, spec: NetSpec, data: DataFile, names: Sequence[str], new_names: Sequence[str]
) -> None:
    """No id changes, so the labels, the run and the threshold stay."""
    with revising(project.path, run_files, OLD_LABELS) as drafts:
        write_names(drafts, data, "names", new_names)
        _write_records(drafts, project, names, new_names, renumbers=False)
    reason = reason_in_names(new_names)
    if reason and spec.options.augmentation.flip and not reason_in_names(names):
        warn(f"the training mirrors its images, though {reason}; set flip=0 in [net]", project.cfg)


def _renumber(
    project: ProjectFolder, spec: NetSpec, data: DataFile, names: Sequence[str], new_names: NewNames
) -> None:
    """Starts the next run. The present one moves to `earlier-N`, with the labels that go by its ids."""
    kept_names = list(dict.fromkeys(filter(None, new_names)))
    least = 1 if spec.detectors else 2
    if len(kept_names) < least:
        cause = f"would be left with {len(kept_names)} classes, but needs {least} or more"
        raise JaxnetError(f"{cause}; keep more of them", project.path)
    if spec.label_classes != spec.classes:
        raise JaxnetError("has a `map` of its classes, which cannot be changed; delete that key", project.cfg)
    old = read_all_splits(data, spec)
    new = {split: with_new_names(dataset, new_names) for split, dataset in old.items()}
    for split, dataset in new.items():
        if not _counts(dataset):
            cause = f"its {split} split would be left without a label"
            raise JaxnetError(f"{cause}; keep another class, or first `jaxnet add` more photos", project.path)

    # A merged class starts from the weights of its commonest member.
    counts = _counts(old[TRAIN])
    groups: dict[str, list[int]] = {name: [] for name in kept_names}
    for class_id in sorted(range(len(names)), key=lambda class_id: -counts[class_id]):
        if name := new_names[class_id]:
            groups[name].append(class_id)
    matches = [members[0] for members in groups.values()]
    adapt = partial(fit_merged_rows, groups=list(groups.values()), train=old[TRAIN])

    with starting_next_run(project, project.manifest.dialect) as drafts:
        if spec.detectors:
            retired = _write_boxes(drafts, project, old, new)
        else:
            retired = _write_class_folders(drafts, project, data, old, new)
        # The runs that `train --clear` has put aside go by the `.data` file above them.
        cleared = [run for run in project.earlier_runs if run.parent != project.path]
        retire(drafts, [*retired, *(path_within(project, run) for run in cleared)])
        write_net(drafts, project, spec, kept_names, matches, new[TRAIN], adapt)
        write_names(drafts, data, "names", kept_names)
        with atomic_write(drafts / data.file.name) as file:
            file.write(with_class_count(data, len(kept_names)))
        _write_records(drafts, project, names, new_names, renumbers=True)


def _write_boxes(
    drafts: Path, project: ProjectFolder, old: Mapping[str, Dataset], new: Mapping[str, Dataset]
) -> list[Path]:
    """Drafts all label files, and returns the old sidecars.

    Each image is drafted too, since an earlier run finds its labels beside its images.
    """
    sidecars = []
    for split, dataset in old.items():
        for image, before, after in zip(dataset.image_names, dataset.labels, new[split].labels, strict=True):
            own_image = drafts / path_within(project, image)
            if not own_image.exists():  # it may be listed twice
                link_or_copy(image, own_image)
            label_file = own_label_file(project, image, before, dataset.shapes)
            write_labels(drafts / label_file, after)
            sidecars.append(sidecar_path(label_file))
    return sidecars


def _write_class_folders(
    drafts: Path,
    project: ProjectFolder,
    data: DataFile,
    old: Mapping[str, Dataset],
    new: Mapping[str, Dataset],
) -> list[Path]:
    """Drafts a classifier's images in the folders of their new classes, and returns their old paths."""
    old_folders = old[TRAIN].names or ()
    new_folders = class_folder_names(new[TRAIN].names or ())
    write_names(drafts, data, "labels", new_folders)

    by_folder = defaultdict(list)
    class_ids = {
        image: labels.class_ids[0]
        for dataset in new.values()
        for image, labels in zip(dataset.image_names, dataset.labels, strict=True)
    }
    for image, class_id in class_ids.items():
        folder = path_within(project, image).parent
        above = folder.parent if folder.name in old_folders else folder
        by_folder[drafts / above / new_folders[class_id]].append(image)
    lines = {}
    for folder, images in by_folder.items():
        stems = unused_paths(folder, [Path(image).stem for image in images], "")  # merged ones may share one
        for image, stem in zip(images, stems, strict=True):
            copy = folder / (stem.name + Path(image).suffix)
            link_or_copy(image, copy)
            lines[image] = copy.relative_to(drafts).as_posix()
    for split, dataset in new.items():
        write_lines(drafts / data.path(split).name, [lines[image] for image in dataset.image_names])
    return [path_within(project, image) for dataset in old.values() for image in dataset.image_names]


def _write_records(
    drafts: Path, project: ProjectFolder, names: Sequence[str], new_names: NewNames, renumbers: bool
) -> None:
    """Drafts the record of former classes, and the kept decisions under the new names."""
    changes = {name: new for name, new in zip(names, new_names, strict=True) if new != name}
    FormerClasses.read(project.path).followed_by(changes, renumbers).write(drafts)
    if decisions := KeptDecisions(project.data).all:
        renamed = (each.with_classes(changes) for each in decisions)
        write_decisions(drafts / KEPT_DECISIONS, filter(None, renamed))

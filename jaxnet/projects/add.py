"""`jaxnet add`: more photos, and new classes after the old ones, for a project that exists."""

import glob
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.sources.entries import read_splits
from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats.cfg import ALEXEYAB
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile, read_data, read_names
from jaxnet.formats.files import (
    atomic_write,
    clean_path,
    read_bytes,
    read_lines,
    require_writable,
    unused_path,
    write_lines,
)
from jaxnet.formats.limits import BULK_BYTES
from jaxnet.network.spec import NetSpec, read_cfg
from jaxnet.projects.additions import Additions, find_additions
from jaxnet.projects.cfg_changes import CfgChanges
from jaxnet.projects.data_files import class_folder_names, copy_images, write_left_out
from jaxnet.projects.folder import START_WEIGHTS, ProjectFolder
from jaxnet.projects.new import Project
from jaxnet.projects.revision import Revision, revising
from jaxnet.projects.schedule import lengthened_schedule
from jaxnet.projects.start_weights import Pretrained, carry_over
from jaxnet.projects.survey.choices import Choices
from jaxnet.training.run_folder import lock_folder

_log = logging.getLogger("jaxnet")

_RUN_FILES = ("resume*.npz", "history.csv", "chart.png")  # besides the weights
_CLASS_COUNT = re.compile(rb"^(?P<key>\s*classes\s*=\s*)\d+", re.IGNORECASE | re.MULTILINE)


def add_to_project(
    project: StrPath,
    folder: StrPath,
    *,
    names: StrPath | None = None,
    seed: int = 0,
    dialect: str = ALEXEYAB,
    skip_bad: bool = False,
    link: bool = False,
    prefer: str | Sequence[str] = (),
    boxes_on: str | None = None,
    unlabelled: str | None = None,
    unassigned: str | None = None,
    classifier: bool = False,
) -> Project:
    """Copies more labelled photos into a project, and readies it for a new training from its best weights.

    Class ids and the split stay, and images that the project has already are skipped. The earlier run, cfg
    and starting weights move to a folder `earlier-N`. Returns `cfg`, `data`, `weights`.

    Args:
        project: A folder that `new_project` made.
        folder: Anything that `new_project` reads. Its classes are matched by name, and new ones come last.
        names: A names file for the folder, if it has none.
        seed: Of the split of the new images, unless the folder has its own.
        dialect: The fork that the project's cfg is written for: `alexeyab` or `pjreddie`.
        skip_bad, link, prefer, boxes_on, unlabelled, unassigned, classifier: As for `new_project`.
    """
    choices = Choices(
        None if names is None else Path(names), skip_bad, prefer, boxes_on, unlabelled, unassigned, classifier
    )
    if seed < 0:
        raise JaxnetError(f"the seed must be 0 or more, not {seed}")
    opened = ProjectFolder.open(project)
    with _kept_from_training(opened):
        _add(opened, Path(folder), choices, seed, dialect, link)
    return Project(opened.cfg, opened.data, opened.start_weights)


def _add(project: ProjectFolder, folder: Path, choices: Choices, seed: int, dialect: str, link: bool) -> None:
    spec = read_cfg(project.cfg, dialect)
    data = _read_own_data(project, spec)
    classes = spec.named_classes
    old_names = read_names(data.path("names"), classes)
    wanted = LabelRequirements(classes, data.class_names(classes, "labels"), boxes=bool(spec.detectors))
    old = read_splits(data, wanted)
    additions = find_additions(folder, choices, old, old_names, seed)
    if not additions.image_count:
        _log.info("The project has all of these images already, and is unchanged")
        return
    _log_additions(additions, classes)

    old_images = len(old["train"])
    images = old_images + len(additions.splits["train"].indices)
    with revising(project.path) as revision:
        _write_net(
            revision, project, spec, len(additions.names), lengthened_schedule(spec, old_images, images)
        )
        _write_data(revision, data, additions, classes, link)
        write_left_out(revision.drafts / f"{data.file.stem}-left-out.txt", additions.left_out)
        earlier = revision.commit(_run_files(project))
    _log.info("The earlier cfg, starting weights and any run are kept in %s", earlier)


@contextmanager
def _kept_from_training(project: ProjectFolder) -> Iterator[None]:
    require_writable(project.run_folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_folder(project.run_folder))
        except JaxnetError:
            cause = "a training is running in this project"
            raise JaxnetError(f"{cause}; stop it, or wait for its end", project.path) from None
        yield


def _read_own_data(project: ProjectFolder, spec: NetSpec) -> DataFile:
    """Reads the `.data` file, whose lists must be the project's own, since they are to be rewritten.

    The paths become absolute, so that a file of the same name in the current folder is never taken for one.
    """
    data = read_data(project.data)
    keys = ("train", "valid", "names") if spec.detectors else ("train", "valid", "names", "labels")
    top = project.path.absolute()
    entries = dict(data.entries)
    paths = set()
    for key in keys:
        path = top / clean_path(data.value(key))
        line = data.entry(key).line
        is_list = key not in ("train", "valid") or path.suffix == ".txt"
        if path.parent != top or not path.is_file() or not is_list or path in paths:
            cause = f"{key} is no list of its own beside this file"
            raise JaxnetError(f"{cause}; first make a project of it with `jaxnet new`", project.data, line)
        paths.add(path)
        entries[key] = ([str(path)], line)
    return DataFile(data.file, entries)


def _log_additions(additions: Additions, old_classes: int) -> None:
    new_names = additions.names[old_classes:]
    _log.info(
        "Data: %d more images to train on, %d more to score; %s",
        len(additions.splits["train"].indices),
        len(additions.splits["valid"].indices),
        f"new classes: {list_names(new_names)}" if new_names else "no new class",
    )


def _write_net(
    revision: Revision, project: ProjectFolder, spec: NetSpec, classes: int, schedule: dict[str, object]
) -> None:
    """Drafts the cfg for so many classes, and starting weights that know all that the best ones did."""
    old_classes = spec.named_classes
    matches = [class_id if class_id < old_classes else None for class_id in range(classes)]
    changes = CfgChanges(spec)
    changes.set_classes(matches)
    changes.set_net(schedule)
    new_spec = changes.write(revision.draft_of(project.cfg))
    weights = project.best_weights
    if weights is None:
        return
    _log.info("Start: %s", weights)
    pretrained = Pretrained.read(spec, weights)
    start = carry_over(pretrained, new_spec, matches)
    start.save(revision.drafts / START_WEIGHTS, layers=len(pretrained.layers))


def _write_data(
    revision: Revision, data: DataFile, additions: Additions, old_classes: int, link: bool
) -> None:
    """Drafts the copies of the new images, the longer lists, and the `.data` file."""
    class_folders = None
    if not additions.splits["train"].dataset.boxes:
        old_folders = read_names(data.path("labels"), old_classes)
        class_folders = [*old_folders, *class_folder_names(additions.names)[old_classes:]]
        write_lines(revision.draft_of(data.path("labels")), map(printable, class_folders))
    write_lines(revision.draft_of(data.path("names")), map(printable, additions.names))

    for split, subset in additions.splits.items():
        image_list = data.path(split)
        lines = [line for _, line in read_lines(image_list, "image list", BULK_BYTES)]
        image_folder = unused_path(revision.project, f"{data.file.stem}-{split}", "")
        with closing(copy_images(subset, revision.draft_of(image_folder), class_folders, link)) as copies:
            lines += [copy.relative_to(revision.drafts).as_posix() for copy in copies]
        write_lines(revision.draft_of(image_list), lines)

    class_count = str(len(additions.names)).encode()
    with atomic_write(revision.draft_of(data.file)) as file:
        file.write(_CLASS_COUNT.sub(rb"\g<key>" + class_count, read_bytes(data.file, ".data file")))


def _run_files(project: ProjectFolder) -> list[Path]:
    patterns = (f"{glob.escape(project.cfg.stem)}_*.weights", *_RUN_FILES)
    return [file for pattern in patterns for file in project.run_folder.resolve().glob(pattern)]

"""`jaxnet add`: more photos, and new classes after the old ones, for a project that exists."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Unpack

from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import read_splits
from jaxnet.data.reading.options import Choices, FolderOptions
from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile, read_data, read_names
from jaxnet.formats.files import (
    atomic_write,
    read_bytes,
    read_lines,
    require_writable,
    unused_path,
    write_lines,
)
from jaxnet.formats.limits import BULK_BYTES
from jaxnet.network.spec import NetSpec
from jaxnet.projects.additions import Additions, find_additions
from jaxnet.projects.cfg_changes import CfgChanges
from jaxnet.projects.data_files import class_folder_names, copy_images, write_left_out
from jaxnet.projects.folder import (
    START_WEIGHTS,
    Manifest,
    ProjectFolder,
    require_present_run,
    same_file,
    starting_next_run,
)
from jaxnet.projects.new import ProjectPaths
from jaxnet.projects.schedule import lengthened_schedule
from jaxnet.projects.start_weights import Pretrained, carry_over
from jaxnet.training.run_folder import lock_folder

_log = logging.getLogger("jaxnet")

_CLASS_COUNT = re.compile(rb"^(?P<key>\s*classes\s*=\s*)\d+", re.IGNORECASE | re.MULTILINE)


def add_to_project(
    project: StrPath,
    folder: StrPath,
    *,
    seed: int = 0,
    dialect: str | None = None,
    **options: Unpack[FolderOptions],
) -> ProjectPaths:
    """Copies more labelled photos into a project, and readies it for a new training from its best weights.

    Class ids and the split stay, and images that the project has already are skipped. The earlier run, cfg
    and starting weights move to a folder `earlier-N`.

    Args:
        project: A folder that `new_project` made.
        folder: Anything that `new_project` reads. Its classes are matched by name, and new ones come last.
        seed: Of the split of the new images, unless the folder has its own.
        dialect: The fork that the project's cfg is written for, in place of the one that it remembers.
        options: `FolderOptions`.
    """
    choices = Choices(**options)
    if seed < 0:
        raise JaxnetError(f"the seed must be 0 or more, not {seed}")
    opened = ProjectFolder.open(project)
    require_present_run(opened)
    with _kept_from_training(opened):
        _add(opened, opened.manifest.changed(dialect, None), Path(folder), choices, seed)
    return ProjectPaths(opened.cfg, opened.data, opened.start_weights)


def _add(project: ProjectFolder, manifest: Manifest, folder: Path, choices: Choices, seed: int) -> None:
    spec = manifest.read_cfg(project.cfg)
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
    lengthened = manifest.changed(None, lengthened_schedule(spec, old_images, images)).read_cfg(project.cfg)
    with starting_next_run(project, manifest.dialect) as drafts:
        _write_net(drafts, project, lengthened, len(additions.names))
        _write_data(drafts, data, additions, classes, choices.link)
        write_left_out(drafts / f"{data.file.stem}-left-out.txt", additions.left_out)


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
    """Reads the `.data` file, whose lists must be the project's own, since they are to be rewritten."""
    data = read_data(project.data)
    keys = ("train", "valid", "names") if spec.detectors else ("train", "valid", "names", "labels")
    names = set()
    for key in keys:
        path = data.path(key)
        is_list = path.is_file() and (key not in ("train", "valid") or path.suffix == ".txt")
        if not (is_list and same_file(path.parent, project.path)) or path.name in names:
            cause = f"{key} is no list of its own beside this file"
            cure = "first make a project of it with `jaxnet new`"
            raise JaxnetError(f"{cause}; {cure}", project.data, data.entry(key).line)
        names.add(path.name)
    return data


def _log_additions(additions: Additions, old_classes: int) -> None:
    new_names = additions.names[old_classes:]
    _log.info(
        "Data: %d more images to train on, %d more to score; %s",
        len(additions.splits["train"].indices),
        len(additions.splits["valid"].indices),
        f"new classes: {list_names(new_names)}" if new_names else "no new class",
    )


def _write_net(drafts: Path, project: ProjectFolder, spec: NetSpec, classes: int) -> None:
    """Drafts the cfg for so many classes, and starting weights that know all that the best ones did."""
    old_classes = spec.named_classes
    matches = [class_id if class_id < old_classes else None for class_id in range(classes)]
    changes = CfgChanges(spec)
    changes.set_classes(matches)
    new_spec = changes.write(drafts / project.cfg.name)
    weights = project.weights
    if weights is None:
        return
    _log.info("Start: %s", weights)
    pretrained = Pretrained.read(spec, weights)
    start = carry_over(pretrained, new_spec, matches)
    start.save(drafts / START_WEIGHTS, layers=len(pretrained.layers))


def _write_data(drafts: Path, data: DataFile, additions: Additions, old_classes: int, link: bool) -> None:
    """Drafts the copies of the new images, the longer lists, and the `.data` file."""
    class_folders = None
    if not additions.splits["train"].dataset.boxes:
        old_folders = read_names(data.path("labels"), old_classes)
        class_folders = [*old_folders, *class_folder_names(additions.names)[old_classes:]]
        write_lines(drafts / data.path("labels").name, map(printable, class_folders))
    write_lines(drafts / data.path("names").name, map(printable, additions.names))

    for split, subset in additions.splits.items():
        image_list = data.path(split)
        lines = [line for _, line in read_lines(image_list, "image list", BULK_BYTES)]
        image_folder = unused_path(data.file.parent, f"{data.file.stem}-{split}", "")
        with closing(copy_images(subset, drafts / image_folder.name, class_folders, link)) as copies:
            lines += [copy.relative_to(drafts).as_posix() for copy in copies]
        write_lines(drafts / image_list.name, lines)

    class_count = str(len(additions.names)).encode()
    with atomic_write(drafts / data.file.name) as file:
        file.write(_CLASS_COUNT.sub(rb"\g<key>" + class_count, read_bytes(data.file, ".data file")))

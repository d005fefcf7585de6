"""`jaxnet add`: more photos, and new classes after the old ones, for a project that exists."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Unpack

from jaxnet.data.dataset import SPLITS, TRAIN, Dataset, LabelRequirements
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.reading.options import Choices, FolderOptions
from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats.datafile import DataFile, read_data, read_names
from jaxnet.formats.files import (
    atomic_write,
    read_bytes,
    read_lines,
    require_writable,
    unused_path,
    write_lines,
)
from jaxnet.formats.labels import sidecar_path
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
from jaxnet.projects.mirroring import keep_labels_true
from jaxnet.projects.new import ProjectPaths
from jaxnet.projects.revision import retire
from jaxnet.projects.schedule import lengthened_schedule
from jaxnet.projects.start_weights import Pretrained, carry_over
from jaxnet.recipes.base import recipe_class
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

    Class ids and the split stay. Of an image that the project has already, only corrected labels are taken.
    The earlier run, cfg, starting weights and labels move to a folder `earlier-N`.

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
    old = {split: read_split(data, split, wanted) for split in SPLITS if split in data}
    additions = find_additions(folder, choices, old, old_names, seed)
    if not additions.splits:
        _log.info("The project gains nothing from these images, and is unchanged")
        return

    replaced = set(additions.replaced)
    train = old[TRAIN].without(
        index for index, image in enumerate(old[TRAIN].image_names) if image in replaced
    )
    if TRAIN in additions.splits:
        train = Dataset.concatenate([train, additions.splits[TRAIN]])
    schedule = lengthened_schedule(spec, len(old[TRAIN]), len(train))
    lengthened = manifest.changed(None, schedule).read_cfg(project.cfg)
    with starting_next_run(project, manifest.dialect) as drafts:
        _write_net(drafts, project, lengthened, additions.names, train)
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
    keys = ["train", "valid", "names"]
    keys += ["test"] if "test" in data else []
    keys += [] if spec.detectors else ["labels"]
    names = set()
    for key in keys:
        path = data.path(key)
        is_list = path.is_file() and (key not in SPLITS or path.suffix == ".txt")
        if not (is_list and same_file(path.parent, project.path)) or path.name in names:
            cause = f"{key} is no list of its own beside this file"
            cure = "first make a project of it with `jaxnet new`"
            raise JaxnetError(f"{cause}; {cure}", project.data, data.entry(key).line)
        names.add(path.name)
    return data


def _write_net(
    drafts: Path, project: ProjectFolder, spec: NetSpec, names: Sequence[str], train: Dataset
) -> None:
    """Drafts the cfg for this data, and starting weights that know all that the best ones did."""
    old_classes = spec.named_classes
    matches = [class_id if class_id < old_classes else None for class_id in range(len(names))]
    changes = CfgChanges(spec)
    changes.set_classes(matches)
    changes.make_room_for_boxes(recipe_class(spec, spec.options.recipe), train)
    keep_labels_true(changes, train, names)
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
    if not any(dataset.boxes for dataset in additions.splits.values()):
        old_folders = read_names(data.path("labels"), old_classes)
        class_folders = [*old_folders, *class_folder_names(additions.names)[old_classes:]]
        write_lines(drafts / data.path("labels").name, map(printable, class_folders))
    write_lines(drafts / data.path("names").name, map(printable, additions.names))

    replaced = set(map(os.path.realpath, additions.replaced))
    class_count = str(len(additions.names)).encode()
    content = _CLASS_COUNT.sub(rb"\g<key>" + class_count, read_bytes(data.file, ".data file"))
    for split, dataset in additions.splits.items():
        lines = []
        if split in data:
            image_list = data.path(split)
            lines = [line for _, line in read_lines(image_list, "image list", BULK_BYTES)]
            lines = [
                line for line in lines if not (replaced and os.path.realpath(data.locate(line)) in replaced)
            ]
        else:
            image_list = unused_path(data.file.parent, f"{data.file.stem}-{split}", ".txt")
            content = content.rstrip() + f"\n{split} = {image_list.name}\n".encode()
        image_folder = unused_path(data.file.parent, f"{data.file.stem}-{split}", "")
        with closing(copy_images(dataset, drafts / image_folder.name, class_folders, link)) as copies:
            lines += [copy.relative_to(drafts).as_posix() for copy in copies]
        write_lines(drafts / image_list.name, lines)
    with atomic_write(drafts / data.file.name) as file:
        file.write(content)

    images = [Path(os.path.relpath(image, data.file.parent)) for image in additions.replaced]
    retire(
        drafts, [file for image in images for file in (image, image.with_suffix(".txt"), sidecar_path(image))]
    )

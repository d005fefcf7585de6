"""What `add`, `fix` and `classes` share: opening a project for a change, and drafting its net and names."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jaxnet.data.dataset import SPLITS, Dataset, LabelRequirements
from jaxnet.data.reading.in_place import read_split
from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats.datafile import DataFile, read_data
from jaxnet.formats.files import read_bytes, require_writable, write_lines
from jaxnet.formats.instances import Instances
from jaxnet.formats.labels import are_same_boxes, find_label, read_boxes
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.network.spec import NetSpec
from jaxnet.projects.cfg_changes import CfgChanges
from jaxnet.projects.folder import START_WEIGHTS, ProjectFolder, require_present_run, same_file
from jaxnet.projects.mirroring import keep_labels_true
from jaxnet.projects.start_weights import Pretrained, carry_over
from jaxnet.recipes.base import recipe_class
from jaxnet.training.run_folder import lock_folder

_log = logging.getLogger("jaxnet")

_CLASS_COUNT = re.compile(rb"^(?P<key>\s*classes\s*=\s*)\d+", re.IGNORECASE | re.MULTILINE)
_MAKE_A_PROJECT = "first make a project of it with `jaxnet new`"


@contextmanager
def opened_for_change(path: StrPath) -> Iterator[ProjectFolder]:
    """Yields the project, and keeps a training out of it meanwhile."""
    project = ProjectFolder.open(path)
    require_present_run(project)
    require_writable(project.run_folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_folder(project.run_folder))
        except JaxnetError:
            cause = "a training is running in this project"
            raise JaxnetError(f"{cause}; stop it, or wait for its end", project.path) from None
        yield project


def read_own_data(project: ProjectFolder, spec: NetSpec) -> DataFile:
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
            raise JaxnetError(f"{cause}; {_MAKE_A_PROJECT}", project.data, data.entry(key).line)
        names.add(path.name)
    return data


def read_all_splits(data: DataFile, spec: NetSpec) -> dict[str, Dataset]:
    classes = spec.named_classes
    names = data.class_names(classes, "labels")
    # What is written back must be the files' own shapes, whichever the net has.
    wanted = LabelRequirements(classes, names, bool(spec.detectors), data.shapes or spec.options.shapes)
    return {split: read_split(data, split, wanted) for split in SPLITS if split in data}


def path_within(project: ProjectFolder, file: StrPath) -> Path:
    """The file's path from the project's folder. Raises if it lies elsewhere, even by a linked folder."""
    folder = Path(os.path.realpath(os.path.dirname(file)))
    top = Path(os.path.realpath(project.path))
    if not folder.is_relative_to(top):
        cause = "lies outside the project, where jaxnet changes nothing"
        raise JaxnetError(f"{cause}; {_MAKE_A_PROJECT}", file)
    return folder.relative_to(top) / os.path.basename(file)


def own_label_file(project: ProjectFolder, image: str, labels: Instances, shapes: ShapeKind | None) -> Path:
    """The `path_within` of the file that holds the image's labels, or that would if it had any."""
    file = find_label(image)
    is_source = are_same_boxes(read_boxes(file, None, shapes), labels.counted) if file else not len(labels)
    if not is_source:
        raise JaxnetError(f"its labels are not in a label file of Darknet's; {_MAKE_A_PROJECT}", image)
    return path_within(project, file or Path(image).with_suffix(".txt"))


def write_net(
    drafts: Path,
    project: ProjectFolder,
    spec: NetSpec,
    names: Sequence[str],
    matches: Sequence[int | None],
    train: Dataset,
    adapt: Callable[[Pretrained], Pretrained] = lambda weights: weights,
) -> None:
    """Drafts the cfg for this data, and starting weights that know all that the best ones did.

    Args:
        names, matches: For each class that the net is to have, its name, and its present id if it has one.
        adapt: Changes the best weights before they are carried over.
    """
    changes = CfgChanges(spec)
    changes.set_classes(matches)
    changes.make_room_for_boxes(recipe_class(spec, spec.options.recipe), train)
    keep_labels_true(changes, train, names)
    new_spec = changes.write(drafts / project.cfg.name)
    weights = project.weights
    if weights is None:
        return
    _log.info("Start: %s", weights)
    pretrained = adapt(Pretrained.read(spec, weights))
    start = carry_over(pretrained, new_spec, matches)
    start.save(drafts / START_WEIGHTS, layers=len(pretrained.layers))


def write_names(drafts: Path, data: DataFile, key: str, names: Sequence[str]) -> None:
    """Drafts the file of `names`, or that of a classifier's `labels`."""
    write_lines(drafts / data.path(key).name, map(printable, names))


def with_class_count(data: DataFile, classes: int) -> bytes:
    """The content of the `.data` file, for so many classes."""
    return _CLASS_COUNT.sub(rb"\g<key>" + str(classes).encode(), read_bytes(data.file, ".data file"))

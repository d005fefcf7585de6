"""What a user may say about a folder that can be read in two ways."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from jaxnet.choices import DETECT, SHAPE_TASKS
from jaxnet.data.reading.stated_sizes import CANVASES
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import READING_KEYS, DataFile
from jaxnet.formats.shape_kind import ShapeKind

_AS_IN_DARKNET = {"prefer": "txt", "unlabelled": "background", "boxes_on": "scaled"}
_ALLOWED = {
    "boxes_on": tuple(CANVASES),
    "unlabelled": ("background", "skip"),
    "unassigned": ("train", "valid", "skip"),
    "task": tuple(SHAPE_TASKS),
}


class FolderOptions(TypedDict, total=False):
    """The keyword arguments that say how a labelled folder is read.

    Attributes:
        names: A names file or the names, if the folder has none or its order is to be another.
        skip_bad: Leaves out, and lists, the images that are damaged or whose labels are faulty.
        link: Makes hard links to the images in place of copies, where the file system can.
        prefer: Suffixes, or names of files or folders. Of two files for one purpose, theirs is used.
        boxes_on: What the boxes were drawn on, where a stated size is not the image's: the `upright` image,
            the `stored` one before EXIF turns it, or a `scaled` copy.
        unlabelled: Whether images without labels are `background`, or to `skip`.
        unassigned: Where images go that the set's own split leaves out: `train`, `valid` or `skip`.
        classifier: Takes the classes from the folders, and ignores any label files.
        reviewed: A person has checked the model's drafts, so those left unchanged are ordinary labels too.
        task: What to keep beside the boxes: nothing (`detect`), instance masks (`segment`), oriented boxes
            (`obb`) or keypoints (`pose`).
    """

    names: StrPath | Sequence[str] | None
    skip_bad: bool
    link: bool
    prefer: str | Sequence[str]
    boxes_on: str | None
    unlabelled: str | None
    unassigned: str | None
    classifier: bool
    reviewed: bool
    task: str | None


@dataclass(frozen=True)
class Choices:
    """`FolderOptions`, checked and with their defaults."""

    names: StrPath | Sequence[str] | None = None
    skip_bad: bool = False
    link: bool = False
    prefer: str | Sequence[str] = ()
    boxes_on: str | None = None
    unlabelled: str | None = None
    unassigned: str | None = None
    classifier: bool = False
    reviewed: bool = False
    task: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in _ALLOWED.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise JaxnetError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        if self.classifier and self.shape_task:
            raise JaxnetError(
                f"a classifier has no {SHAPE_TASKS[self.shape_task]}; leave out task or classifier"
            )

    @property
    def shape_task(self) -> str | None:
        """The task, if it needs more than boxes."""
        return None if self.task == DETECT else self.task

    def for_shapes(self, kind: ShapeKind | None) -> "Choices":
        """With the task of a net or a project that has these shapes."""
        return replace(self, task=kind.task if kind else DETECT)

    def with_keys_of(self, data: DataFile) -> "Choices":
        """Fills in what is still open from the keys of a `.data` file or `data.yaml`."""
        values: dict[str, Any] = dict(_AS_IN_DARKNET) if data.as_in_darknet else {}
        values |= {key: data.value(key).lower() for key in READING_KEYS if key in data}
        try:
            return replace(self, **{key: value for key, value in values.items() if not getattr(self, key)})
        except JaxnetError as error:
            raise JaxnetError(str(error), data.file) from None

    def preferred(self, files: Sequence[str]) -> list[str]:
        """Those of several files that `prefer` names by suffix, name or folder; or else all of them."""
        for word in [self.prefer] if isinstance(self.prefer, str) else self.prefer:
            files = [file for file in files if _is_named_by(file, word)] or files
        return list(files)


def telling_word(one: str, another: str) -> str:
    """A word for `--prefer` that names the first file and not the second."""
    _, suffix = os.path.splitext(one)
    if not another.lower().endswith(suffix.lower()):
        return suffix.lstrip(".")
    parts = one.split(os.sep)
    return next((part for part in parts if part not in another.split(os.sep)), parts[-1])


def _is_named_by(file: str, word: str) -> bool:
    path = file.lower().replace(os.sep, "/")
    word = word.lower().replace("\\", "/").strip("/").removeprefix("./")
    return path.endswith(f".{word.lstrip('.')}") or f"/{word}/" in f"{path}/"

"""The `.data` file and the two kinds of list that it names: images and class names."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxnet.errors import Faults, JaxnetError, StrPath, did_you_mean, warn
from jaxnet.formats import limits
from jaxnet.formats.files import lines_of, locate, read_bytes, read_lines, unquoted

_USED_KEYS: tuple[str, ...] = ("classes", "train", "valid", "names", "labels", "backup", "images", "tfds_dir")
_USED_KEYS += ("eval", "results", "top", "saveweights", "savelast", "task", "target")
_HARMLESS_KEYS = ("map",)  # it repeats the map of the cfg


@dataclass(frozen=True)
class DataFile:
    """Key to values and line number. Only a `data.yaml` has several values, or its own names."""

    file: Path
    entries: dict[str, tuple[list[str], int]]
    own_names: tuple[str, ...] | None = None

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def values(self, key: str) -> list[str]:
        if key not in self:
            raise JaxnetError(f"has no {key} entry; add one, as in `{key} = <path>`", self.file)
        return self.entries[key][0]

    def path(self, key: str, written: str | None = None) -> Path:
        """The existing file or folder that `key` names, or that one of its values does."""
        written = written or self.values(key)[0]
        path = locate(written, self.file.parent)
        if not os.path.exists(path):
            cause = f"{key} = {written} is not in the current folder or beside {self.file.name}"
            raise JaxnetError(f"{cause}; correct the path", self.file, self.entries[key][1])
        return path

    @property
    def backup(self) -> Path | None:
        return locate(self.values("backup")[0], self.file.parent) if "backup" in self else None

    @property
    def classes(self) -> int | None:
        return self.count("classes")

    def count(self, key: str) -> int | None:
        (written, *_), line = self.entries.get(key, ([""], 0))
        if written and not (written.isdecimal() and len(written) < 10 and int(written)):
            raise JaxnetError(f"{key} = {written} is no count; write a whole number", self.file, line)
        return int(written) if written else None

    def class_names(self, classes: int | None, key: str = "names") -> tuple[str, ...] | None:
        """The names, if it has any, after checking that the file is meant for a net of `classes` classes.

        Args:
            key: A classifier's `labels` stand in the paths, and its `names` are for show. One may do both.
        """
        if classes and self.classes not in (None, classes):
            cause = f"classes = {self.classes}, but the cfg has classes={classes}"
            raise JaxnetError(f"{cause}; make them equal", self.file, self.entries["classes"][1])
        found = next((key for key in (key, "names", "labels") if key in self), None)
        return read_names(self.path(found), classes or self.classes) if found else self.own_names


def read_data(path: StrPath) -> DataFile:
    entries: dict[str, tuple[list[str], int]] = {}
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        from jaxnet.formats.ultralytics import read_yaml  # YAML is slow to import

        splits, names = read_yaml(Path(path))
        entries = {key: (values, 0) for key, values in (splits | {"classes": [str(len(names))]}).items()}
        return DataFile(Path(path), entries, names)
    for position, (number, line) in enumerate(read_lines(path, ".data file")):
        if line[0] in "#;":
            continue
        entry = re.fullmatch(r"(\w+)\s*=(.*)", re.split(r"\s#", line, maxsplit=1)[0])
        if not entry:
            if position == 0 and "=" not in line:  # a title
                continue
            raise JaxnetError(
                f"expected key = value but found {line[:60]!r}; correct the line, or start it with #",
                path,
                number,
            )
        key, value = entry[1].lower(), entry[2].strip()
        if key not in _USED_KEYS + _HARMLESS_KEYS:
            warn(f"{key} is not used{did_you_mean(key, _USED_KEYS)}", path, number)
        elif value and entries.setdefault(key, ([value], number))[1] != number:
            warn(f"{key} is set twice; as in Darknet the first value is used; delete one", path, number)
    return DataFile(Path(path), entries)


def run_folder(cfg: Path, data: DataFile | None) -> Path:
    """Where a training goes unless it is told."""
    return (data and data.backup) or Path("runs", cfg.stem)


def read_names(path: StrPath, classes: int | None) -> tuple[str, ...]:
    names = tuple(line for _, line in read_lines(path, "names file"))
    counts = f"has {len(names)} names for classes={classes}"
    if len(names) < (classes or 1):
        raise JaxnetError(f"{counts}; write one name on each line", path)
    if classes and len(names) > classes:
        warn(f"{counts}, so class 0 is {names[0]!r} and the last are unused; delete any title line", path)
    return names[:classes]


def read_list(path: Path, *folders: Path, faults: Faults | None = None) -> list[str]:
    """The files that a list names, looked for from the current folder, the list's own, and `folders`.

    A list of VOC's `ImageSets` holds bare names, which stand for the files in `Annotations`.

    Args:
        faults: Takes the lines that name no file. Without it they are raised.
    """
    found, starts = (
        [],
        ["", *(os.path.join(folder, "") for folder in (path.parent, *folders) if folder.parts)],
    )
    annotations = [
        parent.parent / "Annotations" for parent in path.absolute().parents if parent.name == "ImageSets"
    ]
    missing = Faults() if faults is None else faults
    lines, wrong = lines_of(read_bytes(path, "image list", limits.BULK_BYTES), path, "image list"), None
    for position, (number, line) in enumerate(lines):
        written = unquoted(line)
        spellings = (written, written.removeprefix("data/"))  # CVAT's lists expect to lie in a folder `data`
        places = itertools.chain(
            (os.path.join(start, spelling) for spelling in spellings for start in starts),
            (os.path.join(folder, f"{written}.xml") for folder in annotations),
            (os.path.join(start, other) for other in _other_cases(written) for start in starts),
        )
        if image := next(filter(os.path.isfile, places), None):
            found.append(image)
        elif position == 0 and not re.search(r"[/\\]|\.\w{3,4}$", line):
            warn(f"{line!r} is no file, and is taken for a title", path, number)
        elif not line.startswith("#"):
            cause = f"no image {line[:300]} in the current folder or beside the list"
            missing.add(wrong := JaxnetError(f"{cause}; correct the path or delete the line", path, number))
    if faults is None or (wrong and not found):
        missing.raise_any()
    if not found:
        raise JaxnetError("lists no images; write one image path on each line", path)
    return found


def _other_cases(path: str) -> Iterator[str]:
    """A list that was made on Windows may spell the extension otherwise than the disk does."""
    stem, suffix = os.path.splitext(path)
    yield from (stem + other for other in (suffix.lower(), suffix.upper(), suffix.title()) if other != suffix)

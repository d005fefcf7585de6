"""The `.data` file and the two kinds of list that it names: images and class names."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxnet.errors import JaxnetError, StrPath, did_you_mean, warn
from jaxnet.formats.files import locate, read_lines

_USED_KEYS = ("classes", "train", "valid", "names", "backup")
# These steer Darknet commands and file rotation that have no counterpart here, and change no result.
_HARMLESS_KEYS = ("eval", "results", "top", "map", "saveweights", "savelast")


@dataclass(frozen=True)
class DataFile:
    """The entries of a `.data` file: key to value and line number."""

    file: Path
    entries: dict[str, tuple[str, int]]

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def path(self, key: str) -> Path:
        """The existing file that `key` names."""
        if key not in self:
            raise JaxnetError(f"has no {key} entry; add a line `{key} = <path>`", self.file)
        written, line = self.entries[key]
        path = locate(written, self.file.parent)
        if not path.is_file():
            cause = f"{key} = {written} is no file in the current folder or beside {self.file.name}"
            raise JaxnetError(f"{cause}; correct the path", self.file, line)
        return path

    @property
    def backup(self) -> Path | None:
        return locate(self.entries["backup"][0], self.file.parent) if "backup" in self else None

    def class_names(self, classes: int) -> tuple[str, ...] | None:
        """The names, if it has any, after checking that the file is meant for a net of `classes` classes."""
        written, line = self.entries.get("classes", (str(classes), 0))
        if not written.isdecimal() or int(written) != classes:
            cause = f"classes = {written}, but the cfg has classes={classes}"
            raise JaxnetError(f"{cause}; make them equal", self.file, line)
        return read_names(self.path("names"), classes) if "names" in self else None


def read_data(path: StrPath) -> DataFile:
    entries: dict[str, tuple[str, int]] = {}
    for position, (number, line) in enumerate(read_lines(path, ".data file")):
        if line[0] in "#;":
            continue
        entry = re.fullmatch(r"(\w+)\s*=\s*(.*?)(\s+#.*)?", line)
        if not entry:
            if position == 0 and "=" not in line:  # a title
                continue
            raise JaxnetError(f"expected key = value but found {line[:60]!r}", path, number)
        key, value = entry[1].lower(), entry[2]
        if key not in _USED_KEYS + _HARMLESS_KEYS:
            warn(f"{key} is not used{did_you_mean(key, _USED_KEYS)}", path, number)
        elif value and entries.setdefault(key, (value, number))[0] != value:
            warn(f"{key} is set twice; as in Darknet the first value is used", path, number)
    return DataFile(Path(path), entries)


def read_names(path: StrPath, classes: int) -> tuple[str, ...]:
    names = tuple(line for _, line in read_lines(path, "names file"))
    counts = f"has {len(names)} names for classes={classes}"
    if len(names) < classes:
        raise JaxnetError(f"{counts}; write one name on each line", path)
    if len(names) > classes:
        warn(f"{counts}, so class 0 is {names[0]!r} and the last are unused; delete any title line", path)
    return names[:classes]


def read_list(path: Path, *folders: Path) -> list[Path]:
    """The files that a list names, looked for from the current folder, the list's own, and `folders`."""
    found = []
    for position, (number, line) in enumerate(read_lines(path, "image list")):
        image = locate(line, path.parent, *folders)
        if image.is_file():
            found.append(image)
        elif position == 0 and not re.search(r"[/\\]|\.\w{3,4}$", line):
            warn(f"{line!r} is no file, and is taken for a title", path, number)
        elif not line.startswith("#"):
            cause = f"no image {line} in the current folder or beside the list"
            raise JaxnetError(f"{cause}; correct the path or delete the line", path, number)
    if not found:
        raise JaxnetError("lists no images; write one image path on each line", path)
    return found

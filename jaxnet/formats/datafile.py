"""The `.data` file and the two kinds of list that it names: images and class names."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath, did_you_mean, warn
from jaxnet.formats import limits, shape_kind
from jaxnet.formats.class_names import match_names
from jaxnet.formats.files import clean_path, lines_of, read_bytes, read_lines
from jaxnet.formats.moved_paths import MovedFiles, find_move
from jaxnet.formats.shape_kind import ShapeKind

MANIFEST = "jaxnet.json"  # of a project, beside its `.data` file

READING_KEYS = ("prefer", "unlabelled", "boxes_on")  # each does what the flag of `jaxnet new` does

_MOST_TITLE_LINES = 3
_DATA_KEY = re.compile(r"(train|valid|names)\s*=", re.IGNORECASE)
_USED_KEYS = (
    *READING_KEYS,
    *shape_kind.KEYS,
    *("classes", "train", "valid", "test", "names", "labels", "backup", "images", "tfds_dir"),
    *("eval", "results", "top", "saveweights", "savelast", "task", "target"),
)
_INPUT_KEYS = ("train", "valid", "test", "names", "labels", "images")
_HARMLESS_KEYS = ("map",)  # it repeats the `map` option of the cfg


class Entry(NamedTuple):
    """What a key is set to. Only a `data.yaml` has several values. `line` is 0 where it is not known."""

    values: list[str]
    line: int = 0


@dataclass(frozen=True)
class DataFile:
    """The content of a `.data` file, or of a `data.yaml` in the same terms.

    Attributes:
        own_names: The class names that a `data.yaml` holds itself.
        shapes: What it says that its label files have beside the boxes. A `data.yaml` says so of keypoints.
        point_values: How many numbers a keypoint has there.
        keypoints_fault: What is wrong with the keypoints of a `data.yaml`. It stops nobody who wants boxes.
        as_in_darknet: Whether one of Darknet's commands reads it, which let pass what jaxnet's ask about.
        describes_set: Whether it is read as part of a labelled folder, whose own files come first.
    """

    file: Path
    entries: dict[str, Entry]
    own_names: tuple[str, ...] | None = None
    shapes: ShapeKind | None = None
    point_values: int = 3
    keypoints_fault: JaxnetError | None = None
    as_in_darknet: bool = False
    describes_set: bool = False

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def entry(self, key: str) -> Entry:
        if key not in self:
            raise JaxnetError(f"has no {key} entry; add one, as in `{key} = <path>`", self.file)
        return self.entries[key]

    def values(self, key: str) -> list[str]:
        return self.entry(key).values

    def value(self, key: str) -> str:
        """The key's only value, or the first of several."""
        return self.values(key)[0]

    @property
    def is_made_by_new(self) -> bool:
        """Whether it belongs to a project that `jaxnet new` made, which names its lists after itself."""
        own_list = f"{self.file.stem}-train.txt"
        return "train" in self and self.value("train") == own_list and (self.file.parent / own_list).exists()

    @cached_property
    def roots(self) -> tuple[Path, ...]:
        """The folders from which a relative path is tried, here and in the lists.

        A bare `.data` file starts from the current folder, as in Darknet. That may hold another set's files
        of the same names, so for any other file it comes last, and a project never looks there.
        """
        folder = self.file.parent
        if is_earlier_run(folder):  # its images are in the project, or in the run that last had their labels
            project = parent_of(folder)
            runs = sorted(filter(is_earlier_run, project.glob("earlier-*")), key=_number_of_run)
            return folder, *(run for run in runs if _number_of_run(run) > _number_of_run(folder)), project
        if self.is_made_by_new:
            return (folder,)
        is_of_project = self.file.with_suffix(".cfg").is_file() or (folder / MANIFEST).is_file()
        return (folder, Path()) if is_of_project or self.describes_set else (Path(), folder)

    def locate(self, written: str) -> Path:
        """Finds a path from the `roots`. One that exists nowhere stays as written, under Darknet's rule."""
        path = Path(clean_path(written))
        found = filter(os.path.exists, (root / path for root in self.roots))
        return next(found, path if Path() in self.roots else self.file.parent / path)

    def path(self, key: str, written: str | None = None) -> Path:
        """The existing file or folder that `key` names. `written` stands in for the key's first value."""
        written = written or self.value(key)
        path = self.locate(written)
        if not os.path.exists(path):
            cause = f"{key} = {written} is not {_describe_places(self.roots, self.file.name)}"
            raise JaxnetError(f"{cause}; correct the path", self.file, self.entry(key).line)
        return path

    @property
    def backup(self) -> Path | None:
        return self.locate(self.value("backup")) if "backup" in self else None

    @property
    def classes(self) -> int | None:
        classes = self.count("classes")
        if classes and classes > limits.KEYS["classes"]:
            cause = f"classes = {classes}, and the limit is {limits.KEYS['classes']:,}"
            raise JaxnetError(f"{cause}; look for a digit too many", self.file, self.entry("classes").line)
        return classes

    def count(self, key: str) -> int | None:
        """The key's value as a whole number above 0, or None if the key is not set."""
        if key not in self:
            return None
        written = self.value(key)
        if not re.fullmatch(r"\d{1,9}", written) or int(written) == 0:
            message = f"{key} = {written} is no count; write a whole number"
            raise JaxnetError(message, self.file, self.entry(key).line)
        return int(written)

    def class_names(self, classes: int | None, key: str = "names") -> tuple[str, ...] | None:
        """Returns the class names, if any, after checking that the file is meant for `classes` classes.

        Args:
            key: The entry to prefer. A classifier's `labels` are the words in its images' paths, and its
                `names` are for display. Either serves if the other is missing.
        """
        if classes and self.classes not in (None, classes):
            cause = f"classes = {self.classes}, but the cfg has classes={classes}"
            raise JaxnetError(f"{cause}; make them equal", self.file, self.entry("classes").line)
        for candidate in (key, "names", "labels"):
            if candidate in self:
                return read_names(self.path(candidate), classes or self.classes, self.as_in_darknet)
        return self.own_names


def is_earlier_run(folder: Path) -> bool:
    """Whether the folder is named like those to which a project or a training moves its earlier run."""
    return re.fullmatch(r"earlier-\d+", os.path.basename(os.path.abspath(folder))) is not None


def _number_of_run(folder: Path) -> int:
    return int(os.path.abspath(folder).rpartition("-")[2])


def parent_of(folder: Path) -> Path:
    """Unlike `folder.parent`, it also leaves the current folder."""
    return Path(os.path.normpath(folder / os.pardir))


def _describe_places(roots: Sequence[Path], neighbour: str) -> str:
    return f"in the current folder or beside {neighbour}" if Path() in roots else f"beside {neighbour}"


def is_data_file(path: StrPath | Sequence[str]) -> bool:
    """Whether `read_data` takes it."""
    if not isinstance(path, str | os.PathLike):
        return False
    if os.path.isdir(path):
        return project_data_file(Path(path)) is not None
    if Path(path).suffix.lower() in (".data", ".yaml", ".yml"):
        return True
    with suppress(JaxnetError):
        return os.path.isfile(path) and has_data_keys(path)
    return False


def has_data_keys(path: StrPath) -> bool:
    """Whether a file of any name has the lines of a `.data` file."""
    return any(_DATA_KEY.match(line) for _, line in read_lines(path, "description", limits.CFG_BYTES))


def project_data_file(folder: Path) -> Path | None:
    """The `.data` file of a folder that `jaxnet new` made."""
    files = [file for file in folder.glob("*.data") if file.with_name(f"{file.stem}-train.txt").is_file()]
    return files[0] if len(files) == 1 else None


def names_in_place_of(
    own: tuple[str, ...] | None, given: StrPath | Sequence[str], classes: int, net: StrPath
) -> tuple[str, ...] | None:
    """The class names of a net that is given some: as a list, in a names file, or by a `.data` file.

    A data set that has the net's `own` names in another order does not swap them.
    """
    if not isinstance(given, str | os.PathLike):
        if len(given) != classes:
            raise JaxnetError(f"{len(given)} names were given for classes={classes}", net)
        return tuple(given)
    if not is_data_file(given):
        return read_names(given, classes)
    data = read_data(given)
    if own:
        matches = match_names(data.class_names(None) or (), own)
        is_in_other_order = any(match not in (None, class_id) for class_id, match in enumerate(matches))
        has_other_count = len(matches) != classes and any(match is not None for match in matches)
        if is_in_other_order or has_other_count:
            return own
    return data.class_names(classes) or own


def read_darknet_data(path: StrPath) -> DataFile:
    """`read_data` for Darknet's commands."""
    return replace(read_data(path), as_in_darknet=True)


def read_data(path: StrPath) -> DataFile:
    """Reads a `.data` file, that of a project's folder, or the `data.yaml` of Ultralytics."""
    path = project_data_file(Path(path)) or path
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        return _read_data_yaml(Path(path))
    entries: dict[str, Entry] = {}
    for position, (number, line) in enumerate(read_lines(path, ".data file")):
        is_title = position == 0 and "=" not in line
        if is_title or line.startswith(("#", ";")):
            continue
        uncommented = re.split(r"\s#", line, maxsplit=1)[0]
        match = re.fullmatch(r"(?P<key>\w+)\s*=(?P<value>.*)", uncommented)
        if not match:
            cause = f"expected key = value but found {line[:60]!r}"
            raise JaxnetError(f"{cause}; correct the line, or start it with #", path, number)
        key = match["key"].lower()
        value = match["value"].strip().strip("\"'")
        if key not in _USED_KEYS + _HARMLESS_KEYS:
            warn(f"{key} is not used{did_you_mean(key, _USED_KEYS)}", path, number)
        elif value and key in entries:
            warn(f"{key} is set twice; as in Darknet the first value is used; delete one", path, number)
        elif value:
            entries[key] = Entry([value], number)
    values = {key: entry.values[0] for key, entry in entries.items()}
    shapes = ShapeKind.of_options(values, path, {key: entry.line for key, entry in entries.items()})
    return _with_moved_paths(DataFile(Path(path), entries, shapes=shapes))


def _with_moved_paths(data: DataFile) -> DataFile:
    """Corrects the paths that lead nowhere, but whose files lie beside it. The outputs move with them."""
    folder = data.file.absolute().parent
    written = {key: data.value(key) for key in data.entries}
    stale = {key: clean_path(path) for key, path in written.items() if not os.path.exists(data.locate(path))}
    moves = {key: move for key in _INPUT_KEYS if key in stale and (move := find_move(stale[key], [folder]))}
    for move in dict.fromkeys(moves.values()):
        move.announce()
        for key in ("backup", "results"):
            if stale.get(key, "").startswith(move.prefix):
                moves[key] = move
    moved = {key: Entry([move.apply(stale[key])], data.entry(key).line) for key, move in moves.items()}
    return replace(data, entries=data.entries | moved)


def _read_data_yaml(path: Path) -> DataFile:
    from jaxnet.formats.ultralytics import read_keypoints, read_yaml  # YAML is slow to import

    splits, names, others = read_yaml(path)
    values_by_key = {**splits, "classes": [str(len(names))]}
    values_by_key |= {key: [others[key]] for key in READING_KEYS if isinstance(others.get(key), str)}
    entries = {key: Entry(values) for key, values in values_by_key.items()}
    try:
        shapes, point_values = read_keypoints(others, path)
    except JaxnetError as error:
        return DataFile(path, entries, names, keypoints_fault=error.detached(), describes_set=True)
    return DataFile(path, entries, names, shapes, point_values, describes_set=True)


def data_beside(cfg: StrPath) -> Path | None:
    """The `.data` file of the cfg's name in the cfg's folder, if there is one."""
    data = Path(cfg).with_suffix(".data")
    return data if data.is_file() else None


def run_folder(cfg: Path, data: DataFile | None) -> Path:
    """The default folder of a training run: the `.data` file's `backup`, else one named after the cfg."""
    backup = data.backup if data else None
    return backup or Path("runs", cfg.stem)


def read_names(path: StrPath, classes: int | None, as_in_darknet: bool = False) -> tuple[str, ...]:
    """Returns the first `classes` names of a file with one name on each line, or all of them for None.

    A few names too many are refused, since a title would give each class its neighbour's name. A list may
    go on far beyond the classes, as Darknet's for ImageNet does.
    """
    lines = read_lines(path, "names file")
    names = tuple(line for _, line in lines)
    cause = f"has {len(names)} names for classes={classes}"
    if len(names) < (classes or 1):
        raise JaxnetError(f"{cause}; write one name on each line, as an empty line does not count", path)
    if classes and len(names) > classes:
        cause += f", so class 0 is {names[0]!r} and the last are unused"
        if len(names) <= classes + _MOST_TITLE_LINES and not as_in_darknet:
            first_line, _ = lines[0]
            raise JaxnetError(f"{cause}; delete any title line, or else the last names", path, first_line)
        warn(f"{cause}; delete any title line", path)
    return names[:classes]


def read_list(path: Path, data: DataFile | None = None, *folders: Path) -> list[str]:
    """Returns the files that a list names, and warns of those that are missing. A project's must be there.

    They are looked for from the list's own folder, from `folders`, and from the `roots` of the file that
    names the list. A list of VOC's `ImageSets` holds bare names, which stand for the files in `Annotations`.
    """
    own_roots = data.roots if data else [Path()]
    first = path.parent if data is None or data.describes_set else own_roots[0]
    searched = list(dict.fromkeys([first, path.parent, *folders, *own_roots]))
    # Paths stay plain strings here, since a list may have millions of lines and `Path` is slow.
    roots = [str(folder) if folder.parts else "" for folder in searched]
    voc_folders = [
        parent.parent / "Annotations" for parent in path.absolute().parents if parent.name == "ImageSets"
    ]
    content = read_bytes(path, "image list", limits.BULK_BYTES)
    moved = MovedFiles([path.parent, *folders, (data.file if data else path).parent])
    files = []
    missing = []
    for position, (number, line) in enumerate(lines_of(content, path, "image list")):
        file = next(filter(os.path.isfile, _candidate_paths(clean_path(line), roots, voc_folders)), None)
        if not file and not line.startswith("#"):
            file = moved.find(line)
        if file:
            files.append(file)
        elif position == 0 and not _looks_like_a_path(line):
            warn(f"{line!r} is no file, and is taken for a title", path, number)
        elif not line.startswith("#"):
            missing.append((number, line))

    if missing:
        number, line = missing[0]
        cause = f"no image {line[:300]} {_describe_places(searched, 'the list')}"
        share = f"{len(missing)} of its {len(missing) + len(files)} images are not here"
        if not files or (data and data.is_made_by_new):  # `new` listed only what it had copied
            raise JaxnetError(f"{cause}; {share}; correct the paths, or delete those lines", path, number)
        warn(f"{cause}; {share}, and are left out", path, number)
    if not files:
        raise JaxnetError("lists no images; write one image path on each line", path)
    return files


def _looks_like_a_path(line: str) -> bool:
    return re.search(r"[/\\]|\.\w{3,4}$", line) is not None


def _candidate_paths(written: str, roots: list[str], voc_folders: list[Path]) -> Iterator[str]:
    """Yields the paths that a line of a list may stand for, in order of preference."""
    for spelling in (written, written.removeprefix("data/")):  # CVAT's lists expect to lie in `data`
        for root in roots:
            yield os.path.join(root, spelling)
    for folder in voc_folders:
        yield os.path.join(folder, f"{written}.xml")
    # A list that was made on Windows may spell the extension otherwise than the disk does.
    stem, suffix = os.path.splitext(written)
    for other_suffix in (suffix.lower(), suffix.upper(), suffix.title()):
        if other_suffix != suffix:
            for root in roots:
                yield os.path.join(root, stem + other_suffix)

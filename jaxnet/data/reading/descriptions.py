"""The files that describe a set: `.data` files, `data.yaml`, and lists of class names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from jaxnet.data.dataset import SPLITS, TEST, TRAIN, LabelRequirements
from jaxnet.data.reading.inventory import place_of, split_in_name
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.sources.entries import expand, is_tfds
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.class_names import ClassList, join_names, match_names, read_class_list
from jaxnet.formats.datafile import DataFile, Entry, has_data_keys, is_data_file, read_data
from jaxnet.formats.files import read_text

_YAML_NAMES = re.compile(r"\bnames\W*:", re.IGNORECASE)

Names = tuple[str, ...]

_LABELME_PLACEHOLDERS = ("__ignore__", "_background_")


@dataclass(frozen=True)
class Description:
    """A file that says where a set's splits are, and what its classes are called.

    Attributes:
        sources: For each split, those of its folders, lists and label files that exist.
        has_fixed_names: Whether `names` are a net's, to which the labels can add none.
        missing: The entries that lead nowhere, as they are written.
    """

    file: str
    data: DataFile
    names: tuple[str, ...] | None
    sources: dict[str, list[Path]] = field(default_factory=dict)
    has_fixed_names: bool = False
    missing: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return os.path.dirname(self.file)

    @property
    def names_files(self) -> list[str]:
        keys = (key for key in ("names", "labels") if key in self.data)
        return [os.path.abspath(self.data.locate(self.data.value(key))) for key in keys]

    @property
    def is_tfds(self) -> bool:
        return TRAIN in self.data and is_tfds(self.data, TRAIN)

    def covers(self, file: str) -> bool:
        return file.startswith(os.path.join(self.folder, ""))


def describe_file(file: str, choices: Choices) -> Description:
    """Reads a description. Any other file, such as one of COCO's, is taken for the whole of a set."""
    if is_data_file(file):
        return _read_description(file, choices)
    data = DataFile(Path(file), {TRAIN: Entry([file])}, describes_set=True)
    return Description(file, data, names=None, sources={TRAIN: [Path(file)]})


def _read_description(file: str, choices: Choices) -> Description:
    data = replace(read_data(file), describes_set=True)
    description = Description(file, data, names=None)
    for split in SPLITS:
        for written in data.values(split) if split in data and not description.is_tfds else ():
            if paths := _existing(data, split, written):
                description.sources.setdefault(split, []).extend(paths)
            elif split != TEST:  # Roboflow names one in any case
                description.missing.append(f"{split} = {written}")
    try:
        # A classifier's `labels` prevail, since they are the words in its paths.
        return replace(description, names=data.class_names(None, "labels"))
    except JaxnetError:
        is_of_another_set = bool(description.missing) and not description.sources
        if choices.names or is_of_another_set:
            return description
        raise


def choose_descriptions(files: list[str], choices: Choices, log: ReadingLog) -> list[Description]:
    """Reads the outermost descriptions: one at the top, or one for each export that lies below it."""
    by_folder = defaultdict(list)
    for file in sorted(files, key=lambda file: file.count(os.sep)):
        if _is_description(file, log):
            by_folder[os.path.dirname(file)].append(file)
    chosen: list[Description] = []
    for candidates in by_folder.values():
        if not any(outer.covers(candidates[0]) and outer.sources for outer in chosen):
            chosen.append(_one_of(choices.preferred(candidates), choices))
        log.leave_out(Reason.SUPERSEDED, set(candidates) - {description.file for description in chosen})
    return chosen


def warn_of_missing(description: Description) -> None:
    if description.missing:
        warn(f"{' and '.join(description.missing)} is not there, and is passed over", description.file)


def _is_description(file: str, log: ReadingLog) -> bool:
    """Other programs keep their settings in YAML too, and tables or weights in `.data` files."""
    try:
        if file.lower().endswith(".data"):
            return has_data_keys(file)
        text = read_text(file, "YAML file")
    except JaxnetError as error:
        if error.kind == "not UTF-8":
            log.reject(file, error.detached())
        return False
    from jaxnet.formats.ultralytics import has_class_names  # YAML is slow to import

    return bool(_YAML_NAMES.search(text)) and has_class_names(Path(file))


def _one_of(candidates: list[str], choices: Choices) -> Description:
    """The description that leads to files. Several that do must say the same."""
    descriptions = [_read_description(file, choices) for file in candidates]
    first, *others = [each for each in descriptions if each.sources] or descriptions
    for other in others:
        if (other.sources, other.names) != (first.sources, first.names):
            one, another = (os.path.basename(each.file) for each in (first, other))
            cause = f"has both {one} and {another}, which differ"
            raise JaxnetError(f"{cause}; choose one, as with `--prefer {one}`", first.folder)
    return first


def _existing(data: DataFile, key: str, written: str) -> list[Path]:
    try:
        paths = expand(DataFile(data.file, {key: Entry([written])}, describes_set=True), key)
    except JaxnetError:
        return []
    return [Path(os.path.abspath(path)) for path in paths]


class ClassLists:
    """The names files and descriptions of a set.

    Attributes:
        used: The names in each file that has served, by its path.
    """

    def __init__(self, files: Sequence[str], descriptions: Sequence[Description], choices: Choices) -> None:
        self._choices = choices
        self._descriptions = [description for description in descriptions if description.names]
        self._lists: dict[str, ClassList] = {}
        self._files_by_folder: dict[str, list[str]] = defaultdict(list)
        for file in files:
            if os.path.isfile(file) and os.path.getsize(file):
                self._files_by_folder[os.path.dirname(file)].append(file)
        self._by_label_folder: dict[str, Names | None] = {}
        self.used: dict[str, Names] = {}
        self._given: Names | None = None
        if isinstance(choices.names, str | os.PathLike):
            file = os.path.abspath(choices.names)
            self._given = self.used[file] = self._read(file)
        elif choices.names:
            self._given = tuple(choices.names)

    def for_ids_in(self, folder: str) -> Names | None:
        """The names that the class ids in a folder's label files stand for."""
        if folder not in self._by_label_folder:
            self._by_label_folder[folder] = self._choose(folder)
        return self._by_label_folder[folder]

    def number(self, annotations: Sequence[Annotation], source: Path) -> tuple[Names | None, dict[str, int]]:
        """Returns the set's classes if they have names, and the class id for each name in the annotations.

        Listed names come first, then those that the label files declare, then the rest by the alphabet.
        """
        numbered = next((each for each in annotations if each.is_numbered and each.names), None)
        used = sorted({name for annotation in annotations for name in annotation.class_names})
        if numbered:
            _refuse_mix(annotations, numbered)
            return None, {name: int(name) for name in used}
        self._require_plain_ids(set(used))
        # A file's images share one tuple, which is slow to hash if it has thousands of names.
        declarations = {id(annotation.classes): annotation.classes for annotation in annotations}.values()
        own = list(dict.fromkeys([*(name for names in declarations for name in names), *used]))
        fixed = self._given or next((each.names for each in self._descriptions if each.has_fixed_names), None)
        if fixed and own:
            place = source if annotations[0].is_sidecar else annotations[0].file
            net_ids, names = LabelRequirements(None, fixed, None).match_classes(own, place)
            return names, dict(zip(own, net_ids.tolist(), strict=True))

        listed = self._listed(annotations, own)
        matches = dict(zip(own, match_names(own, listed), strict=True))
        for declared in set(declarations):  # a file may spell the listed classes in its own way
            for name, match in zip(declared, join_names(declared, listed), strict=True):
                if matches[name] is None:
                    matches[name] = match
        names = (*listed, *(name for name in own if matches[name] is None))
        positions = {name: class_id for class_id, name in enumerate(names)}
        return names, {name: positions[name] if match is None else match for name, match in matches.items()}

    def _read(self, file: str) -> Names:
        if file not in self._lists:
            self._lists[file] = read_class_list(file)
        return self._lists[file].names

    def _require_plain_ids(self, used: set[str]) -> None:
        """Holds each list that has named class ids against the names that the labels came to have."""
        served = set(self._by_label_folder.values())
        for file, class_list in self._lists.items():
            if file in self.used and class_list.names in served:
                used_ids = {class_id for class_id, name in enumerate(class_list.names) if name in used}
                class_list.require_plain_ids(used_ids)

    def _listed(self, annotations: Sequence[Annotation], own: list[str]) -> list[str]:
        """Joins the lists that named these annotations' ids. Else one that has any of the names serves."""
        folders = {os.path.dirname(each.file) for each in annotations}
        served = {self._by_label_folder.get(folder) for folder in folders}
        served |= {description.names for description in self._descriptions}
        lists = [self.used[file] for file in sorted(self.used, key=_outermost_first)]
        first, *others = [names for names in lists if names in served] or [self._list_with_any_of(own)]
        known = set(first)
        return [*first, *dict.fromkeys(name for names in others for name in names if name not in known)]

    def _list_with_any_of(self, own: list[str]) -> Names:
        lists = {description.file: description.names or () for description in self._descriptions}
        lists |= {file: self._read(file) for file in self._all_files()}
        for file, names in lists.items():
            if any(match is not None for match in match_names(own, names)):
                self.used[file] = names
                return tuple(name for name in names if name not in _LABELME_PLACEHOLDERS)
        return ()

    def _choose(self, folder: str) -> Names | None:
        if self._given:
            return self._given_or_own(folder)
        covering = [each for each in self._descriptions if each.covers(os.path.join(folder, ""))]
        if not covering and len(self._descriptions) == 1 and not self._files_above(folder):
            covering = self._descriptions
        if not covering:
            files = self._files_above(folder) or self._files_of_place(folder) or self._all_files()
            return self._agreed(files, folder)

        description = covering[-1]
        names = self.used[description.file] = description.names or ()
        deeper = [file for file in self._files_above(folder) if description.covers(os.path.dirname(file))]
        for file in self._choices.preferred([*deeper, description.file]):
            own = names if file == description.file else self._read(file)
            if set(own) <= set(names):  # the tool that wrote the labels put this list beside them
                self.used[file] = own
                return own
            warn(f"has other names than {os.path.basename(description.file)}, whose are used", file)
        return names

    def _given_or_own(self, folder: str) -> Names | None:
        """`--names` takes the place of a set's one list. Several that differ are matched to it by name."""
        own = [self._read(file) for file in self._files_above(folder)]
        own += [
            each.names for each in self._descriptions if each.names and each.covers(os.path.join(folder, ""))
        ]
        has_several = self._lists_differ and len(set(own)) == 1
        return own[0] if has_several and set(own[0]) <= set(self._given or ()) else self._given

    @cached_property
    def _lists_differ(self) -> bool:
        lists = {self._read(file) for file in self._all_files()}
        return len(lists | {description.names for description in self._descriptions}) > 1

    def _agreed(self, files: list[str], folder: str) -> Names | None:
        lists = {file: self._read(file) for file in self._choices.preferred(files)}
        if len(set(lists.values())) > 1:
            cause = f"its class ids could be those of {' or of '.join(list(lists)[:3])}, which differ"
            cure = "choose one with --names, or put the right one in this folder"
            raise JaxnetError(f"{cause}; {cure}", folder, kind="two class lists")
        self.used |= lists
        return next(iter(lists.values()), None)

    def _files_above(self, folder: str) -> list[str]:
        """The lists in the folder, or else in the nearest one above it that has any."""
        folders = map(str, (folder, *Path(folder).parents))
        return next((self._files_by_folder[each] for each in folders if each in self._files_by_folder), [])

    def _files_of_place(self, folder: str) -> list[str]:
        return [file for file in self._all_files() if place_of(os.path.dirname(file)) == place_of(folder)]

    def _all_files(self) -> list[str]:
        return sorted(
            (file for files in self._files_by_folder.values() for file in files), key=_outermost_first
        )


def _refuse_mix(annotations: Sequence[Annotation], numbered: Annotation) -> None:
    if named := next((each for each in annotations if not each.is_numbered and each.names), None):
        cause = f"has class ids that nothing names, while {named.file} has names"
        raise JaxnetError(f"{cause}; give the names in the order of the ids with --names", numbered.file)


def _outermost_first(file: str) -> tuple[int, bool, str]:
    """Among equals, the test split's list comes last."""
    return file.count(os.sep), split_in_name(Path(file).parent.name) == TEST, file

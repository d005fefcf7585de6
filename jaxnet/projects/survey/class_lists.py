"""The lists of class names in a set: which one a label file's ids refer to, and one order for them all."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from jaxnet.data.dataset import LabelRequirements
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.class_names import match_names
from jaxnet.formats.datafile import read_names
from jaxnet.projects.survey.choices import Choices
from jaxnet.projects.survey.descriptions import Description
from jaxnet.projects.survey.path_words import TEST, place_of, split_in_name

Names = tuple[str, ...]

_LABELME_PLACEHOLDERS = ("__ignore__", "_background_")


class ClassLists:
    """The names files and descriptions of a set.

    Attributes:
        used: The names in each file that has served, by its path.
    """

    def __init__(self, files: Sequence[str], descriptions: Sequence[Description], choices: Choices) -> None:
        self._choices = choices
        self._descriptions = [description for description in descriptions if description.names]
        self._given = read_names(choices.names, None) if choices.names else None
        self._files_by_folder: dict[str, list[str]] = defaultdict(list)
        for file in files:
            if os.path.isfile(file) and os.path.getsize(file):
                self._files_by_folder[os.path.dirname(file)].append(file)
        self._by_label_folder: dict[str, Names | None] = {}
        self.used: dict[str, Names] = {}
        if self._given and choices.names:
            self.used[os.path.abspath(choices.names)] = self._given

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
        declarations = dict.fromkeys(annotation.classes for annotation in annotations)
        own = list(dict.fromkeys([*(name for names in declarations for name in names), *used]))
        if self._given and own:
            net_ids, names = LabelRequirements(None, self._given, None).match_classes(own, source)
            return names, dict(zip(own, net_ids.tolist(), strict=True))

        listed = self._listed(annotations, own)
        matches = dict(zip(own, match_names(own, listed), strict=True))
        names = (*listed, *(name for name in own if matches[name] is None))
        positions = {name: class_id for class_id, name in enumerate(names)}
        return names, {name: positions[name] if match is None else match for name, match in matches.items()}

    def _listed(self, annotations: Sequence[Annotation], own: list[str]) -> list[str]:
        """Joins the lists that named these annotations' ids. Else one that has any of the names serves."""
        served = {self._by_label_folder.get(os.path.dirname(each.file)) for each in annotations}
        served |= {description.names for description in self._descriptions}
        lists = [self.used[file] for file in sorted(self.used, key=_outermost_first)]
        first, *others = [names for names in lists if names in served] or [self._list_with_any_of(own)]
        known = set(first)
        return [*first, *dict.fromkeys(name for names in others for name in names if name not in known)]

    def _list_with_any_of(self, own: list[str]) -> Names:
        lists = {description.file: description.names or () for description in self._descriptions}
        lists |= {file: read_names(file, None) for file in self._all_files()}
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
            own = names if file == description.file else read_names(file, None)
            if set(own) <= set(names):  # the tool that wrote the labels put this list beside them
                self.used[file] = own
                return own
            warn(f"has other names than {os.path.basename(description.file)}, whose are used", file)
        return names

    def _given_or_own(self, folder: str) -> Names | None:
        """`--names` takes the place of a set's one list. Several that differ are matched to it by name."""
        own = [read_names(file, None) for file in self._files_above(folder)]
        own += [
            each.names for each in self._descriptions if each.names and each.covers(os.path.join(folder, ""))
        ]
        has_several = self._lists_differ and len(set(own)) == 1
        return own[0] if has_several and set(own[0]) <= set(self._given or ()) else self._given

    @cached_property
    def _lists_differ(self) -> bool:
        lists = {read_names(file, None) for file in self._all_files()}
        return len(lists | {description.names for description in self._descriptions}) > 1

    def _agreed(self, files: list[str], folder: str) -> Names | None:
        lists = {file: read_names(file, None) for file in self._choices.preferred(files)}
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

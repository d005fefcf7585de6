"""Lists of class names, and finding which classes of a data set a model or a project already has."""

import difflib
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.files import read_lines

# Darknet's names for COCO keep these spellings of Pascal VOC.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_NUMBERED_LINES = (
    re.compile(r"(?P<id>\d{1,9})([\s:;=)]|[.,](?!\d))[\s:=-]*(?P<name>\S.*)"),
    re.compile(r"(?P<name>.*\S) ?[\t,:;=]\s*(?P<id>\d{1,9})"),
)
_HEADING = re.compile(
    r"#.*|.*:|((class|label|category|object)[ _]?)?(names?|list)|class(es)?|labels?|categor(y|ies)",
    re.IGNORECASE,
)
_MOST_COMPARED = 200  # names that are held against all others for a likeness
_MOST_LISTED = 8
_ALIKE = 0.8  # names that are this similar, as `cat` and `cats` are, may mean one class


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Returns the index in `known` of each name, or None for a new one.

    Case, spaces, underscores and hyphens do not count, unless they are all that tells two classes apart.
    """
    first_index = {name: index for index, name in reversed(list(enumerate(known)))}
    matches = [first_index.get(name) for name in names]
    claimed = set(matches)
    unclaimed: dict[str, int] = {}
    for index, name in enumerate(known):
        if index not in claimed:
            unclaimed.setdefault(_plain(name), index)
    for position, name in enumerate(names):
        if matches[position] is None:
            matches[position] = unclaimed.pop(_plain(name), None)
    return matches


def join_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """`match_names` for labels that join others, where a wrong match would merge two classes for good."""
    matches = zip(names, match_names(names, known), strict=True)
    return [
        match if match is not None and class_key(name) == class_key(known[match]) else None
        for name, match in matches
    ]


def class_key(name: str) -> str:
    """What all spellings of a class share. In a letter or a grade, such as `a` or `B-`, each sign counts."""
    is_word = len(name) > 2 and name[0].isalnum() and name[-1].isalnum()
    return _plain(name) if is_word else name


def match_classes(model_names: Sequence[str], data_names: Sequence[str], data: StrPath) -> list[int | None]:
    """Returns the model's id for each class of a data set, or None for a class that the model lacks.

    Classes go by name. They go by position where one side has only numbers for names, or where the names
    that do match confirm the order. Where a class may have been renamed, it raises.
    """
    matches = match_names(data_names, model_names)
    for position, (in_data, in_model) in enumerate(zip(data_names, model_names, strict=False)):
        if in_data == in_model:  # a name may stand twice, as ImageNet's `crane` does
            matches[position] = position
    matched = set(matches)
    only_in_data = [name for name, match in zip(data_names, matches, strict=True) if match is None]
    only_in_model = [name for class_id, name in enumerate(model_names) if class_id not in matched]
    if not only_in_data or not only_in_model:
        return matches

    are_as_many = len(model_names) == len(data_names)
    is_in_order = are_as_many and all(match in (None, position) for position, match in enumerate(matches))
    positions: list[int | None] = list(range(len(data_names)))
    if is_in_order and (_are_numbers(model_names) or _are_numbers(data_names)):
        return positions
    if is_in_order and (len(only_in_data) == 1 or len(only_in_data) < len(data_names) / 2):
        pairs = f"{list_names(only_in_data)} for the model's {list_names(only_in_model)}"
        warn(f"its classes are in the model's order, so jaxnet takes its {pairs}", data)
        return positions
    shares_no_class = len(only_in_data) == len(data_names)
    if are_as_many or shares_no_class or _any_alike(only_in_data, only_in_model):
        cause = (
            f"its classes do not match the model's: only it has {list_names(only_in_data)}, "
            f"and only the model has {list_names(only_in_model)}"
        )
        cure = "if some are the same, give --names with the model's classes in the data's spelling"
        raise JaxnetError(f"{cause}; {cure} (in Python, load with names=)", data)
    return matches


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)


def _any_alike(names: Sequence[str], others: Sequence[str]) -> bool:
    spellings = list(map(_plain, others))
    return any(
        difflib.get_close_matches(_plain(name), spellings, 1, _ALIKE) for name in names[:_MOST_COMPARED]
    )


def list_names(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        return f"{listed} and {len(names) - _MOST_LISTED} more"
    return listed


def _plain(name: str) -> str:
    joined = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(joined, joined)


class ClassList(NamedTuple):
    """A list of class names such as `classes.txt`, which nothing else counts.

    Attributes:
        lines: The number of each name's line, unless the lines state their ids.
        is_misnumbered: Whether the lines have numbers of their own, which are not the ids from 0 on.
    """

    file: StrPath
    names: tuple[str, ...]
    lines: tuple[int, ...]
    is_misnumbered: bool = False

    def require_plain_ids(self, used_ids: Set[int]) -> None:
        """Raises if the ids that labels use may stand for other names than those in their positions."""
        if not self.lines:
            return
        first, *others = self.names
        if self.is_misnumbered and 0 not in used_ids:
            cause = f"gives its names numbers, as in {first!r}, but class ids count the lines from 0"
            cure = "if the labels use those numbers, add a line such as `0 unused` for each that is skipped"
            raise JaxnetError(f"{cause}; {cure}, and else delete the numbers", self.file, self.lines[0])
        empty_ids = set(range(self.lines[-1])) - {line - 1 for line in self.lines}
        if empty_ids and empty_ids.isdisjoint(used_ids):
            cause = "is an empty line, which some tools count as a class"
            cure = "write a name on it if the labels' ids count it, and else delete it"
            raise JaxnetError(f"{cause}; {cure}", self.file, min(empty_ids) + 1)
        stands_apart = bool(others) and self.lines[1] - self.lines[0] > 1 and len(empty_ids) < len(others)
        is_wordy = bool(others) and len(first.split()) > 1 + max(len(name.split()) for name in others)
        if (_HEADING.fullmatch(first) or stands_apart or is_wordy) and len(others) not in used_ids:
            cause = f"{first!r} looks like a title, and would give each class its neighbour's name"
            cure = f"delete it or, if it is a class, number the lines, as in `0 {first}`"
            raise JaxnetError(f"{cause}; {cure}", self.file, self.lines[0])


def read_class_list(file: StrPath) -> ClassList:
    """Reads one name from each line. The lines may carry the ids from 0 on, as in `0: cat` or `cat,0`."""
    numbered_lines = read_lines(file, "names file")
    if not numbered_lines:
        raise JaxnetError("has no names; write one name on each line", file)
    lines, names = zip(*numbered_lines, strict=True)
    for pattern in _NUMBERED_LINES:
        matches = filter(None, map(pattern.fullmatch, names))
        by_id = {int(match["id"]): match["name"] for match in matches}
        if len(set(by_id.values())) == len(names) > 1 and min(by_id) <= 1:
            if max(by_id) >= len(names):
                return ClassList(file, names, lines, is_misnumbered=True)
            return ClassList(file, tuple(by_id[class_id] for class_id in sorted(by_id)), lines=())
    return ClassList(file, names, lines)

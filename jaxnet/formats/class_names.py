"""Finding which classes of a data set a model or a project already has."""

import difflib
import re
from collections.abc import Sequence

from jaxnet.errors import JaxnetError, StrPath, warn

# Darknet's names for COCO keep these spellings of Pascal VOC.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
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
    return any(difflib.get_close_matches(_plain(name), spellings, 1, _ALIKE) for name in names)


def list_names(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        return f"{listed} and {len(names) - _MOST_LISTED} more"
    return listed


def _plain(name: str) -> str:
    joined = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(joined, joined)

"""Finding which classes of a data set a model or a project already has."""

import re
from collections.abc import Sequence

# Darknet's names for COCO keep these spellings of Pascal VOC.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_MOST_LISTED = 8


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Returns the index in `known` of each name, or None for a new one.

    Case, spaces, underscores and hyphens do not count, unless they are all that tells two classes apart.
    """
    matches = [known.index(name) if name in known else None for name in names]
    unclaimed: dict[str, int] = {}
    for index, name in enumerate(known):
        if index not in matches:
            unclaimed.setdefault(_plain(name), index)
    for position, name in enumerate(names):
        if matches[position] is None:
            matches[position] = unclaimed.pop(_plain(name), None)
    return matches


def list_names(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        return f"{listed} and {len(names) - _MOST_LISTED} more"
    return listed


def _plain(name: str) -> str:
    joined = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(joined, joined)

"""The files that a cfg's `tree` and `map` options name."""

import re
from pathlib import Path

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import read_lines


def read_tree(path: Path, classes: int) -> tuple[int, ...]:
    """Each class's parent, or -1. A line is `name parent`, and a parent comes before its children."""
    parents: list[int] = []
    for position, (number, line) in enumerate(read_lines(path, "tree file")):
        entry = re.fullmatch(r".*[\s,;](-?\d{1,9})", line)
        if position == 0 and not entry:  # a title
            continue
        if not entry or not -1 <= int(entry[1]) < len(parents):
            raise JaxnetError(
                "expected a name, and then -1 or the number of an earlier class, from 0", path, number
            )
        parents.append(int(entry[1]))
    if len(parents) != classes:
        raise JaxnetError(f"has {len(parents)} classes, but the net has {classes}; make them equal", path)
    return tuple(parents)


def read_map(path: Path, classes: int) -> tuple[int, ...]:
    """For each class id of the label files, the net's class."""
    lines = read_lines(path, "map file")
    lines = lines[1:] if lines and lines[0][1][0].isalpha() else lines  # a title
    for number, line in lines:
        if not (line.isdecimal() and len(line) < 10 and int(line) < classes):
            raise JaxnetError(
                f"expected a class from 0 to {classes - 1} but found {line[:60]!r}", path, number
            )
    if not lines:
        raise JaxnetError("is empty; write the net's class for each label id, one on each line", path)
    return tuple(int(line) for _, line in lines)

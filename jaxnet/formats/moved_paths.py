"""Paths that were written on another machine or for another folder, such as `C:/ml/train.txt`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from jaxnet.errors import StrPath, warn
from jaxnet.formats.files import clean_path


class Move(NamedTuple):
    """The paths that start with `prefix` now start at `folder`."""

    prefix: str
    folder: str

    def apply(self, written: str) -> str:
        return os.path.join(self.folder, clean_path(written).removeprefix(self.prefix))

    def announce(self) -> None:
        """It names no file, so that a move that several files share is shown once."""
        if self.prefix == "data/":  # CVAT writes its exports for Darknet's folder of this name
            return
        place = os.path.abspath(self.folder)
        message = (
            f"the paths that start with {self.prefix} are out of date; their files are taken from {place}"
        )
        warn(message, kind="moved paths")


def find_move(written: str, folders: Sequence[StrPath]) -> Move | None:
    """Finds the shortest prefix without which the path exists in one of `folders`.

    A path whose own folder exists has not moved: its file is missing, and no namesake may stand in for it.
    """
    path = clean_path(written).rstrip("/")
    if any(os.path.isdir(os.path.join(folder, os.path.dirname(path) or ".")) for folder in folders):
        return None
    parts = path.split("/")
    for count in range(1, len(parts)):
        rest = "/".join(parts[count:])
        if parts[count] in ("", ".."):
            continue
        for folder in folders:
            if os.path.exists(os.path.join(folder, rest)):
                return Move(path.removesuffix(rest), os.fspath(folder))
    return None


class MovedFiles:
    """Finds the many files of a list below `folders`, and announces each move once."""

    def __init__(self, folders: Sequence[StrPath]) -> None:
        self._folders = folders
        self._moves: dict[str, Move] = {}  # by the folder as it is written

    def find(self, written: str) -> str | None:
        old_folder = os.path.dirname(clean_path(written))
        move = self._moves.get(old_folder) or find_move(written, self._folders)
        if move is None or not os.path.isfile(move.apply(written)):
            return None
        if old_folder not in self._moves and move not in self._moves.values():
            move.announce()
        self._moves[old_folder] = move
        return move.apply(written)

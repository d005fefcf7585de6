"""The images and videos that a job's sources stand for. Each file of a folder is accounted for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxnet.errors import JaxnetError
from jaxnet.formats.prelabels import REVIEW_LIST
from jaxnet.image.decoding import list_files
from jaxnet.image.drawing import is_painted
from jaxnet.image.file_types import IMAGE_SUFFIXES
from jaxnet.image.video_files import VIDEO_SUFFIXES, is_video
from jaxnet.image.video_writing import WRITTEN_VIDEO


class Sources:
    """Lists files, and folders at any depth.

    Args:
        out: The job's own folder, whose results are never taken for sources.

    Attributes:
        found: Each image as a `Path`, and each video, stream or camera as a string.
        passed_over: The other files of the folders, and the folders that were not entered.
    """

    def __init__(self, sources: Iterable[str], out: Path) -> None:
        self.found: list[Path | str] = []
        self.passed_over: list[Path] = []
        self._out = os.path.realpath(out)
        for source in sources:
            if os.path.isdir(source):
                count = len(self.found)
                self._enter(Path(source), set())
                if len(self.found) == count:
                    raise JaxnetError("the folder holds no images or videos; check the path", source)
            else:
                self.found += [source] if is_video(source) else list_files(source)

    def _enter(self, folder: Path, entered: set[str]) -> None:
        """Takes its images, so that they follow each other, then its videos, and then its folders."""
        entered.add(os.path.realpath(folder))
        is_out = os.path.realpath(folder) == self._out
        try:
            paths = sorted(folder.iterdir())
        except OSError:
            self.found.append(folder)  # to be reported in its turn, as an image that cannot be read
            return
        videos = []
        folders = []
        for path in paths:
            suffix = path.suffix.lower()
            is_special = os.path.exists(path) and not os.path.isfile(path)  # a pipe would never end
            if path.name.startswith("."):
                self.passed_over.append(path)
            elif os.path.isdir(path):
                folders.append(path)
            elif is_special or (is_out and _is_result(path)):
                self.passed_over.append(path)
            elif suffix in IMAGE_SUFFIXES:
                self.found.append(path)
            elif suffix in VIDEO_SUFFIXES:
                videos.append(str(path))
            else:
                self.passed_over.append(path)
        self.found += videos
        for path in folders:
            holds_prelabels = is_out and os.path.exists(path / REVIEW_LIST)
            real_path = os.path.realpath(path)
            if holds_prelabels or real_path == self._out or real_path in entered:
                self.passed_over.append(path)
            else:
                self._enter(path, entered)


def _is_result(file: Path) -> bool:
    if file.suffix in VIDEO_SUFFIXES and os.access(file, os.R_OK):
        return WRITTEN_VIDEO.recognizes(file)
    return is_painted(file)


def in_frame_order(images: Iterable[Path]) -> list[Path]:
    """Sorts by name, with `frame2` before `frame10`."""

    def words_and_numbers(image: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", image.stem)
        return [int(part) if position % 2 else part for position, part in enumerate(parts)]

    return sorted(images, key=words_and_numbers)

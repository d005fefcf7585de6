"""Writing a new project's data: copies of the images and labels, their lists, and the `.data` file."""

import logging
import os
import re
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from jaxnet.data.dataset import Dataset, Images, LooseImages
from jaxnet.data.loader import prefetch
from jaxnet.errors import StrPath, printable, warn
from jaxnet.formats.files import atomic_write, unused_paths, write_lines
from jaxnet.formats.labels import write_labels
from jaxnet.image.decoding import IMAGE_SUFFIXES

_log = logging.getLogger("jaxnet")

_COPIES_AHEAD = 64
_LONGEST_FOLDER_NAME = 60


def file_safe(name: str) -> str:
    """The name with an underscore for each character that could be trouble in a path or a `.data` file."""
    return re.sub(r"[^\w-]", "_", name)


def write_data_files(data: Path, splits: Mapping[str, Dataset], names: tuple[str, ...], link: bool) -> None:
    """Writes the `.data` file at `data`, and beside it all that it points to.

    Each file's name starts with the project's, by which `DataFile.is_made_by_new` knows it.
    """
    out = data.parent
    project = data.stem
    # A classifier finds an image's class in its path, so each class gets a folder.
    class_folders = None if splits["train"].boxes else class_folder_names(names)
    entries: dict[str, object] = {"classes": len(names)}
    for split, dataset in splits.items():
        entries[split] = f"{project}-{split}.txt"
        with closing(copy_images(dataset, out / f"{project}-{split}", class_folders, link)) as copies:
            write_lines(out / f"{project}-{split}.txt", [copy.relative_to(out).as_posix() for copy in copies])

    entries["names"] = f"{project}.names"
    write_lines(out / f"{project}.names", map(printable, names))
    if class_folders is not None:
        entries["labels"] = f"{project}.labels"
        write_lines(out / f"{project}.labels", map(printable, class_folders))
    if shapes := splits["train"].shapes:
        entries |= shapes.as_options()
    entries["backup"] = f"{project}-backup"
    (out / f"{project}-backup").mkdir()
    write_lines(data, [f"{key} = {value}" for key, value in entries.items()])


def write_left_out(path: Path, lines: Sequence[str]) -> None:
    if lines:
        write_lines(path, map(printable, lines))
        _log.info("%s lists each file that is left out", path.name)


def class_folder_names(names: Sequence[str]) -> list[str]:
    """Folder names such as `07-red_fox`. The numbers keep them distinct."""
    digits = len(str(len(names)))
    return [
        f"{class_id:0{digits}}-{file_safe(name)[:_LONGEST_FOLDER_NAME]}"
        for class_id, name in enumerate(names)
    ]


def copy_images(
    dataset: Dataset, folder: Path, class_folders: Sequence[str] | None, link: bool
) -> Generator[Path, None, None]:
    """Copies each image on a thread, with a Darknet label file if it has boxes. Yields the copies' paths.

    Args:
        link: Makes hard links where it can. Label files are always the project's own, since they get edited.
    """

    def copy(index_and_path: tuple[int, Path]) -> Path:
        index, path = index_and_path
        if not (link and _make_link(dataset.images, index, path)):
            with atomic_write(path) as file:
                file.write(dataset.images.read(index))
        if dataset.boxes:
            write_labels(path.with_suffix(".txt"), dataset.labels[index])
        return path

    return prefetch(copy, _destinations(dataset, folder, class_folders), _COPIES_AHEAD)


def link_or_copy(image: StrPath, path: Path) -> None:
    """Gives an image a second path, which takes no space where the file system has hard links."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(os.path.realpath(image))
    except OSError:
        shutil.copyfile(image, path)


def _make_link(images: Images, index: int, path: Path) -> bool:
    """Returns whether that was possible. Unlike a symbolic link, it outlives a move of either folder."""
    with suppress(OSError):
        if isinstance(images, LooseImages):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(os.path.realpath(images.paths[index]))
            return True
    warn("--link needs loose images on the project's own file system, with hard links; copies are made")
    return False


def _destinations(
    dataset: Dataset, folder: Path, class_folders: Sequence[str] | None
) -> Iterator[tuple[int, Path]]:
    """Yields each image's index and the path of its copy."""
    sources = list(map(Path, dataset.image_names))
    stems = (printable(source.stem).replace("\\", "_") for source in sources)
    # The stems must differ, and not only the names: a.jpg and a.png would share a label file.
    label_files = unused_paths(folder, stems, ".txt")
    for index, (source, label_file) in enumerate(zip(sources, label_files, strict=True)):
        suffix = source.suffix if source.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
        parent = folder
        if class_folders:
            parent = folder / class_folders[dataset.labels[index].class_ids[0]]
        yield index, parent / (label_file.stem + suffix)

"""The files of a set, sorted into kinds, and what their names say: a split, a role, or a place in the set."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from jaxnet.data.dataset import TEST, TRAIN, VALID
from jaxnet.data.drafts import superseded_drafts
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.sources.image_files import visible_entries, visible_files
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.labels import LABEL_FOLDERS, in_matching_folders, is_class_list
from jaxnet.image.decoding import IMAGE_SUFFIXES

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "validset", "eval"), VALID),
    **dict.fromkeys(("test", "testing", "testset"), TEST),
}
# These say what kind of file a folder holds, and not which part of the set.
_ROLES = {
    *("image", "images", "img", "imgs", "jpegimages", "jpg", "photos", "pictures", "raw", "data"),
    *("label", "labels", "annotation", "annotations", "ann", "anns", "annots"),
    *("txt", "xml", "xmls", "json", "jsons", "yolo", "voc"),
}
_FILLERS = {*_ROLES, "set", "dataset", "split", "part", "obj", "list", "instances"}
_MASKS = {"mask", "masks", "segmentation", "seg", "panoptic", "trimaps", "depth"}
_BACKGROUNDS = {"background", "backgrounds", "negative", "negatives", "neg", "bg", "empty"}

_KINDS = {
    **dict.fromkeys((".txt", ".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv"), "labels"),
    **dict.fromkeys((".data", ".yaml", ".yml"), "descriptions"),
    **dict.fromkeys((".tar", ".tgz", ".gz", ".zip", ".7z", ".rar"), "archives"),
}


def words_of(text: str) -> list[str]:
    """Splits `obj_Validation2017/myPhotos` at punctuation, digits and capitals, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def stem_of(file: str) -> str:
    stem, _ = os.path.splitext(os.path.basename(file))
    return stem


def place_of(folder: str) -> tuple[str, ...]:
    """What is left of a path without its roles: `train/images` and `labels/train` are one place."""
    return tuple(_SPLITS.get(word, word) for word in words_of(folder) if word not in _ROLES)


def split_in_name(name: str) -> str | None:
    """The split that a name has a word for. `train_val` is for training, as `trainval` is."""
    splits = {_SPLITS[word] for word in words_of(name) if word in _SPLITS}
    if splits == {TRAIN, VALID}:
        return TRAIN
    return splits.pop() if len(splits) == 1 else None


def is_only_a_split(name: str) -> bool:
    """True of `val2017` and `obj_train_data`, but not of `test_tube` or `train_val`."""
    telling = [word for word in words_of(name) if word not in _FILLERS and not word.isdigit()]
    return len(telling) == 1 and telling[0] in _SPLITS


def split_in_path(folder: str) -> str | None:
    """The split of the outermost folder that is named for one. A plain name prevails over `test_site`."""
    names = folder.split(os.sep)
    plain_first = sorted(names, key=lambda name: not is_only_a_split(name))
    return next(filter(None, map(split_in_name, plain_first)), None)


def is_for_masks(folder: str) -> bool:
    return not _MASKS.isdisjoint(words_of(folder))


def is_for_backgrounds(folder: str) -> bool:
    return not _BACKGROUNDS.isdisjoint(words_of(folder))


def kind_of(file: str) -> str:
    """One of `images`, `labels`, `class lists`, `descriptions`, `archives` and `others`."""
    name = os.path.basename(file).lower()
    _, suffix = os.path.splitext(name)
    if suffix in IMAGE_SUFFIXES:
        return "images"
    return "class lists" if is_class_list(name) else _KINDS.get(suffix, "others")


class Inventory:
    """Files by their absolute paths. Each has one path here, however many links lead to its folder."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._folders: dict[str, str] = {}  # from any spelling of a folder to the first one

    def of_kind(self, *kinds: str) -> list[str]:
        return sorted(file for file, kind in self._kinds.items() if kind in kinds)

    def add(self, file: StrPath) -> str:
        """Returns the path that the file is known by."""
        folder, name = os.path.split(os.path.abspath(file))
        if folder not in self._folders:
            self._folders[folder] = self._folders.setdefault(os.path.realpath(folder), folder)
        path = os.path.join(self._folders[folder], name)
        if path not in self._kinds:
            self._kinds[path] = kind_of(path)
        return path

    def add_tree(self, top: Path, log: ReadingLog) -> list[str]:
        """Adds and returns all files below `top`, but for those of any project inside it."""
        files = visible_files(top)
        projects = tuple(_projects_among(files, top))
        log.leave_out(Reason.PROJECT, (file for file in files if file.startswith(projects)))
        files = [file for file in files if not file.startswith(projects)]
        superseded = set(superseded_drafts(files))
        log.leave_out(Reason.PRELABELLED, superseded)
        return [self.add(file) for file in files if file not in superseded]

    def add_images_near(self, label_files: Sequence[str]) -> None:
        """Adds the images that lie where those of label files tend to."""
        for folder, stems in _stems_by_folder(label_files).items():
            with suppress(JaxnetError):
                for entry in visible_entries(os.path.dirname(folder)):
                    self._add_listing(entry.path, "images", stems)
        if not self.of_kind("images"):  # then each file labels a whole set
            places = (place for file in label_files for place in usual_image_folders(Path(file)))
            for place in dict.fromkeys(places):
                self._add_listing(place, "images")

    def add_images_of_voc_list(self, image_list: Path) -> None:
        """A list in `ImageSets` has bare names, which are those of images beside that folder."""
        for parent in image_list.parents:
            if parent.name == "ImageSets":
                for name in ("JPEGImages", "images"):
                    self._add_listing(parent.parent / name, "images")

    def add_labels_near_images(self) -> None:
        """Adds the label files beside the images and in the matching folders, even outside the set's own."""
        for folder, stems in _stems_by_folder(self.of_kind("images")).items():
            for place in label_folders(folder):
                self._add_listing(place, "labels", stems)
                self._add_listing(place, "class lists")

    def _add_listing(self, folder: StrPath, kind: str, stems: Container[str] | None = None) -> None:
        with suppress(JaxnetError):  # the folder is only a guess
            for entry in visible_entries(folder):
                if (stems is None or stem_of(entry.name) in stems) and kind_of(entry.name) == kind:
                    self.add(entry.path)


def label_folders(image_folder: str) -> list[str]:
    """Where the label files of a folder's images may lie: in it, or in the folders that match it."""
    matching = in_matching_folders(os.path.join(image_folder, "any"), LABEL_FOLDERS, [""])
    return [image_folder, *map(os.path.dirname, matching)]


def usual_image_folders(path: Path) -> list[Path]:
    """Where the images of a file that labels a whole set tend to lie."""
    _, _, split = path.stem.rpartition("_")  # as in instances_val2017.json
    bases = (path.parent, path.absolute().parent.parent)
    return [base / name for base in bases for name in ("", "images", split, f"images/{split}", "data")]


def _stems_by_folder(files: Iterable[str]) -> dict[str, set[str]]:
    """The stems that a file's partner may have: `a` and `a.jpg` for `a.jpg`."""
    stems: dict[str, set[str]] = defaultdict(set)
    for file in files:
        folder, name = os.path.split(file)
        stems[folder].update((name, stem_of(name)))
    return stems


def _projects_among(files: Iterable[str], top: Path) -> Iterable[str]:
    for file in files:
        stem, suffix = os.path.splitext(file)
        is_inner_data_file = suffix == ".data" and Path(file).parent != top
        if is_inner_data_file and os.path.isdir(f"{stem}-train") and os.path.isdir(f"{stem}-valid"):
            yield os.path.join(os.path.dirname(file), "")
